"""What the KV cache keeps, and for whom. No policy changes a token."""

import pytest

import maskahead as ma
from tests.decoding import tiny


@pytest.fixture(scope="module")
def model():
    return tiny.model()


def cached(llm, prompt, **options):
    return llm.submit(prompt, **{"max_tokens": 1, **options}).result().statistics.cached_tokens


@pytest.mark.parametrize("length", [5, 40], ids=["part of a page", "whole pages"])
def test_only_the_same_salt_shares_pages(model, length):
    prompt, salts = list(range(100, 100 + length)), [None, "a", "b", "\ud800"]
    with ma.Generator(model, tiny.tokenizer()) as llm:
        assert [cached(llm, prompt, cache_salt=salt) for salt in salts] == [0] * 4
        assert [cached(llm, prompt, cache_salt=salt) for salt in salts] == [length - 1] * 4


def test_salts_hold_within_a_step_and_after_preemption_and_change_no_token(model):
    prompt, options = list(range(100, 140)), {"max_tokens": 40, "temperature": 1.0, "seed": 0}
    with ma.Generator(model, tiny.tokenizer(), cache_bytes=12 * 4096) as llm:
        with llm._loop._changed:
            futures = [llm.submit(prompt, cache_salt=salt, **options) for salt in "aba"]
        results = [future.result() for future in futures]
        assert llm.statistics().preemptions > 0
        unsalted = llm.submit(prompt, **options).result()
    assert [result.statistics.cached_tokens for result in (*results, unsalted)] == [0, 0, 32, 0]
    assert [result.tokens for result in results] == [unsalted.tokens] * 3


@pytest.mark.parametrize(("salt", "error"), [("", ValueError), (b"secret", TypeError), (7, TypeError)])
def test_a_bad_salt_is_refused(model, salt, error):
    with ma.Generator(model, tiny.tokenizer()) as llm, pytest.raises(error, match="cache_salt"):
        llm.submit([5], cache_salt=salt)


def test_a_job_does_not_record_the_salt(model, tmp_path):
    path = tmp_path / "job.jsonl"
    with ma.Generator(model, tiny.tokenizer()) as llm:
        for salt in ("first secret", "second secret"):
            ma.run_job(llm, [[5], [6]], bool, output=path, cache_salt=salt)
        assert llm.statistics().requests == 2
    assert "secret" not in path.read_text()


def test_labels_are_weighed_under_the_salt(model):
    prompt, labels = list(range(100, 140)), ["dog", "fox"]

    def label(text: str) -> bool:
        """A text that is longer than a page of the cache, by some way: {text}"""

    with ma.Generator(model, tiny.tokenizer()) as llm:
        llm.classify([prompt], labels, cache_salt="a")
        assert (cached(llm, prompt), cached(llm, prompt, cache_salt="a")) == (0, 39)
        salted = ma.structured(llm, cache_salt="b", describe=False)(label)
        salted("x")
        messages = salted.messages("x")
        assert cached(llm, messages) == 0 < cached(llm, messages, cache_salt="b")
