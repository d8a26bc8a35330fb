"""The prompt's rendering of a schema, and partial values."""

import datetime as dt
import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import maskahead as ma
from maskahead.grammars.schema import Document, Options, describe_schema, snapshot
from maskahead.grammars.types import read_type


def parse_partial(text, schema):
    return ma.json_schema(schema).partial_reader().feed(text)


class Line(BaseModel):
    item: str = Field(description="what was\n bought")
    count: int = Field(ge=1)


class Order(BaseModel):
    """One order."""

    day: dt.date
    state: Literal["open", "paid"] | None
    lines: list[Line] = Field(description="in order")
    note: str = ""


SCHEMA = read_type(Order).schema


def test_description():
    assert ma.json_schema(Order).describe().splitlines() == [
        "Answer in JSON of this form:",
        "// One order.",
        "{",
        '  "day": string (YYYY-MM-DD),',
        '  "state": "open" | "paid" | null,',
        '  "lines": [{ // in order',
        '    "item": string, // what was bought',
        '    "count": integer (>= 1)',
        "  }, ...],",
        '  "note"?: string',
        "}",
    ]


def test_descriptions_of_endless_schemas_are_short():
    doubling = {
        f"d{n}": {"prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}] * 2, "type": "array"} for n in range(60)
    }
    for schema in (True, {"$ref": "#"}, {"items": {"$ref": "#"}}, {"$defs": doubling, "$ref": "#/$defs/d0"}):
        assert len(describe_schema(Document(snapshot(schema, ma.Limits()), None, Options()))) < 5_000


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ('{"da', {}),
        ('{"day": "2024-01', {}),
        ('{"day": "2024-01-02"', {"day": "2024-01-02"}),
        ('{"state": "op', {}),
        ('{"state": nul', {}),
        ('{"state": null', {"state": None}),
        ('{"lines": [{"item": "te', {"lines": [{"item": "te"}]}),
        ('{"lines": [{"item": "tea", "count": 12', {"lines": [{"item": "tea"}]}),
        ('{"lines": [{"count": 12}, {', {"lines": [{"count": 12}, {}]}),
        ('{"note": "a\\', {"note": "a"}),
        ('{"note": "a\\u00', {"note": "a"}),
        ('{"note": "a\\ud83d', {"note": "a"}),
        ('{"note": "a\\ud83d\\ude00', {"note": "a😀"}),
    ],
)
def test_partial(text, value):
    assert parse_partial(text, SCHEMA) == value


def test_partial_values_only_grow():
    def is_start(part, whole):
        if isinstance(part, dict):
            return all(is_start(value, whole[key]) for key, value in part.items())
        if isinstance(part, list):
            return all(map(is_start, part, whole))
        return whole.startswith(part) if isinstance(part, str) else part == whole

    whole = {"": [1.5e-7, -20, [[], {}], 'a"\\,:]é😀'], "b": {"c": False, "d": ""}}
    for text in (json.dumps(whole), json.dumps(whole, ensure_ascii=False, indent=1)):
        assert all(is_start(parse_partial(text[:end], True), whole) for end in range(1, len(text)))
        assert parse_partial(text, True) == whole
    assert parse_partial("[" * 5_000, True) is not None
