"""A schema as a structural tag means it: what its draft says, less what no tool expects.

As in XGrammar, an object that lists its properties gets no others unless it says so, and an integer is
written in digits alone. Both only leave valid texts out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .. import ir
from ..errors import GrammarError
from ..limits import Limits
from ..schema import context, source
from ..schema.clash import is_satisfiable
from ..schema.front import lower_whole
from ..schema.layout import LAYOUTS
from ..schema.lower import Lowering
from ..schema.shapes import Values
from .restyling import Restyling
from .styles import STYLES


@dataclass(frozen=True, slots=True)
class Options:
    style: str
    any_order: bool
    max_whitespace: int | None
    excludes: tuple[str, ...]


# Under these a value may have to fail a subschema, and 1.0 must not then pass for a non-integer.
_NEGATING = frozenset(["not", "oneOf", "if", "maxContains"])


def lower_schema(
    data: bytes, options: Options, is_type: bool, strict: bool, limits: Limits
) -> tuple[ir.Expr, context.Context]:
    """`data` is a snapshot of the schema. The context says what was spent and given up."""
    schema = source.restore(data)
    if isinstance(schema, dict) and schema.get("properties") == {} and _says_no_more(schema):
        schema = schema | {"additionalProperties": False}  # the usual way to write "no parameters"
    keywords, open_objects = _survey(schema)
    plain_integers = is_type or keywords.isdisjoint(_NEGATING)
    order: context.KeyOrder = "any" if options.any_order else "schema"
    dynamic = not keywords.isdisjoint(["$dynamicRef", "$recursiveRef"])
    root, spent = lower_whole(
        lambda spending: _Closing(schema, dynamic, spending, open_objects),
        context.Options(order, "flexible", None, strict, limits, plain_integers),
    )
    layout = LAYOUTS["flexible"]
    space = layout.gap
    if options.max_whitespace is not None and isinstance(space, ir.Terminal):
        space = replace(space, max_chars=options.max_whitespace) if options.max_whitespace else ir.EMPTY
    elif options.style == "json" and not options.excludes:
        return root, spent
    root = Restyling(layout, STYLES[options.style], space, options.excludes, spent).rewrite(root)
    if not is_satisfiable(root):
        raise GrammarError(
            f"unsatisfiable: no value of this schema can be written in the style {options.style!r}",
            fix="give an object's schema, with no marker or excluded string in its required keys and values",
        )
    return root, spent


def _says_no_more(schema: dict[str, Any]) -> bool:
    plain = {"type", "properties", "required", "title", "description", "$schema"}
    return schema.keys() <= plain and not schema.get("required")


def _survey(schema: Any) -> tuple[set[str], list[set[str]]]:
    """Every key in the schema, and the properties of each object that asks in so many words for more."""
    keywords: set[str] = set()
    open_objects = []
    pending = [schema]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            keywords.update(value)
            pending += value.values()
            more = value.get("additionalProperties", value.get("unevaluatedProperties", False))
            if more is not False and isinstance(value.get("properties"), dict):
                open_objects.append(set(value["properties"]))
    return keywords, open_objects


class _Closing(Lowering):
    def __init__(
        self, schema: Any, dynamic: bool, spent: context.Context, open_objects: list[set[str]]
    ) -> None:
        super().__init__(schema, None, dynamic, spent)
        self._open_objects = open_objects
        self._open, self._closed = spent.options, replace(spent.options, extra_keys=False)

    def _build(self, values: Values) -> ir.Expr:
        """Each shape of objects is built by itself, so that each has its own say about other keys."""
        if len(values.objects) + bool(values.arrays) > 1:
            rest = Values(values.constants, values.numbers, values.strings, values.arrays)
            alone = [Values(objects=(shape,)) for shape in values.objects]
            return ir.choice(self._build(rest), *map(self._build, alone))
        for shape in values.objects:
            self.context.spend(len(self._open_objects) // 8)
            says_more = any(names.issubset(shape.declared) for names in self._open_objects if names)
            needs_more = shape.low > len(shape.declared)
            self.context.options = (
                self._closed if shape.declared and not (says_more or needs_more) else self._open
            )
        return super()._build(values)
