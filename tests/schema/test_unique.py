"""`uniqueItems` by value, and conditions on keys that may run out."""

import json
import random
from itertools import permutations, product

import pytest

import maskahead as ma
from tests.schema import generate
from tests.schema.oracle import errors, finished_walks, loads
from tests.support import allowed, assert_masks_match_accept

BOOL, INT, NUMBER, STR = ({"type": name} for name in ("boolean", "integer", "number", "string"))


def unique(items=True, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def closed(required=True, **fields):
    names = list(fields) if required else []
    return {"type": "object", "properties": fields, "required": names, "additionalProperties": False}


def vocabulary_of(*pieces):
    tokens = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in pieces]
    return ma.Vocabulary(tokens, size=len(tokens) + 1, stop_tokens=[len(tokens)])


# Tokens that end one item and begin, or even end, the next.
VOCABULARY = vocabulary_of(
    *[
        '"}, {"',
        '"},',
        "}, {",
        "}, {}",
        "[{}, {}]",
        "[[], []",
        "], [",
        "[]]",
        ", ",
        ", 1",
        "1, 1",
        "1.0",
        ".0,",
    ],
    *[
        '{"a": ',
        '"a"',
        'a"}',
        '": "',
        '", "',
        "true}",
        "true, ",
        "false}, {",
        "e}]",
        ' "b": ',
        "00",
        "e0",
        "  ",
    ],
)

CASES = [
    (
        {"oneOf": [unique(STR), unique({"type": "object"}), {"type": "array", "items": BOOL}]},
        ['[{}, {"a": 1}, {"a": 2}]', "[true, true]", '["a"]'],
        ["[{}, {}]", "[]", '["a", "a"]'],
    ),
    (
        unique(),
        ['[{"a": 1}, {"a": true}, {"b": 1}, {}, [], [1], 1, "1", true, null]', "[[1, 2], [2, 1], [1, [2]]]"],
        ['[{"a": 1, "b": [2]}, 0, {"b": [2.0], "a": 1}]', "[{}, {}]", "[[[]], [[]]]", "[null, 0, null]"],
    ),
    (
        unique({"type": "object"}),
        [
            '[{"a": "é\\n"}, {"a": "é"}, {"a": "é\\\\"}, {"a": "é\\""}]',
            '[{"a": 1, "b": 2}, {"a": 2, "b": 1}]',
        ],
        ['[{"a": "b"}, {"\\u0061": "\\u0062"}]', '[{"a": 2}, {"a": 1, "a": 2}]', '[{"a": "]"}, {"a": "]"}]'],
    ),
    (
        unique(NUMBER),
        ["[1, 1.5, 10, 0.1, -1, 1e-06, 0]", "[3007199254740992, 3007199254740993]", "[5e-324, 1e-323, 0.0]"],
        [
            *["[1, 1.0]", "[100, 1e2]", "[0.5, 5E-1]", "[0, -0.0]", "[1, 0.99999999999999999]"],
            *["[1e23, 100000000000000000000000]", "[3007199254740993, 3007199254740993]", "[5e-324, 6e-324]"],
        ],
    ),
    (
        unique(unique(closed(a=INT))),
        ['[[{"a": 1}], [{"a": 1}, {"a": 2}]]'],
        ['[[{"a": 1}, {"a": 1}]]', "[[], []]"],
    ),
    (unique({"type": "array"}), ["[[1, 1], [1]]"], ["[[1, 1], [1, 1]]"]),
    (unique({"$ref": "#"}), ["[[], [[]], [[], [[]]]]"], ["[[[], []]]", "[[[], [[]]], [[], [[]]]]"]),
    (unique(closed(a=BOOL), minItems=2), ['[{"a": true}, {"a": false}]'], ['[{"a": true}, {"a": true}]']),
    (unique(STR, contains={"const": "x"}), ['["a", "x"]'], ['["x", "a", "a"]', '["x", "x"]', '["a"]']),
    (
        unique(contains=INT, minContains=2, maxContains=2, minItems=3),
        ["[1, {}, 2]"],
        ["[1, {}, 1]", "[1, 2]"],
    ),
    (unique(prefixItems=[STR, INT], minItems=2), ['["a", 1, "b", 2]'], ['["a", 1, "a"]', '["a", 1, 1.0]']),
    (
        unique({"enum": [[1], {"a": 1, "b": 2}, "a"]}),
        ['["a", [1]]'],
        ['[{"a": 1, "b": 2}, {"b": 2, "a": 1}]'],
    ),
    (
        {
            "anyOf": [
                unique(closed(a=BOOL)),
                {"type": "array", "items": closed(a={"const": True}), "maxItems": 2},
            ]
        },
        ['[{"a": true}, {"a": true}]', '[{"a": true}, {"a": false}]'],
        ['[{"a": false}, {"a": false}]', '[{"a": true}, {"a": true}, {"a": false}]'],
    ),
    (
        unique({"type": "number", "minimum": 0.99999999999999, "maximum": 1}),
        ["[1, 0.999999999999995]"],
        ["[1.0, 0.999999999999999999]"],
    ),
]


