"""`uniqueItems` over any values. The engine compares the items as they are written; this makes that enough.

It needs two things of the grammar. Inside such an array each string has one spelling and no key comes twice,
so that a value which differs from the earlier ones stays different. And whatever distinct items have been
written, there are values left for those that the array still owes. Both are seen to once the whole schema is
lowered, since an item may hold its own array again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from .. import ir
from ..errors import MatcherError, TooManyStatesError, UnsatisfiableError
from ..ir import rx
from ..ir.program import encode_regex, flatten
from ..ir.walks import Steps, trampoline
from ..runtime import explain
from .context import Context
from .layout import Layout
from .resolver import Subschema

# What is plain to see of the number of values. Ample is a million or more: no answer has so many items.
_UNKNOWN, _SOME, _AMPLE = range(3)
_LONG = 4096  # a pattern that matches so long a string is taken never to run out of strings
_DIGIT, _NONZERO = rx.one_of("0123456789"), rx.one_of("123456789")
_MILLIONS = [
    rx.concat(_NONZERO, rx.Repeat(_DIGIT, 6, 6)),
    rx.concat(rx.Text("0."), rx.Repeat(_DIGIT, 6, 6), _NONZERO),
]


class Need(NamedTuple):
    """So many values of `item` keep the array from running out. If `is_least`, no array exists with fewer."""

    item: ir.Expr
    num_values: int
    is_least: bool = False


class _Array(NamedTuple):
    rule: ir.Rule
    marks: tuple[ir.Unique, ir.Unique]
    build: Callable[[Layout], ir.Expr]
    needs: list[Need]
    source: Subschema


class UniqueArrays:
    def __init__(self, layout: Layout, context: Context) -> None:
        self._layout, self._context = layout, context
        self._pending: list[_Array] = []
        self._plain: dict[ir.Expr, ir.Expr] = {}

    def add(self, build: Callable[[Layout], ir.Expr], needs: list[Need], source: Subschema) -> ir.Expr:
        """The arrays that `build` makes, less those with a repeat. `needs` has each kind of later item."""
        opening, comma, layout = ir.Unique(is_comma=False), ir.Unique(is_comma=True), copy.copy(self._layout)
        space = ir.literal(" ") if self._context.options.whitespace == "spaced" else layout.gap
        layout.open_array, layout.comma = ir.sequence(opening, layout.gap), ir.sequence(comma, space)
        rule = ir.Rule("unique", build(layout))
        self._plain[rule] = rule
        self._pending.append(_Array(rule, (opening, comma), build, needs, source))
        return rule

    def finish(self) -> None:
        arrays, self._pending = self._pending, []
        for array in arrays:
            array.rule.body = self._plainly(array.rule.body)
        while len(kept := list(filter(self._check, arrays))) < len(arrays):  # one may have counted on another
            arrays = kept
        known: dict[ir.Expr, int] = {}
        for array in arrays:
            items = [self._plainly(need.item) for need in array.needs if need.item is not ir.NOTHING]
            for mark in array.marks:
                mark.is_ample = all(trampoline(_variety(item, known)) == _AMPLE for item in items)

    def _check(self, array: _Array) -> bool:
        """Whether the array stays as it is."""
        for need in array.needs:
            found = self._count(self._plainly(need.item), need.num_values) if need.num_values > 1 else 0
            if found == 0 or (found is not None and found >= need.num_values):
                continue  # the engine never enters what has no value
            if found and need.is_least:
                array.rule.body = ir.NOTHING
                return False
            self._context.give_up(
                array.source.pointer("uniqueItems"),
                "uniqueItems cannot be enforced where earlier items could use up the values of later ones",
                "allow more values there, list the arrays under enum",
            )
            array.rule.body = self._plainly(array.build(self._layout))
            return False
        return True

    def _count(self, item: ir.Expr, most: int) -> int | None:
        """The number of values, up to `most`: the engine writes one after another. None if it cannot."""
        if trampoline(_variety(item, {})) == _AMPLE:
            return most
        later = ir.Repeat(ir.sequence(ir.Unique(is_comma=True), item), 0, None)
        program = flatten(ir.sequence(ir.Unique(is_comma=False), item, later, ir.literal("]")), None)
        self._context.spend(len(program) // 64)
        try:
            matcher, count = explain.byte_matcher(program), 0
            while count < most and matcher.accept(ord("," if count else "[")):
                text = explain.sample(matcher).encode()[:-1]
                self._context.spend(8 + len(text) + count // 2)
                count += matcher.accept_all(list(text))
        except UnsatisfiableError:
            return 0
        except (MatcherError, TooManyStatesError):
            return None
        return count

    def _plainly(self, expr: ir.Expr) -> ir.Expr:
        """The texts of `expr` that spell strings as `json.dumps` does, and repeat no key."""
        return trampoline(self._copy(expr))

    def _copy(self, node: ir.Expr) -> Steps[ir.Expr]:
        if node in self._plain:
            return self._plain[node]

        def each(nodes: tuple[ir.Expr, ...]) -> Steps[tuple[ir.Expr, ...]]:
            copies = []
            for part in nodes:
                copies.append(self._plain.get(part) or (yield self._copy(part)))
            return tuple(copies)

        made = node
        match node:
            case ir.Rule(name, body):
                made = self._plain[node] = ir.Rule(name)
                made.body = yield self._copy(body)
            case ir.Terminal(spelling=ir.Spelling.JSON | ir.Spelling.JSON_PLAIN_ASCII):
                made = replace(node, spelling=ir.Spelling.JSON_PLAIN)
            case ir.Sequence(parts) | ir.Choice(parts):
                made = node if (copies := (yield from each(parts))) == parts else type(node)(copies)
            case ir.Repeat(body):
                made = replace(node, body=(yield self._copy(body)))
            case ir.Frame():
                fields, extras = [], []
                for key, required, values in node.fields:
                    fields.append((key, required, (yield from each(values))))
                for extra in node.extras:
                    extras.append((yield from each(extra)))
                made = replace(node, fields=tuple(fields), extras=tuple(extras), distinct=bool(extras))  # type: ignore[arg-type]
        self._plain[node] = self._plain[made] = made
        if node in self._context.sources:
            self._context.sources.setdefault(made, self._context.sources[node])
        return made


def _variety(node: ir.Expr, known: dict[ir.Expr, int]) -> Steps[int]:
    if node in known:
        return known[node]
    known[node] = found = _UNKNOWN  # what recursion sees
    required: list[ir.Expr] = []
    optional: list[tuple[ir.Expr, ...]] = []
    match node:
        case ir.Unique():
            found = _SOME
        case ir.Words(words):
            found = _SOME if words else _UNKNOWN
        case ir.Terminal():
            found = _variety_of_terminal(node)
        case ir.Rule(_, body):
            optional = [(body,)]
        case ir.Choice(arms):
            optional = [(arm,) for arm in arms]
        case ir.Sequence(parts):
            found, required = _SOME, list(parts)
        case ir.Repeat(body, low, high):
            found, optional = _UNKNOWN if low else _SOME, [(body,)] * (high != 0)
        case ir.Frame(fields, extras, low=low, high=high, condition=()):
            required = [values[0] for _, is_required, values in fields if is_required]
            if low <= len(required) + 1 and (high is None or high > len(required)):
                optional = [*extras, *[values for _, is_required, values in fields if not is_required]]
            found = _SOME if low <= len(required) and (high is None or high >= len(required)) else _UNKNOWN
    for part in required:
        if (own := (yield _variety(part, known))) == _UNKNOWN:
            return _UNKNOWN
        found = found and max(found, own)
    for parts in optional:
        if found == _AMPLE:
            break
        owns = []
        for part in parts:
            owns.append((yield _variety(part, known)))
        if all(owns) and (_AMPLE in owns or not isinstance(node, ir.Frame)):
            found = max(found, *owns)
    known[node] = found
    return found


def _variety_of_terminal(terminal: ir.Terminal) -> int:
    regex, low, high = terminal.regex, terminal.min_chars, terminal.max_chars
    if regex is rx.ANYTHING:
        return _SOME if high == 0 else _AMPLE
    terminal.encoded[:] = terminal.encoded or [encode_regex(regex)]
    try:
        if terminal.spelling is ir.Spelling.TEXT:
            missing = (rx.intersection(numbers, rx.Complement(regex)) for numbers in _MILLIONS)
            is_ample = high is None and any(map(explain.is_empty, missing))
        else:
            is_ample = high is None and not explain.is_empty(terminal.encoded[0], max(low, _LONG))
        return _AMPLE if is_ample else _UNKNOWN if explain.is_empty(terminal.encoded[0], low, high) else _SOME
    except TooManyStatesError:
        return _UNKNOWN
