"""The running requests' time between tokens while the corpus's largest schemas compile, beside quiet turns.

Big schemas go one after another through the generator's compiler, as a request's would, but no request joins
the batch for them, so that only compiling is measured.

    python -m benchmarks.compile_stall
"""

import argparse
import itertools
import json
import threading
from contextlib import suppress

import numpy as np
import torch

import maskahead as ma
from benchmarks.corpus import load_cases
from benchmarks.workloads import MODEL

NUM_SCHEMAS = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, help="for torch; by default, every core")
    arguments = parser.parse_args()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    schemas = sorted((case["schema"] for case in load_cases()), key=lambda schema: -len(json.dumps(schema)))
    schemas = schemas[:NUM_SCHEMAS]
    fresh = ({**schema, "$comment": str(index)} for index, schema in enumerate(itertools.cycle(schemas)))
    llm = ma.Generator(arguments.model, jump_forward=False)
    ways = {
        "quiet": None,
        "compiling": lambda schema: llm._compiler.compile(schema).result(),
    }
    gaps = {name: [] for name in ways}
    counts = dict.fromkeys(ways, 0)

    def keep_compiling(name, done):
        while ways[name] and not done.is_set():
            with suppress(ma.GrammarError):
                ways[name](next(fresh))
            counts[name] += 1

    def turn(name, max_tokens):
        done = threading.Event()
        thread = threading.Thread(target=keep_compiling, args=(name, done))
        thread.start()
        llm.statistics(reset=True)
        llm.generate(["Tell a long story."] * 2, ma.regex("[a-zA-Z ,.]{400}"), max_tokens=max_tokens)
        done.set()
        thread.join()
        return llm._loop.engine.recorder.token_gaps

    turn("quiet", 4)
    for _ in range(arguments.rounds):
        for name in ("quiet", "compiling"):
            gaps[name] += turn(name, 40)
    print(f"schemas of {len(json.dumps(schemas[-1])):,} to {len(json.dumps(schemas[0])):,} bytes")
    print("             schemas  p50 ms  p99 ms  p99 against quiet")
    for name, seconds in gaps.items():
        p50, p99 = np.percentile(seconds, [50, 99]) * 1e3
        growth = p99 / (np.percentile(gaps["quiet"], 99) * 1e3) - 1
        print(f"{name:11}  {counts[name]:7}  {p50:6.1f}  {p99:6.1f}  {growth:+17.1%}")


if __name__ == "__main__":
    main()
