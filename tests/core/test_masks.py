"""Masks against oracles: languages written out in full, another regex engine, and trying every token."""

import itertools
import json
import random

import pytest
import regex

import maskahead as ma
from tests.schema.generate import small_vocabulary
from tests.support import allowed, assert_masks_match_accept, random_walk

VOCABULARY = small_vocabulary()
STOP = VOCABULARY.stop_tokens[0]
PIECES = [VOCABULARY.token_bytes(token) for token in range(STOP)]
BIT = {"enum": [1, 10]}


def objects(names, values, keep=lambda members: True):
    for size in range(len(names) + 1):
        for order in itertools.permutations(names, size):
            for chosen in itertools.product(values, repeat=size):
                if keep(members := dict(zip(order, chosen, strict=True))):
                    yield members


def arrays(items, sizes, keep=lambda items: True):
    return [list(each) for size in sizes for each in itertools.product(items, repeat=size) if keep(each)]


CLOSED = {"type": "object", "additionalProperties": False}
THREE = CLOSED | {"properties": {name: {"enum": ["a", "é"]} for name in ("a", "ab", "é")}}
FINITE = {
    "required": (THREE | {"required": ["ab"]}, objects(["a", "ab", "é"], "aé", lambda o: "ab" in o)),
    "counts": (
        THREE | {"minProperties": 2, "maxProperties": 2},
        objects(["a", "ab", "é"], "aé", lambda o: len(o) == 2),
    ),
    "dependency": (
        THREE | {"dependentRequired": {"a": ["é"]}, "maxProperties": 2},
        objects(["a", "ab", "é"], "aé", lambda o: len(o) <= 2 and ("a" not in o or "é" in o)),
    ),
    "not all alike": (
        THREE | {"not": {"properties": {"a": {"const": "a"}, "é": {"const": "a"}}}},
        objects(["a", "ab", "é"], "aé", lambda o: "é" in (o.get("a"), o.get("é"))),
    ),
    "distinct keys": (
        CLOSED | {"patternProperties": {"^(a|b|ab)$": {"const": "a"}}, "minProperties": 2},
        objects(["a", "b", "ab"], "a", lambda o: len(o) >= 2),
    ),
    "distinct strings": (
        {"type": "array", "items": {"type": "string", "pattern": "^(|a|b|ab)$"}, "uniqueItems": True},
        arrays(["", "a", "b", "ab"], range(5), lambda each: len(set(each)) == len(each)),
    ),
    "distinct integers": (
        {
            "type": "array",
            "items": {"type": "integer", "minimum": 1, "maximum": 11},
            "uniqueItems": True,
            "maxItems": 3,
        },
        arrays(range(1, 12), range(4), lambda each: len(set(each)) == len(each)),
    ),
    "contains": (
        {
            "type": "array",
            "items": {"enum": ["a", "b"]},
            "contains": {"const": "a"},
            "maxContains": 2,
            "maxItems": 4,
        },
        arrays("ab", range(5), lambda each: 1 <= each.count("a") <= 2),
    ),
}


@pytest.mark.parametrize("name", FINITE)
def test_mask_is_exactly_the_viable_tokens(name):
    schema, values = FINITE[name]
    texts = {json.dumps(value, ensure_ascii=False).encode() for value in values}
    prefixes = {text[:size] for text in texts for size in range(len(text) + 1)}
    compiled = ma.compile(ma.json_schema(schema, key_order="any"), VOCABULARY)
    for prefix in random.Random(0).sample(sorted(prefixes), min(len(prefixes), 400)):
        matcher = compiled.matcher()
        assert matcher.accept_all(list(prefix))
        viable = {token for token, piece in enumerate(PIECES) if prefix + piece in prefixes}
        assert allowed(matcher) == viable | ({STOP} if prefix in texts else set()), prefix


PATTERNS = [
    r"[a-z]+(-[a-z]+)*",
    r".*ing\b.{0,3}",
    r"[^/]+/[^/]{2,9}",
    r"[A-Z][a-z]{0,7} \d{2,5}",
    r"[ -~]{3,20}",
    r"\S+é",
]


@pytest.mark.parametrize("pattern", [each for each in PATTERNS if r"\b" not in each])
def test_masks_agree_with_partial_matching(pattern, smollm_vocabulary):
    oracle, rng = regex.compile(pattern, regex.ASCII), random.Random(0)
    texts = {token: smollm_vocabulary.token_bytes(token) for token in range(smollm_vocabulary.size)}
    texts = {token: text.decode() for token, text in texts.items() if text and text.isascii()}
    matcher, so_far = ma.compile(ma.regex(pattern), smollm_vocabulary).matcher(), ""
    for _ in range(4):
        viable = {token for token, text in texts.items() if oracle.fullmatch(so_far + text, partial=True)}
        assert allowed(matcher) & texts.keys() == viable
        if viable:
            token = rng.choice(sorted(viable))
            assert matcher.accept(token)
            so_far += texts[token]


