"""What lifting needs to know about a regex that it did not build."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import rx
from ..ir.walks import postorder

_ALL_LETTERS = (1 << 26) - 1
_SHORT_COUNT = 8


def has_chars(ranges: rx.Ranges) -> bool:
    return any(first < 0xD800 or last > 0xDFFF for first, last in ranges)


def letters_in(ranges: rx.Ranges) -> int:
    """One bit for each of a to z."""
    bits = 0
    for first, last in ranges:
        if first <= 122 and last >= 97:
            bits |= (2 << (min(last, 122) - 97)) - (1 << (max(first, 97) - 97))
    return bits


def is_wide(letters: int) -> bool:
    return letters.bit_count() >= 13


def is_wide_loop(letters: int, high: int | None) -> bool:
    """Whether a repeat takes in words, and so a large share of any vocabulary."""
    return is_wide(letters) and (high is None or high > _SHORT_COUNT)


def is_long_count(letters: int, low: int, high: int | None) -> bool:
    return is_wide(letters) and max(low, high or 0) > _SHORT_COUNT


@dataclass(frozen=True, slots=True)
class Facts:
    weight: int
    letters: int
    wide: bool
    looks_ahead: bool
    may_be_empty: bool  # False: it surely has a text


def facts_of(root: rx.Regex) -> Facts:
    letters: dict[rx.Regex, int] = {}
    wide = looks_ahead = may_be_empty = False
    for regex in postorder([root], rx.operands):
        bits = 0
        for operand in rx.operands(regex):
            bits |= letters[operand]
        match regex:
            case rx.Chars(ranges):
                bits = letters_in(ranges)
                may_be_empty |= not has_chars(ranges)
            case rx.Text(text) if len(text) == 1:
                bits = letters_in(((ord(text), ord(text)),))
            case rx.Repeat(_, _, high):
                wide |= is_wide_loop(bits, high)
            case rx.Ahead():
                looks_ahead = may_be_empty = True
            case rx.Complement() | rx.Automaton() | rx.Multiple():
                bits, wide, may_be_empty = _ALL_LETTERS, True, True
            case rx.Intersection() | rx.Union(()):
                may_be_empty = True
        letters[regex] = bits
    return Facts(len(letters), letters[root], wide, looks_ahead, may_be_empty)


def can_start_in(root: rx.Regex, ranges: rx.Ranges) -> bool:
    """False only if no text of `root` starts with one of `ranges`."""
    known: dict[rx.Regex, tuple[bool, bool]] = {}  # may start so, may be ""

    def meets(first: int, last: int) -> bool:
        return any(first <= high and low <= last for low, high in ranges)

    for regex in postorder([root], rx.operands):
        operands = [known[operand] for operand in rx.operands(regex)]
        starts, nullable = True, True
        match regex:
            case rx.Chars(own):
                starts, nullable = any(meets(*pair) for pair in own), False
            case rx.Text(text):
                starts, nullable = bool(text) and meets(ord(text[0]), ord(text[0])), not text
            case rx.Concat():
                starts = False
                for part_starts, part_nullable in operands:
                    starts |= nullable and part_starts
                    nullable &= part_nullable
            case rx.Union() | rx.Shortest():
                starts, nullable = any(s for s, _ in operands), any(n for _, n in operands)
            case rx.Intersection():
                starts, nullable = all(s for s, _ in operands), all(n for _, n in operands)
            case rx.Repeat(_, low, _):
                starts, nullable = operands[0][0], low == 0 or operands[0][1]
            case rx.Ahead():
                starts = False
        known[regex] = starts, nullable
    return known[root][0]