@pytest.mark.parametrize(("schema", "accepted", "rejected"), CASES, ids=range(len(CASES)))
def test_items_are_compared_by_value(schema, accepted, rejected):
    for whitespace in ("spaced", "flexible"):
        grammar, rng = ma.json_schema(schema, key_order="any", whitespace=whitespace), random.Random(0)
        assert [text for text in accepted + rejected if grammar.matches(text)] == accepted
        assert not errors(schema, loads(grammar.sample()))
        matcher = ma.compile(grammar, VOCABULARY).matcher()
        for text in accepted[:1] + rejected:
            matcher.reset()
            for byte in text.encode():
                assert_masks_match_accept(matcher.fork(), rng, 1)
                if not matcher.accept(byte):
                    break
            assert matcher.accept_all(matcher.closing_tokens()) and matcher.is_complete
    assert not ma.json_schema(schema, whitespace="compact").matches(rejected[0].replace(" ", ""))
    for text in finished_walks(schema, VOCABULARY, rng, 20):
        assert not errors(schema, loads(text))


def assert_masks_are_exact(schema, texts):
    """`texts` is the whole language."""
    matcher = ma.compile(ma.json_schema(schema, key_order="any"), VOCABULARY).matcher()
    texts = set(map(str.encode, texts))
    prefixes = {text[:end] for text in texts for end in range(len(text) + 1)}
    pieces = list(map(VOCABULARY.token_bytes, range(VOCABULARY.size - 1)))
    for prefix in random.Random(0).sample(sorted(prefixes), min(len(prefixes), 400)):
        matcher.reset()
        assert matcher.accept_all(list(prefix))
        viable = {token for token, piece in enumerate(pieces) if prefix + piece in prefixes}
        assert allowed(matcher) == viable | ({len(pieces)} if prefix in texts else set()), prefix


FLAGS = [True, False]


