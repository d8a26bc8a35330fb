import collections
import dataclasses
import json
import pickle
import warnings
from decimal import Decimal

import numpy as np
import pytest

import maskahead as ma
from tests.schema.generate import DRAFTS
from tests.schema.oracle import errors

INT, STR = {"type": "integer"}, {"type": "string"}
AB = {"type": "object", "properties": {"a": INT, "b": INT}}


def draft(number, **schema):
    return {"$schema": DRAFTS[number], **schema}


def when(kind, then):
    return {"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": then}


WIDE = {
    "properties": {f"k{i}": INT for i in range(100)},
    "required": ["k70", "k99"],
    "additionalProperties": False,
}
KINDS = {"allOf": [when(i, {"properties": {"spec": {"required": [f"f{i}"]}}}) for i in range(40)]}
FLAGS = {
    "allOf": [{"if": {"required": [f"on{i}"]}, "then": {"properties": {f"v{i}": INT}}} for i in range(30)]
}
CHAIN = {"dependentRequired": {f"k{i}": [f"k{i + 1}"] for i in range(60)}}
TREE = {
    "$id": "https://example.com/strict",
    "$dynamicAnchor": "node",
    "$ref": "tree",
    "unevaluatedProperties": False,
}
TREE["$defs"] = {
    "tree": {"$id": "tree", "$dynamicAnchor": "node", "properties": {"kid": {"$dynamicRef": "#node"}}}
}

SHARED = {"$ref": "#/$defs/x"}
INNER = {"$id": "https://example.com/b", "$defs": {"x": INT}, "properties": {"c": SHARED}}
AT_MOST_TWO = {"type": "object", "dependentRequired": {"a": ["b"]}, "maxProperties": 2}

