"""Sets of numbers, closed under intersection, and the JSON texts that spell them.

A text is in a shape's spelling only if it is in the shape both as an exact decimal and as what
`json.loads` makes of it: an int if it is digits alone, and otherwise the nearest float.
"""

from __future__ import annotations

import math
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from ..cache import Cache
from ..errors import GrammarError
from ..ir import rx
from . import numerals
from .digits import either, then
from .numerals import EXACT, GREATEST_FLOAT, LEAST_FLOAT, MAX_WHOLE_DIGITS, Grid

Number: TypeAlias = int | float | Decimal

_MAX_DIGITS = 400  # in a schema's number, on either side of the point: more than any float has
_MAX_DIVISORS = 16
_ZERO, _ONE = Decimal(0), Decimal(1)
_GREATEST_WHOLE = 10**MAX_WHOLE_DIGITS - 1
_GREATEST_POINTED = Decimal(f"{_GREATEST_WHOLE}.{'9' * numerals.MAX_PLACES}")
_MINUS = rx.Text("-")


class _Bound(NamedTuple):
    """A lower bound. Of two, the greater tuple is the tighter."""

    value: Decimal
    exclusive: bool
    parsed: int | float  # what a validator compares with

    def admits(self, value: Decimal) -> bool:
        return value > self.value if self.exclusive else value >= self.value

    def least_int(self) -> int:
        if self.exclusive:
            return max(math.floor(self.value), math.floor(self.parsed)) + 1
        return max(math.ceil(self.value), math.ceil(self.parsed))

    def least_float(self) -> Decimal:
        """The least numeral from which on all are within the bound, also once rounded to a float."""
        nearest = float(self.value)
        if not self.exclusive and nearest >= self.parsed:
            return self.value
        while nearest < math.inf and not (nearest > self.parsed and Decimal(repr(nearest)) > self.value):
            nearest = math.nextafter(nearest, math.inf)
        return Decimal(repr(nearest))


class NumberShape(NamedTuple):
    """A set of numbers. Make one with the functions below and `meet`."""

    low: _Bound | None = None
    high: _Bound | None = None  # kept as the lower bound of the negated number
    step: Decimal | None = None  # every member is a multiple of this
    avoid: frozenset[Decimal] = frozenset()  # and of none of these
    plain: bool | None = None  # whether it is spelled as digits alone; None: either way
    is_quoted: bool = False

    def meet(self, other: NumberShape) -> NumberShape | None:
        """The numbers in both shapes, or None if there are none."""
        if self.plain is not None and other.plain is not None and self.plain != other.plain:
            return None
        shape = NumberShape(
            max(self.low, other.low) if self.low and other.low else self.low or other.low,
            max(self.high, other.high) if self.high and other.high else self.high or other.high,
            _common_multiple(self.step, other.step) if self.step and other.step else self.step or other.step,
            self.avoid | other.avoid,
            other.plain if self.plain is None else self.plain,
            self.is_quoted or other.is_quoted,
        )
        if len(shape.avoid) > _MAX_DIVISORS:
            raise GrammarError(f"more than {_MAX_DIVISORS} negated multipleOf apply at once", fix="drop some")
        return None if shape._is_empty() else shape

    def contains(self, value: Number) -> bool:
        """Whether the value is in the shape, in some spelling."""
        exact = _checked(value) if isinstance(value, Decimal) and value.is_finite() else _decimal(value)
        if not exact.is_finite() or (self.low and not self.low.admits(exact)):
            return False
        if self.high and not self.high.admits(exact.copy_negate()):
            return False
        if self.step and not _divides(self.step, exact):
            return False
        return not any(_divides(each, exact) for each in self.avoid)

    def _is_empty(self) -> bool:
        step = self.step
        if step and any(_divides(each, step) for each in self.avoid):
            return True
        if not self.low or not self.high:
            return False
        low, high = self.low.value, self.high.value.copy_negate()
        if low >= high:
            return not self.contains(low)
        if not step:
            return False
        value = EXACT.subtract(low, EXACT.remainder(low, step))
        for _ in range(1_000):  # far more than the longest run that `avoid` can rule out
            if value > high or self.contains(value):
                break
            value = EXACT.add(value, step)
        return value > high


