"""Equal subschemas are merged under negation. That must save work, and change nothing else."""

import json

import pytest

import maskahead as ma


def fresh(schema):
    """No two parts are one Python object."""
    return json.loads(json.dumps(schema))


def tagged(index, **more):
    shared = {
        "type": "object",
        "properties": {f"k{i}": {"type": "string", "title": str(index)} for i in range(5)},
    }
    return {"properties": {"tag": {"const": index}, "shared": shared, **more}, "additionalProperties": False}


def test_branches_that_repeat_themselves_take_little_work():
    schema = fresh({"type": "object", "oneOf": [tagged(index) for index in range(12)]})
    grammar = ma.json_schema(schema, limits=ma.Limits(max_work=5000))
    assert grammar.matches('{"tag": 3, "shared": {"k1": ""}}') and not grammar.matches('{"shared": {}}')


def test_a_tag_required_outside_the_one_of_takes_little_work():
    branches = [tagged(index, own={"required": [f"r{index}"]}) for index in range(30)]
    schema = {"$defs": {"x": {"oneOf": branches}}, "required": ["tag"], "allOf": [{"$ref": "#/$defs/x"}]}
    grammar = ma.json_schema(fresh(schema), key_order="any", limits=ma.Limits(max_work=5000))
    assert grammar.matches('{"tag": 3, "own": {"r3": 0}}')
    assert not any(map(grammar.matches, ['{"tag": 3, "own": {"r4": 0}}', '{"own": {"r3": 0}}', "1"]))


@pytest.mark.parametrize(
    ("one", "other", "only_one"),
    [
        ({"const": 1}, {"const": True}, "1"),
        ({"enum": [0]}, {"enum": [False]}, "0"),
        ({"const": {"title": "a"}}, {"const": {"title": "b"}}, '{"title": "a"}'),
        ({"enum": [[{"title": "a"}]]}, {"enum": [[{"title": "b"}]]}, '[{"title": "a"}]'),
        ({"properties": {"title": True}}, {"properties": {"title": False}}, '{"title": 1}'),
        ({"dependentRequired": {"title": []}}, {"dependentRequired": {"title": ["a"]}}, '{"title": 1}'),
    ],
)
def test_lookalikes_are_not_merged(one, other, only_one):
    assert ma.json_schema({"oneOf": [one, other]}).matches(only_one)


def test_a_fault_is_reported_at_its_own_place():
    unique = {"prefixItems": [{}, {"const": {}}], "minItems": 2, "uniqueItems": True}
    fields = {"a": {"allOf": [unique, {"maxItems": 1}]}, "b": {"allOf": [unique]}, "c": {"allOf": [unique]}}
    schema = fresh({"not": {"type": "null"}, "properties": fields})
    with pytest.raises(ma.GrammarError) as caught:
        ma.json_schema(schema)
    assert caught.value.pointer == "/properties/b/allOf/0/uniqueItems"
    places = [each.pointer for each in ma.json_schema(schema, strict=False).relaxed]
    assert places == [f"/properties/{name}/allOf/0/uniqueItems" for name in "bc"]


def test_a_key_that_is_required_twice_counts_once():
    one_key = {"required": ["a"], "allOf": [{"required": ["a"]}, {"oneOf": [{"maxProperties": 1}]}]}
    assert ma.json_schema(one_key).matches('{"a": 1}')
    assert not ma.json_schema({"not": one_key}).matches('{"a": 1}')


def test_each_place_keeps_its_own_order_of_keys():
    def both(*names):
        return {"allOf": [{"properties": {"x": {"properties": {name: {}}}}} for name in names]}

    grammar = ma.json_schema({"not": {"type": "null"}, "properties": {"p": both(*"ab"), "q": both(*"ba")}})
    assert grammar.matches('{"p": {"x": {"a": 1, "b": 1}}, "q": {"x": {"b": 1, "a": 1}}}')
