"""`+`, `|`, `repeat`, `literal`, `token` and `text`: their languages against `re`, and their values."""

import itertools
import pickle
import random
import re

import pytest
from pydantic import BaseModel

import maskahead as ma
from tests.support import allowed

BYTES = [bytes([byte]) for byte in range(256)]
STOP, OPEN, CLOSE = 256, 257, 258


@pytest.fixture(scope="module")
def thinker():
    return ma.Vocabulary(BYTES, stop_tokens=[STOP], special_tokens={"<think>": OPEN, "</think>": CLOSE})


class Answer(BaseModel):
    word: str
    n: int


def random_pair(rng, depth):
    """A grammar and the same language as a pattern."""
    kind = rng.randrange(6 if depth else 3)
    word = "".join(rng.choices("ab", k=rng.randint(1, 2)))
    if kind == 0:
        return ma.literal(word), word
    if kind == 1:
        return ma.regex(f"{word}?"), f"(?:{word}?)"
    if kind == 2:
        return ma.text(until=word), f"(?:(?:(?!{word}).)*{word})"
    (left, first), (right, second) = random_pair(rng, depth - 1), random_pair(rng, depth - 1)
    if kind == 3:
        return left + right, first + second
    if kind == 4:
        return left | right, f"(?:{first}|{second})"
    low = rng.randrange(3)
    pattern = f"(?:{first}(?:{second}{first}){{{max(low - 1, 0)},2}})" + ("" if low else "?")
    return left.repeat(low, 3, separator=right), f"(?:{pattern})"


@pytest.mark.parametrize("seed", range(40))
def test_languages_agree_with_re(seed, byte_vocabulary):
    from maskahead.grammars.runtime.derivation import Chart

    grammar, pattern = random_pair(random.Random(seed), 3)
    matcher = ma.compile(pickle.loads(pickle.dumps(grammar)), byte_vocabulary).matcher()
    for text in ("".join(chars) for size in range(7) for chars in itertools.product("ab", repeat=size)):
        matcher.reset()
        expected = re.fullmatch(pattern, text) is not None
        assert (matcher.accept_all(list(text.encode())) and matcher.is_complete) == expected, (pattern, text)
        node = Chart().derive(grammar, text)
        assert (node is not None) == expected, (pattern, text)
        assert node is None or "".join(leaf.text for leaf in node.leaves()) == text


def think():
    return ma.text(until="</think>", max_tokens=5)


def number():
    return ma.json_schema(int)


VALUES = [
    (
        lambda: think() + ma.json_schema(Answer),
        'a {"b</think>{"word": "</think>", "n": 1}',
        Answer(word="</think>", n=1),
        'a {"b',
    ),
    (
        lambda: ma.token("<think>") + think() + "\n\n" + ma.choice(["yes", "no"]),
        "<think>hm</think>\n\nno",
        "no",
        "hm",
    ),
    (lambda: think() + ma.text(), "a</think>b</think>", "b</think>", "a"),
    (lambda: ma.text(until=ma.token(CLOSE)) + number(), "a <b> c</think>12", 12, "a <b> c"),
    (lambda: ma.text() + ma.json_schema(list[list[int]]), "so [x] [[1], [2]]", [[1], [2]], "so [x] "),
    (lambda: (think() + number()) | number(), "12", 12, None),
    (lambda: number() | (think() + number()), "1</think>2", 2, "1"),
    (lambda: think() + (number() | "unknown"), "</think>unknown", "unknown", ""),
    (lambda: "ID-" + ma.regex(r"\d+"), "ID-12", "ID-12", None),
    (lambda: "```json\n" + number() + "\n```", "```json\n7\n```", 7, None),
    (lambda: number() + ", " + ma.json_schema(bool), "12, true", (12, True), None),
    (lambda: number().repeat(1, separator="\n"), "1\n22\n3", [1, 22, 3], None),
    (lambda: number().repeat(), "", [], None),
    (think, "hm</think>", "hm", None),
]


@pytest.mark.parametrize(("make", "text", "value", "reasoning"), VALUES)
def test_values(make, text, value, reasoning):
    for grammar in (make(), pickle.loads(pickle.dumps(make()))):
        assert grammar.matches(text)
        assert grammar.parse(text) == value
        assert grammar.reasoning(text) == reasoning
        for cut in range(len(text)):
            grammar.partial_reader().feed(text[:cut])


