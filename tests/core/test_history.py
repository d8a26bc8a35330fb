"""Forks share their history. Each must still behave as a matcher that took its tokens by itself."""

import random
import threading

import pytest

import maskahead as ma
from tests.schema.generate import small_vocabulary
from tests.support import allowed

VOCABULARY = small_vocabulary()
DISTINCT = {"type": "array", "items": {"type": "string", "pattern": "^a{40}b*$"}, "uniqueItems": True}


@pytest.mark.parametrize("seed", range(4))
def test_forks_and_rollbacks_agree_with_a_replay(seed):
    rng, compiled = random.Random(seed), ma.compile(DISTINCT, VOCABULARY)
    family = [(compiled.matcher(), [])]
    for _ in range(150):
        matcher, tokens = rng.choice(family)
        roll = rng.random()
        if roll < 0.25:
            family = [*rng.sample(family, min(len(family), 3)), (matcher.fork(), list(tokens))]
            matcher, tokens = family[-1]
        elif roll < 0.5:
            count = min(len(tokens), rng.choice([0, 1, 2, 31, 32, 33, 70]))
            matcher.rollback(count)
            del tokens[len(tokens) - count :]
        else:
            for _ in range(rng.randrange(60)):
                tokens.append(rng.choice(sorted(allowed(matcher) & set(b'["ab, '))))
                assert matcher.accept(tokens[-1])
        replayed = compiled.matcher()
        assert replayed.accept_all(tokens) and allowed(matcher) == allowed(replayed)
        assert matcher.closing_tokens() == replayed.closing_tokens()
        assert matcher.cursor.last_tokens(matcher.num_tokens) == tokens


def test_a_fork_remembers_the_key_that_it_is_in():
    item = b'"' + b"a" * 40 + b"b" * 60 + b'"'
    matcher = ma.compile(DISTINCT, VOCABULARY).matcher()
    assert matcher.accept_all(b"[" + item[:80])
    fork = matcher.fork()
    assert fork.accept_all(item[80:] + b", " + item[:-1]) and not fork.accept(ord('"'))
    fork.rollback(len(item) + 3)  # to before the first item's last letter
    assert fork.accept_all(b'", ' + item) and not fork.accept_all(b", " + item[:-2] + b'"')


def test_a_long_history_is_freed_on_a_small_stack():
    matcher = ma.compile(ma.regex("a*"), VOCABULARY).matcher()
    assert matcher.accept_all(b"a" * 600_000)
    owners = [matcher.fork(), matcher]
    del matcher
    usual = threading.stack_size(256 << 10)
    try:
        freeing = threading.Thread(target=owners.clear)
        freeing.start()
    finally:
        threading.stack_size(usual)
    freeing.join()
    assert not owners
