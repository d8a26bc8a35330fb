"""The KV cache's second tier, on the simulated accelerator, where a missing wait reads stale data."""

import random

import pytest
import torch

import maskahead as ma
from benchmarks.cache_traffic import tokens
from maskahead.decoding.engine.host_tier import HostTier
from maskahead.overlap.simulated import SimulatedDevice
from tests.decoding import tiny

PAGE_BYTES = 4096


def generator(model, **options):
    options = {"device": tiny.LaggingDevice(), "cache_bytes": 8 * PAGE_BYTES, **options}
    return ma.Generator(model, tiny.tokenizer(), **options)


@pytest.mark.parametrize(("num_host_pages", "expected"), [(None, 0), (3, 48), (20, 80)])
def test_a_prefix_that_was_reused_comes_back_and_a_document_does_not(num_host_pages, expected):
    model, rng = tiny.model(), random.Random(0)
    instruction, document = tokens(rng, 80), tokens(rng, 124)

    def cached(prompt, **options):
        (result,) = llm.generate([prompt], max_tokens=4, **options)
        assert result.tokens == tiny.greedy(model, prompt, 4)
        return result.statistics.cached_tokens

    with generator(model, host_cache_bytes=num_host_pages and num_host_pages * PAGE_BYTES) as llm:
        assert [cached(it) for it in ([*instruction, 5], [*instruction, 6], document)] == [0, 80, 0]
        assert cached(tokens(rng, 124)) == 0
        assert cached([*instruction, 7], cache_salt="another tenant") == 0
        assert cached([*instruction, 7]) == expected
        assert cached(document) == 0


@pytest.mark.parametrize(
    "options",
    [dict, lambda: {"device": SimulatedDevice(), "draft": tiny.model(seed=1).to(torch.bfloat16)}],
    ids=["running ahead", "with a draft model"],
)
def test_the_tier_changes_no_token(options):
    model, rng = tiny.model(), random.Random(0)
    stems = [tokens(rng, 70) for _ in range(6)]
    prompts = [rng.choice(stems) + tokens(rng, rng.randint(1, 20)) for _ in range(40)]
    runs = []
    for host_cache_bytes in (None, 20 * PAGE_BYTES):
        with generator(
            model, cache_bytes=14 * PAGE_BYTES, host_cache_bytes=host_cache_bytes, **options()
        ) as llm:
            results = llm.generate(prompts, max_tokens=5)
            runs.append(([result.tokens for result in results], tiny.settled(llm).cached_tokens))
    assert runs[0][0] == runs[1][0] and runs[0][1] < runs[1][1]


def test_the_tier_stays_off_where_computing_is_quicker(monkeypatch, caplog):
    monkeypatch.setattr(HostTier, "seconds_a_page", lambda tier: 1e9)
    with generator(tiny.model(), host_cache_bytes=1 << 20) as llm:
        for prompt in ([5] * 80, [5] * 81, [6] * 124):
            llm.generate([prompt], max_tokens=4)
        assert llm.generate([[5] * 80], max_tokens=1)[0].statistics.cached_tokens == 0
    assert "host_cache_bytes is not used" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": None}, "on a GPU"),
        ({"cache_bytes": ma.CacheBudget(1 << 20)}, "no CacheBudget"),
        ({"host_cache_bytes": 9}, "at least 4,096"),
        ({"host_cache_bytes": "1GB"}, "whole number"),
    ],
)
def test_a_tier_that_cannot_work_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        generator(tiny.model(), **{"host_cache_bytes": 1 << 20, **options})
