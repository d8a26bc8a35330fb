"""What a serving engine asks of a matcher and the pool, on both backends."""

import json
import random

import numpy as np
import pytest

import maskahead as ma
from tests.support import allowed, skip_before

PIECES = [b'{"', b'":', b'": "', b'"}', b"name", b"12", b"</", b"think", b">{", b"ab"]
STOP, OTHER_STOP, CLOSE = range(256 + len(PIECES), 259 + len(PIECES))
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def vocabulary():
    tokens = [bytes([byte]) for byte in range(256)] + PIECES
    return ma.Vocabulary(
        tokens, size=300, stop_tokens=[STOP, OTHER_STOP], special_tokens={"<|close|>": CLOSE}
    )


@pytest.fixture(params=["native", "xgrammar"])
def backend(request):
    return request.param


@pytest.fixture
def start(vocabulary, backend):
    return lambda grammar, **options: ma.compile(grammar, vocabulary, backend).matcher(**options)


def test_several_tokens_or_none(start):
    matcher = start(ma.regex("ab+c"))
    assert not matcher.accept_all(list(b"abd"))
    assert (matcher.num_tokens, allowed(matcher)) == (0, {ord("a"), 256 + PIECES.index(b"ab")})
    assert matcher.validate([*b"abc", STOP, ord("a")]) == 4
    assert matcher.num_tokens == 0
    with pytest.raises(ValueError, match="out of range"):
        matcher.accept_all([ord("a"), 300])
    assert matcher.accept_all([*b"abc", STOP])


def test_rolling_back_over_a_stop(start):
    matcher = start(ma.regex("a+"))
    assert not matcher.accept(STOP)
    assert matcher.accept_all([ord("a"), OTHER_STOP])
    assert matcher.is_stopped
    assert allowed(matcher) == {STOP, OTHER_STOP}
    assert not matcher.accept(ord("a"))
    assert matcher.accept(STOP)
    matcher.rollback(2)
    assert not matcher.is_stopped
    assert allowed(matcher) == {ord("a"), STOP, OTHER_STOP}
    with pytest.raises(ValueError, match="roll"):
        matcher.rollback(2)


@pytest.mark.parametrize("marker", ["</think>", "<|close|>"])
def test_rollback_and_forks_restore_every_mask(start, marker):
    matcher = start(ma.text(until=marker) + ma.json_schema(PERSON))
    end = [CLOSE] if marker == "<|close|>" else list(marker.encode())
    tokens = [*b"hm", *end, *b'{"name": "a", "age": 1}', STOP]
    masks, forks = [], []
    for token in tokens:
        masks.append(allowed(matcher))
        forks.append(matcher.fork())
        assert matcher.accept(token)
    rng = random.Random(0)
    for _ in range(20):
        keep = rng.randrange(len(tokens))
        matcher.rollback(len(tokens) - keep)
        assert allowed(matcher) == allowed(forks[keep]) == masks[keep]
        assert matcher.accept_all(tokens[keep:])


def test_masks_for_a_draft(start, vocabulary):
    matcher = start(ma.regex("abc"))
    mask, expected = vocabulary.new_mask(6), vocabulary.new_mask(6)
    assert matcher.fill_draft_masks(mask, list(b"abxc"), row=1) == 2
    assert matcher.num_tokens == 0
    for row, token in enumerate(b"abxxx", 1):
        matcher.fill_mask(expected, row)
        matcher.accept(token)
    assert np.array_equal(mask, expected)


def test_stop_tokens_of_one_matcher(start):
    matcher = start(ma.regex("a[ab]*"), stop_tokens=[CLOSE, ord("b")])
    assert matcher.accept(ord("a"))
    assert allowed(matcher) & {STOP, OTHER_STOP, CLOSE, ord("b")} == {CLOSE, ord("b")}
    assert not matcher.accept(STOP)
    assert matcher.accept(ord("b"))
    assert matcher.is_stopped
    assert ord("b") not in allowed(start(ma.regex("b?c"), stop_tokens=[ord("b")]))


def test_special_tokens_and_spare_logits_are_masked(start):
    matcher = start(ma.json_schema({"type": "string"}))
    assert matcher.accept(ord('"'))
    assert max(allowed(matcher)) < STOP
    assert not matcher.accept(CLOSE)
    assert not matcher.accept(299)


@pytest.mark.parametrize(
    "mask", [np.zeros((1, 10), np.float32), np.zeros(10, np.int32), np.zeros((1, 9), np.int32), [[0] * 10]]
)
def test_a_wrong_mask_is_refused(start, mask):
    with pytest.raises((TypeError, ValueError), match="mask"):
        start(ma.regex("a")).fill_mask(mask)