# schema, options, accepted texts, rejected texts
CASES = [
    (
        {"$defs": {"x": STR}, "properties": {"a": SHARED, "b": INNER}},
        {},
        ['{"b": {"c": 1}}'],
        ['{"b": {"c": ""}}'],
    ),
    ({"not": {"propertyNames": {"maxLength": 1}}}, {}, ['{"a": 1, "ab": 1}'], ['{"a": 1}', "{}"]),
    (AB | {"propertyNames": {"maxLength": 5}}, {"extra_keys": False}, ['{"a": 1}'], ['{"z": 1}']),
    ({"propertyNames": {"maxLength": 5}}, {"extra_keys": False}, ['{"z": 1}'], ['{"z": {"y": 1}}']),
    ({"anyOf": [AB, {"type": "object"}]}, {"extra_keys": False}, ['{"a": 1}'], ['{"z": 1}']),
    ({"items": {"enum": [0.5, 2.0]}, "uniqueItems": True}, {}, ["[0.5, 2.0]"], ["[2.0, 2]"]),
    (AB, {}, ['{"a": 1, "b": 2, "z": 3}', '{"b": 2}'], ['{"b": 2, "a": 1}', '{"z": 3, "a": 1}', '{"a":1}']),
    (
        AB,
        {"key_order": "any"},
        ['{"z": 3, "b": 2, "a": 1}'],
        ['{"a": 1, "a": 1}', '{"a": 1, "\\u0061": "x"}'],
    ),
    (AB, {"whitespace": "compact"}, ['{"a":1,"b":2}'], ['{"a": 1}']),
    (AB, {"whitespace": "flexible"}, ['{\n  "a" : 1,\r\n\t"b":2 }'], ["{" + " " * 65 + "}", " {}", "{} "]),
    (AB, {"extra_keys": False}, ['{"a": 1}'], ['{"z": 1}']),
    (AB | {"patternProperties": {"^x": INT}}, {"extra_keys": False}, ['{"x1": 1}'], ['{"z": 1}']),
    ({"additionalProperties": INT}, {"extra_keys": False}, ['{"z": 1}'], ['{"z": ""}']),
    ({"properties": {"é": INT}}, {}, ['{"é": 1}', '{"e": ""}'], ['{"\\u00e9": ""}', '{"é": ""}']),
    ({"properties": {"\x1f": INT}}, {}, ['{"\\u001f": 1}'], ['{"\\u001F": ""}', '{"\\u001f": ""}']),
    ({"properties": {"a/": INT}}, {}, ['{"\\u00e9": ""}'], ['{"a\\/": ""}']),
    (
        {"allOf": [{"properties": {"b": INT}}], "properties": {"a": INT}},
        {},
        ['{"b": 1, "a": 1}'],
        ['{"a": 1, "b": 1}'],
    ),
    (
        WIDE,
        {"key_order": "any"},
        ['{"k99": 1, "k3": 1, "k70": 1}'],
        ['{"k99": 1, "k3": 1}', '{"k70": 1, "k70": 1}'],
    ),
    (KINDS, {"key_order": "any"}, ['{"spec": {"f39": 1}, "kind": 39}'], ['{"spec": {"f39": 1}, "kind": 38}']),
    (FLAGS, {"key_order": "any"}, ['{"v29": "", "on3": 1, "v3": 1}'], ['{"v29": "", "on3": 1, "on29": 1}']),
    (CHAIN, {"key_order": "any"}, ['{"k60": 1, "k59": 1}'], ['{"k58": 1, "k60": 1}']),
    ({"not": {"additionalProperties": INT}}, {}, ['{"a": 1, "b": ""}'], ['{"a": 1}', '{"a": "", "a": 1}']),
    ({"oneOf": [INT, {"type": "number"}]}, {}, ["1.5"], ["1", "1.0", "1.00000000000000000001"]),
    ({"oneOf": [{"const": i, "title": "n"} for i in range(3000)]}, {}, ["2999"], ["3000"]),
    (STR, {}, ['"\\ud83d\\ude00\\/\\u00E9"'], ['"\\ud83d"', '"\\ude00"', '"\n"']),
    ({"pattern": "^😀$", "maxLength": 1}, {}, ['"😀"', '"\\ud83d\\ude00"'], ['"\\ud83d\\ude01"']),
    (INT, {}, ["1.0", "-3"], ["1.5", "01"]),
    (draft(4, **INT), {}, ["1"], ["1.0"]),
    (draft(4, minimum=1, exclusiveMinimum=True), {}, ["2"], ["1"]),
    (draft(7, definitions={"n": INT}, maximum=0, **{"$ref": "#/definitions/n"}), {}, ["1"], ['""']),
    (draft(2019, items=[INT], unevaluatedItems=False), {}, ["[1]"], ["[1, 2]"]),
    (TREE, {}, ['{"kid": {"kid": {}}}'], ['{"kid": {"kdi": {}}}']),
    ({"$defs": {"n": {"$anchor": "n", **INT}}, "items": {"$ref": "#n"}}, {}, ["[1]"], ['[""]']),
    ({"$defs": {"a/b c": INT}, "$ref": "#/$defs/a~1b%20c"}, {}, ["1"], ['""']),
    ({"enum": [{"a": [1]}, [None]]}, {}, ['{"a": [1]}', "[null]"], ['{"a": [true]}', "[]"]),
    ({"items": {"enum": [1, 1.0, True]}, "uniqueItems": True}, {}, ["[1, true]"], ["[1, 1.0]", "[1, 1]"]),
    ({"items": STR, "uniqueItems": True}, {}, ['["a", "A"]'], ['["a", "\\u0061"]']),
    ({"items": INT, "uniqueItems": True}, {}, ["[0, 10, 1]"], ["[0, -0]", "[1, 1.0]", "[10, 1, 10]"]),
]


@pytest.mark.parametrize(("schema", "options", "accepted", "rejected"), CASES, ids=lambda v: str(v)[:40])
def test_texts(schema, options, accepted, rejected):
    grammar = ma.json_schema(schema, **options)
    assert [text for text in accepted if not grammar.matches(text) or errors(schema, json.loads(text))] == []
    assert [text for text in rejected if grammar.matches(text)] == []
    assert not errors(schema, json.loads(grammar.sample()))


