"""Bounds on numerals and dates inside strings, as ECMA-262 lookaheads to put at the start of the text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal

BOUNDS = ("gt", "ge", "lt", "le")
MIRRORED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}


def numeral_bounds(bounds: Iterable[tuple[str, Decimal]]) -> str:
    """Holds before a numeral within `bounds`, given that it has no leading zero and is not minus zero."""
    guards = []
    for name, bound in bounds:
        upward = name in ("gt", "ge")
        inclusive = name in ("ge", "le")
        if bound >= 0:  # the negative numerals all fall on one side
            beyond = _magnitude_above(bound, inclusive if upward else not inclusive)
            guards.append(f"(?={beyond})" if upward else f"(?!{beyond})")
        else:
            beyond = "-" + _magnitude_above(bound, not inclusive if upward else inclusive)
            guards.append(f"(?!{beyond})" if upward else f"(?={beyond})")
    return "".join(guards)


def stamp_bound(name: str, stamp: str) -> str:
    """Holds before a date or time that is `name` (gt, ge, lt or le) the ISO text `stamp`."""
    head, _, fraction = stamp.partition(".")
    upward = name in ("gt", "ge")
    later = _above(head, fraction.rstrip("0"), inclusive=name in ("ge", "lt"), fixed_width=True)
    return f"(?={later})" if upward else f"(?!{later})"


def _magnitude_above(bound: Decimal, inclusive: bool) -> str:
    whole, _, fraction = f"{bound.copy_abs():f}".partition(".")
    return _above(whole, fraction.rstrip("0"), inclusive=inclusive, fixed_width=False)


def _above(head: str, fraction: str, *, inclusive: bool, fixed_width: bool) -> str:
    """The starts of the texts above `head.fraction`."""
    options = [] if fixed_width else [rf"\d{{{len(head) + 1}}}"]
    for index, start in _first_differences(head):
        options.append(start if fixed_width else rf"{start}\d{{{len(head) - index - 1}}}")
    options += [rf"{head}\.{start}" for _, start in _first_differences(fraction)]
    if inclusive:
        options.append(rf"{head}\.{fraction}" if fraction else head)
    else:
        options.append(rf"{head}\.{fraction}0*[1-9]")
    return f"(?:{'|'.join(options)})"


def _first_differences(text: str) -> Iterator[tuple[int, str]]:
    """For each digit, the pattern of texts that agree with `text` before it and have a higher one there."""
    for index, char in enumerate(text):
        if char in "012345678":
            yield index, f"{text[:index]}[{int(char) + 1}-9]"
