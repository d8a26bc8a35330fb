"""The grammar of a schema or a type: its program, and how its texts are read and described."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

from .. import ir
from ..cache import Cache
from ..errors import GrammarError, Relaxation, SchemaWarning
from ..grammar import Grammar, PartialReader
from ..ir.program import Program, flatten
from ..json_input import write_json
from .context import Context, Options
from .describe import describe_schema
from .document import Document, in_plain_types, snapshot
from .drafts import KEYWORDS, UNDECLARED
from .layout import LAYOUTS
from .outline import Outline
from .sentence import schema_sentence
from .streaming import PartialJson

_MAX_REMEMBERED_WARNINGS = 1000
_warned: dict[Any, Any] = {}


class _Flattened(NamedTuple):
    program: Program
    relaxed: tuple[Relaxation, ...]
    warnings: tuple[str, ...]


class Origin(NamedTuple):
    front_end: Callable[..., JsonGrammar]
    type: Any
    """None for a raw schema."""
    parse: Callable[[str], Any]


# Holds programs, not the IR: they are a tenth of the size, and nothing for the garbage collector to walk.
_flattened: Cache[Document, _Flattened] = Cache()


class JsonGrammar(Grammar):
    def __init__(self, document: Document, given: Any, origin: Origin) -> None:
        self.document, self.options, self.origin = document, document.options, origin
        if (known := _flattened.get(document)) is None:
            try:
                root, context = self._lowered = document.lower(given)
            except GrammarError as error:
                # Tuples and NumPy scalars are rare, so they are looked for only in what seems malformed.
                if error.pointer is None or (given := in_plain_types(given, self.options.limits)) is None:
                    raise
                self.document = document = document._replace(data=snapshot(given, self.options.limits))
                root, context = self._lowered
            notes = context.first_warnings() or _doubts_about_root(given)
            layout = LAYOUTS[self.options.whitespace]
            program = (
                layout.preamble.flatten(root) if layout.any_value in context.sources else flatten(root, None)
            )
            known = _Flattened(program, tuple(context.relaxed), notes)
            num_bytes = 512 + len(document.data) + len(document.registry or b"") + len(known.program)
            _flattened.put(document, known, num_bytes)
        self._program, self.relaxed = known.program, known.relaxed
        for note in known.warnings:
            warn(note)

    @cached_property
    def schema(self) -> Any:
        """The schema that is enforced. For a Python type it is tighter than the one Pydantic prints."""
        return self.document.schema()

    @cached_property
    def _lowered(self) -> tuple[ir.Expr, Context]:
        return self.document.lower()

    @property
    def root(self) -> ir.Expr:  # type: ignore[override]
        return self._lowered[0]

    def program(self, vocabulary: ir.TokenNames | None = None) -> Program:
        return self._program

    def bind(self, vocabulary: ir.TokenNames) -> Grammar:
        return self

    def locate(self, error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        return self._lowered[1].locate(error, path)

    def parse(self, text: str) -> Any:
        return self.origin.parse(text)

    def partial_reader(self) -> PartialReader:
        return PartialJson(self.document.outline())

    def json_part(self, text: str) -> tuple[int, Outline]:
        return 0, self.document.outline()

    def labels(self) -> list[str] | None:
        outline = self.document.outline()
        ends = [each for each in outline.at(()) if not each.keys() & {"$ref", "anyOf", "oneOf"}]
        values = [value for each in ends for value in each.get("enum", [each.get("const")])]
        is_listed = all(each.keys() & {"enum", "const"} or each.get("type") == "null" for each in ends)
        if not (ends and is_listed) or any(isinstance(value, dict | list) for value in values):
            return None
        return [
            text
            for text in dict.fromkeys(write_json(it, ensure_ascii=False) for it in values)
            if self.matches(text)
        ]

    def describe(self, version: int | None = None) -> str:
        if version is None:
            return schema_sentence(self.document)
        return describe_schema((self.as_first_released if version == 1 else self).document, version)

    @cached_property
    def as_first_released(self) -> JsonGrammar:
        """The grammar that the rows of a version 1 job file were written under."""
        if self.origin.type is None:
            return self
        from ..types import first_schema

        if (schema := first_schema(self.origin.type, self.options.extra_keys)) == self.document.schema():
            return self
        document = self.document._replace(data=snapshot(schema, self.options.limits))
        return JsonGrammar(document, schema, self.origin)

    @cached_property
    def in_any_layout(self) -> Grammar:
        return self._remade(whitespace="flexible", key_order="any")

    def quoting(self) -> Grammar:
        return self._remade(quoted=True)

    def _given(self) -> Any:
        return self.document.schema() if self.origin.type is None else self.origin.type

    def _maker(self) -> partial[JsonGrammar]:
        names = ("key_order", "whitespace", "extra_keys", "strict", "limits")
        options = {name: getattr(self.options, name) for name in names}
        return partial(self.origin.front_end, registry=self.document.others(), **options)

    def _remade(self, **changes: Any) -> Grammar:
        return self._maker()(self._given(), **changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._maker(), (self._given(),)


class SchemaReader:
    """Reads the texts of a raw schema as its grammar would, without the work of making that."""

    def __init__(self, load_schema: Callable[[], Any]) -> None:
        self._load_schema = load_schema

    def parse(self, text: str) -> Any:
        return json.loads(text)

    def partial_reader(self) -> PartialReader:
        return PartialJson(self.json_part("")[1])

    def reasoning(self, text: str) -> None:
        return None

    def spans(self, text: str) -> dict[str, tuple[int, int]]:
        return {}

    def repeats(self, text: str) -> set[str]:
        return set()

    def json_part(self, text: str) -> tuple[int, Outline]:
        return 0, Outline(self._load_schema(), None, Options())


def _doubts_about_root(schema: Any) -> tuple[str, ...]:
    """A sample value, a table of fields or a wrapper around a schema is itself a schema, of any JSON."""
    if not isinstance(schema, (dict, Mapping)) or not KEYWORDS.isdisjoint(schema):
        return ()
    return tuple(
        f"the schema allows any JSON, because {key!r:.40} is not a keyword: "
        'write fields as {"type": "object", "properties": {...}}'
        for key in schema
        if key not in UNDECLARED.known and not str(key).startswith(("_", "x-"))
    )[:1]


def warn(note: str) -> None:
    """`warnings.warn` would remember every distinct text for good, and a server meets ever new ones."""
    if len(_warned) > _MAX_REMEMBERED_WARNINGS:
        _warned.clear()
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("maskahead."):
        caller = caller.f_back
    where = (caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__", ""))
    warnings.warn_explicit(note, SchemaWarning, *where, registry=_warned)