def test_no_key_takes_the_room_that_a_dependency_needs():
    assert ma.json_schema(AT_MOST_TWO, key_order="any").mismatch('{"a": 1, "x": null}').column == 11


def test_a_registered_document_is_based_on_its_own_id():
    registry = {"a.json": {"$id": "v2/a.json", "$ref": "b.json"}, "b.json": STR, "v2/b.json": INT}
    assert ma.json_schema({"$ref": "a.json"}, registry=registry).sample() == "0"


def test_numpy_scalars_are_numbers():
    grammar = pickle.loads(pickle.dumps(ma.json_schema({"minimum": np.float64(1.5), "maximum": np.int64(2)})))
    assert grammar.schema == {"minimum": 1.5, "maximum": 2} and not grammar.matches("3")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "enum": [7]},
        {"const": 7},
        {"allOf": [{"$ref": "#/$defs/id"}]},
        {"$ref": "#/$defs/id"},
        {"oneOf": [{"type": "integer"}, {"type": "string"}]},
    ],
)
def test_nullable_that_other_keywords_overrule_is_warned_of(schema):
    with pytest.warns(ma.SchemaWarning, match="/items/nullable"):
        grammar = ma.json_schema({"$defs": {"id": {"type": "integer"}}, "items": schema | {"nullable": True}})
    assert grammar.matches("[7]") and not grammar.matches("[null]")


def test_nullable_counts_only_where_no_draft_is_named():
    assert ma.json_schema({"type": "string", "nullable": True}).matches("null")
    with pytest.warns(ma.SchemaWarning, match="nullable"):
        assert not ma.json_schema(draft(7, type="string", nullable=True)).matches("null")


def test_other_documents_come_only_from_the_registry():
    schema = {"items": {"$ref": "https://example.com/kinds.json#/$defs/small"}}
    with pytest.raises(ma.GrammarError, match="registry") as caught:
        ma.json_schema(schema)
    assert caught.value.pointer == "/items/$ref"
    registry = {
        "https://example.com/kinds.json": {"$defs": {"small": {"$ref": "#/$defs/n", "maximum": 3}, "n": INT}}
    }
    grammar = pickle.loads(pickle.dumps(ma.json_schema(schema, registry=registry)))
    assert grammar.matches("[3]") and not grammar.matches("[4]") and not grammar.matches("[0.5]")
    assert ma.json_schema({"$ref": "n.json"}, registry={"n.json": INT}).matches("1")


REFUSED = [
    ({"type": "text"}, "/type", "not a JSON type"),
    ({"properties": {"a/b": {"minLength": -1}}}, "/properties/a~1b/minLength", "whole number"),
    ({"properties": {"a": "string"}}, "/properties/a", "must be an object"),
    ({"properties": {"a": {"required": True}}}, "/properties/a/required", "array of property names"),
    ({"properties": {"a": {**STR, "required": True}}}, "/properties/a/required", "array of property names"),
    ({"anyOf": []}, "/anyOf", "one or more"),
    ({"maximum": "3"}, "/maximum", "finite number"),
    ({"multipleOf": 0}, "/multipleOf", "above 0"),
    ({"pattern": "(a"}, "/pattern", "column 1"),
    ({"pattern": r"(a)\1"}, "/pattern", "backreference"),
    ({"items": {"$ref": "#/nowhere"}}, "/items/$ref", "leads nowhere"),
    ({"$ref": "#"}, "", "refers to itself"),
    (
        {"prefixItems": [{}, {"const": []}], "minItems": 2, "uniqueItems": True},
        "/uniqueItems",
        "strict=False",
    ),
    ({"not": {"uniqueItems": True}}, "/not/uniqueItems", "must fail"),
    ({"$schema": "http://json-schema.org/draft-03/schema#"}, "/$schema", "not supported"),
    (False, "", "unsatisfiable"),
    ({**INT, "minimum": 3, "maximum": 2}, "", "unsatisfiable: .*minimum: 3, maximum: 2"),
    ({**AB, "required": ["c"], "additionalProperties": False}, "/properties/c", "unsatisfiable"),
    (
        {
            "type": "object",
            "required": ["a"],
            "properties": {"a": {**STR, "pattern": "^a{5}$", "maxLength": 4}},
        },
        "/properties/a",
        "unsatisfiable: .*maxLength: 4",
    ),
    (
        {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}},
        "/properties/a",
        "without end",
    ),
    (
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
        "",
        "unsatisfiable",
    ),
]


