"""The prompt's rendering of a schema, and partial values."""

import datetime as dt
import json
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import maskahead as ma
from maskahead.grammars.schema import Document, Options, describe_schema, snapshot
from maskahead.grammars.schema.sentence import schema_sentence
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


@pytest.mark.parametrize(
    ("tp", "sentence"),
    [
        (list[str], "a JSON list of strings."),
        (Literal["a", "b"], 'one of "a" | "b".'),
        (dict[str, list[bool]], "a JSON object whose values are lists of true or false."),
        (tuple[int, Decimal], "a JSON list of an integer, then a number."),
        (
            Order,
            'a JSON object with the keys "day" (a string (YYYY-MM-DD)), "state" (one of "open" | "paid" or '
            'null), "lines" (a list of objects with the keys "item" (a string: what was bought) and "count" '
            '(an integer (>= 1)): in order) and "note" (optional, a string).\nOne order.',
        ),
    ],
)
def test_description(tp, sentence):
    assert ma.json_schema(tp).describe() == f"Answer with {sentence}"


def test_sketch():
    assert describe_schema(ma.json_schema(Order).document).splitlines() == [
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
        document = Document(snapshot(schema, ma.Limits()), None, Options())
        assert len(describe_schema(document)) < 5_000 and len(schema_sentence(document)) < 5_000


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


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_pieces_give_what_the_whole_gives_and_earlier_values_stay(size):
    whole = {"a": [{"b": 'x😀\\"\n😀😀é'}, [], -1.5e-7, None], "\U0001f600": {"c": [True, "d"]}}
    for text in (json.dumps(whole), json.dumps(whole, ensure_ascii=False, indent=1)):
        reader, starts = ma.json_schema(True).partial_reader(), range(0, len(text), size)
        values = [reader.feed(text[start : start + size]) for start in starts]
        assert values == [parse_partial(text[: start + size], True) for start in starts]
        assert values[-1] == whole


SHADE = {"enum": ["crimson", "cobalt"]}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
REFERENCES = {
    "anchor": ({"$ref": "#shade"}, {"$defs": {"s": {"$anchor": "shade", **SHADE}}}),
    "draft 4 anchor": (
        {"$ref": "#shade"},
        {"$schema": DRAFT_4, "definitions": {"s": {"id": "#shade", **SHADE}}},
    ),
    "id": (
        {"$ref": "shade.json"},
        {"$id": "https://example.com/a", "$defs": {"s": {"$id": "shade.json", **SHADE}}},
    ),
    "pointer under an id": (
        {"$id": "urn:inner", "$ref": "#/$defs/s", "$defs": {"s": SHADE}},
        {"$defs": {"s": {"type": "string"}}},
    ),
    "registry": ({"$ref": "urn:shade"}, {}),
    "dynamic": ({"$dynamicRef": "#shade"}, {"$defs": {"s": {"$dynamicAnchor": "shade", **SHADE}}}),
    "hidden sibling": (
        {"$ref": "#/definitions/s", "type": "array"},
        {"$schema": DRAFT_7, "definitions": {"s": SHADE}},
    ),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_references_lead_where_they_do_for_the_mask(name):
    colour, rest = REFERENCES[name]
    grammar = ma.json_schema({"properties": {"colour": colour}, **rest}, registry={"urn:shade": SHADE})
    assert grammar.matches('{"colour": "cobalt"}') and not grammar.matches('{"colour": "co"}')
    assert '"colour" (optional, one of "crimson" | "cobalt")' in grammar.describe()
    reader = grammar.partial_reader()
    assert [reader.feed('{"colour": "co'), reader.feed('balt"')] == [{}, {"colour": "cobalt"}]


def test_a_broken_reference_that_no_value_reaches_is_any_value():
    grammar = ma.json_schema({"type": "array", "maxItems": 0, "anyOf": [{}], "then": {"$ref": "#/nowhere"}})
    assert grammar.partial_reader().feed("[") == []


def test_version_1_keeps_the_released_wording_with_its_faults():
    text = """{"properties": {"a": {"$ref": "#s"}, "b": {"$ref": "#/$defs/s"},
        "c": {"const": 1.00000000000000000001},
        "d": {"type": "number", "minimum": 1.00000000000000000001, "maximum": 5}},
        "$defs": {"s": {"$anchor": "s", "type": "null", "description": "unset"}}}"""
    grammar = ma.text(until="!") + ma.json_schema(text).repeat(1, 2, separator=";")
    assert grammar.describe(version=1).splitlines() == [
        "Think first. End your text with !",
        "Then: Answer in JSON of this form:",
        "{",
        '  "a"?: any,',
        '  "b"?: null, // unset',
        '  "c"?: "1.00000000000000000001",',
        '  "d"?: number (<= 5)',
        "}",
        "Write 1 to 2 of these, with ';' between them.",
    ]
    assert '"c" (optional, 1.00000000000000000001)' in grammar.describe()
    assert "(>= 1.00000000000000000001, <= 5)" in grammar.describe()
