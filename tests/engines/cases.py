"""Constraints that every engine is tried on. All are bounded, so a small model cannot run out of tokens."""

import json
import re

import jsonschema
import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "Ada Lovelace is 36 and lives in London. Describe her as JSON."}]


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SCHEMAS = [
    record(name={"type": "string", "maxLength": 12}, age={"type": "integer", "minimum": 18, "maximum": 99}),
    record(mood={"enum": ["glad", "sad", "très las"]}),
    record(born={"type": "string", "format": "date"}),
    record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"}),
    {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
    record(score={"type": "integer", "multipleOf": 7, "minimum": 20, "maximum": 400}),
    record(home=record(city={"type": "string", "minLength": 2, "maxLength": 8})),
    record(id={"anyOf": [{"type": "null"}, {"type": "integer", "minimum": -5, "maximum": -1}]}),
]
PERSON = SCHEMAS[0]
MALFORMED = record(age={"type": "intger"})
PHONE = r"\(0[1-9]\d\) \d{3}-\d{4}"
GBNF = 'root ::= "SELECT " ("name" | "age") ";"'
LARK = 'start: "SELECT " column ";"\ncolumn: "name" | "age"'
QUERIES = ("SELECT name;", "SELECT age;")
NEVER_IN_TEXT = 1  # <|im_start|>


def assert_valid(text, schema):
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


def assert_phone(text):
    assert re.fullmatch(PHONE, text, re.ASCII), text


def allowed_in(row):
    """The token ids set in one row of a mask."""
    return np.flatnonzero(np.unpackbits(np.ascontiguousarray(row).view(np.uint8), bitorder="little"))
