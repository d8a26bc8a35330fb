"""The 64-bit parameter of a rule: what a use of the rule passes on, and what `%if` asks of it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from .llguidance_lexer import Words

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_MAX_NESTING = 128  # of conditions, which are read and tested on Python's stack


class _Bits(NamedTuple):
    shift: int
    ones: int

    def of(self, parameter: int) -> int:
        return parameter >> self.shift & self.ones


def read_argument(words: Words) -> Callable[[int], int]:
    """What follows `::`, as a function of the parameter of the rule that it stands in."""
    if words.peek().type == "number":
        constant = _number(words)
        return lambda _: constant
    if words.take("_"):
        return lambda parameter: parameter
    name = words.expect("a number, _ or a function such as set_bit(0)", "rule")
    if name not in ("set_bit", "clear_bit", "bit_and", "bit_or", "incr", "decr"):
        fix = "use set_bit, clear_bit, bit_and, bit_or, incr or decr"
        raise words.error(name, f"unknown function {name:.40}", fix)
    words.expect("(")
    if name in ("incr", "decr"):
        bits = _bits(words)
        last, step = (bits.ones, 1) if name == "incr" else (0, -1)
        words.expect(")")
        return lambda parameter: parameter + (bits.of(parameter) != last) * (step << bits.shift)
    mask = 1 << _number(words, 63) if name.endswith("_bit") else _number(words)
    words.expect(")")
    if name in ("set_bit", "bit_or"):
        return lambda parameter: parameter | mask
    return lambda parameter: parameter & (~mask if name == "clear_bit" else mask)


def read_condition(words: Words, depth: int = 0) -> Callable[[int], bool]:
    """What follows `%if`."""
    name = words.expect("a condition such as bit_set(0)", "rule")
    if depth > _MAX_NESTING:
        raise words.error(name, f"conditions are nested more than {_MAX_NESTING} deep", "simplify them")
    if name == "true" and words.peek().type != "(":
        return lambda _: True
    words.expect("(")
    test = _test(name, words, depth)
    if test is None:
        fix = "use bit_set, bit_clear, is_ones, is_zeros, eq, lt, bit_count_eq and the like, or and, or, not"
        raise words.error(name, f"unknown condition {name:.40}", fix)
    words.expect(")")
    return test


def _test(name: str, words: Words, depth: int) -> Callable[[int], bool] | None:
    if name == "true":
        return lambda _: True
    if name in ("and", "or", "not"):
        left = read_condition(words, depth + 1)
        if name == "not":
            return lambda parameter: not left(parameter)
        words.expect(",")
        right, join = read_condition(words, depth + 1), operator.and_ if name == "and" else operator.or_
        return lambda parameter: join(left(parameter), right(parameter))
    if name in ("bit_set", "bit_clear"):
        bit = _Bits(_number(words, 63), 1)
        return lambda parameter: bit.of(parameter) == (name == "bit_set")
    if name in ("is_ones", "is_zeros"):
        bits = _bits(words)
        return lambda parameter: bits.of(parameter) == (bits.ones if name == "is_ones" else 0)
    if (compare := _COMPARISONS.get(name.removeprefix("bit_count_"))) is None:
        return None
    bits = _bits(words)
    words.expect(",")
    value = _number(words)
    if name in _COMPARISONS:
        return lambda parameter: compare(bits.of(parameter), value)
    return lambda parameter: compare(bits.of(parameter).bit_count(), value)


def _bits(words: Words) -> _Bits:
    if words.take("_"):
        return _Bits(0, 2**64 - 1)
    opening = words.expect("_ or a range of bits such as [0:3]", "[")
    low = _number(words, 63)
    words.expect(":")
    high = _number(words, 64)
    words.expect("]")
    if high <= low:
        raise words.error(opening, f"there are no bits in [{low}:{high}]", "its end is one past its last bit")
    return _Bits(low, 2 ** (high - low) - 1)


def _number(words: Words, most: int = 2**64 - 1) -> int:
    found = words.expect("a number", "number")
    base = 16 if found.startswith("0x") else 10
    if len(found) > 40 or not (base == 16 or found.isdigit()) or int(found, base) > most:
        raise words.error(found, f"expected a whole number from 0 to {most}, not {found:.40}")
    return int(found, base)