def test_streaming_holds_back_the_marker():
    grammar = think() + ma.json_schema(Answer)
    assert (grammar.reasoning("so</thi"), grammar.partial_reader().feed("so</thi")) == ("so", None)
    answer = '{"word": "hi", "n'
    assert grammar.partial_reader().feed(f"so</think>{answer}") == ma.json_schema(
        Answer
    ).partial_reader().feed(answer)


def test_the_prompt_and_relaxations_carry_over():
    loose = ma.json_schema({"type": "string", "pattern": r"(a+)\1"}, strict=False)
    assert loose.relaxed
    assert (think() + (loose | "x").repeat()).relaxed == loose.relaxed
    described = (think() + ma.json_schema(Answer)).describe()
    assert "</think>" in described
    assert ma.json_schema(Answer).describe() in described


def test_a_marker_that_is_a_special_token(thinker):
    matcher = ma.compile(ma.text(until="</think>\n") + "a", thinker).matcher()
    assert allowed(matcher) & {STOP, OPEN, CLOSE} == {CLOSE}
    assert matcher.validate(list(b"</think>\n")) == 8
    assert matcher.accept_all([*b"hm", CLOSE, *b"\na", STOP])


def test_literal_text_stays_text(thinker):
    assert allowed(ma.compile(ma.literal("<think>"), thinker).matcher()) == {ord("<")}
    assert allowed(ma.compile(ma.token("<think>"), thinker).matcher()) == {OPEN}


def test_the_budget_forces_the_marker(thinker, byte_vocabulary):
    matcher = ma.compile(think() + "x", thinker).matcher()
    assert matcher.accept_all(list(b"abcd"))
    assert len(allowed(matcher)) > 100
    assert matcher.accept(ord("e"))
    assert allowed(matcher) == {CLOSE}
    matcher.rollback()
    assert len(allowed(matcher)) > 100

    matcher = ma.compile(think() + "x", byte_vocabulary).matcher()
    assert matcher.accept_all(list(b"abc</"))
    for byte in b"think>x":
        assert allowed(matcher) == {byte}
        assert matcher.accept(byte)


def test_the_budget_never_splits_a_character(thinker):
    matcher = ma.compile(think(), thinker).matcher()
    assert matcher.accept_all(list("abcdé".encode()[:5]))
    assert allowed(matcher) == set(range(0x80, 0xC0))


def test_long_chains(byte_vocabulary):
    chain, arms = number(), ma.literal("x")
    for index in range(5000):
        chain, arms = chain + ",", f"w{index}" | arms
    assert pickle.loads(pickle.dumps(chain)).parse("7" + "," * 5000) == 7
    assert ma.compile(chain, byte_vocabulary).matcher().accept_all([*b"7", *b"," * 5000, STOP])
    assert ma.compile(pickle.loads(pickle.dumps(arms)), byte_vocabulary).matcher().accept_all([*b"w77", STOP])


def grow(step):
    grammar = ma.literal("a")
    for _ in range(1000):
        grammar = step(grammar)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: grow(lambda g: g + g), ma.GrammarError, "max_work"),
        (lambda: grow(lambda g: (g | "b") + "c"), ma.GrammarError, "max_depth"),
        (lambda: ma.literal("a").repeat(3, 2), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.literal("a").repeat(10**9), ma.GrammarError, "max_repeat"),
        (lambda: ma.literal("a") + Answer, TypeError, "ma.json_schema"),
        (lambda: ma.literal("\ud800"), ma.GrammarError, "surrogate"),
        (lambda: ma.text(until=""), ma.GrammarError, "until is empty"),
        (lambda: ma.text(until=3), TypeError, r"token\(...\)"),
        (lambda: ma.text(max_tokens=-1), ma.GrammarError, "max_tokens is -1"),
        (lambda: ma.token(True), TypeError, "name or id"),
        (lambda: ("a" + number()).repeat().parse("b"), ValueError, "not a text of this grammar"),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize(("name", "words"), [("<thinc>", "did you mean '<think>'"), (300, "out of range")])
def test_an_unknown_token_is_named(name, words, thinker):
    with pytest.raises(ma.GrammarError, match=words):
        ma.compile(ma.token(name), thinker)


def test_an_ordinary_token_inside_a_grammar_is_read_back_by_its_text():
    grammar = ma.lark("start: T", T=ma.token(256)) + ma.json_schema(int)
    compiled = ma.compile(grammar, ma.Vocabulary([*(bytes([byte]) for byte in range(256)), b"hello"]))
    assert compiled.grammar.parse("hello1") == ("hello", 1)