@pytest.mark.parametrize(("schema", "pointer", "words"), REFUSED, ids=lambda v: str(v)[:40])
def test_refusals_name_their_place(schema, pointer, words):
    with pytest.raises(ma.GrammarError, match=words) as caught:
        ma.json_schema(schema)
    assert caught.value.pointer == pointer
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_malformed_json_text_has_a_line_and_column():
    with pytest.raises(ma.GrammarError) as caught:
        ma.json_schema('{\n "type": string}')
    assert (caught.value.line, caught.value.column) == (2, 10)


RELAXED = [
    (
        {"type": "object", "not": {"propertyNames": {"pattern": r"(a)\1"}}},
        "/not/propertyNames/pattern",
        '{"b": 1}',
        "1",
    ),
    (
        {"prefixItems": [{}, {"const": {}}], "minItems": 2, "uniqueItems": True},
        "/uniqueItems",
        "[{}, {}]",
        "[{}, []]",
    ),
    ({"pattern": r"(a)\1", "maxLength": 2}, "/pattern", '"b"', '"aaa"'),
    ({**STR, "not": {"pattern": r"(a)\1"}}, "/not/pattern", '"b"', "1"),
    (
        {**AB, "patternProperties": {r"(a)\1": INT}, "additionalProperties": False},
        r"/patternProperties/(a)\1",
        '{"aa": 1}',
        "1",
    ),
]


@pytest.mark.parametrize(("schema", "pointer", "accepted", "rejected"), RELAXED)
def test_relaxing_only_widens_and_says_where(schema, pointer, accepted, rejected):
    grammar = ma.json_schema(schema, strict=False)
    assert grammar.relaxed[0].pointer == pointer
    assert grammar.matches(accepted) and not grammar.matches(rejected)
    with pytest.raises(ma.GrammarError):
        ma.json_schema(schema)


@pytest.mark.parametrize(
    ("schema", "meant"),
    [
        ({"maxlength": 3}, "maxLength"),
        ({"require": ["a"]}, "required"),
        ({"format": "datetime"}, "date-time"),
    ],
)
def test_typos_warn_every_time(schema, meant):
    for title in ("first", "first", "second"):
        with pytest.warns(ma.SchemaWarning, match=meant):
            ma.json_schema({**schema, "title": title})


def test_annotations_do_not_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ma.json_schema(
            {"x-kind": 1, "javaType": "A", "format": "int32", "name": "n", "item_of": 1}
        ).matches("1")


def test_a_schema_is_read_when_given_and_in_any_mapping():
    schema = {"enum": ["a"]}
    grammar = ma.json_schema(schema)
    schema["enum"].append("b")
    assert not grammar.matches('"b"') and grammar.schema == {"enum": ["a"]}
    assert ma.json_schema(schema).matches('"b"')
    assert (
        ma.json_schema(collections.OrderedDict(multipleOf=Decimal("0.1"), enum=(0.3, 0.35))).sample() == "0.3"
    )
    assert ma.json_schema({"type": ("object",), "required": ("a",)}).sample().startswith('{"a": ')


def test_a_mismatch_marks_the_place():
    @dataclasses.dataclass
    class Pet:
        né: int
        tame: bool

    grammar = ma.json_schema(Pet, whitespace="flexible")
    found = grammar.mismatch('{"né": 1,\n "tame": "yes"}')
    assert (found.line, found.column, found.expected) == (2, 10, "'false', 'true' or whitespace")
    assert grammar.mismatch(grammar.sample()) is None
    assert grammar.parse('{"né": 1, "tame": true}') == Pet(1, True)
