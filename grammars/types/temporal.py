"""Dates, times and durations, in the ISO 8601 spellings that Pydantic writes."""

from __future__ import annotations

import datetime as dt
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from .ordering import BOUNDS, MIRRORED, numeral_bounds, stamp_bound
from .usage import Core, Schema, Usage, spelled

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_BY_FOUR = r"(?:0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_MONTH_DAY}|(?:\d\d{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,6}})?"
_OFFSET = rf"(?:Z|[+-]{_CLOCK})"

_COUNT = r"\d{1,6}"
_SECONDS = rf"{_COUNT}(?:\.\d{{1,6}})?S"
_DURATION = rf"P(?=[\dT])(?:\d{{1,4}}Y)?(?:{_COUNT}M)?(?:{_COUNT}W)?(?:{_COUNT}D)?(?:T(?=\d)(?:{_COUNT}H)?(?:{_COUNT}M)?(?:{_SECONDS})?)?"  # noqa: E501
_UNITS = (("P", "D", 86_400), ("PT", "H", 3_600), ("PT", "M", 60), ("PT", "S", 1))

_FUTURE_MARGIN = dt.timedelta(hours=1)  # the value must still be in the future once it has been written


def date(core: Core, usage: Usage) -> Schema:
    bounds = _bounds(core, usage, dt.date)
    if core.get("now_op"):
        now = _now(core)
        bounds.append(
            ("lt", now.date()) if core["now_op"] == "past" else ("gt", (now + _FUTURE_MARGIN).date())
        )
    return spelled("YYYY-MM-DD", "".join(stamp_bound(name, day.isoformat()) for name, day in bounds) + _DATE)


def time(core: Core, usage: Usage) -> Schema:
    usage.require_repeatable("times")
    bounds = _bounds(core, usage, dt.time)
    if any(bound.tzinfo for _, bound in bounds) or (
        bounds and core.get("tz_constraint") not in (None, "naive")
    ):
        raise usage.refusal("bounds on a time with a time zone cannot be enforced")
    guards = "".join(stamp_bound(name, bound.isoformat()) for name, bound in bounds)
    zone, spelling = ("", "") if bounds else _zone(core.get("tz_constraint"))
    return spelled("HH:MM:SS" + spelling, guards + _TIME + zone)


def datetime(core: Core, usage: Usage) -> Schema:
    """With bounds, all values are written in one time zone, where their order is that of their texts."""
    usage.require_repeatable("datetimes")
    bounds = _bounds(core, usage, dt.datetime)
    required = core.get("tz_constraint")
    if required is None and bounds:
        required = "aware" if any(bound.tzinfo for _, bound in bounds) else "naive"
    if core.get("now_op"):
        now = _now(core)
        required = "naive" if required == "naive" else required or "aware"
        # Pydantic compares a naive value with the wall clock.
        now = now.replace(tzinfo=None) if required == "naive" else now
        bounds.append(("lt", now) if core["now_op"] == "past" else ("gt", now + _FUTURE_MARGIN))
    if bounds and required == "aware":
        required = 0
    guards = ""
    for name, bound in bounds:
        if bound.tzinfo and isinstance(required, int):
            try:
                bound = bound.astimezone(dt.timezone(dt.timedelta(seconds=required)))
            except OverflowError:
                raise usage.refusal(f"{name}={bound} is outside the years 1 to 9999", "remove it") from None
        guards += stamp_bound(name, bound.replace(tzinfo=None).isoformat())
    zone, spelling = _zone(required)
    return spelled("YYYY-MM-DDTHH:MM:SS" + spelling, f"{guards}{_DATE}T{_TIME}{zone}")


def timedelta(core: Core, usage: Usage) -> Schema:
    """Any ISO duration; with bounds other than zero, a whole number of one unit."""
    usage.require_repeatable("durations")
    if core.get("multiple_of") is not None:
        raise usage.refusal("multiple_of cannot be enforced on a timedelta")
    bounds = _bounds(core, usage, dt.timedelta)
    if not any(bound for _, bound in bounds):
        names = {name for name, _ in bounds}
        options = [
            sign + _DURATION
            for sign, barred in (("", {"lt", "le"}), ("-", {"gt", "ge"}))
            if not names & barred
        ]
        options += [] if names & {"gt", "lt"} else ["PT0S"]
        guard = "(?=.*[1-9])" if names & {"gt", "lt"} else ""
        return spelled("ISO 8601 duration such as PT1H30M", f"{guard}(?:{'|'.join(options) or '[]'})")
    options = []
    for start, unit, seconds in _UNITS:
        in_units = [
            (name, Decimal(bound // dt.timedelta.resolution) / (seconds * 10**6)) for name, bound in bounds
        ]
        mirrored = [(MIRRORED[name], -bound) for name, bound in in_units]
        options.append(rf"{start}{numeral_bounds(in_units)}(?:0|[1-9]\d{{0,5}}){unit}")
        options.append(rf"-{start}{numeral_bounds(mirrored)}[1-9]\d{{0,5}}{unit}")
    return spelled("ISO 8601 duration in one unit, such as PT90M", f"(?:{'|'.join(options)})")


def _bounds(core: Core, usage: Usage, kind: type) -> list[tuple[str, Any]]:
    bounds = []
    for name, bound in usage.constraints(core, *BOUNDS):
        try:
            bounds.append((name, bound if type(bound) is kind else TypeAdapter(kind).validate_python(bound)))
        except ValueError:
            raise usage.unloadable(f"{name}={bound!r} is not a {kind.__name__}") from None
    return bounds


def _now(core: Core) -> dt.datetime:
    offset = core.get("now_utc_offset")
    zone = None if offset is None else dt.timezone(dt.timedelta(seconds=offset))
    return dt.datetime.now(dt.timezone.utc).astimezone(zone).replace(microsecond=0)


def _zone(required: str | int | None) -> tuple[str, str]:
    """The pattern of a time zone, and what to show of it in a prompt."""
    match required:
        case None:
            return f"{_OFFSET}?", ""
        case "naive":
            return "", ""
        case str():
            return _OFFSET, "Z"
        case 0:
            return r"(?:Z|\+00:00)", "Z"
        case _:
            minutes = abs(required) // 60
            offset = f"{'+' if required > 0 else '-'}{minutes // 60:02}:{minutes % 60:02}"
            return offset.replace("+", r"\+"), offset
