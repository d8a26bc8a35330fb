"""Plain regexes for the numerals between two bounds, with a few nodes for each digit of the bounds."""

from __future__ import annotations

from functools import lru_cache

from ..ir import rx

_SPANS = {(low, high): rx.Chars(((48 + low, 48 + high),)) for high in range(10) for low in range(high + 1)}
DIGIT = _SPANS[0, 9]
POINT = rx.Text(".")


def either(arms: list[rx.Regex]) -> rx.Regex:
    kept = [arm for arm in arms if arm is not rx.NOTHING]
    return rx.union(*kept) if kept else rx.NOTHING


def then(head: rx.Regex, tail: rx.Regex) -> rx.Regex:
    if head is rx.NOTHING or tail is rx.NOTHING:
        return rx.NOTHING
    return head if tail is rx.EMPTY else tail if head is rx.EMPTY else rx.Concat((head, tail))


@lru_cache(maxsize=1024)
def digit_run(fewest: int, most: int, top: int = 9) -> rx.Regex:
    """`fewest` to `most` digits, none above `top`."""
    return rx.Repeat(_SPANS[0, top], max(fewest, 0), most) if most > 0 else rx.EMPTY


def _at_least(low: str, fewest: int) -> rx.Regex:
    size, start = len(low), len(low.rstrip("0"))
    node = digit_run(fewest - start, size - start)
    for index in reversed(range(start)):
        digit = int(low[index])
        node = then(_SPANS[digit, digit], node)
        if digit < 9:
            node = rx.Union(
                (node, then(_SPANS[digit + 1, 9], digit_run(fewest - index - 1, size - index - 1)))
            )
    return node


def _at_most(high: str, fewest: int) -> rx.Regex:
    last = "0" if high.endswith("0") else "9"
    size, start = len(high), len(high.rstrip(last))
    node = digit_run(fewest - start, size - start, int(last))
    for index in reversed(range(start)):
        digit = int(high[index])
        arms = [then(_SPANS[digit, digit], node)]
        if digit > 0:
            arms.append(then(_SPANS[0, digit - 1], digit_run(fewest - index - 1, size - index - 1)))
        if index >= fewest:
            arms.append(rx.EMPTY)
        node = rx.union(*arms)
    return node


def between(low: str, high: str, fewest: int) -> rx.Regex:
    """`fewest` or more digits that, filled up with zeros, are from `low` to `high`: two of one length."""
    significant = len(low.rstrip("0"))
    shared = next((index for index in range(significant) if low[index] != high[index]), significant)
    prefix = rx.Text(low[:shared]) if shared else rx.EMPTY
    if shared == significant:
        return then(prefix, _at_most(high[shared:], fewest - shared))
    first, last = int(low[shared]), int(high[shared])
    low, high, fewest = low[shared + 1 :], high[shared + 1 :], fewest - shared - 1
    arms = []
    if low.strip("0"):
        arms.append(then(_SPANS[first, first], _at_least(low, fewest)))
        first += 1
    if high.strip("9"):
        arms.append(then(_SPANS[last, last], _at_most(high, fewest)))
        last -= 1
    if first <= last:
        arms.append(then(_SPANS[first, last], digit_run(fewest, len(low))))
    return then(prefix, either(arms))


def integers(low: int, high: int) -> rx.Regex:
    """The whole numbers from `low` to `high`, with no sign and no leading zero."""
    if low > high:
        return rx.NOTHING
    first, last = str(low), str(high)
    shortest, longest = len(first), len(last)
    if shortest == longest:
        return between(first, last, longest)
    arms: list[rx.Regex] = []
    if low == 0:
        arms.append(_SPANS[0, 0])
    elif first.rstrip("0") != "1":
        arms.append(between(first, "9" * shortest, shortest))
        shortest += 1
    if last.strip("9"):
        arms.append(between("1".ljust(longest, "0"), last, longest))
        longest -= 1
    if shortest <= longest:
        arms.append(then(_SPANS[1, 9], digit_run(shortest - 1, longest - 1)))
    return either(arms)


def decimals(low: int, high: int, fewest: int, places: int) -> rx.Regex:
    """Numerals with `fewest` to `places` places, from `low` to `high` units of the last place."""
    if low > high:
        return rx.NOTHING
    (first, above), (last, below) = divmod(low, 10**places), divmod(high, 10**places)
    full = 10**places - 1

    def edge(whole: int, least: int, most: int) -> rx.Regex:
        return then(rx.Text(f"{whole}."), between(f"{least:0{places}}", f"{most:0{places}}", fewest))

    if first == last:
        return edge(first, above, below)
    arms = []
    if above > 0:
        arms.append(edge(first, above, full))
        first += 1
    if below < full:
        arms.append(edge(last, 0, below))
        last -= 1
    arms.append(then(integers(first, last), then(POINT, digit_run(fewest, places))))
    return either(arms)
