"""Hostile and huge constraints: the time and memory that each takes to be served or refused.

Each runs in a process of its own, through compiling, the first mask and a few more. Then some inputs are
grown tenfold, to show that below the limits the cost grows in step.
"""

import multiprocessing
import sys
import time

import maskahead as ma
from benchmarks.corpus import llama_vocabulary
from benchmarks.masks import peak_memory
from tests.core.hostile import GROWING, HOSTILE, attempt


def measure(make, vocabulary, pipe):
    before, began = peak_memory(), time.process_time()
    outcome = attempt(make, vocabulary)
    pipe.send((time.process_time() - began, peak_memory() - before, outcome))


def run(label, make, vocabulary):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=measure, args=(make, vocabulary, theirs))
    process.start()
    theirs.close()
    try:
        seconds, memory, outcome = ours.recv() if ours.poll(20) else (20, 0, "HUNG")
    except EOFError:
        seconds, memory, outcome = 0, 0, "CRASHED"
    process.kill()
    print(f"{label:44}{seconds:7.3f} s{memory:6.0f} MiB  {outcome[-70:]}", flush=True)


def main(wanted):
    vocabulary, _ = llama_vocabulary()
    for warm in (ma.json_schema({}), ma.lark('start: "a"'), ma.gbnf('root ::= "a"'), ma.regex("a")):
        ma.compile(warm, vocabulary)
    for name, make in HOSTILE.items():
        if wanted in name:
            run(name, make, vocabulary)
    for name, make in GROWING.items():
        for size in (500, 5000) if wanted in name else ():
            run(f"{name}, {size}", lambda make=make, size=size: make(size), vocabulary)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "")
