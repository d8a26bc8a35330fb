"""The keywords about types, constants, numbers and strings: the values that pass them, and that fail."""

from __future__ import annotations

import marshal
import math
from decimal import Decimal
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

from ..cache import Cache
from ..errors import GrammarError
from ..limits import DEFAULT_LIMITS
from ..regex import parse_pattern
from . import numbers
from .context import Context
from .drafts import NUMBER_KEYWORDS, SCALAR_KEYWORDS, STRING_KEYWORDS, lookalike
from .formats import FORMATS
from .resolver import Subschema, brief
from .shapes import EVERYTHING, FALSE, NULL, TRUE, Language, Numbers, Strings, Values, join

TYPES = {
    "null": Values(NULL),
    "boolean": Values(FALSE | TRUE),
    "integer": Values(numbers=(Numbers(numbers.INTEGERS),)),
    "number": Values(numbers=EVERYTHING.numbers),
    "string": Values(strings=EVERYTHING.strings),
    "array": Values(arrays=EVERYTHING.arrays),
    "object": Values(objects=EVERYTHING.objects),
}
_TYPES_WITH_PLAIN_INTEGERS = {**TYPES, "integer": Values(numbers=(Numbers(numbers.PLAIN_INTEGERS),))}
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})
_FORMAT_NAMES = frozenset(FORMATS)

# Equal patterns must be one object: that is how shapes and sets of keys are known to be the same.
_patterns: WeakValueDictionary[Any, Language] = WeakValueDictionary()
_recent_patterns: Cache[Any, Language] = Cache()  # keeps them alive
_formats: dict[str, Language] = {}


def fingerprint(schema: Subschema) -> bytes:
    """Equal for subschemas with the same scalar keywords. Empty if they hold more than plain scalars."""
    raw = schema.raw
    flat: list[Any] = []
    for keyword in sorted(schema.keywords & SCALAR_KEYWORDS):
        value = raw[keyword]
        is_list = type(value) is list and keyword != "const"
        if not _PLAIN_TYPES.issuperset(map(type, value) if is_list else (type(value),)):
            return b""
        flat += (keyword, value)
    return marshal.dumps(flat, 2)


def count(schema: Subschema, keyword: str, context: Context) -> int | None:
    if keyword not in schema.keywords:
        return None
    value = schema.raw[keyword]
    if not _is_number(value) or value < 0 or value != int(value):
        raise schema.malformed(keyword, "a whole number from 0")
    if value > context.limits.max_repeat:
        # Such a maximum is mostly a language's greatest integer. Lowering it is sound.
        if keyword.startswith("max"):
            return context.limits.max_repeat
        raise context.limits.exceeded("max_repeat", keyword, pointer=schema.pointer(keyword))
    return int(value)


