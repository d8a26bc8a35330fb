"""Lowering one shape of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import ir
from ..ir import rx
from . import numbers
from .layout import CONSTANTS, quoted, string_terminal
from .resolver import NEVER
from .shapes import Arrays, Values

if TYPE_CHECKING:
    from .lower import Lowering


def lower_array(shape: Arrays, lowering: Lowering) -> ir.Expr:
    layout = lowering.layout
    if shape.rest is NEVER and (shape.high is None or shape.high > len(shape.prefix)):
        shape = shape._replace(high=len(shape.prefix))
    if shape.high is not None and shape.low > shape.high:
        return ir.NOTHING
    if shape.unique and (shape.high is None or shape.high > 1):
        simple = not shape.prefix and not shape.contains
        if frame := simple and _distinct_items(shape, lowering.algebra.values(shape.rest), lowering):
            return ir.sequence(layout.open_array, frame)
        if not shape.contains and _is_small_and_finite(shape, lowering):
            return ir.sequence(layout.open_array, _distinct_tuple(shape, lowering))
        lowering.context.give_up(
            shape.unique.pointer("uniqueItems"),
            "uniqueItems is enforced only where all items are strings, integers, booleans, nulls or enums of"
            " scalars" + ("" if simple else ", and not beside contains or an open-ended prefixItems"),
            "narrow the items, remove it and drop repeats afterwards",
        )
    if shape.contains:
        return ir.sequence(layout.open_array, _counting(shape, lowering))

    size = len(shape.prefix) if shape.high is None else min(len(shape.prefix), shape.high)
    high = None if shape.high is None else shape.high - size
    item = ir.NOTHING if high == 0 else lowering.lower(shape.rest)
    rest = layout.items(item, max(shape.low - size, 0), high, first=size == 0)
    for index in reversed(range(size)):
        rest = ir.sequence(
            layout.comma if index else ir.EMPTY, lowering.lower(shape.prefix[index]), layout.gap, rest
        )
        if index >= shape.low:
            rest = ir.choice(rest, ir.EMPTY)
    return ir.sequence(layout.open_array, rest, layout.close_array)


def _listed_once(items: Values, as_integers: bool = True) -> list[bytes]:
    """One spelling for each of the scalars that are listed."""
    words = [text for bit, text in CONSTANTS.items() if items.constants & bit]
    words += [quoted(text) for shape in items.strings for text in shape.only or ()]
    spellings = {
        value: numbers.spell_value(shape, value) for shape, only in items.numbers for value in only or ()
    }
    for texts in filter(None, spellings.values()):
        words.append(next((text for text in texts if as_integers and text.lstrip(b"-").isdigit()), texts[0]))
    return list(dict.fromkeys(words))


def _distinct_items(shape: Arrays, items: Values, lowering: Lowering) -> ir.Frame | None:
    """A frame whose keys are the items. Each value gets one spelling, so that bytes can be compared."""
    integers = [numbers.spell_uniquely(each.shape) for each in items.numbers if each.only is None]
    if items.arrays or items.objects or None in integers:
        return None
    terminals = [ir.Terminal(rx.union(*filter(None, integers)))] if integers else []
    strings = [each for each in items.strings if each.only is None]
    if len(strings) == 1:
        terminals.append(string_terminal(strings[0], ir.Spelling.JSON_PLAIN))
    elif strings:
        regex = rx.union(*[each.regex(with_lengths=True) for each in strings])
        terminals.append(ir.Terminal(regex, ir.Spelling.JSON_PLAIN))
    layout = lowering.layout
    return ir.Frame(
        tuple((word, False, (ir.EMPTY,)) for word in _listed_once(items, as_integers=bool(integers))),
        tuple((terminal, ir.EMPTY) for terminal in terminals),
        ir.EMPTY,
        layout.gap,
        layout.comma,
        layout.close_array,
        low=shape.low,
        high=shape.high,
        distinct=True,
    )


def _is_small_and_finite(shape: Arrays, lowering: Lowering) -> bool:
    words: set[bytes] = set()
    for term in (*shape.prefix, shape.rest)[: shape.high]:
        items = lowering.algebra.values(term)
        if not items.is_listed:
            return False
        words.update(_listed_once(items))
    return len(words) <= 10  # there is a rule for each subset


def _distinct_tuple(shape: Arrays, lowering: Lowering) -> ir.Expr:
    layout = lowering.layout
    rules: dict[frozenset[bytes], ir.Expr] = {}

    def after(seen: frozenset[bytes]) -> ir.Expr:
        if seen not in rules:
            arms = [layout.close_array] if len(seen) >= shape.low else []
            if len(seen) != shape.high:
                comma = layout.comma if seen else ir.EMPTY
                for word in _listed_once(lowering.algebra.values(shape.item(len(seen)))):
                    lowering.context.spend()
                    if word not in seen:
                        arms.append(ir.sequence(comma, ir.Words((word,)), layout.gap, after(seen | {word})))
            rules[seen] = ir.choice(*arms)
        return rules[seen]

    return after(frozenset())


def _counting(shape: Arrays, lowering: Lowering) -> ir.Expr:
    """An automaton whose state is the index, while that matters, and a count for each `contains`."""
    layout, wanted = lowering.layout, shape.contains
    settled = max(len(shape.prefix), 1, *[each.start for each in wanted])
    last_index = max(settled, shape.low, shape.high or 0)
    tests = list(dict.fromkeys(each.schema for each in wanted))
    cells = [
        [
            (ir.sequence(layout.comma if index else ir.EMPTY, lowering.lower(term), layout.gap), passed)
            for term, passed in lowering.cells(shape.item(index), tests)
        ]
        for index in range(settled + 1)
    ]
    has_maximum = any(each.high is not None for each in wanted)
    rules: dict[tuple[int, tuple[int, ...]], ir.Rule] = {}
    waiting = []

    def state(index: int, counts: tuple[int, ...]) -> ir.Rule:
        if (index, counts) not in rules:
            rules[index, counts] = ir.Rule("items")
            waiting.append((index, counts))
        return rules[index, counts]

    start = state(0, (0,) * len(wanted))
    while waiting:
        index, counts = waiting.pop()
        enough = all(count >= each.low for count, each in zip(counts, wanted, strict=True))
        if enough and index >= settled and not has_maximum:  # nothing is left to count
            high = None if shape.high is None else shape.high - index
            run = layout.items(lowering.lower(shape.rest), max(shape.low - index, 0), high, first=False)
            rules[index, counts].body = ir.sequence(run, layout.close_array)
            continue
        arms = [layout.close_array] if enough and index >= shape.low else []
        for item, passed in cells[min(index, settled)] if index != shape.high else ():
            lowering.context.spend(4)
            after = []
            for count, each in zip(counts, wanted, strict=True):
                count += each.schema in passed and index >= each.start
                if each.high is not None and count > each.high:
                    break
                after.append(min(count, each.low) if each.high is None else count)
            else:
                rest = state(min(index + 1, last_index), tuple(after))
                arms.append(ir.sequence(item, rest))
        rules[index, counts].body = ir.choice(*arms)
    return start
