"""`json_schema`: the front end for JSON Schemas and Python types."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from . import ir
from .cache import Cache
from .errors import GrammarError, Relaxation, SchemaWarning
from .grammar import Grammar
from .limits import DEFAULT_LIMITS, MIB, Limits
from .program import Program, flatten
from .schema import source
from .schema.context import Context, KeyOrder, Options, Whitespace
from .schema.drafts import KEYWORDS, UNDECLARED
from .schema.front import lower_whole
from .schema.lower import Lowering

if TYPE_CHECKING:
    from .types import TypeReading

_MAX_WARNINGS = 10
_MAX_REMEMBERED_WARNINGS = 1000
_warned: dict[Any, Any] = {}


class _Lowered(NamedTuple):
    program: Program
    relaxed: tuple[Relaxation, ...]
    warnings: tuple[str, ...]


# Holds programs, not the IR: they are a tenth of the size, and nothing for the garbage collector to walk.
_lowered: Cache[Any, _Lowered] = Cache(16 * MIB)


class JsonGrammar(Grammar):
    def __init__(
        self, data: bytes, registry: bytes | None, options: Options, lowered: _Lowered, tp: Any = None
    ) -> None:
        self._data, self._registry, self._type = data, registry, tp
        self.options = options
        self.relaxed = lowered.relaxed
        self._text_program = lowered.program
        self._needs_vocabulary = False

    @cached_property
    def schema(self) -> Any:
        """The schema that is enforced. For a Python type it is tighter than the one Pydantic prints."""
        return source.restore(self._data)

    @cached_property
    def _root(self) -> ir.Expr:  # type: ignore[override]
        return _lower(self.schema, self._data, self._registry, self.options)[0]

    @cached_property
    def _reading(self) -> TypeReading:
        from .types import read_type

        return read_type(self._type, self.options.extra_keys)

    def parse(self, text: str) -> Any:
        return json.loads(text) if self._type is None else self._reading.parse(text)

    def _parse_partial(self, text: str) -> Any:
        from .partial import parse_partial

        return parse_partial(text, self.schema)

    def _describe(self) -> str:
        from .describe import describe_schema

        return describe_schema(self.schema)

    def __reduce__(self) -> tuple[Any, ...]:
        names = ("key_order", "whitespace", "extra_keys", "strict", "limits")
        options = {name: getattr(self.options, name) for name in names}
        registry = source.restore(self._registry) if self._registry else None
        return partial(json_schema, registry=registry, **options), (self._type or self.schema,)


def json_schema(
    schema: Any,
    *,
    key_order: KeyOrder = "schema",
    whitespace: Whitespace = "spaced",
    extra_keys: bool | None = None,
    strict: bool = True,
    registry: Mapping[str, Any] | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> JsonGrammar:
    """The JSON texts of the values that fit a schema (a dict, a boolean or JSON text) or a Python type.

    `key_order="schema"` has the declared keys in their order, then any others. `whitespace` is "spaced"
    as `json.dumps` writes, "compact" or "flexible". `extra_keys=False` never writes a key that the schema
    does not name or match. What cannot be enforced raises `GrammarError`; with `strict=False` it is listed
    in `.relaxed`. `registry` maps URIs to the other documents that `$ref` may name.
    """
    if isinstance(schema, str | bytes):
        schema = source.parse_schema(schema, limits)
    is_type = not isinstance(schema, dict | bool | Mapping | list | str | int | float) and schema is not None
    options = Options(key_order, whitespace, extra_keys, strict, limits, is_type)
    reading = None
    if is_type:
        from .types import read_type

        reading = read_type(schema, extra_keys)
    raw = reading.schema if reading else schema
    data = source.snapshot(raw, limits)
    others = None
    if registry:
        if not all(isinstance(uri, str) for uri in registry):
            raise TypeError("the registry's keys must be URIs, as strings")
        others = source.snapshot(
            {uri: getattr(doc, "contents", doc) for uri, doc in registry.items()}, limits
        )

    key = (data, others, options)
    root = None
    if (lowered := _lowered.get(key)) is None:
        try:
            root, context = _lower(
                raw if source.is_plain(data) else source.restore(data), data, others, options
            )
        except GrammarError as error:
            # Tuples and NumPy scalars are rare, so only a schema that seems malformed is searched for them.
            if error.pointer is None or (raw := source.in_plain_types(raw, limits)) is None:
                raise
            key = (data := source.snapshot(raw, limits), others, options)
            root, context = _lower(raw, data, others, options)
        notes = tuple(sorted(context.warnings)[:_MAX_WARNINGS]) or _doubts_about_root(raw)
        lowered = _Lowered(flatten(root, None), tuple(context.relaxed), notes)
        _lowered.put(key, lowered, 512 + len(data) + len(others or b"") + len(lowered.program))
    for note in lowered.warnings:
        _warn(note)
    grammar = JsonGrammar(data, others, options, lowered, schema if is_type else None)
    if root is not None:
        grammar._root = root
    if reading:
        grammar._reading = reading
    return grammar


def _doubts_about_root(schema: Any) -> tuple[str, ...]:
    """A sample value, a table of fields or a wrapper around a schema is itself a schema, of any JSON."""
    if not isinstance(schema, Mapping) or not KEYWORDS.isdisjoint(schema):
        return ()
    return tuple(
        f"the schema allows any JSON, because {key!r:.40} is not a keyword: "
        'write fields as {"type": "object", "properties": {...}}'
        for key in schema
        if key not in UNDECLARED.known and not str(key).startswith(("_", "x-"))
    )[:1]


def _warn(note: str) -> None:
    """`warnings.warn` would remember every distinct text for good, and a server meets ever new ones."""
    if len(_warned) > _MAX_REMEMBERED_WARNINGS:
        _warned.clear()
    caller = sys._getframe(2)
    place = (caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__", ""))
    warnings.warn_explicit(note, SchemaWarning, *place, registry=_warned)


def _lower(schema: Any, data: bytes, registry: bytes | None, options: Options) -> tuple[ir.Expr, Context]:
    if options.plain_integers:  # a type's schema already says which of its objects are open
        options = replace(options, extra_keys=None)
    dynamic = any(b"$dynamicRef" in text or b"$recursiveRef" in text for text in (data, registry or b""))
    others = source.restore(registry) if registry else None
    return lower_whole(lambda context: Lowering(schema, others, dynamic, context), options)