ALL_NUMBERS = NumberShape()
INTEGERS = NumberShape(step=_ONE)
NON_INTEGERS = NumberShape(avoid=frozenset({_ONE}))
PLAIN_INTEGERS = NumberShape(step=_ONE, plain=True)
NOT_PLAIN_INTEGERS = NumberShape(plain=False)

_spellings: Cache[tuple[NumberShape, bool], rx.Regex] = Cache()
_magnitudes: Cache[tuple[object, ...], rx.Regex] = Cache()


def at_least(value: Number, exclusive: bool = False) -> NumberShape:
    return ALL_NUMBERS if value == -math.inf else NumberShape(low=_bound(value, exclusive, 1))


def at_most(value: Number, exclusive: bool = False) -> NumberShape:
    return ALL_NUMBERS if value == math.inf else NumberShape(high=_bound(value, exclusive, -1))


def exactly(value: Number) -> NumberShape:
    return NumberShape(_bound(value, False, 1), _bound(value, False, -1))


def multiple_of(value: Number) -> NumberShape:
    return NumberShape(step=_divisor(value))


def not_multiple_of(value: Number) -> NumberShape:
    return NumberShape(avoid=frozenset({_divisor(value)}))


def spell(shape: NumberShape) -> rx.Regex:
    """The shape's JSON texts: `rx.NOTHING` if it is too narrow to hold an int or a float."""
    return _spelling(shape, False)


def spell_uniquely(shape: NumberShape) -> rx.Regex | None:
    """One text for each value, or None unless the shape holds only integers and allows digits alone."""
    if not shape.step or not _divides(_ONE, shape.step) or shape.plain is False:
        return None
    return _spelling(shape._replace(plain=True), True)


def spell_value(shape: NumberShape, value: Number) -> tuple[bytes, ...]:
    """The usual texts of one value that the shape allows, that of `json.dumps` first."""
    exact = _checked(value)
    if not shape.contains(exact):
        return ()
    nearest = float(exact)
    plain, others = [], []
    if exact == exact.to_integral_value() and (not isinstance(value, float) or value == exact):
        plain.append(str(int(exact)))
    if Decimal(repr(nearest)) == exact and (not isinstance(value, int) or value == nearest):
        others.append(repr(nearest))
        if nearest == 0:
            others.append(repr(-nearest))
        elif "e" in others[0]:
            others.append(others[0].replace("e-0", "e-").replace("e+", "e"))
            if -numerals.MAX_PLACES <= exact.adjusted() < 0:
                others.append(f"{exact:f}")
    elif not plain:
        others.append(str(exact))
    elif shape.plain is False and isinstance(value, Decimal):
        others.append(f"{plain[0]}.0")
    if shape.plain is not None:
        texts = (plain or [str(int(exact))]) if shape.plain else others
    else:
        texts = others + plain if isinstance(value, float) else plain + others
    return tuple(text.encode() for text in dict.fromkeys(texts))


def _decimal(value: Number) -> Decimal:
    return Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)


def _checked(value: Number) -> Decimal:
    if not isinstance(value, int) or value.bit_length() < 4 * _MAX_DIGITS:
        exact = _decimal(value)
        if not exact.is_finite():
            raise GrammarError(f"{value} is not a JSON number", fix="use a finite number")
        exact = exact.normalize(EXACT)
        if exact.adjusted() < _MAX_DIGITS and (
            not isinstance(value, Decimal) or _places(exact) <= _MAX_DIGITS
        ):
            return exact
    cause = f"a number has over {_MAX_DIGITS} digits before or after its point"
    raise GrammarError(cause, fix="use a number that a float can hold")


