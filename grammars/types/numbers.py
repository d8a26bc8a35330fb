"""Integers, floats, decimals, fractions and complex numbers."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from .ordering import BOUNDS, numeral_bounds
from .usage import Core, Schema, Usage, any_of, spelled

_KEYWORDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_FLOAT_DIGITS = 15  # a numeral with no more digits than this comes back from a float unchanged
_DECIMAL_DIGITS = 28  # the precision of Python's default decimal context
_NOT_MINUS_ZERO = r"(?!-0(?:\.0*)?$)"

Bounds = list[tuple[str, Decimal]]


def integer(core: Core, usage: Usage) -> Schema:
    bounds, steps = _bounds_and_steps(usage.constraints(core, *BOUNDS, "multiple_of"), usage, int)
    if usage.is_key:
        return _key(bounds, steps, usage, "integer", r"(?:0|-?[1-9]\d{0,19})")
    return _number("integer", bounds, steps)


def floating(core: Core, usage: Usage) -> Schema:
    usage.require_repeatable("floats")
    bounds, steps = _bounds_and_steps(usage.constraints(core, *BOUNDS, "multiple_of"), usage, float)
    if usage.is_key:
        return _key(bounds, steps, usage, "number", _NOT_MINUS_ZERO + "-?" + _digits(9, 6))
    for step in steps:
        denominator = Fraction(step).denominator
        if denominator & (denominator - 1) == 0:
            reach = Decimal(2**52 // denominator)  # every multiple up to here is a float
        elif any(name == "multiple_of" for name, _ in usage.checks):
            raise usage.refusal(f"multiple_of={step} after a validator is tested with an inexact `%`")
        else:
            reach = Decimal(10**6)  # beyond this, rounding can outgrow Pydantic's tolerance of 1e-9
        bounds += [("ge", -reach), ("le", reach)]
    return _number("number", bounds, steps)


def decimal(core: Core, usage: Usage) -> Schema:
    """A numeral in a string, which is exact; or a JSON number, which Pydantic reads through a float."""
    usage.require_repeatable("decimals")
    constraints = usage.constraints(core, *BOUNDS, "multiple_of", "max_digits", "decimal_places")
    bounds, steps = _bounds_and_steps(constraints, usage, Decimal)
    total = min((value for name, value in constraints if name == "max_digits"), default=None)
    places = min((value for name, value in constraints if name == "decimal_places"), default=None)
    if total is not None and places is not None:
        places = min(places, total)
        shapes = [(total - places, places)]  # digits before and after the point
    elif total is not None:
        shapes = [(total - after, after) for after in range(min(total, _DECIMAL_DIGITS) + 1)]
    else:
        shapes = [(_DECIMAL_DIGITS, _DECIMAL_DIGITS if places is None else places)]
    for step in steps:
        needed = max(0, -int(step.normalize().as_tuple().exponent))
        shapes = [(min(before, _DECIMAL_DIGITS - needed), min(after, needed)) for before, after in shapes]
    shapes = list(dict.fromkeys(shape for shape in shapes if shape != (0, 0)))

    branches = []
    if shapes and not usage.is_key and all(Decimal(repr(float(bound))) == bound for _, bound in bounds):
        if total is None and places is None and not steps:
            branches.append(_number("number", bounds, []))
        else:
            branches += [_short_number(*shape, bounds, steps) for shape in shapes if _fits_float(*shape)]
    if shapes and all(step <= 1 and step.normalize().as_tuple().digits == (1,) for step in steps):
        digits = "|".join(_digits(*shape) for shape in shapes)
        branches.append(spelled("decimal number", f"{_NOT_MINUS_ZERO}{numeral_bounds(bounds)}-?(?:{digits})"))
    if not branches:
        raise usage.refusal("this combination of digit limits, bounds and multiple_of cannot be enforced")
    return any_of(branches)


def fraction(core: Core, usage: Usage) -> Schema:
    usage.require_repeatable("fractions")
    if usage.constraints(core, *BOUNDS, "multiple_of"):
        raise usage.refusal("bounds on a Fraction cannot be enforced", "use a Decimal")
    return spelled("fraction such as 3/4", r"-?(?:0|[1-9]\d{0,19})(?:/[1-9]\d{0,19})?")


def complex_number(core: Core, usage: Usage) -> Schema:
    usage.require_repeatable("complex numbers")
    usage.constraints(core)
    part = _digits(17, 17)
    return spelled("complex number such as 1+2j", f"-?{part}(?:j|[+-]{part}j)?")


def _bounds_and_steps(
    constraints: list[tuple[str, Any]], usage: Usage, kind: type
) -> tuple[Bounds, list[Decimal]]:
    bounds, steps = [], []
    for name, value in constraints:
        if not isinstance(value, int | float | Decimal | str):
            raise usage.unloadable(f"{name}={value!r} is not a number")
        exact = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
        if (name, value) in usage.checks and not isinstance(value, (int, kind)):
            # Around a validator, Pydantic uses Python's operators, and does not convert the value to `kind`.
            if name == "multiple_of":
                cause = f"multiple_of={value!r} after a validator must be of the type {kind.__name__}"
                raise usage.refusal(cause, "convert it, or put it before the validator")
            exact = Decimal(value)
            if kind is float and exact != Decimal(float(exact)):
                name = {"ge": "gt", "le": "lt"}.get(name, name)
        if name in BOUNDS and exact.is_finite():
            bounds.append((name, exact))
        elif name in BOUNDS and (exact.is_nan() or (exact > 0) == (name in ("gt", "ge"))):
            raise usage.unloadable(f"unsatisfiable: no finite number has {name}={value}")
        elif name == "multiple_of":
            if not exact.is_finite() or exact == 0:
                raise usage.unloadable(f"multiple_of={value} is not a step")
            steps.append(exact.copy_abs())
    return bounds, steps


def _number(kind: str, bounds: Bounds, steps: list[Decimal]) -> Schema:
    schema: Schema = {"type": kind}
    for name, keyword in _KEYWORDS.items():
        if values := [bound for bound_name, bound in bounds if bound_name == name]:
            schema[keyword] = _plain(max(values) if name in ("gt", "ge") else min(values))
    if steps:
        exact = [Fraction(step) for step in steps]
        numerator = math.lcm(*(step.numerator for step in exact))
        schema["multipleOf"] = _plain(Decimal(numerator) / math.gcd(*(step.denominator for step in exact)))
    return schema


def _fits_float(before: int, after: int) -> bool:
    return before > 0 and after < _FLOAT_DIGITS  # Pydantic counts the number 0 as one whole digit


def _short_number(before: int, after: int, bounds: Bounds, steps: list[Decimal]) -> Schema:
    reach = Decimal(10) ** min(before, _FLOAT_DIGITS - after)
    return _number("number", [*bounds, ("gt", -reach), ("lt", reach)], [*steps, Decimal(10) ** -after])


def _key(bounds: Bounds, steps: list[Decimal], usage: Usage, spelling: str, digits: str) -> Schema:
    if steps:
        raise usage.refusal("multiple_of cannot be enforced on a dict's keys", "use a list of pairs")
    return spelled(spelling, numeral_bounds(bounds) + digits)


def _digits(before: int, after: int) -> str:
    if before == 0:
        return rf"0\.\d{{1,{after}}}"
    return rf"(?:0|[1-9]\d{{0,{before - 1}}})" + (rf"(?:\.\d{{1,{after}}})?" if after else "")


def _plain(value: Decimal) -> int | float:
    return int(value) if value == value.to_integral_value() else float(value)
