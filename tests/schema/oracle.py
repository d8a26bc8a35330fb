"""`jsonschema` as the judge, with the two corrections that the specification asks of it.

It divides floats for `multipleOf`, where we are exact in decimal, and it reads patterns as Python's.
"""

import json
import re
from fractions import Fraction
from functools import cache
from types import SimpleNamespace
from unittest import mock

import jsonschema
import regex

import maskahead as ma
from tests.support import random_walk

_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_ECMA = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
_ECMA |= {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": "[0-9A-Z_a-z]", r"\W": "[^0-9A-Z_a-z]"}
_ECMA |= {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}


@cache
def _ecma(pattern):
    def in_class(part):
        return _ECMA.get(part[0], part[0]) if len(part[0]) > 1 else "\\" + part[0]

    def outside(part):
        text = part[0]
        if not text.startswith("["):
            return _ECMA.get(text, text)
        text = re.sub(r"(?<=\\[dswDSW])-|-(?=\\[dswDSW])", r"\\-", text[1:-1])
        return "[" + re.sub(r"\\.|[\[|&~]|(?<=-)-|-(?=--)", in_class, text) + "]"

    return regex.compile(re.sub(r"\\.|\[(?:\\.|[^\]\\])+\]|[$.]", outside, pattern), regex.V1)


class _Written(float):
    """A float that remembers its digits."""

    def __new__(cls, text):
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self):
        return self.text


def loads(text):
    return json.loads(text, parse_float=_Written)


def _multiple_of(validator, step, value, schema):
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def errors(schema, value):
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    if isinstance(schema, dict) and "$schema" not in schema and not _is_2020(json.dumps(schema)):
        kind = (
            jsonschema.Draft7Validator
            if _fits(jsonschema.Draft7Validator, schema)
            else jsonschema.Draft4Validator
        )
    patterns = SimpleNamespace(search=lambda pattern, text: _ecma(pattern).search(text))
    with (
        mock.patch("jsonschema._keywords.re", patterns),
        mock.patch("jsonschema._utils.re", patterns),
        mock.patch("jsonschema._legacy_keywords.re", patterns),
        mock.patch.dict(kind.VALIDATORS, multipleOf=_multiple_of),
    ):
        return [error.message[:200] for error in kind(schema, format_checker=_FORMATS).iter_errors(value)]


_FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER


def _fits(kind, schema):
    return kind(kind.META_SCHEMA).is_valid(schema)


@cache
def _is_2020(text):
    return not re.search(r'"items": \[|"exclusiveM..imum": [tf]|"dependencies":', text)


def replay(compiled, encode, text):
    """Whether the text gets through to its stop token."""
    tokens = [*encode(text), compiled.vocabulary.stop_tokens[0]]
    return compiled.matcher().validate(tokens) == len(tokens)


def finished_walks(schema, vocabulary, rng, count, max_tokens=60, **options):
    """Texts drawn under the mask. One that goes on too long is steered to its end."""
    compiled = ma.compile(ma.json_schema(schema, **options), vocabulary)
    for _ in range(count):
        matcher = compiled.matcher()
        if random_walk(matcher, rng, max_tokens) is None:
            assert matcher.accept_all(matcher.closing_tokens()) and matcher.is_complete
        yield vocabulary.decode(matcher.cursor.last_tokens(matcher.num_tokens)).decode()