STRINGS = [{"pattern": f"^{pattern}$"} for pattern in PATTERNS] + [
    {},
    {"maxLength": 0},
    {"maxLength": 9},
    {"minLength": 7, "maxLength": 30},
    {"minLength": 3000},
    {"pattern": "^[a-z]+-[0-9a-f]{20}$", "maxLength": 32},
    {"pattern": "^(ab|the )*$", "minLength": 9, "maxLength": 11},
    {"pattern": "^(?=.*[0-9])(?!.*e)[a-z0-9 ]*$", "maxLength": 12},
    {"pattern": "on", "maxLength": 14},
    {"format": "hostname"},
    {"format": "uri", "maxLength": 25},
    {"not": {"enum": ["the", "then"]}},
]


@pytest.mark.parametrize("string", STRINGS, ids=json.dumps)
def test_shortcuts_over_a_real_vocabulary_change_nothing(string, smollm_vocabulary):
    schema = {"type": "array", "items": {"type": "string", **string}, "minItems": 2}
    matcher = ma.compile(ma.json_schema(schema, whitespace="flexible"), smollm_vocabulary).matcher()
    assert matcher.accept_all(smollm_vocabulary.encode('["'))
    assert_masks_match_accept(matcher, random.Random(1), 8)


@pytest.mark.parametrize("start", ['{"', '{"th', '{"the', '{"the": 1, "', '{"a.', '{"x": 1, "x'])
@pytest.mark.parametrize("extra", [{}, {"minProperties": 3}, {"propertyNames": {"maxLength": 3}}])
def test_undeclared_keys_over_a_real_vocabulary(start, extra, smollm_vocabulary):
    schema = {"properties": {"the": BIT, "a.": False, "a.)": BIT, "": False}, **extra}
    matcher = ma.compile(ma.json_schema(schema, key_order="any"), smollm_vocabulary).matcher()
    assert matcher.accept_all(smollm_vocabulary.encode(start))
    assert_masks_match_accept(matcher, random.Random(2), 2)


def test_masks_do_not_depend_on_what_is_cached():
    tokens = [VOCABULARY.token_bytes(token) for token in range(STOP)]
    starved = ma.Vocabulary(
        tokens,
        size=STOP + 1,
        stop_tokens=[STOP],
        limits=ma.Limits(max_cache_bytes=0, max_grammar_cache_bytes=0),
    )
    rng = random.Random(3)
    for schema, _ in list(FINITE.values()) * 3:
        roomy, tight = (ma.compile(schema, each).matcher() for each in (VOCABULARY, starved))
        for token in random_walk(roomy.fork(), rng, 200):
            assert allowed(roomy) == allowed(tight)
            assert roomy.accept(token) and tight.accept(token)
            ma.compile({"maxLength": token}, starved)


def test_a_hot_mask_stays_the_same(smollm_vocabulary):
    matcher = ma.compile({"type": "array", "items": {"type": "string"}}, smollm_vocabulary).matcher()
    assert matcher.accept_all(smollm_vocabulary.encode('["a'))
    first, again = smollm_vocabulary.new_mask(), smollm_vocabulary.new_mask()
    matcher.fill_mask(first)
    for _ in range(200):
        matcher.fill_mask(again)
        assert (first == again).all()


def test_bytes_that_no_token_spells_are_pruned():
    vocabulary = ma.Vocabulary([b"a", b"b", b"\xc3", b"\xa9", None], stop_tokens=[4])
    assert allowed(ma.compile(ma.regex("az|bé|ü"), vocabulary).matcher()) == {1}
    with pytest.raises(ma.GrammarError, match="unsatisfiable"):
        ma.compile(ma.regex("a+z"), vocabulary)


def test_without_byte_fallback_only_whole_characters_are_spellable():
    vocabulary = ma.Vocabulary(
        [each.encode() for each in ('"', "a", "é", "°")]
    )  # between them, the bytes of ð
    for constraint in ({"enum": ["að", "é"]}, ma.regex('"(að|é)"')):
        matcher = ma.compile(constraint, vocabulary).matcher()
        assert matcher.accept(0) and allowed(matcher) == {2}
