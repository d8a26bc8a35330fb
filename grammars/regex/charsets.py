"""Sets of code points as sorted, disjoint ranges: their algebra, Unicode properties and letter case."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from ..cache import Cache
from ..ir.rx import MAX_CHAR, Ranges

BYTES_PER_RANGE = 128

DIGIT: Ranges = ((0x30, 0x39),)
WORD: Ranges = ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A))
ASCII_SPACE: Ranges = ((0x09, 0x0D), (0x20, 0x20))
ECMA_SPACE: Ranges = (
    *ASCII_SPACE,
    *((0xA0, 0xA0), (0x1680, 0x1680), (0x2000, 0x200A), (0x2028, 0x2029), (0x202F, 0x202F)),
    *((0x205F, 0x205F), (0x3000, 0x3000), (0xFEFF, 0xFEFF)),
)
NEWLINE: Ranges = ((0x0A, 0x0A),)
ECMA_NEWLINE: Ranges = ((0x0A, 0x0A), (0x0D, 0x0D), (0x2028, 0x2029))

_properties: Cache[str, Ranges] = Cache()


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    out: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if not out or first > out[-1][1] + 1:
            out.append((first, last))
        elif last > out[-1][1]:
            out[-1] = (out[-1][0], last)
    return tuple(out)


def inverted(ranges: Ranges) -> Ranges:
    out = []
    start = 0
    for first, last in ranges:
        if first > start:
            out.append((start, first - 1))
        start = last + 1
    return (*out, (start, MAX_CHAR)) if start <= MAX_CHAR else tuple(out)


def common(left: Ranges, right: Ranges) -> Ranges:
    return inverted(merged(inverted(left) + inverted(right)))


def holds(ranges: Ranges, code: int) -> bool:
    index = bisect_right(ranges, (code, MAX_CHAR))
    return index > 0 and code <= ranges[index - 1][1]


def _scan(runs: Any) -> Ranges:
    """The characters that a compiled pattern for runs of them matches."""
    every_char = np.arange(MAX_CHAR + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return tuple((run.start(), run.end() - 1) for run in runs.finditer(every_char))


@cache
def unicode_shorthand(letter: str) -> Ranges:
    """What `re` takes `\\d`, `\\s` or `\\w` for under its UNICODE flag."""
    return _scan(re.compile(rf"\{letter}+"))


def unicode_property(name: str) -> Ranges | None:
    """The characters of `\\p{name}`, or None for an unknown name. `unicodedata` knows no scripts."""
    if (known := _properties.get(name)) is not None:
        return known
    if not re.fullmatch(r"[A-Za-z_]{1,40}(=\w{1,40})?", name, re.ASCII):
        return None
    import regex

    try:
        ranges = _scan(regex.compile(rf"\p{{{name}}}+", cache_pattern=False))
    except (regex.error, OverflowError):  # it tries a name such as "inf" as a number first
        return None
    return _properties.put(name, ranges, BYTES_PER_RANGE * (len(ranges) + 2))


@cache
def _case_groups(alphabet: str) -> tuple[list[int], list[Ranges]]:
    """The cased characters in order, and for each one all that equal it when case is ignored."""
    groups: dict[str, list[int]] = {}
    for start in range(0, 0x80 if alphabet == "ascii" else 0x20000, 0x80):
        block = "".join(map(chr, range(start, start + 0x80)))
        if block.lower() != block.upper():
            for char in block:
                if alphabet != "ecma" or char not in "İı":  # only `re` takes these for an i
                    groups.setdefault(char.lower()[0].upper(), []).append(ord(char))
    cased = {code: group for group in groups.values() if len(group) > 1 for code in group}
    codes = sorted(cased)
    return codes, [tuple((other, other) for other in cased[code]) for code in codes]


def other_cases(ranges: Ranges, alphabet: str) -> list[tuple[int, int]]:
    """The case variants of the characters in `ranges`, by the rules of "ascii", "python" or "ecma"."""
    codes, groups = _case_groups(alphabet)
    return [
        variant
        for first, last in ranges
        for group in groups[bisect_left(codes, first) : bisect_right(codes, last)]
        for variant in group
    ]
