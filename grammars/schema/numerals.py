"""The unsigned numerals of a set of numbers, in JSON's three notations: 12, 12.5 and 1.25e1.

Ranges and powers of ten come out as plain regexes. Other multiples are listed where they are few, and
otherwise intersected with `rx.Multiple`, which reads a numeral's digits as one integer: so there is an
arm for each count of significant places that changes the modulus, and trailing zeros stay outside it.
"""

from __future__ import annotations

import decimal
import math
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ..errors import GrammarError
from ..ir import rx
from ..limits import DEFAULT_LIMITS
from .digits import POINT, between, decimals, digit_run, either, integers, then

MAX_WHOLE_DIGITS = 64
MAX_PLACES = 32
EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
LEAST_FLOAT, GREATEST_FLOAT = Decimal("5e-324"), Decimal("1.7976931348623157e308")

_SURE_DIGITS = 15  # two numerals of so many significant digits never parse to the same float
_SURE_UNITS = 2**52  # nor do two that are no more than so many units of their last place
_MANTISSA_PLACES = 16  # the most that json.dumps writes
_FEW = 128  # so many multiples are listed rather than computed
_MAX_LISTED = 4_096  # and so many, where the modulus is too large to compute with
_MAX_RESIDUES = DEFAULT_LIMITS.max_states * 4 // 5  # residues times digits: what a search for an end visits
_POSITIONAL_EXPONENTS = range(-4, 16)  # where json.dumps writes no exponent
_ONE, _BELOW_TEN = Decimal(1), Decimal("9." + "9" * MAX_PLACES)
_E = rx.one_of("eE")
_PLUS, _MINUS = rx.optional(rx.Text("+")), rx.Text("-")


class Grid(NamedTuple):
    """The multiples of `step` that are multiples of nothing in `avoid`, in units of 10 ** -places.

    A step of 0 stands for any number, on the grid of those units or off it.
    """

    step: int
    avoid: tuple[int, ...]
    places: int

    def at(self, places: int) -> tuple[int, tuple[int, ...]]:
        """What must and must not divide the digits of a numeral with so many places."""
        step = self.step or 1
        if places >= self.places:
            scale = 10 ** (places - self.places)
            return step * scale, tuple(each * scale for each in self.avoid)
        scale = 10 ** (self.places - places)
        return step // math.gcd(step, scale), tuple(each // math.gcd(each, scale) for each in self.avoid)


ANY_NUMBER = Grid(0, (), 0)


def _units(low: Decimal, high: Decimal, places: int) -> tuple[int, int]:
    return math.ceil(low.scaleb(places, EXACT)), math.floor(high.scaleb(places, EXACT))


def _without_tens(number: int) -> tuple[int, int]:
    """`number` as (factor, power of ten)."""
    factor = str(number).rstrip("0")
    return int(factor), len(str(number)) - len(factor)


