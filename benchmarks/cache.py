"""The KV cache: what eviction by worth and a shared budget gain, beside recency and a fixed split.

python -m benchmarks.cache hits         # the share of prompt tokens that are cached, with no model
python -m benchmarks.cache eviction     # the time to evict a page, up to a million pages
python -m benchmarks.cache first_token  # time to the first token on the real model
python -m benchmarks.cache lending      # two real models under one budget

Times are the process's CPU time, with the models on one thread, so other work on the machine does not count.
"""

import argparse
import random
import time
from collections import Counter
from concurrent.futures import wait
from contextlib import nullcontext
from itertools import compress

import numpy as np
import torch

import maskahead as ma
from benchmarks.cache_traffic import chats, instructions, least_recently_used, replay, tokens
from benchmarks.workloads import MODEL
from maskahead.decoding.engine.layout import PAGE_SIZE, Layout
from maskahead.decoding.engine.pages import PagePool

LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
POLICIES = {"recency": least_recently_used, "worth": nullcontext}


def layout_of(llm):
    return llm._loop.engine.scheduler.pages.layout


def first_token_seconds(llm, prompts, **options):
    """For requests that come at once. Returns their results too."""
    readings = [(time.perf_counter(), time.process_time())]
    with llm._loop._changed:  # holds the loop, so that they join in one step
        asked = [(time.perf_counter(), llm.submit(prompt, **options)) for prompt in prompts]
    futures = [future for _, future in asked]
    while not all(future.done() for future in futures):
        wait(futures, timeout=0.05)
        readings.append((time.perf_counter(), time.process_time()))
    ends = [start + future.result().statistics.time_to_first_token for start, future in asked]
    seconds = np.interp(ends, *zip(*readings, strict=True)) - readings[0][1]
    return list(zip(seconds, [future.result() for future in futures], strict=True))


def latencies(timed):
    seconds = [seconds for seconds, _ in timed]
    p50, p99 = np.percentile(seconds, [50, 99]) * 1000
    return f"first token mean {np.mean(seconds) * 1000:.0f} ms, p50 {p50:.0f} ms, p99 {p99:.0f} ms"


def hits():
    layout = Layout(further_seconds=1 / 200)  # a page 3,200 tokens in costs twice the first
    workloads = {
        "instructions": (6 * 32, instructions(3000, 512)),
        "instructions, reshuffled every 200": (6 * 32, instructions(3000, 512, reshuffle_every=200)),
        **{f"chats in {count} pages": (count, chats(3000)) for count in (400, 800, 1600)},
    }
    for name, (num_pages, traffic) in workloads.items():
        requests, shares = list(traffic), []
        for policy in POLICIES.values():
            with policy():
                shares.append(replay(PagePool(num_pages, layout), requests))
        print(f"{name}: recency {shares[0]:.1%}, worth {shares[1]:.1%}, ratio {shares[1] / shares[0]:.3f}")


def eviction():
    for num_pages in (1 << 10, 1 << 20):
        pages, rest = PagePool(num_pages), [5] * (64 * PAGE_SIZE - 1)
        replay(pages, (([first, *rest], [5]) for first in range(num_pages // 64)))
        start = time.process_time()
        replay(pages, (([-first, *rest], [5]) for first in range(1, 1001)))
        seconds = (time.process_time() - start) / 64_000
        print(f"{num_pages:,} pages: {seconds * 1e6:.1f} µs a page, to evict, take, publish and release it")


def first_token(length=64, count=100, num_unmeasured=20):
    with ma.Generator(MODEL) as llm:
        model, tokenizer, layout = llm.model, llm.tokenizer, layout_of(llm)
    print(f"a page 2,048 tokens in costs {layout.seconds_at(128) / layout.seconds_at(0):.2f} times the first")
    num_bytes = 6 * (length // PAGE_SIZE + 1) * layout.page_bytes
    generators = {name: ma.Generator(model, tokenizer, cache_bytes=num_bytes) for name in POLICIES}
    results = {name: [] for name in POLICIES}
    prompts = [prompt for prompt, _ in instructions(num_unmeasured + count, length)]
    uses = Counter(tuple(prompt[:length]) for prompt in prompts)
    has_instruction = [uses[tuple(prompt[:length])] > 1 for prompt in prompts[num_unmeasured:]]
    for prompt in prompts:
        for name, policy in POLICIES.items():  # turns alternate, since the machine's speed drifts
            with policy():
                results[name] += first_token_seconds(generators[name], [prompt], max_tokens=1)
    for name, found in results.items():
        measured = found[num_unmeasured:]
        share = sum(result.statistics.cached_tokens for _, result in measured) / count / (length + 12)
        print(f"{name}: {share:.1%} cached, {latencies(measured)}")
        print(f"  of the requests with an instruction: {latencies(compress(measured, has_instruction))}")
    print(
        "same tokens:", len({str([result.tokens for _, result in found]) for found in results.values()}) == 1
    )


def lending(total_bytes=32 << 20):
    with ma.Generator(MODEL) as small, ma.Generator(LARGER_MODEL) as large:
        loaded = [(llm.model, llm.tokenizer) for llm in (small, large)]
    budget, rng = ma.CacheBudget(total_bytes), random.Random(0)
    setups = {
        "fixed split": [ma.Generator(*each, cache_bytes=total_bytes // 2) for each in loaded],
        "one budget": [ma.Generator(*each, cache_bytes=budget) for each in loaded],
    }
    for llm, half in zip(setups["one budget"], setups["fixed split"], strict=True):
        prompt = tokens(rng, llm.max_context * 4 // 5)
        served, refused = (each.generate([prompt], max_tokens=1)[0].error for each in (llm, half))
        print(
            f"{len(prompt)} tokens: error {served} with {budget.used_bytes / total_bytes:.0%} of the budget "
            f"in use, and {type(refused).__name__} under a fixed split"
        )
    # The models take turns at a burst of requests, which together need nine tenths of the budget.
    results = {name: [] for name in setups}
    for which in (0, 1, 0, 1):
        count = setups["one budget"][which].max_context * 9 // 10 // 48
        prompts = [tokens(rng, 24) for _ in range(count)]
        for name, generators in setups.items():
            results[name] += first_token_seconds(generators[which], prompts, max_tokens=24, min_tokens=24)
    for name, found in results.items():
        print(f"{name}: {len(found)} requests, {latencies(found)}")


def main():
    parts = {part.__name__: part for part in (hits, eviction, first_token, lending)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=parts, default="hits")
    torch.set_num_threads(1)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
