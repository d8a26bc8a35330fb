"""What one request's neighbours cost it, on the real model. Turns alternate with quiet ones.

The time between tokens is that of an ordinary constrained request, as its stream sees it. Beside it, another
thread keeps a slow grammar generating, or keeps compiling large constraints that are each new.

    python -m benchmarks.isolation
"""

import argparse
import itertools
import json
import threading
import time
from contextlib import suppress
from uuid import uuid4

import numpy as np
import pydantic

import maskahead as ma
from benchmarks.corpus import add_data_argument, load_cases
from benchmarks.workloads import MODEL

STORY = "Tell a long story."
SLOW_GRAMMARS = {
    "an ambiguous grammar": 'start: e\ne: e "+" e | e "*" e | W | e e\nW: /[a-z]+/',
    # Every way to split the text stays possible, and each asks for another ending.
    "the worst grammar": "start: e\ne: e e | e e e | C | C e A | C e B\n"
    + "C: /[a-z ]/\nA: /[a-m ]/\nB: /[g-z ]/",
}


def generating(llm, text):
    def keep_going(done):
        while not done.is_set():
            future = llm.submit(STORY, ma.lark(text), min_tokens=999, max_tokens=999)
            while not future.done() and not done.wait(0.01):
                pass
            future.cancel()

    return keep_going


def compiling(make):
    serials = itertools.count()

    def keep_going(done):
        while not done.is_set():
            with suppress(ma.GrammarError):
                make(next(serials))

    return keep_going


def neighbours(llm, cases):
    schemas = sorted((case["schema"] for case in cases), key=lambda schema: -len(json.dumps(schema)))[:50]

    def rules(serial, sign):
        return (
            "".join(f'r{n} {sign} "w{serial}x{n}" r{n + 1} | "e"\n' for n in range(1500))
            + f'r1500 {sign} "z"'
        )

    def model(serial):
        fields = {f"field_{serial}_{n}": (list[int] | None, None) for n in range(400)}
        return pydantic.create_model("Wide", **fields)

    def through_the_generator(constraint):
        llm._compiler.compile(constraint).result()

    models = [model(serial) for serial in range(40)]  # defining them is the user's own work
    return {
        "nothing": lambda done: None,
        **{name: generating(llm, text) for name, text in SLOW_GRAMMARS.items()},
        "schemas compiling": compiling(
            lambda n: through_the_generator({**schemas[n % 50], "$comment": str(n)})
        ),
        "Lark compiling": compiling(lambda n: through_the_generator(ma.lark(rules(n, ":"), start="r0"))),
        "GBNF compiling": compiling(lambda n: through_the_generator(ma.gbnf(rules(n, "::="), root="r0"))),
        "types compiling": compiling(lambda n: through_the_generator(models[n % 40])),
    }


def gaps_beside(llm, neighbour, num_tokens):
    done = threading.Event()
    thread = threading.Thread(target=neighbour, args=(done,))
    # A salt of its own, or drafts would guess the whole story from the last turn's.
    chunks = llm.stream(STORY, ma.regex("[a-zA-Z ,.]{2000}"), max_tokens=num_tokens, cache_salt=uuid4().hex)
    next(chunks)
    thread.start()
    times = [time.perf_counter() for _ in chunks]
    done.set()
    thread.join()
    return np.diff(times).tolist()


def steps_behind_a_job(llm, num_rows):
    """From the first row of a full batch ending to the step that computes a newcomer's prompt."""
    engine, freed, started = llm._loop.engine, [], []
    job = [
        llm.submit(f"{STORY} {n}", max_tokens=4 + n % 9, min_tokens=4, caller="job") for n in range(num_rows)
    ]
    while not llm.statistics().held_pages:
        time.sleep(0.001)
    remove, forward = engine.seats.remove, engine.runner.forward
    engine.seats.remove = lambda it: (it.is_retired and freed.append(engine.recorder.steps), remove(it))
    engine.runner.forward = lambda batch: (
        any(row.sequence.caller == "single" for row in batch.rows)
        and started.append(engine.recorder.steps + 1),
        forward(batch),
    )[1]
    llm.submit("Say hello.", max_tokens=1, caller="single").result()
    for future in job:
        future.cancel()
    del engine.seats.remove, engine.runner.forward
    return started[0] - freed[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=100)
    arguments = parser.parse_args()
    with ma.Generator(MODEL) as llm:
        ways = neighbours(llm, load_cases(arguments.data))
        gaps = {name: [] for name in ways}
        gaps_beside(llm, ways["nothing"], 8)
        for _ in range(arguments.rounds):
            for name, neighbour in ways.items():
                gaps[name] += gaps_beside(llm, neighbour, arguments.tokens)
        print("beside                 p50 ms  p99 ms  p99 over alone")
        for name, seconds in gaps.items():
            p50, p99 = np.percentile(seconds, [50, 99])
            growth = p99 / np.percentile(gaps["nothing"], 99)
            print(f"{name:22} {p50 * 1e3:6.1f}  {p99 * 1e3:6.1f}  {growth:14.2f}")
        print(f"a call behind 130 rows starts in step {steps_behind_a_job(llm, 130)} after a row comes free")


if __name__ == "__main__":
    main()