def pattern_language(
    pattern: str, schema: Subschema, steps: tuple[str, ...], context: Context
) -> Language | None:
    """None if it has been given up."""
    context.spend_once((pattern,), 20 + len(pattern) // 2)
    key = pattern if context.limits is DEFAULT_LIMITS else (pattern, context.limits)
    if known := _recent_patterns.get(key):
        return known
    try:
        language = _patterns.get(key) or _patterns.setdefault(
            key, Language(parse_pattern(pattern, context.limits))
        )
    except GrammarError as error:
        if context.options.strict:
            raise error.under(schema.pointer(*steps)) from None
        context.give_up(schema.pointer(*steps), error.cause, "")
        return None
    return _recent_patterns.put(key, language, 1024 + 4 * len(pattern) + 16 * len(language.code))


def _is_number(value: Any) -> bool:
    kind = type(value)
    return kind is int or (kind is float and math.isfinite(value)) or (kind is Decimal and value.is_finite())


def has_plain_integers(schema: Subschema, context: Context) -> bool:
    return schema.scope.draft.plain_integers or context.options.plain_integers


def of_types(schema: Subschema, context: Context) -> Values:
    names = schema.raw["type"]
    if type(names) is str and names in TYPES and names != "integer" and "nullable" not in schema.keywords:
        return TYPES[names]
    types = _TYPES_WITH_PLAIN_INTEGERS if has_plain_integers(schema, context) else TYPES
    if names == "integer" and "nullable" not in schema.keywords:
        return types[names]
    names = names if isinstance(names, list) else [names]
    for name in names:
        if not isinstance(name, str) or name not in types:
            raise GrammarError(
                f"{brief(name)} is not a JSON type",
                pointer=schema.pointer("type"),
                fix=f"use one of {', '.join(types)}, or a list of them",
            )
    nullable = "nullable" in schema.keywords and schema.raw["nullable"] is True
    return join(*[types[name] for name in names], *[types["null"]] * nullable)


def check_nullable(schema: Subschema, values: Values, context: Context) -> None:
    """In OpenAPI `nullable` only widens `type`, though those who write it beside other keywords mean more."""
    if schema.raw["nullable"] and not values.constants & NULL:
        advice = 'other keywords here rule null out; write {"anyOf": [..., {"type": "null"}]}'
        advice = advice if schema.raw["nullable"] is True else "it must be true or false"
        context.warnings[f"{schema.pointer('nullable')} allows nothing more: {advice}"] = None


def not_of_types(schema: Subschema, context: Context) -> Values:
    allowed = of_types(schema, context)
    others = numbers.NOT_PLAIN_INTEGERS if has_plain_integers(schema, context) else numbers.NON_INTEGERS
    rest: tuple[Numbers, ...] = () if allowed.numbers is EVERYTHING.numbers else (Numbers(others),)
    return Values(
        EVERYTHING.constants & ~allowed.constants,
        rest if allowed.numbers else EVERYTHING.numbers,
        () if allowed.strings else EVERYTHING.strings,
        () if allowed.arrays else EVERYTHING.arrays,
        () if allowed.objects else EVERYTHING.objects,
    )


def listed(schema: Subschema, keyword: str, context: Context) -> tuple[Values, list[Any]]:
    """The scalars of an `enum` or `const`, and its arrays and objects."""
    choices = [schema.raw["const"]] if keyword == "const" else schema.raw["enum"]
    if not isinstance(choices, list):
        raise schema.malformed("enum", "an array")
    if len(choices) > context.limits.max_choices:
        raise context.limits.exceeded("max_choices", "the enum's length", pointer=schema.pointer("enum"))
    constants, texts, amounts, containers = 0, [], [], []
    for choice in choices:
        if type(choice) is str:
            texts.append(choice)
        elif choice is None or isinstance(choice, bool):
            constants |= NULL if choice is None else TRUE if choice else FALSE
        elif _is_number(choice):
            amounts.append(choice)
        elif isinstance(choice, dict | list):
            containers.append(choice)
        else:
            raise GrammarError(
                f"{brief(choice)} is not a JSON value", pointer=schema.pointer(keyword), fix="remove it"
            )
    return Values(
        constants,
        (Numbers(only=tuple(dict.fromkeys(amounts))),) if amounts else (),
        (Strings(only=tuple(dict.fromkeys(texts))),) if texts else (),
    ), containers


def unlisted(scalars: Values) -> Values:
    """Every value but the scalars that `listed` gave."""
    gaps = EVERYTHING.numbers
    if scalars.numbers:
        points = sorted(scalars.numbers[0].only or ())
        between = [numbers.at_least(a, True).meet(numbers.at_most(b, True)) for a, b in pairwise(points)]
        shapes = [numbers.at_most(points[0], True), *between, numbers.at_least(points[-1], True)]
        gaps = tuple(Numbers(shape) for shape in shapes if shape)
    texts = (Strings(without=frozenset(scalars.strings[0].only or ())),) if scalars.strings else None
    constants = EVERYTHING.constants & ~scalars.constants
    return Values(constants, gaps, texts or EVERYTHING.strings, EVERYTHING.arrays, EVERYTHING.objects)


def number_tests(schema: Subschema, passing: bool) -> list[Numbers]:
    """For each keyword about numbers, those that pass it, or those that fail it."""
    tests = []
    for keyword in sorted(schema.keywords & NUMBER_KEYWORDS):
        value = schema.raw[keyword]
        exclusive = keyword.startswith("exclusive")
        if exclusive and isinstance(value, bool):
            continue
        lower = keyword.endswith("inimum")
        if not _is_number(value) and (
            keyword == "multipleOf" or type(value) is not float or value != (-math.inf if lower else math.inf)
        ):
            raise schema.malformed(keyword, "a finite number")
        if keyword == "multipleOf" and value <= 0:
            raise schema.malformed(keyword, "a number above 0")
        exclusive = exclusive or schema.raw.get(f"exclusiveM{keyword[1:]}") is True
        try:
            if keyword == "multipleOf":
                tests.append(Numbers((numbers.multiple_of if passing else numbers.not_multiple_of)(value)))
            elif _is_number(value):
                bound = numbers.at_least if lower == passing else numbers.at_most
                tests.append(Numbers(bound(value, exclusive == passing)))
        except GrammarError as error:
            raise error.under(schema.pointer(keyword)) from None
    return tests


def string_tests(schema: Subschema, passing: bool, context: Context) -> list[Strings]:
    """For each keyword about strings, those that pass it, or those that fail it."""
    tests = []
    if low := count(schema, "minLength", context):
        tests.append(Strings(low=low) if passing else Strings(high=low - 1))
    if (high := count(schema, "maxLength", context)) is not None:
        tests.append(Strings(high=high) if passing else Strings(low=high + 1))
    for keyword in sorted(schema.keywords & STRING_KEYWORDS - {"minLength", "maxLength"}):
        text = schema.raw[keyword]
        if not isinstance(text, str):
            raise schema.malformed(keyword, "a string")
        if keyword == "pattern":
            language = pattern_language(text, schema, ("pattern",), context)
            tests.append(
                Strings((language if passing else language.complement(),)) if language else Strings()
            )
        elif text in FORMATS:
            form = FORMATS[text]()
            language = _formats.setdefault(text, Language(form.regex, form.outer))
            if passing:
                tests.append(Strings((language,), form.min_chars, form.max_chars))
            else:
                tests.append(Strings((language.complement(),)))
        elif len(text) <= 32 and (meant := lookalike(text, _FORMAT_NAMES)):
            context.warnings[f"{schema.pointer('format')} constrains nothing: did you mean {meant!r}?"] = None
    return tests