def _bound(value: Number, exclusive: bool, sign: int) -> _Bound:
    exact = _checked(value)
    parsed = value if not isinstance(value, Decimal) else float(exact) if _places(exact) else int(exact)
    if parsed in (math.inf, -math.inf):
        parsed = int(exact)
    return _Bound(exact if sign > 0 else exact.copy_negate(), bool(exclusive), sign * parsed)


def _divisor(value: Number) -> Decimal:
    exact = _checked(value)
    if exact <= 0:
        raise GrammarError(f"multipleOf must be above 0, not {value}", fix="use a positive number")
    return exact


def _places(value: Decimal) -> int:
    return max(-int(value.as_tuple().exponent), 0)


def _divides(divisor: Decimal, value: Decimal) -> bool:
    return not EXACT.remainder(value, divisor)


def _common_multiple(left: Decimal, right: Decimal) -> Decimal:
    if left == right:
        return left
    places = max(_places(left), _places(right))
    units = math.lcm(int(left.scaleb(places, EXACT)), int(right.scaleb(places, EXACT)))
    return _checked(Decimal(units).scaleb(-places, EXACT))


def _grid(shape: NumberShape) -> Grid:
    step = shape.step or _ZERO
    places = max(map(_places, (step, *shape.avoid)))
    avoid = sorted(int(each.scaleb(places, EXACT)) for each in shape.avoid)
    return Grid(int(step.scaleb(places, EXACT)), tuple(avoid), places)


def _spelling(shape: NumberShape, unique: bool) -> rx.Regex:
    if (known := _spellings.get((shape, unique))) is not None:
        return known
    grid = _grid(shape)
    positive = _one_side(shape.low, shape.high, grid, shape.plain, 0)
    # "-0" is nobody's spelling of zero, so it is no reason to allow a minus sign.
    has_negatives = not unique and (shape.low is None or shape.low.value <= -1)
    negative = _one_side(shape.high, shape.low, grid, shape.plain, 0 if has_negatives else 1)
    if positive is negative:
        spelling = then(rx.optional(_MINUS), positive)
    else:
        spelling = either([positive, then(_MINUS, negative)])
    return _spellings.put((shape, unique), spelling, _num_bytes(spelling))


def _one_side(
    low: _Bound | None, high: _Bound | None, grid: Grid, plain: bool | None, start: int
) -> rx.Regex:
    """The unsigned numerals within the bounds; those that are digits alone begin at `start`."""
    if low and low.value < 0:
        low = None
    key = (low, high, grid, plain, start)
    if (known := _magnitudes.get(key)) is not None:
        return known
    arms = []
    if plain is not False:
        first = max(low.least_int(), start) if low else start
        last = -high.least_int() if high else max(_GREATEST_WHOLE, 10 ** len(str(first * 10)) - 1)
        if first <= last:
            arms.append(numerals.whole(first, last, grid))
    if plain is not True:
        least = max(low.least_float(), _ZERO) if low else _ZERO
        greatest = min(high.least_float().copy_negate(), GREATEST_FLOAT) if high else GREATEST_FLOAT
        if least <= greatest:
            if least <= _GREATEST_WHOLE:
                arms.append(numerals.pointed(least, min(greatest, _GREATEST_POINTED), grid))
            arms.append(numerals.scientific(max(least, LEAST_FLOAT), greatest, grid))
        if least == 0 and not high and grid == numerals.ANY_NUMBER:
            arms.append(numerals.unnormalised())
    spelling = either(arms)
    return _magnitudes.put(key, spelling, _num_bytes(spelling))


def _num_bytes(root: rx.Regex) -> int:
    """An upper estimate of what a spelling keeps alive."""
    nodes = [root]
    for node in nodes:
        if type(node) is rx.Concat or type(node) is rx.Intersection:
            nodes += node.parts
        elif type(node) is rx.Union:
            nodes += node.arms
    return 1_000 + 64 * len(nodes)
