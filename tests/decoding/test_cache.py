"""What the KV cache keeps, and for whom. No policy changes a token."""

import random
import time

import pytest

import maskahead as ma
from benchmarks.cache_traffic import chats, instructions, least_recently_used, replay, tokens
from maskahead.decoding.engine.layout import Layout
from maskahead.decoding.engine.pages import PagePool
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


@pytest.mark.filterwarnings("ignore::maskahead.GenerationWarning")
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


def beside_recency(num_pages, traffic):
    traffic = list(traffic)
    with least_recently_used():
        baseline = replay(PagePool(num_pages), traffic)
    return replay(PagePool(num_pages, Layout(further_seconds=0.01)), traffic) / baseline


def test_popular_instructions_are_kept_also_when_their_popularity_changes():
    assert beside_recency(24, instructions(1000, 64)) > 1.5
    assert beside_recency(24, instructions(1000, 64, reshuffle_every=200)) > 1.4


def test_chats_do_as_well_as_by_recency():
    assert beside_recency(400, chats(200)) >= 1


def test_of_two_pages_used_alike_the_one_that_is_quicker_to_compute_goes():
    rng = random.Random(0)
    long, short, other = ((tokens(rng, 16 * count), [5]) for count in (30, 2, 9))
    for further_seconds, kept in ((0.0, 29 * 16), (1.0, 30 * 16 - 1)):
        pages = PagePool(40, Layout(further_seconds=further_seconds))
        replay(pages, [long, long, short, short, other, other])
        assert replay(pages, [long]) == pytest.approx(kept / (30 * 16))


def test_documents_do_not_flush_an_instruction_however_many_samples_they_have(model):
    rng = random.Random(0)
    instruction = tokens(rng, 64)
    with ma.Generator(model, tiny.tokenizer(), cache_bytes=14 * 4096) as llm:
        for _ in range(2):
            cached(llm, instruction + tokens(rng, 8))
        for _ in range(5):
            llm.generate([tokens(rng, 90)], max_tokens=1, n=4)
        prompt = instruction + tokens(rng, 8)
        (result,) = llm.generate([prompt], max_tokens=6)
    assert (result.statistics.cached_tokens, result.tokens) == (64, tiny.greedy(model, prompt, 6))


def test_the_cost_of_a_late_page_is_measured_on_the_model(monkeypatch):
    model, now = tiny.model(), [0.0]

    def spend(module, arguments, options):
        if (positions := options.get("position_ids")) is not None:
            now[0] += float((1 + positions / 100).sum())

    model.register_forward_pre_hook(spend, with_kwargs=True)
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: now[0])
        layout = ma.Generator(model, tiny.tokenizer())._loop.engine.scheduler.pages.layout
    assert layout.seconds_at(10) == pytest.approx(16 * 2.7, rel=0.05)
