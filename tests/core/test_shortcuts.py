"""Slices and runs take tokens without walking them. They must agree with trying each token byte by byte."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import maskahead as ma
from benchmarks.corpus import llama_vocabulary
from tests.support import assert_masks_match_accept

COMMON = [char.encode() for char in "aaabbeet  A01_-./"]
RARE = [char.encode() for char in '"\\,]\n\x00\x01\x7fé中\xa0\u2028\u3000\U0001f642\U00020000']
RARE += [b"\x9b", b"\xc3", b"\xe4\xb8", b"\xed\xa0\x80", b"\xc0\xa0", b"\\n", b"\\u00", b'", "']
ATOMS = [
    "a",
    "e",
    "é",
    " ",
    "_",
    ".",
    r"\S",
    r"\s",
    r"\w",
    r"\d",
    "[a-z]",
    "[^/]",
    "[^a]",
    "[ -~]",
    r"[^\x00]",
]
ATOMS += [r"[a-z\u00a0-\uffff]", r"[a-z é]", "ab_", "(a|be)"]
COUNTS = ["", "", "*", "*", "+", "?", "{3}", "{2,9}", "{0,20}"]


def awkward_vocabulary():
    """Large enough for slices, at the root and after a quote, with broken and unusual characters anywhere."""
    rng, tokens = random.Random(0), {bytes([byte]): None for byte in range(256)}
    while len(tokens) < 7500:
        size = rng.choice([1, 2, 3, 3, 4, 5, 7, 12, 24])
        text = b"".join(rng.choice(RARE if rng.random() < 0.1 else COMMON) for _ in range(size))
        tokens[rng.choice([b"", b'"', b" "]) + text] = None
    return ma.Vocabulary(list(tokens), size=len(tokens) + 1, stop_tokens=[len(tokens)])


AWKWARD = awkward_vocabulary()


def pattern(rng):
    return "".join(rng.choice(ATOMS) + rng.choice(COUNTS) for _ in range(rng.randint(1, 3)))


def check(rng, vocabulary):
    string = {"pattern": rng.choice(["^", "^", ""]) + pattern(rng) + rng.choice(["$", "$", ""])}
    string = rng.choice([string, string, {"not": string}])
    string |= rng.choice([{}, {}, {"maxLength": rng.randint(3, 30)}, {"minLength": rng.randint(1, 9)}])
    array = {"type": "array", "items": {"type": "string", **string}, "minItems": 2}
    try:
        if rng.random() < 0.3:
            grammar, start = ma.regex(pattern(rng)) + ma.regex(pattern(rng)), b""
        else:
            grammar, start = ma.json_schema(array), rng.choice([b"[", b'["'])
    except ma.GrammarError as error:
        assert "unsatisfiable" in error.cause
        return
    matcher = ma.compile(grammar, vocabulary).matcher()
    assert matcher.accept_all(list(start))
    assert_masks_match_accept(matcher, rng, 4)


@pytest.mark.parametrize("seed", range(10))
def test_generated_patterns_over_an_awkward_vocabulary(seed):
    rng = random.Random(seed)
    for _ in range(30):
        check(rng, AWKWARD)


def test_strings_over_the_llama_vocabulary():
    """It has tokens such as 9B 69, which end one character and begin the next."""
    pytest.importorskip("llama_models")
    vocabulary, encoding = llama_vocabulary(3)
    for string in ({}, {"pattern": r"^\S+$"}, {"pattern": "^[a-z-]+$"}, {"not": {"pattern": "net_"}}):
        matcher = ma.compile({"type": "string", **string}, vocabulary).matcher()
        assert matcher.accept_all(encoding.encode_ordinary('"'))
        assert_masks_match_accept(matcher, random.Random(0), 2)


@pytest.mark.parametrize("max_states", [300, 50_000])
def test_a_run_that_is_too_costly_to_find_is_done_without(max_states):
    words = ["bat", "A_TABLE", "A_BEAT", "A_TEA_BAG", "EXACT", "DEBATE", "ABATED"]
    tokens = [AWKWARD.token_bytes(token) for token in range(AWKWARD.size)]
    vocabulary = ma.Vocabulary(tokens, limits=ma.Limits(max_states=max_states))
    for schema in ({"oneOf": [{"pattern": word} for word in words]}, {"pattern": "^(?!.*a.{14}b).*e.{14}t"}):
        matcher = ma.compile(schema, vocabulary).matcher()
        assert matcher.accept(ord('"'))
        assert_masks_match_accept(matcher, random.Random(0), 1)


def test_threads_that_race_through_cold_patterns_get_the_same_masks():
    rng, cold = random.Random(0), awkward_vocabulary()
    grammars = [ma.regex(f"(?!{pattern(rng)}x){pattern(rng)}|{pattern(rng)}|z") for _ in range(40)]

    def masks(vocabulary):
        pool, rows = ma.MaskPool(1), []
        for grammar in grammars:
            matchers, mask = [ma.compile(grammar, vocabulary).matcher() for _ in range(4)], cold.new_mask(4)
            pool.submit(matchers, mask, tokens=[-1, *b"aae"]).wait()
            rows.append(mask.tobytes())
        return rows

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(masks, [cold] * 4)) == [masks(AWKWARD)] * 4


AMBIGUOUS = [
    ma.lark('start: x+\nx: A | "(" start ")"\nA: /.+/\n'),
    ma.lark('start: x+\nx: WORD | "." start "/"\nWORD: /[a-z]+/\n%ignore " "\n'),
    ma.gbnf('root ::= ([^./] | "." root "/")*'),
    ma.gbnf('root ::= "t" | [^"] root [^"]*'),
    ma.gbnf("root ::= [^a] root root | [^b]"),
    ma.gbnf("root ::= [a-z] | [^a]* root [a-z]{0,7}"),
]


@pytest.mark.parametrize("grammar", AMBIGUOUS)
def test_the_cuts_of_a_token_in_an_ambiguous_grammar_stay_few(grammar):
    vocabulary = awkward_vocabulary()
    assert_masks_match_accept(ma.compile(grammar, vocabulary).matcher(), random.Random(0), 1)
    assert vocabulary.engine.num_bytes()[0] < 24 << 20


def test_a_mask_that_is_too_ambiguous_fails_its_matcher():
    tokens = [AWKWARD.token_bytes(token) for token in range(AWKWARD.size)]
    matcher = ma.compile(AMBIGUOUS[-1], ma.Vocabulary(tokens, limits=ma.Limits(max_states=2000))).matcher()
    assert matcher.accept_all(b"the ox is on it")
    with pytest.raises(ma.MatcherError, match=r"ambiguity of the next token .* max_states"):
        matcher.fill_mask(AWKWARD.new_mask())


@pytest.mark.parametrize("key", ["\udc00a", "é\ud800"])
def test_a_declared_key_that_no_other_key_could_spell(key):
    matcher = ma.compile({"properties": {key: {}}}, AWKWARD).matcher()
    for byte in json.dumps({key: 0}).encode():
        assert_masks_match_accept(matcher.fork(), random.Random(0), 1)
        assert matcher.accept(byte)
