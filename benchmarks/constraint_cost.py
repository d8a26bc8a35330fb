"""Throughput on a real model with a new schema for every request, as a share of unconstrained throughput.

Jump-forward and drafts are off, so both sides take a step for each token. Turns alternate, each unconstrained
request is as long as its constrained twin, and no prompt shares a page with another. Compiling is timed too.

    python -m benchmarks.constraint_cost
"""

import argparse
import random
import statistics
import time

import maskahead as ma
from benchmarks.corpus import add_data_argument, load_cases
from benchmarks.workloads import MODEL, compiles

PROMPT = "Tell me a long story about a lighthouse."
PAIRS = {1: 21, 8: 21, 32: 5}  # one pair alone can be off by a tenth


def seconds_per_token(llm, rng, constraints, lengths):
    turns = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    prompt = llm.tokenizer.encode(turns)
    start = time.perf_counter()
    with llm._loop._changed:  # holds the loop, so that a turn's requests join in one step
        futures = [
            llm.submit([rng.randrange(1000, 40_000), *prompt], constraint, max_tokens=length)
            for constraint, length in zip(constraints, lengths, strict=True)
        ]
    results = [future.result() for future in futures]
    elapsed = time.perf_counter() - start
    assert all(result.finish_reason != "error" for result in results)
    lengths = [len(result.tokens) for result in results]
    return elapsed / sum(lengths), lengths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=16)
    add_data_argument(parser)
    arguments = parser.parse_args()
    rng = random.Random(0)
    cases = list(load_cases(arguments.data))
    rng.shuffle(cases)
    schemas = (case["schema"] for case in cases if compiles(case["schema"]))
    print(
        "batch  unconstrained tokens/s  constrained tokens/s    ratio (median and range)  waiting for masks"
    )
    with ma.Generator(MODEL, jump_forward=False, draft=False) as llm:
        seconds_per_token(llm, rng, [None] * 8, [4] * 8)
        for batch, num_pairs in PAIRS.items():
            pairs, waiting = [], 0.0
            for _ in range(num_pairs):
                constraints = [next(schemas, cases[0]["schema"]) for _ in range(batch)]
                llm.statistics(reset=True)
                constrained, lengths = seconds_per_token(llm, rng, constraints, [arguments.tokens] * batch)
                waiting += llm.statistics().mask_wait_seconds / (constrained * sum(lengths)) / num_pairs
                free, free_lengths = seconds_per_token(llm, rng, [None] * batch, lengths)
                if free_lengths == lengths:  # otherwise the two turns did different work
                    pairs.append((free, constrained))
            free, constrained = (1 / statistics.median(side) for side in zip(*pairs, strict=True))
            ratios = [a / b for a, b in pairs]
            ratio = f"{statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{batch:5}  {free:22.1f}  {constrained:20.1f}  {ratio:>26}  {waiting:17.3%}", flush=True)


if __name__ == "__main__":
    main()
