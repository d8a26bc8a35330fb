"""Generators under one `CacheBudget`: each may have all of it, none starves, and no token changes."""

import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch

import maskahead as ma
from benchmarks.cache_traffic import tokens
from tests.decoding import tiny

# As in real models, a layer's keys for one page fill whole pages of the system.
WIDE = {"num_key_value_heads": 4, "head_dim": 16}
LAYER_BYTES = 16 * 2 * 4 * 16 * 4
SLIDING = {**WIDE, "sliding_window": 24}
MIXED = {**SLIDING, "num_hidden_layers": 3, "layer_types": ["sliding_attention"] * 2 + ["full_attention"]}


def written_bytes(*generators):
    """Memory that has been given back reads as zeros."""
    engines = [llm._loop.engine for llm in generators]
    runners = [
        each.runner for engine in engines for each in (engine, engine.drafter) if hasattr(each, "runner")
    ]
    layers = [layer for runner in runners for layer in runner.storage.layers]
    states = [each.view(-1).view(torch.uint8) for layer in layers for each in (layer.keys, layer.values)]
    return 4096 * sum(bool(part.any()) for each in states for part in each.split(4096))


def test_two_generators_each_serve_a_prompt_that_needs_four_fifths():
    budget = ma.CacheBudget(30 * LAYER_BYTES)
    models = [tiny.model(**WIDE), tiny.model(seed=1, num_hidden_layers=3, **WIDE)]
    generators = [ma.Generator(model, tiny.tokenizer(), cache_bytes=budget) for model in models]
    assert [llm.max_context for llm in generators] == [15 * 16, 10 * 16]
    text = tokens(random.Random(0), 12 * 16)
    prompts = [text[:-4], text[: 8 * 16 - 4]]
    expected = [tiny.greedy(model, prompt, 4) for model, prompt in zip(models, prompts, strict=True)]
    for _ in range(2):
        for llm, prompt, answer in zip(generators, prompts, expected, strict=True):
            assert llm.generate([prompt], max_tokens=4)[0].tokens == answer
            assert 24 * LAYER_BYTES <= budget.used_bytes <= budget.total_bytes
            assert sys.platform != "linux" or written_bytes(*generators) == budget.used_bytes
    futures = [llm.submit(it, max_tokens=4) for llm, it in [*zip(generators, prompts, strict=True)] * 3]
    assert [future.result(timeout=60).tokens for future in futures] == expected * 3
    for llm in generators:
        llm.close()
    assert budget.used_bytes == 0


def test_a_generator_that_nobody_holds_gives_its_bytes_back():
    budget = ma.CacheBudget(1 << 20)
    llm = ma.Generator(tiny.model(), tiny.tokenizer(), cache_bytes=budget)
    llm.generate([[5] * 40], max_tokens=1)
    assert budget.used_bytes == 3 * 4096
    thread = llm._loop._thread
    del llm
    thread.join()
    gc.collect()
    assert budget.used_bytes == 0


def test_a_long_prompt_does_not_wait_for_another_generators_job():
    budget, rng = ma.CacheBudget(15 * 4096), random.Random(0)
    options = {"cache_bytes": budget, "max_step_tokens": 32}
    with (
        ma.Generator(tiny.model(), tiny.tokenizer(), **options) as busy,
        ma.Generator(tiny.model(seed=1), tiny.tokenizer(), **options) as other,
    ):
        job = [busy.submit(tokens(rng, 30), max_tokens=10, min_tokens=10) for _ in range(400)]
        job[0].result()
        assert other.submit(tokens(rng, 220), max_tokens=2).result(timeout=60).error is None
        assert not job[-1].done()


