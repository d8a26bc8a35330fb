"""A schema as a structural tag means it: what its draft says, less what no tool expects.

As in XGrammar, an object that lists its properties gets no others unless it says so, and an integer is
written in digits alone. Both only leave valid texts out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .. import ir
from ..errors import UnsatisfiableError
from ..limits import Limits
from ..schema import LAYOUTS, Context, Document, is_satisfiable, snapshot
from ..schema import Options as JsonOptions
from .restyling import Restyling
from .styles import Style


@dataclass(frozen=True, slots=True)
class Options:
    style: Style | None  # None for JSON
    any_order: bool
    max_whitespace: int | None
    excludes: tuple[str, ...]


# Under these a value may have to fail a subschema, and 1.0 must not then pass for a non-integer.
_NEGATING = frozenset(["not", "oneOf", "if", "maxContains"])


def lower_schema(
    schema: Any, options: Options, is_type: bool, strict: bool, limits: Limits
) -> tuple[ir.Expr, Context]:
    """The context says what was spent and given up."""
    if isinstance(schema, dict) and schema.get("properties") == {} and _says_no_more(schema):
        schema = schema | {"additionalProperties": False}  # the usual way to write "no parameters"
    plain_integers = is_type or not _may_negate(schema)
    meaning = JsonOptions(
        "any" if options.any_order else "schema", "flexible", None, strict, limits, plain_integers, "tag"
    )
    meaning = replace(meaning, is_json=options.style is None or not options.style.nested)
    root, spent = Document(snapshot(schema, limits), None, meaning).lower(schema)
    layout = LAYOUTS["flexible"]
    space = layout.gap
    if options.max_whitespace is not None and isinstance(space, ir.Terminal):
        space = replace(space, max_chars=options.max_whitespace) if options.max_whitespace else ir.EMPTY
    elif options.style is None and not options.excludes:
        return root, spent
    root = Restyling(layout, options.style, space, options.excludes, spent).rewrite(root)
    if not is_satisfiable(root):
        raise UnsatisfiableError(
            "unsatisfiable: no value of this schema can be written in this style",
            fix="give an object's schema, with no marker or excluded string in its required keys and values",
        )
    return root, spent


def _says_no_more(schema: dict[str, Any]) -> bool:
    plain = {"type", "properties", "required", "title", "description", "$schema"}
    return schema.keys() <= plain and not schema.get("required")


def _may_negate(schema: Any) -> bool:
    pending, seen = [schema], set()
    for value in pending:
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    return any(isinstance(value, dict) and not _NEGATING.isdisjoint(value) for value in pending)
