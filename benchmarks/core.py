"""The engine's fixed costs beside their floors or peers: a cached mask, a vocabulary, the pool, applying."""

import argparse
import contextlib
import json
import random
import statistics
import time
import warnings

import numpy as np
import torch
import xgrammar

import maskahead as ma
from benchmarks.corpus import add_data_argument, llama_encoding, llama_vocabulary, load_cases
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


def batches(cases, encoding):
    """256 grammars at a time, each with the tokens up to a random place of its text."""
    rng, rows = random.Random(0), []
    for case in cases:
        for text in [test["data"] for test in case["tests"] if test["valid"]][:1]:
            with contextlib.suppress(ma.GrammarError):
                grammar = ma.json_schema(case["schema"], key_order="any", whitespace="flexible")
                tokens = encoding.encode_ordinary(json.dumps(text, ensure_ascii=False))
                rows.append((grammar, tokens[: rng.randrange(len(tokens))]))
    return [rows[start : start + 256] for start in range(0, len(rows) - 255, 256)]


def time_batch(batch, pool, *sides):
    """Seconds for the batch's masks, none of them cached, on each (vocabulary, mask) of `sides` at once."""
    work = [([ma.compile(grammar, words).matcher() for grammar, _ in batch], mask) for words, mask in sides]
    for matchers, _ in work:
        for matcher, (_, tokens) in zip(matchers, batch, strict=True):
            matcher.accept_all(tokens)
    pools = [pool] if len(sides) == 1 else [pool, ma.MaskPool(0)]
    began = time.perf_counter()
    for job in [each.submit(*own) for each, own in zip(pools, work, strict=True)][::-1]:
        job.wait()
    return time.perf_counter() - began


def threads(cases, llama, rounds=5):
    """One thread, two threads, and as the machine's own ceiling two threads that share nothing."""
    all_batches, times = batches(cases, llama_encoding(llama)), []
    alone, helped = ma.MaskPool(0), ma.MaskPool(1)
    for _ in range(rounds):
        vocabularies = [llama_vocabulary(llama)[0] for _ in range(4)]
        a, b, c, d = [(each, each.new_mask(256)) for each in vocabularies]
        for _, mask in (a, b, c, d):
            mask.fill(0)  # so that no timed batch is the first to touch its pages
        for batch in all_batches:
            times.append(
                (
                    time_batch(batch, alone, a),
                    time_batch(batch, helped, b),
                    time_batch(batch, helped, c, d) / 2,
                )
            )
    one, two, apart = np.mean(times, axis=0)
    show("256 uncached masks on one thread", one, "on two", two, 1e3)
    show("the same, where the two share nothing", one, "on two", apart, 1e3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama", type=int, choices=(3, 4), default=3)
    add_data_argument(parser)
    options = parser.parse_args()
    cases, llama = load_cases(options.data), options.llama
    warnings.simplefilter("ignore", ma.SchemaWarning)
    torch.set_num_threads(1)
    for part in (cached_masks, applying, building):
        part(*llama_vocabulary(llama))
    threads(cases, llama)


if __name__ == "__main__":
    main()