@pytest.mark.parametrize(
    ("kind", "shape", "num_layer_pages"), [("gemma3_text", MIXED, 30), ("mistral", SLIDING, 14)]
)
def test_a_sliding_layer_gives_up_the_pages_behind_its_window(kind, shape, num_layer_pages):
    model, rng = tiny.model(kind, **shape), random.Random(0)
    budget, text = ma.CacheBudget(num_layer_pages * LAYER_BYTES), tokens(rng, 220)

    def cached(prompt):
        (result,) = llm.generate([prompt], max_tokens=8)
        assert result.tokens == tiny.greedy(model, prompt, 8)
        assert sys.platform != "linux" or written_bytes(llm) == budget.used_bytes <= budget.total_bytes
        return result.statistics.cached_tokens

    with ma.Generator(model, tiny.tokenizer(), cache_bytes=budget, max_step_tokens=16) as llm:
        assert llm.max_context == 256  # whole pages would hold 160 tokens, or 112
        assert [cached(text[:200]), cached(text)] == [0, 200]
        # The window that ends here has been given up. It is computed again, and then kept.
        assert cached(text[:70] + tokens(rng, 9)) < 64
        assert cached(text[:70] + tokens(rng, 9)) >= 64


def test_every_byte_is_accounted_for_after_a_thousand_mixed_requests():
    budget = ma.CacheBudget(40 * LAYER_BYTES)
    setups = [
        (tiny.model(), {"device": tiny.LaggingDevice(0.3)}),
        (tiny.model(seed=1, **WIDE), {"draft": tiny.model(seed=2, num_hidden_layers=1)}),
        (tiny.model("gemma3_text", **MIXED), {"max_step_tokens": 48}),
    ]
    rng = random.Random(0)
    stems = [tokens(rng, length) for length in (0, 20, 70, 130)]
    prompts = [rng.choice(stems) + tokens(rng, rng.randint(1, 20)) for _ in range(20)]
    constraints = [None, bool] * 10
    expected = []
    for model, _ in setups:
        with ma.Generator(model, tiny.tokenizer()) as llm:
            expected.append([result.tokens for result in llm.generate(prompts, constraints, max_tokens=3)])
    generators = [ma.Generator(model, tiny.tokenizer(), cache_bytes=budget, **own) for model, own in setups]

    def client(seed):
        rng, asked = random.Random(seed), []
        for _ in range(250):
            which, index, salt = rng.randrange(3), rng.randrange(20), rng.choice([None, None, "a"])
            future = generators[which].submit(
                prompts[index], constraints[index], max_tokens=3, cache_salt=salt
            )
            asked.append((future, expected[which][index]))
            if rng.random() < 0.6:
                rng.choice(asked[-6:])[0].cancel()
            if len(asked) > 8:
                assert not wait([asked[-8][0]], timeout=60).not_done
            assert budget.used_bytes <= budget.total_bytes
        return asked

    with ThreadPoolExecutor(4) as clients:
        asked = [pair for batch in clients.map(client, range(4)) for pair in batch]
    assert not wait([future for future, _ in asked], timeout=60).not_done
    finished = [(future.result().tokens, answer) for future, answer in asked if not future.cancelled()]
    assert 300 < len(finished) < 900
    assert [pair for pair in finished if pair[0] != pair[1]] == []
    for llm in generators:
        assert tiny.settled(llm).held_pages == 0
    assert budget.ledger.room_for(None, sys.maxsize) == budget.total_bytes
    for llm in generators:
        llm.close()
    assert budget.used_bytes == 0
    assert sys.platform != "linux" or written_bytes(*generators) == 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ma.CacheBudget(0), "size in bytes"),
        (lambda: ma.CacheBudget("8GB"), "size in bytes"),
        (lambda: ma.Generator(tiny.model(), tiny.tokenizer(), cache_bytes=ma.CacheBudget(9)), "at least"),
        (
            lambda: ma.Generator(tiny.model("bloom"), tiny.tokenizer(), cache_bytes=ma.CacheBudget(1 << 20)),
            "a KV cache of its own",
        ),
    ],
)
def test_a_budget_that_cannot_work_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