def _listed(low: int, high: int, step: int, avoid: tuple[int, ...]) -> list[int] | None:
    """The multiples themselves, where a list is the better or the only way to say them."""
    if not avoid and _without_tens(step)[0] == 1:
        return None
    first = -(-low // step) * step
    few = _FEW if _digit_budget(step, avoid) >= len(str(high)) else _MAX_LISTED
    if high - first >= few * step:
        return None
    return [value for value in range(first, high + 1, step) if all(value % each for each in avoid)]


def _digit_budget(step: int, avoid: tuple[int, ...]) -> int:
    """How many digits a numeral may have before its residues make too many states."""
    return _MAX_RESIDUES // (math.lcm(step, *avoid) // step * _without_tens(step)[0])


def _capped(low: int, high: int, step: int, avoid: tuple[int, ...], places: int = 0) -> int:
    """`high`, lowered so that the search for a multiple stays within the limit on states."""
    factor, tens = _without_tens(step)
    if factor == 1 and not avoid:
        return high
    digits = _digit_budget(step, avoid) + tens
    if high < 10**digits:
        return high
    if digits < max(len(str(low)) + 1, len(str(step)) + 3, places + 3):
        raise GrammarError(
            "multipleOf has too many significant digits to be enforced over so wide a range",
            fix=f"bound the number to {_MAX_LISTED:,} multiples, or ask for the multiplier instead",
        )
    return int(10**digits - 1)


def _divisible(numerals: rx.Regex, modulus: int, avoid: tuple[int, ...]) -> rx.Regex:
    if numerals is rx.NOTHING or any(modulus % each == 0 for each in avoid):
        return rx.NOTHING
    tests: list[rx.Regex] = [rx.Complement(rx.Multiple(each)) for each in avoid]
    return rx.intersection(numerals, *([rx.Multiple(modulus)] if modulus > 1 else []), *tests)


def whole(low: int, high: int, grid: Grid) -> rx.Regex:
    """Digits alone."""
    step, avoid = grid.at(0)
    if step == 1 and not avoid:
        return integers(low, high)
    if any(step % each == 0 for each in avoid):
        return rx.NOTHING
    if (values := _listed(low, high, step, avoid)) is not None:
        return either([rx.Text(str(value)) for value in values])
    high = _capped(low, high, step, avoid)
    factor, tens = _without_tens(step)
    heads = integers(max(-(-low // 10**tens), 1), high // 10**tens)
    heads = _divisible(heads, factor, tuple(each // math.gcd(each, 10**tens) for each in avoid))
    zero = rx.Text("0") if low == 0 and not avoid else rx.NOTHING
    return either([zero, then(heads, digit_run(tens, tens, 0))])


def pointed(low: Decimal, high: Decimal, grid: Grid, most: int = MAX_PLACES) -> rx.Regex:
    """Digits, a point, and up to `most` significant places."""
    if grid == ANY_NUMBER:
        return decimals(*_units(low, high, most), 1, most)
    if not grid.avoid:
        if _without_tens(grid.step)[0] > 1:  # rounding to a float keeps only powers of ten as divisors
            high = min(high, Decimal(2 * _SURE_UNITS))
        return _on_grid(low, high, grid, most)
    # Past this size a float cannot tell a number on the grid from its neighbours.
    sure = min(high, Decimal(10**_SURE_DIGITS - 1).scaleb(-grid.places, EXACT))
    off_grid = rx.NOTHING if grid.step else _off_grid(low, high, grid.places)
    return either([_on_grid(low, sure, grid, most), off_grid])


def _on_grid(low: Decimal, high: Decimal, grid: Grid, most: int) -> rx.Regex:
    places = max(min(grid.places - _without_tens(grid.step or 1)[1], most), 0)
    if places == 0:
        return then(whole(*_units(low, high, 0), grid), then(POINT, digit_run(1, MAX_PLACES, 0)))
    step, avoid = grid.at(places)
    if any(step % each == 0 for each in avoid):
        return rx.NOTHING
    first, last = _units(low, high, places)
    padding = digit_run(0, MAX_PLACES - places, 0)
    if (values := _listed(first, last, step, avoid)) is not None:
        parts = [divmod(value, 10**places) for value in values]
        texts = [f"{units}.{f'{rest:0{places}}'.rstrip('0') or 0}" for units, rest in parts]
        kept = [text for text in texts if Decimal(repr(float(text))) == Decimal(text)]
        return then(either([rx.Text(text) for text in kept]), padding)
    high = Decimal(_capped(first, last, step, avoid, places)).scaleb(-places, EXACT)
    may_round_off = not avoid and _without_tens(step)[0] > 1
    arms = []
    for (modulus, others), group in groupby(range(1, places + 1), grid.at):
        counts = list(group)
        first, last = _units(low, high, counts[-1])
        if may_round_off and last > _SURE_UNITS:
            numerals = either([_sure_decimals(low, high, count) for count in counts])
        else:
            numerals = decimals(first, last, counts[0], counts[-1])
        arms.append(_divisible(numerals, modulus, others))
    if may_round_off and high * 10 > _SURE_UNITS:
        arms.append(then(whole(*_units(low, high, 0), grid), rx.Text(".0")))
    return then(either(arms), padding)


def _sure_decimals(low: Decimal, high: Decimal, places: int) -> rx.Regex:
    """The numerals with just so many places that a float tells from each other."""
    first, last = _units(low, high, places)
    return decimals(first, min(last, _SURE_UNITS), places, places)


def _off_grid(low: Decimal, high: Decimal, places: int) -> rx.Regex:
    """Numerals that go on past `places`, far enough from any that stop there to stay so as floats."""
    arms = []
    for size in range(_SURE_DIGITS - places):  # digits before the point
        window, rest = _SURE_DIGITS - places - size, MAX_PLACES - places
        tail = between("1".zfill(window).ljust(rest, "0"), ("9" * window).ljust(rest, "0"), 1)
        head = integers(10**size // 10, 10**size - 1)
        arms.append(rx.concat(head, POINT, digit_run(places, places), tail))
    if not arms or low > high:
        return rx.NOTHING
    if low == 0 and high >= 10**_SURE_DIGITS:
        return either(list(arms))
    return rx.intersection(either(list(arms)), pointed(low, high, ANY_NUMBER))


@lru_cache(maxsize=256)
def exponents(low: int, high: int) -> rx.Regex:
    """An `e` and the powers from `low` to `high`."""
    zeros = digit_run(0, 2, 0)
    negative = then(_MINUS, then(zeros, integers(max(-high, 0), -low)))
    return then(_E, either([negative, then(_PLUS, then(zeros, integers(max(low, 0), high)))]))


def scientific(low: Decimal, high: Decimal, grid: Grid) -> rx.Regex:
    """One digit from 1 to 9, perhaps a fraction, and an exponent. `low` is above zero."""
    if grid.step:
        low = max(low, Decimal(grid.step).scaleb(-grid.places, EXACT))
    if grid.avoid:
        high = min(high, Decimal("9.999999999999999e-5"))
    if low > high:
        return rx.NOTHING
    first, last = low.adjusted(), high.adjusted()
    # From `settled` on, a greater exponent no longer changes which mantissas make a multiple.
    factor, tens = _without_tens(grid.step or 1)
    settled = _MANTISSA_PLACES + tens - grid.places if grid.step else first
    if factor > 1:
        settled = max(settled + factor.bit_length(), _POSITIONAL_EXPONENTS.stop)
    arms = []
    power = first
    while power <= last:
        if power in (first, last):
            end = power
        elif grid.avoid and not grid.step:
            end = max(power, min(last - 1, -grid.places - 2))
        else:
            end = last - 1 if power >= settled else power
        least = low.scaleb(-power, EXACT) if power == first else _ONE
        greatest = high.scaleb(-power, EXACT) if power == last else _BELOW_TEN
        arms.append(then(_mantissas(least, greatest, grid, power), exponents(power, end)))
        power = end + 1
    return either(arms)


def _mantissas(low: Decimal, high: Decimal, grid: Grid, power: int) -> rx.Regex:
    places = grid.places + power
    if grid == ANY_NUMBER or (not grid.step and places < -1):
        return _free_mantissas(low, high, MAX_PLACES)
    if not grid.step and places == -1:  # just under the grid's unit, which it must not round up to
        return _free_mantissas(low, min(high, Decimal("9.99999999999999")), MAX_PLACES)
    factor, tens = _without_tens(grid.step or 1)
    if factor == 1 and not grid.avoid:
        return _free_mantissas(low, high, min(places - tens, _MANTISSA_PLACES))
    scaled = grid._replace(places=places)
    digit = whole(*_units(low, high, 0), scaled)
    if power in _POSITIONAL_EXPONENTS:  # residues are costly, and these have their usual notation
        return digit
    most = min(_SURE_DIGITS, _digit_budget(grid.step or 1, grid.avoid)) - 1
    return either([digit, pointed(low, high, scaled, most if most > 0 else _SURE_DIGITS - 1)])


@lru_cache(maxsize=128)
def _free_mantissas(low: Decimal, high: Decimal, places: int) -> rx.Regex:
    digit = integers(*_units(low, high, 0))
    if places == 0:
        return then(digit, rx.optional(then(POINT, digit_run(1, _MANTISSA_PLACES, 0))))
    padding = digit_run(0, _MANTISSA_PLACES - places, 0)
    return either([digit, then(decimals(*_units(low, high, places), 1, places), padding)])


def unnormalised() -> rx.Regex:
    """Any mantissa, with an exponent so modest that it can neither overflow nor underflow."""
    fraction = rx.optional(then(POINT, digit_run(1, MAX_PLACES)))
    return rx.concat(integers(0, 10**MAX_WHOLE_DIGITS - 1), fraction, exponents(-199, 199))
