"""Errors are told apart by class and field, and the engine's refusals name their place."""

import pickle

import pytest

import maskahead as ma
from maskahead.grammars import UnsatisfiableError, compile_program

BYTES = [bytes([byte]) for byte in range(256)]
LOOKAHEADS = "(?=[ab]*a[ab]{8}$)[ab]{40}"  # the search for a text visits dozens of states
STRING = {"type": "string", "pattern": f"^{LOOKAHEADS}$"}
OBJECT = {"type": "object", "properties": {"a": {"type": "integer"}, "b/c": {"items": STRING}}}
LONG, SHORT = {"anyOf": [{"minItems": 1}, {"minItems": 2}]}, {"anyOf": [{"maxItems": 3}, {"maxItems": 4}]}


def tag(content):
    return ma.structural_tag(
        {"type": "sequence", "elements": [{"type": "const_string", "value": "x"}, content]}
    )


def refusal(make, *arguments):
    with pytest.raises(ma.GrammarError) as caught:
        make(*arguments)
    return caught.value


@pytest.fixture(scope="module")
def strict():
    return ma.Vocabulary(BYTES, limits=ma.Limits(max_states=20))


PLACES = {
    "schema": (lambda: ma.json_schema(OBJECT), "/properties/b~1c/items", None),
    "root": (lambda: ma.json_schema(STRING), "", None),
    "key pattern": (
        lambda: ma.json_schema({"items": {"patternProperties": {f"^{LOOKAHEADS}$": {}}}}),
        "/items",
        None,
    ),
    "composed": (
        lambda: "x" + (ma.json_schema(int) | ma.json_schema(OBJECT)),
        "/properties/b~1c/items",
        None,
    ),
    "tag": (
        lambda: tag({"type": "json_schema", "json_schema": OBJECT}),
        "/elements/1/json_schema/properties/b~1c/items",
        None,
    ),
    "styled tag": (
        lambda: tag({"type": "json_schema", "json_schema": OBJECT, "style": "qwen_xml"}),
        "/elements/1/json_schema/properties/b~1c/items",
        None,
    ),
    "regex in a tag": (lambda: tag({"type": "regex", "pattern": LOOKAHEADS}), "/elements/1/pattern", 1),
    "tool": (
        lambda: ma.tools([{"name": "f", "parameters": OBJECT}]),
        "/0/parameters/properties/b~1c/items",
        None,
    ),
    "regex": (lambda: ma.regex(LOOKAHEADS), None, 1),
    "lark": (lambda: ma.lark(f'start: "(" start ")" | A\n\nA: /{LOOKAHEADS}/'), None, 3),
    "gbnf": (lambda: ma.gbnf(f'root ::= "(" root ")" | a\na ::= Regex("{LOOKAHEADS}")'), None, 2),
    "part of lark": (
        lambda: ma.lark('start: "x" a\na: A', A=ma.json_schema(OBJECT)),
        "/properties/b~1c/items",
        1,
    ),
}


@pytest.mark.parametrize("name", PLACES)
def test_too_many_states_has_a_place(name, strict):
    make, pointer, line = PLACES[name]
    for grammar in (make(), make()):  # the second comes from the caches
        error = pickle.loads(pickle.dumps(refusal(ma.compile, grammar, strict)))
        assert (error.limit, error.pointer, error.line) == ("max_states", pointer, line)


def test_a_program_is_placed_by_its_source(strict):
    program = ma.json_schema(OBJECT).program()
    assert refusal(compile_program, program, strict).limit == "max_states"
    assert refusal(compile_program, program, strict, lambda: ma.json_schema(OBJECT)).pointer.endswith(
        "/items"
    )


def test_matching_text_names_the_place_too():
    huge = {"type": "string", "pattern": "^(?=[ab]*a[ab]{40}$)(?![ab]*a[ab]{40}$)"}
    error = refusal(ma.json_schema({"items": huge}).matches, "[]")
    assert (error.limit, error.pointer) == ("max_states", "/items")


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: ma.json_schema({"pattern": "a{999999999}"}), "max_repeat"),
        (lambda: ma.json_schema({"properties": {"a": {}}}, limits=ma.Limits(max_work=0)), "max_work"),
        (lambda: ma.json_schema({"allOf": [LONG, SHORT]}, limits=ma.Limits(max_branches=2)), "max_branches"),
        (lambda: ma.regex("(" * 200), "max_depth"),
        (lambda: ma.gbnf('root ::= "a"{999999999}'), "max_repeat"),
        (lambda: ma.lark("start: /a{999999999}/"), "max_repeat"),
        (lambda: tag({"type": "regex", "pattern": "a{999999999}"}), "max_repeat"),
        (lambda: ma.regex("("), None),
    ],
)
def test_the_limit_is_a_field(make, limit):
    assert refusal(make).limit == limit


@pytest.mark.parametrize(
    "make",
    [
        lambda: ma.json_schema({"type": "integer", "minimum": 2, "maximum": 1}),
        lambda: ma.regex("a^b"),
        lambda: ma.choice([]),
        lambda: ma.gbnf('root ::= "a" root'),
        lambda: tag({"type": "json_schema", "json_schema": False}),
        lambda: ma.literal("a").repeat(2, 1),
        lambda: ma.compile(ma.literal("b"), ma.Vocabulary([b"a"])),
    ],
)
def test_what_nothing_fits_has_a_class(make):
    assert isinstance(refusal(make), UnsatisfiableError)


def test_a_pattern_too_costly_to_try_a_constant_on_has_a_place():
    huge = {"pattern": "^(?=[ab]*a[ab]{40}$)(?![ab]*a[ab]{40}$)", "enum": ["ab"]}
    error = refusal(ma.json_schema, {"properties": {"a": huge}})
    assert (error.limit, error.pointer) == ("max_states", "/properties/a")
