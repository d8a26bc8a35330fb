"""Lowering one shape of arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from .. import ir
from ..ir import rx
from . import numbers
from .layout import CONSTANTS, Layout, quoted, string_terminal
from .resolver import NEVER, both
from .shapes import Arrays, Values
from .unique import Need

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
        if lowering.context.options.is_json:
            needs = list(_needs(shape, lowering))
            return lowering.unique_arrays.add(partial(_with_repeats, shape, lowering), needs, shape.unique)
        lowering.context.give_up(
            shape.unique.pointer("uniqueItems"),
            "uniqueItems cannot be enforced on such items in this style",
            "remove it and drop repeats afterwards",
        )
    return _with_repeats(shape, lowering, layout)


def _with_repeats(shape: Arrays, lowering: Lowering, layout: Layout) -> ir.Expr:
    if shape.contains:
        return ir.sequence(layout.open_array, _counting(shape, lowering, layout))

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


def _needs(shape: Arrays, lowering: Lowering) -> Iterator[Need]:
    """For each kind of item but the first, how many values leave one for it wherever it is owed."""
    wanted, size = shape.contains, len(shape.prefix)
    settled = max([size, *[each.start for each in wanted]])
    tests = list(dict.fromkeys(each.schema for each in wanted))
    # Whatever has to be found may only fit further on, and then all places before that are owed.
    low = max(shape.low, settled + sum(each.low for each in wanted)) if wanted and settled else shape.low
    for index in range(min(1, settled), min(settled + 1, shape.high or settled + 1)):
        term, num_values = shape.item(index), 0
        if index < low:
            lowering.context.spend(index)
            rivals = [at for at in range(index) if not lowering.algebra.is_empty(both(term, shape.item(at)))]
            num_values = len(rivals) + (low - index if index == settled else 1)
        if not settled:
            yield Need(lowering.lower(term), num_values, is_least=True)
        for cell, passed in lowering.cells(term, tests):
            own = [each for each in wanted if each.schema in passed]
            most = min([num_values, *[each.high for each in own if each.high is not None]])
            as_filler = most if any(each.high is not None for each in wanted) else 0
            enough = num_values if settled else max([as_filler, *[each.low for each in own]])
            is_least = not settled and len(wanted) == 1 and bool(own) and enough == own[0].low
            yield Need(lowering.lower(cell), enough, is_least)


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


def _counting(shape: Arrays, lowering: Lowering, layout: Layout) -> ir.Expr:
    """An automaton whose state is the index, while that matters, and a count for each `contains`."""
    wanted = shape.contains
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
