"""Telling whether any value fits a schema, and if none does, where the clash is."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from .. import ir
from ..errors import GrammarError, TooManyStatesError, UnsatisfiableError
from ..ir.program import encode_regex, flatten
from ..runtime import explain
from .layout import LAYOUTS, spell_scalars
from .lower import Lowering
from .resolver import NEVER, Subschema, Term, brief, term_of
from .scalars import TYPES

_MAX_PLAIN_DEPTH = 16
_MAX_PROBES = 100
_FIX = "remove or loosen one of the keywords that clash"
# Nodes that most schemas share, and that are known to end.
_SHARED: dict[ir.Expr, bool] = {
    **{spell_scalars(TYPES[name]): True for name in ("string", "number", "integer", "boolean")},
    **{node: True for it in LAYOUTS.values() for node in (it.open_object, it.open_array, it.close_array)},
}


def is_satisfiable(expr: ir.Expr) -> bool:
    """True also past `max_states`: that limit is the vocabulary's, so it is for `compile` to apply."""
    try:
        if not _plainly_ends(expr, _MAX_PLAIN_DEPTH, _SHARED.copy()):
            explain.byte_vocabulary().load(flatten(expr, None))
    except (UnsatisfiableError, TooManyStatesError) as error:
        return isinstance(error, TooManyStatesError)
    return True


def _plainly_ends(expr: Any, depth: int, known: dict[ir.Expr, bool]) -> bool:
    """Looks only at what a text must have, which is far less than all of most schemas."""
    if expr in known or depth == 0:
        return known.get(expr, False)
    known[expr] = False
    # Comparing types takes half the time of a `match`, and this is part of every first mask.
    kind, ends = type(expr), False
    needed: Sequence[ir.Expr] = ()
    if kind is ir.Sequence:
        ends, needed = True, expr.parts
    elif kind is ir.Frame:
        needed = [values[0] for _, required, values in expr.fields if required]
        ends = (
            not expr.condition and expr.low <= len(needed) and (expr.high is None or len(needed) <= expr.high)
        )
    elif kind is ir.Words:
        ends = bool(expr.words)
    elif kind is ir.Unique:
        ends = True
    elif kind is ir.Repeat or kind is ir.Rule:
        ends, needed = True, () if kind is ir.Repeat and expr.low == 0 else (expr.body,)
    elif kind is ir.Terminal:
        expr.encoded[:] = expr.encoded or [encode_regex(expr.regex)]
        ends = not explain.is_empty(expr.encoded[0], expr.min_chars, expr.max_chars)
    elif kind is ir.Choice:
        ends = any(map(_plainly_ends, expr.arms, repeat(depth - 1), repeat(known)))
    for part in needed:
        ends = ends and (known.get(part) or _plainly_ends(part, depth - 1, known))
    known[expr] = ends
    return ends


def find_clash(lowering: Lowering) -> GrammarError:
    """Goes down from the root for as long as some part that must hold is unsatisfiable by itself."""
    term, pointer, seen = lowering.root, "", {lowering.root}
    num_probes = 0
    while term is not NEVER:
        pointer = term[-1].pointer()
        for part, part_pointer in _necessary_parts(term, lowering):  # noqa: B007
            num_probes += 1
            if num_probes <= _MAX_PROBES and not is_satisfiable(lowering.finished(part)):
                break
        else:
            clashing = " with ".join(map(_summary, term[:4]))
            return UnsatisfiableError(f"unsatisfiable: no value fits {clashing}", pointer=pointer, fix=_FIX)
        if part in seen:
            return UnsatisfiableError(
                "unsatisfiable: every value must contain another of its kind, without end",
                pointer=pointer,
                fix="make the recursive property optional, or allow null or an empty array there",
            )
        seen.add(part)
        term, pointer = part, part_pointer
    return UnsatisfiableError(
        "unsatisfiable: a value is needed here, and none is allowed", pointer=pointer, fix=_FIX
    )


def _necessary_parts(term: Term, lowering: Lowering) -> list[tuple[Term, str]]:
    algebra, schema = lowering.algebra, term[-1]
    parts = list(term) if len(term) > 1 else []
    if len(term) == 1 and not schema.negated:
        parts = [p for key in ("$ref", "allOf") if key in schema.keywords for p in algebra.parts(schema, key)]
    found = [(term_of(part), part.pointer()) for part in parts]
    values = algebra.values(term)
    for shape in values.objects[:1]:
        found += [(shape.value(name), schema.pointer("properties", name)) for name in shape.required]
    for items in values.arrays[:1]:
        needed = range(min(items.low, len(items.prefix) + 1))
        found += [(items.item(index), schema.pointer("items")) for index in needed]
    return found


def _summary(schema: Subschema) -> str:
    shown = []
    for keyword, value in schema.raw.items():
        if keyword in schema.keywords:
            flat = not any(
                isinstance(each, dict | list) for each in (value if type(value) is list else [value])
            )
            short = json.dumps(value, default=str)[:60] if isinstance(value, list) and flat else brief(value)
            shown.append(f"{keyword}: {short}" if flat else keyword)
    return f"{'not ' * schema.negated}{{{', '.join(shown)}}}"