def test_closing_needs_no_encoder(start, vocabulary):
    matcher = start(ma.text(until="<|close|>") + ma.json_schema(PERSON))
    assert matcher.accept_all(list("é".encode()[:1]))
    assert matcher.forced_tokens() == []
    closing = matcher.closing_tokens()
    assert matcher.accept_all([*closing, STOP])
    assert set(json.loads(vocabulary.decode(closing[closing.index(CLOSE) + 1 :]))) == {"name", "age"}
    assert 256 + PIECES.index(b"name") in closing
    assert matcher.closing_tokens() == []


@pytest.mark.parametrize(
    "value", [{"name": "Zoë 🦀", "age": 12}, {"name": "", "age": -3}, {"name": ' "a" ', "age": 0}]
)
def test_forced_tokens_are_the_tokenizers_own(value, backend, smollm_tokenizer, smollm_vocabulary):
    tokens = smollm_tokenizer.encode(json.dumps(value, ensure_ascii=False), add_special_tokens=False)
    matcher = ma.compile(PERSON, smollm_vocabulary, backend).matcher()
    num_forced = 0
    while matcher.num_tokens < len(tokens):
        forced = matcher.forced_tokens()
        assert forced == tokens[matcher.num_tokens :][: len(forced)]
        assert matcher.accept_all(forced or [tokens[matcher.num_tokens]])
        num_forced += len(forced)
    assert num_forced >= 4


def test_forcing_holds_back_what_could_grow(backend, smollm_tokenizer, smollm_vocabulary):
    def forced(*words):
        matcher = ma.compile(ma.choice(words), smollm_vocabulary, backend).matcher()
        return smollm_tokenizer.decode(matcher.forced_tokens())

    assert forced("It is the order") == "It is the order"
    assert forced("It is the order", "It is the orders") == "It is the"
    if backend == "xgrammar":
        skip_before("xgrammar", "0.2.9", "gives no forced text that ends inside a character")
    assert forced("It is é", "It is è") == "It is"


GRAMMARS = [
    lambda: ma.regex(r"(ab|[0-2é]){2,3}\.?"),
    lambda: ma.choice(["ab", 'a"\\', "name"]),
    lambda: ma.gbnf('root ::= "(" root ")" root | ""'),
    lambda: ma.lark('start: start "+" N | N\nN: /[0-9]+/'),
    lambda: (ma.literal("ab") | ma.regex("[12]")).repeat(1, 3, separator=","),
    lambda: ma.json_schema({"enum": [{"name": "12"}, "ab"]}, whitespace="compact"),
]


@pytest.mark.parametrize("make", GRAMMARS)
def test_the_backends_agree(make, vocabulary):
    rng, compiled = (
        random.Random(0),
        [ma.compile(make(), vocabulary, name) for name in ("native", "xgrammar")],
    )
    for _ in range(10):
        ours, theirs = (grammar.matcher() for grammar in compiled)
        while not ours.is_stopped and ours.num_tokens < 20:
            assert allowed(ours) == allowed(theirs)
            token = rng.choice(sorted(allowed(ours)))
            assert ours.accept(token)
            assert theirs.accept(token)


def add(a: int, b: int) -> int:
    return a + b


def test_tools_run_on_xgrammar(start):
    matcher = start(ma.tools([add], tool_choice="required", model="llama"))
    assert not matcher.accept_all(list(b'{"name": "add", "parameters": {"a": "'))
    assert matcher.accept_all([*b'{"name": "add", "parameters": {"a": 1, "b": 2}}', STOP])


def test_xgrammar_refuses_what_it_cannot_run(vocabulary):
    with pytest.raises(ma.GrammarError, match="backend='native'"):
        ma.compile(ma.regex("(?!ab)[a-z]+"), vocabulary, "xgrammar")


@pytest.mark.parametrize("num_threads", [0, 2])
def test_the_pool_takes_both_backends_in_one_batch(vocabulary, num_threads):
    backends = ["xgrammar", "native", None, "xgrammar", "native"]
    matchers = [name and ma.compile(ma.regex("ab*"), vocabulary, name).matcher() for name in backends]
    pool, mask, expected = ma.MaskPool(num_threads), vocabulary.new_mask(6), vocabulary.new_mask(6)
    job = pool.submit(matchers, mask, tokens=list(b"aaaxx"), rows=[5, 4, 3, 2, 1])
    assert set(job.wait()) == {3, 4}
    assert job.spans()
    assert matchers[0].num_tokens == 1
    matchers[1].fill_mask(expected)
    assert np.array_equal(mask[5], expected[0])
    assert np.array_equal(mask[4], expected[0])
    assert np.array_equal(mask[2], mask[1])  # a failed row allows its stop tokens
    pool.prefetch(matchers[0])
    with pytest.raises(IndexError, match="row 9"):
        pool.submit(matchers, mask, rows=[9, 1, 2, 3, 4])