@pytest.mark.parametrize(
    ("items", "spellings"),
    [
        (closed(a=BOOL, b={"const": "a"}), [[{"a": a, "b": "a"}, {"b": "a", "a": a}] for a in FLAGS]),
        (closed(False, a={"type": "string", "pattern": "^aa?$"}), [[{}], [{"a": "a"}], [{"a": "aa"}]]),
        ({"type": "array", "items": BOOL, "maxItems": 1}, [[[]], [[True]], [[False]]]),
        (unique({"enum": [[], {}]}, minItems=1), [[[[]]], [[{}]], [[[], {}]], [[{}, []]]]),
        ({"enum": [1, 10, {}]}, [[1, 1.0], [10, 10.0], [{}]]),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("low", [0, 2])
def test_no_mask_leads_to_a_repeat(items, spellings, low):
    orders = [order for size in range(low, len(spellings) + 1) for order in permutations(spellings, size)]
    texts = [json.dumps(array) for order in orders for array in product(*order)]
    assert_masks_are_exact(unique(items, minItems=low), texts)


def test_the_last_value_left_is_forced():
    matcher = ma.compile(unique(closed(a=BOOL, b=BOOL)), VOCABULARY).matcher()
    assert matcher.accept_all(
        list(b'[{"a": true, "b": true}, {"a": false, "b": true}, {"a": true, "b": false},')
    )
    assert matcher.cursor.forced_bytes() == b' {"a": false, "b": false}]'


def test_the_order_of_many_keys_is_not_searched():
    row = {f"key{index}": index for index in range(30)}
    grammar = ma.json_schema(unique({"enum": [row, {**row, "key29": 0}]}), key_order="any")
    assert grammar.matches(json.dumps([row, {**row, "key29": 0}]))
    assert (
        grammar.mismatch(json.dumps([row, {**row, "key29": 0}, row])).offset == len(json.dumps([row] * 2)) - 2
    )


def test_a_long_array():
    rows = [{"id": index // 3, "tag": "abc"[index % 3]} for index in range(300)]
    grammar = ma.json_schema(unique(closed(id=INT, tag=STR), minItems=300))
    assert grammar.matches(json.dumps(rows)) and not grammar.matches(json.dumps([*rows, rows[7]]))


def test_too_few_values():
    assert len(json.loads(ma.json_schema(unique(closed(a=BOOL, b=BOOL), minItems=4)).sample())) == 4
    for schema in (unique(closed(a=BOOL, b=BOOL), minItems=5), unique(contains={"const": []}, minContains=2)):
        with pytest.raises(ma.GrammarError, match="unsatisfiable"):
            ma.json_schema(schema)
    assert not ma.json_schema(closed(False, a=unique({"const": {}}, minItems=2))).matches('{"a": [{}, {}]}')
    crowded = unique(prefixItems=[{"type": "object"}, {"const": {}}], minItems=2)
    with pytest.raises(ma.GrammarError, match="use up the values") as caught:
        ma.json_schema(crowded)
    assert caught.value.pointer == "/uniqueItems"
    assert ma.json_schema(crowded, strict=False).matches("[{}, {}]")


def test_a_long_string_may_be_the_only_value():
    items = closed(a={"type": "string", "pattern": "^a{300}$"})
    matcher = ma.compile(unique(items), VOCABULARY).matcher()
    assert matcher.accept_all(list(b'[{"a": "' + b"a" * 300 + b'"}'))
    assert allowed(matcher) == {ord("]")}
    with pytest.raises(ma.GrammarError, match="unsatisfiable"):
        ma.json_schema(unique(items, minItems=2))


def test_an_array_in_free_text_is_compared_from_its_own_bracket():
    grammar = ma.lark(f"start: /.*/ %json {json.dumps(unique())}")
    assert grammar.matches('["[1, 2]') and not grammar.matches('["[1, 1]')


def test_unique_objects_in_a_tool():
    stops = unique({"type": "object", "properties": {"id": INT}, "required": ["id"]})
    route = {"type": "function", "function": {"name": "route", "parameters": closed(stops=stops)}}
    calls = {
        "qwen_3": '<tool_call>\n{"name": "route", "arguments": {"stops": %s}}\n</tool_call>',
        "qwen_3_5": "<tool_call>\n<function=route>\n<parameter=stops>\n%s\n</parameter>\n"
        "</function>\n</tool_call>",
    }
    for model, call in calls.items():
        turn = ma.tools([route], model=model)
        assert turn.matches(call % '[{"id": 1}, {"id": 2}]') and not turn.matches(
            call % '[{"id": 1}, {"id": 1}]'
        )
    with pytest.raises(ma.GrammarError, match="in this style"):
        ma.structural_tag({"type": "json_schema", "json_schema": closed(stops=stops), "style": "gemma"})


@pytest.mark.parametrize("seed", range(4))
def test_random_items(seed):
    rng, vocabulary, num_enforced = random.Random(seed), generate.small_vocabulary(), 0
    for _ in range(15):
        items = generate.subschema(rng, 2020, 2, True, {False: [], True: []})
        num_enforced += generate.check_against_jsonschema(
            unique(items, minItems=rng.randrange(4)), rng, vocabulary
        )
    assert num_enforced > 10


@pytest.mark.parametrize("names", [{"maxLength": 40}, {"maxLength": 1}, {"pattern": "^[a-z]{1,2}$"}])
def test_one_of_with_a_map_of_short_keys(names):
    labels = {"type": "object", "propertyNames": names, "additionalProperties": STR}
    upload = {"type": "object", "properties": {"file": STR, "labels": labels}, "required": ["file"]}
    schema = {"oneOf": [upload, {"type": "object", "properties": {"url": STR}, "required": ["url"]}]}
    accepted = [
        '{"file": "a", "labels": {"t": "x"}}',
        '{"url": "b"}',
        '{"file": "a", "url": "b", "labels": {"t": 1}}',
    ]
    rejected = ['{"file": "a", "labels": {"t": 1}}', '{"file": "a", "url": "b"}']
    grammar = ma.json_schema(schema, key_order="any")
    assert [text for text in accepted + rejected if grammar.matches(text)] == accepted
    for text in finished_walks(schema, VOCABULARY, random.Random(0), 20):
        assert not errors(schema, loads(text))


@pytest.mark.parametrize("counts", [{}, {"minProperties": 3}, {"maxProperties": 2}])
def test_a_key_is_kept_for_the_value_that_a_condition_needs(counts):
    values = [None, True, False]
    some = [{"not": {"additionalProperties": {"not": {"const": value}}}} for value in (True, False)]
    schema = {
        "type": "object",
        "patternProperties": {"^[abc]$": {"enum": values}},
        "additionalProperties": False,
    }
    schema |= {"allOf": some, **counts}
    objects = [
        dict(zip(keys, chosen, strict=True))
        for size in range(4)
        for keys in permutations("abc", size)
        for chosen in product(values, repeat=size)
    ]
    assert_masks_are_exact(schema, [json.dumps(each) for each in objects if not errors(schema, each)])
