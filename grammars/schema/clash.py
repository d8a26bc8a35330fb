"""Telling whether any value fits a schema, and if none does, where the clash is."""

from __future__ import annotations

import json

from .. import ir
from ..errors import GrammarError, TooManyStatesError, UnsatisfiableError
from ..ir.program import encode_regex, flatten
from ..runtime import explain
from .lower import Lowering
from .resolver import NEVER, Subschema, Term, brief, term_of

_MAX_PLAIN_DEPTH = 16
_MAX_PROBES = 100
_FIX = "remove or loosen one of the keywords that clash"


def is_satisfiable(expr: ir.Expr) -> bool:
    """True also past `max_states`: that limit is the vocabulary's, so it is for `compile` to apply."""
    try:
        if not _plainly_ends(expr, _MAX_PLAIN_DEPTH, {}):
            explain.byte_vocabulary().load(flatten(expr, None))
    except (UnsatisfiableError, TooManyStatesError) as error:
        return isinstance(error, TooManyStatesError)
    return True


def _plainly_ends(expr: ir.Expr, depth: int, known: dict[ir.Expr, bool]) -> bool:
    """Looks only at what a text must have, which is far less than all of most schemas."""
    if expr in known or depth == 0:
        return known.get(expr, False)
    known[expr] = False
    match expr:
        case ir.Sequence(parts):
            ends = all(_plainly_ends(part, depth - 1, known) for part in parts)
        case ir.Words(words):
            ends = bool(words)
        case ir.Terminal(regex, _, low, high, _, encoded):
            encoded[:] = encoded or [encode_regex(regex)]
            ends = not explain.is_empty(encoded[0], low, high)
        case ir.Frame(fields, low=low, high=high, condition=condition):
            needed = [values[0] for _, required, values in fields if required]
            ends = not condition and low <= len(needed) <= (len(needed) if high is None else high)
            ends = ends and all(_plainly_ends(value, depth - 1, known) for value in needed)
        case ir.Choice(arms):
            ends = any(_plainly_ends(arm, depth - 1, known) for arm in arms)
        case ir.Repeat(body, low, _):
            ends = low == 0 or _plainly_ends(body, depth - 1, known)
        case ir.Rule(_, body):
            ends = _plainly_ends(body, depth - 1, known)
        case _:
            ends = False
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
