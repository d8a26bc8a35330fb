"""Time to the first mask and time for a mask, beside other engines, on real schemas.

Each engine has one process with one thread, and serves the schemas once, in order, as a server would.
They take turns every few schemas on the same core, so drift in the machine's speed hits all alike.
A mask is one fill and one accept, called from Python. Ratios are over the schemas that both engines pass.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
from collections import Counter
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import add_data_argument, llama_encoding, load_cases
from benchmarks.peers import ENGINES, open_engine

TURN = 50  # schemas
PATIENCE = 10  # seconds for one schema
SLOW_TO_COMPILE = ("glrmask", "xgrammar", "xgrammar-dynamic")


class Outcome(NamedTuple):
    verdict: str  # passes, refused, rejects valid, accepts invalid, gave up
    first_mask: float = 0  # µs
    masks: tuple[np.ndarray, ...] = ()  # µs, for each text


def replay(compile, schema, texts) -> Outcome:
    clock = perf_counter_ns
    began = clock()
    try:
        start = compile(schema)
        sequence = start()
        sequence.fill(*sequence.arguments)
    except Exception as error:
        nothing_fits = "unsatisfiable" in str(error).lower() and not any(valid for valid, _ in texts)
        return Outcome("passes" if nothing_fits else "refused", (clock() - began) / 1000)
    first_mask = (clock() - began) / 1000
    verdict, masks = "passes", []
    for valid, tokens in texts:
        fill, arguments, accept, is_complete = start()
        times, fits = [], True
        for token in tokens:
            began = clock()
            fill(*arguments)
            fits = accept(token)
            times.append(clock() - began)
            if not fits:
                break
        if fits:  # the stop token; not every engine takes one
            began = clock()
            fill(*arguments)
            fits = is_complete()
            times.append(clock() - began)
        masks.append(np.array(times, np.float32) / 1000)
        if fits != valid and verdict != "accepts invalid":
            verdict = "rejects valid" if valid else "accepts invalid"
    return Outcome(verdict, first_mask, tuple(masks))


def serve(name, llama, pipe):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # some engines log each refusal
    compile = open_engine(name, llama)
    pipe.send(None)
    while cases := pipe.recv():
        for schema, texts in cases:
            pipe.send(replay(compile, schema, texts))
    pipe.send(peak_memory())


def peak_memory() -> float:
    """In MiB. On Linux `ru_maxrss` would also count the parent's memory."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class Contender:
    """An engine in a process of its own, which is started again if it hangs or dies."""

    def __init__(self, name, llama):
        self.name, self.llama, self.outcomes = name, llama, {}
        self.start()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.name, self.llama, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def take_turn(self, cases):
        if cases:
            self.pipe.send(list(cases.values()))
        for index in cases:
            try:
                if not self.pipe.poll(PATIENCE):
                    raise EOFError
                self.outcomes[index] = self.pipe.recv()
            except (EOFError, ConnectionError):
                self.outcomes[index] = Outcome("gave up")
                self.process.kill()
                self.start()
                return self.take_turn({later: case for later, case in cases.items() if later > index})

    def finish(self) -> float:
        self.pipe.send(None)
        return self.pipe.recv()

    def passed(self):
        return {
            index for index, outcome in self.outcomes.items() if outcome.verdict == "passes" and outcome.masks
        }

    def times(self, indices):
        outcomes = [self.outcomes[index] for index in indices]
        masks = np.concatenate([times for outcome in outcomes for times in outcome.masks])
        cold = np.concatenate([outcome.masks[0] for outcome in outcomes])
        return masks, cold, np.array([outcome.first_mask for outcome in outcomes])

    def figures(self, indices):
        masks, cold, first = self.times(indices)
        return np.array(
            [masks.mean(), *np.percentile(masks, [50, 99]), cold.mean(), *np.percentile(first, [50, 99])]
        )


def report(contenders, cases, num_slowest):
    for each in contenders:
        verdicts = Counter(outcome.verdict for outcome in each.outcomes.values())
        share = verdicts["passes"] / len(each.outcomes)
        print(f"{each.name:17}{share:7.1%} of {verdicts.total()}  {dict(verdicts)}  {each.finish():.0f} MiB")
    ours = contenders[0]
    columns = ("mask mean", "mask p50", "mask p99", "cold mean", "first p50", "first p99")
    print(f"\n{'µs':20}" + "".join(f"{column:>11}" for column in columns))
    for peer in contenders[1:] or contenders:
        shared = sorted(ours.passed() & peer.passed())
        own, theirs = ours.figures(shared), peer.figures(shared)
        print(f"on {len(shared)} schemas")
        for label, row in ((ours.name, own), (peer.name, theirs), ("ratio", theirs / own)):
            print(f"  {label:18}" + "".join(f"{value:11.2f}" for value in row))
    measures = {
        "first mask": lambda outcome: outcome.first_mask,
        "one mask": lambda outcome: max((times.max() for times in outcome.masks), default=0),
        "all masks": lambda outcome: sum(times.sum() for times in outcome.masks),
    }
    for title, measure in measures.items() if num_slowest else ():
        print(f"\nslowest for {title}, ms")
        for index in sorted(ours.outcomes, key=lambda index: -measure(ours.outcomes[index]))[:num_slowest]:
            print(f"  {measure(ours.outcomes[index]) / 1000:8.1f}  {cases[index]['id']}")


def plot(contenders, path):
    from matplotlib import pyplot

    shared = sorted(set.intersection(*[each.passed() for each in contenders]))
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for each in contenders:
        masks, _, first = each.times(shared)
        for panel, times in zip(panels, (masks, first), strict=True):
            slower = np.geomspace(1, max(1 / len(times), 1e-4), 200)
            panel.loglog(np.quantile(times, 1 - slower), slower, label=each.name)
    for panel, title in zip(panels, ("One mask", "First mask"), strict=True):
        panel.set(
            title=f"{title} ({len(shared)} schemas that all pass)", xlabel="µs", ylabel="share that is slower"
        )
        panel.grid(alpha=0.3)
    panels[0].legend(fontsize=8)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add_data_argument(parser)
    parser.add_argument("--llama", type=int, choices=(3, 4), default=3, help="whose vocabulary")
    parser.add_argument("--every", type=int, default=1, help="use every nth schema")
    parser.add_argument("--slow-every", type=int, default=40, help=f"and for {', '.join(SLOW_TO_COMPILE)}")
    parser.add_argument("--slowest", type=int, default=0, help="list this many of the slowest schemas")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cases = load_cases(options.data)[:: options.every]
    encode = llama_encoding(options.llama).encode_ordinary
    contenders = [Contender(name, options.llama) for name in options.engines]
    for first in range(0, len(cases), TURN):
        turn = {}
        for index, case in enumerate(cases[first : first + TURN], first):
            texts = [
                (test["valid"], encode(json.dumps(test["data"], ensure_ascii=False)))
                for test in case["tests"]
            ]
            turn[index] = (case["schema"], texts)
        for each in contenders:
            step = options.slow_every if each.name in SLOW_TO_COMPILE else 1
            each.take_turn({index: case for index, case in turn.items() if index % step == 0})
    report(contenders, cases, options.slowest)
    if options.plot:
        plot(contenders, options.plot)


if __name__ == "__main__":
    main()
