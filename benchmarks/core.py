"""The engine's fixed costs beside their floors or peers: a cached mask, a vocabulary, the pool, applying."""

import argparse
import json
import random
import statistics
import time
import warnings

import numpy as np
import torch
import xgrammar

import maskahead as ma
from benchmarks.corpus import llama_vocabulary, load_cases
from benchmarks.peers import llguidance_tokenizer
from maskahead.overlap.apply import apply_mask

PLACES = {"in a string": '{"name": "Ada', "at a key": '{"', "in a number": '{"name": "Ada", "age": 3'}
SCHEMA = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}


def take_turns(calls, rounds, repeats):
    """The median seconds of each call."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for (call, *arguments), own in zip(calls, times, strict=True):
            began = time.perf_counter()
            for _ in range(repeats):
                call(*arguments)
            own.append((time.perf_counter() - began) / repeats)
    return [statistics.median(own) for own in times]


def show(label, ours, other_label, other, unit=1e6):
    name = {1e6: "µs", 1e3: "ms"}[unit]
    print(f"{label:42}{ours * unit:9.2f}   {other_label:12}{other * unit:9.2f} {name}   {ours / other:.2f}x")


def matchers_at_places(vocabulary, encoding):
    compiled = ma.compile(ma.json_schema(SCHEMA, whitespace="flexible"), vocabulary)
    for place, text in PLACES.items():
        matcher = compiled.matcher()
        assert matcher.accept_all(encoding.encode_ordinary(text))
        yield place, matcher


def cached_masks(vocabulary, encoding):
    for place, matcher in matchers_at_places(vocabulary, encoding):
        mask, source = vocabulary.new_mask(), vocabulary.new_mask()
        ours, copy = take_turns([(matcher.fill_mask, mask), (np.copyto, mask, source)], 30, 2000)
        show(f"a cached mask {place}", ours, "plain copy", copy)


def applying(vocabulary, encoding):
    for place, matcher in matchers_at_places(vocabulary, encoding):
        mask = torch.from_numpy(vocabulary.new_mask(8))
        for row in range(8):
            matcher.fill_mask(mask, row)
        for dtype in (torch.float32, torch.bfloat16):
            logits = torch.randn(8, vocabulary.size).to(dtype)
            calls = [(apply_mask, logits, mask), (xgrammar.apply_token_bitmask_inplace, logits, mask)]
            ours, theirs = take_turns(calls, 9, 3)
            show(f"applying 8 masks {place}, {str(dtype)[6:]}", ours, "XGrammar", theirs)


def building(vocabulary, encoding):
    tokens = [vocabulary.token_bytes(token) for token in range(vocabulary.size)]
    ours, theirs = take_turns([(ma.Vocabulary, tokens), (llguidance_tokenizer, encoding, vocabulary)], 3, 1)
    show("building the vocabulary", ours, "llguidance", theirs, 1e3)


def threads(llama):
    """Batches of 256 grammars, each at a random place of its text, with none of their masks cached."""
    pools, totals, rng = (ma.MaskPool(0), ma.MaskPool(1)), ([], []), random.Random(0)
    (one, encoding), (two, _) = llama_vocabulary(llama), llama_vocabulary(llama)
    mask, batch = one.new_mask(256), []
    for case in (load_cases() * 20)[:5000]:
        texts = [test["data"] for test in case["tests"] if test["valid"]]
        try:
            grammar = ma.json_schema(case["schema"], key_order="any", whitespace="flexible")
        except ma.GrammarError:
            continue
        for text in texts[:1]:
            tokens = encoding.encode_ordinary(json.dumps(text, ensure_ascii=False))
            batch.append((grammar, tokens[: rng.randrange(len(tokens))]))
        if len(batch) < 256:
            continue
        for vocabulary, pool, total in zip((one, two), pools, totals, strict=True):
            matchers = [ma.compile(grammar, vocabulary).matcher() for grammar, _ in batch]
            for matcher, (_, tokens) in zip(matchers, batch, strict=True):
                matcher.accept_all(tokens)
            began = time.perf_counter()
            pool.submit(matchers, mask).wait()
            total.append(time.perf_counter() - began)
        batch = []
    show("256 uncached masks on one thread", statistics.mean(totals[0]), "on two", statistics.mean(totals[1]))
    print(f"{'':42}median of the batches' ratios {statistics.median(np.divide(*totals)):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=int, choices=(3, 4), default=3)
    llama = parser.parse_args().llama
    warnings.simplefilter("ignore", ma.SchemaWarning)
    torch.set_num_threads(1)
    for part in (cached_masks, applying, building):
        part(*llama_vocabulary(llama))
    threads(llama)


if __name__ == "__main__":
    main()
