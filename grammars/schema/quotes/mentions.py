"""The numbers and the dates that a text mentions, however it spells them, each with its places."""

from __future__ import annotations

import datetime as dt
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, TypeAlias

Span: TypeAlias = tuple[int, int]
Mentions: TypeAlias = dict[Any, list[Span]]

_MAX_DIGITS = 40
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
_WORDS = {word: value for value, word in enumerate([*_SMALL.split(), "seventeen", "eighteen", "nineteen"])}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS |= {word: 10 * count for count, word in enumerate(_TENS, 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALE = "|".join(_SCALES)
_UNITS = "|".join(list(_WORDS)[1:10])
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{_UNITS}))?|{'|'.join(list(_WORDS)[19::-1])})\b"
_IN_WORDS = re.compile(
    rf"\b(?:{_BELOW_100}|(?:a\s+)?(?:{_SCALE})\b)(?:\s+(?:{_SCALE})\b(?:\s+(?:and\s+)?{_BELOW_100})?)*",
    re.IGNORECASE | re.ASCII,
)
_DIGITS = re.compile(r"(?:(?<![\w.])\.)?\d+(?:[.,'\u2019\u00a0\u202f]\d+)*(?:[eE][-+]?\d\d?\b)?")
_SPACED_GROUPS = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d)")
_SIGN = re.compile(r"(?<![\w)])[-\u2212][$€£¥₹]?\Z")
_THEN_SCALE = re.compile(rf"\s+({_SCALE})\b|(k)\b", re.IGNORECASE | re.ASCII)
# Whole part, then fraction. The first that fits is the reading: 1,249 is a thousand, and 1.249 is not.
_READINGS = [
    re.compile(each)
    for each in (
        r"(\d*)(?:\.(\d+))?([eE].+)?",
        r"(?!0)(\d{1,3}(?:[,'\u2019\u00a0\u202f ]\d{3})+|\d\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?()",
        r"(\d{1,3}(?:[.'\u2019\u00a0\u202f ]\d{3})+|\d+)(?:,(\d+))?()",
    )
]

_DAY, _YEAR, _MONTH = r"(\d\d?)(?:st|nd|rd|th|er|[.º°])?", r"([12]\d{3})(?!\d)", r"([^\W\d_]{3,12})\.?"
_DAYS = rf"{_DAY}(?:\s*(?:[-\u2013]|to|and)\s*{_DAY})?"
_NUMERIC_DATE = re.compile(r"(?<!\d)(\d{1,4})([-/.])(\d\d?)\2(\d{4}|\d\d?)(?!\d)")
_EAST_ASIAN_DATE = re.compile(r"(\d{4})\s?[年년]\s?(\d\d?)\s?[月월]\s?(\d\d?)\s?[日号일]")
_DAY_FIRST = re.compile(rf"(?<!\d){_DAYS}[-/\s]*(?:(?:of|de)\s+)?{_MONTH}[-/,\s]*(?:del?\s+)?{_YEAR}", re.I)
_MONTH_FIRST = re.compile(rf"\b{_MONTH}[-/\s]*(?:the\s+)?{_DAYS}[-/,\s]+{_YEAR}", re.I)
_YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}[-/\s]+{_MONTH}[-/\s]+(\d\d?)(?!\d)")
_LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "cs", "ru", "uk", "tr", "id"]
_parser_lock = threading.Lock()


def numbers_in(text: str) -> Mentions:
    return _by_value([*_numerals(text), *_number_words(text)])


def dates_in(text: str) -> Mentions:
    """A date needs its year. Where the day and the month could be either way round, it has both readings."""
    found = []
    for year, month, day, span in _date_parts(text):
        with suppress(ValueError):
            found.append((dt.date(int(year), int(month), int(day)).isoformat(), span))
    return _by_value(found)


def _by_value(found: Iterable[tuple[Any, Span]]) -> Mentions:
    places: Mentions = {}
    for value, span in sorted(dict.fromkeys(found), key=lambda each: each[1]):
        places.setdefault(value, []).append(span)
    return places


def _numerals(text: str) -> Iterator[tuple[Decimal, Span]]:
    for match in (*_DIGITS.finditer(text), *_SPACED_GROUPS.finditer(text)):
        start, end = match.span()
        if (value := _read(match[0])) is None:  # a list such as 1,2,3, or a date with points
            parts = re.finditer(rf"(?<!\d)\d{{1,{_MAX_DIGITS}}}(?!\d)", match[0])
            yield from ((Decimal(part[0]), (start + part.start(), start + part.end())) for part in parts)
            continue
        readings = [(value, end)]
        if scale := _THEN_SCALE.match(text, end):
            scaled = value * _SCALES[(scale[1] or "thousand").lower()]
            readings.append((Decimal(int(scaled)) if scaled == int(scaled) else scaled, scale.end()))
        sign = _SIGN.search(text, max(0, start - 2), start)
        for value, end in readings:
            yield value, (start, end)
            if sign and value:  # it may also be a list's dash
                yield value.copy_negate(), (sign.start(), end)


def _read(numeral: str) -> Decimal | None:
    for reading in _READINGS if len(numeral) <= _MAX_DIGITS else ():
        if parts := reading.fullmatch(numeral):
            whole = re.sub(r"\D", "", parts[1])
            return Decimal(f"{whole}.{parts[2] or ''}{parts[3] or ''}")
    return None


def _number_words(text: str) -> Iterator[tuple[Decimal, Span]]:
    for match in _IN_WORDS.finditer(text):
        words = re.findall(r"[a-z]+", match[0].lower())
        if len(words) > 24 or (words[0] in _SCALES and text[: match.start()][-8:].rstrip()[-1:].isdigit()):
            continue
        total = group = 0
        for word in words:
            if (scale := _SCALES.get(word, 0)) > 100:
                total, group = total + (group or 1) * scale, 0
            else:
                group = (group or 1) * scale if scale else group + _WORDS.get(word, 0)
        yield Decimal(total + group), match.span()


def _date_parts(text: str) -> Iterator[tuple[Any, Any, Any, Span]]:
    for match in _NUMERIC_DATE.finditer(text):
        first, _, second, last = match.groups()
        if len(first) == 4:
            yield first, second, last, match.span()
        elif len(last) > 1:
            year = int(last) + (len(last) == 2) * (2000 if int(last) < 69 else 1900)  # as POSIX has it
            yield from ((year, first, second, match.span()), (year, second, first, match.span()))
    for match in _EAST_ASIAN_DATE.finditer(text):
        yield match[1], match[2], match[3], match.span()
    for match in _DAY_FIRST.finditer(text):
        yield from ((match[4], _month(match[3]), day, match.span()) for day in match.group(1, 2) if day)
    for match in _MONTH_FIRST.finditer(text):
        yield from ((match[4], _month(match[1]), day, match.span()) for day in match.group(2, 3) if day)
    for match in _YEAR_FIRST.finditer(text):
        yield match[1], _month(match[2]), match[3], match.span()


@lru_cache(maxsize=4096)
def _month(word: str) -> int:
    """0 for a word that names none. Searching the whole text with dateparser would take seconds."""
    with _parser_lock:
        date = _month_parser().get_date_data(f"13 {word} 2001").date_obj
    return date.month if date and (date.year, date.day) == (2001, 13) else 0


@cache
def _month_parser() -> Any:
    from dateparser.date import DateDataParser

    settings: Any = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    return DateDataParser(languages=_LANGUAGES, try_previous_locales=False, settings=settings)
