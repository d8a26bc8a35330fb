"""How much longer a step takes with constraints, on a SIMULATED accelerator. No GPU is involved.

The real engine runs: scheduler, pool, buffers and events, with real masks for corpus schemas over the Llama 3
vocabulary. The model is a clock that is busy for 6 ms a step, and the "samples" replay each schema's valid
text. Grammars are compiled beforehand, and each is new to its engine. The kernel that applies a mask is not
simulated, nor is the host's time to launch a real model's kernels.

    python -m benchmarks.simulated_overhead [--plot docs/images/overhead.png]
"""

import argparse
import gc
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import xgrammar

import maskahead as ma
from benchmarks.corpus import llama_vocabulary, load_cases
from benchmarks.peers import xgrammar_tokenizer
from benchmarks.workloads import compiles
from maskahead.decoding.engine import Engine
from maskahead.decoding.masks import Masker
from maskahead.decoding.sampler import Samples
from maskahead.decoding.sampling import Sampling
from maskahead.decoding.scheduler import Scheduler
from maskahead.decoding.sequence import Sequence
from maskahead.decoding.statistics import Recorder
from maskahead.overlap.simulated import SimulatedDevice

STEP_SECONDS = 0.006
BATCHES = (1, 4, 16, 64, 128, 256)


class Replay:
    """Stands in for both the model and the sampler."""

    is_paged = True

    def __init__(self, device):
        self.device, self.texts = device, {}

    def forward(self, rows, sampled):
        self.device.occupy(STEP_SECONDS)

    def sample(self, logits, draws, mask):
        tokens = [
            self.texts[sequence][min(position - 1, sequence.max_length - 3)]
            for sequence, position, _ in draws
        ]
        return Samples(self.device.upload(tokens))


class XGrammarPool:
    """XGrammar's batch calls in our pool's place. They block, but the device is already running by then."""

    def __init__(self):
        self._batch = xgrammar.BatchGrammarMatcher(max_threads=ma.MaskPool().num_threads + 1)

    def submit(self, matchers, mask, *, tokens):
        self._work = matchers, mask, tokens
        return self

    def wait(self):
        matchers, mask, tokens = self._work
        rows = [row for row, matcher in enumerate(matchers) if matcher is not None]
        moved = [row for row in rows if tokens[row] >= 0]
        assert all(self._batch.batch_accept_token([matchers[r] for r in moved], [tokens[r] for r in moved]))
        if len(rows) < 8:  # starting its threads costs more than a few masks
            for row in rows:
                matchers[row].fill_next_token_bitmask(mask, row)
        else:
            self._batch.batch_fill_next_token_bitmask(
                [matchers[r] for r in rows], torch.from_numpy(mask), rows
            )
        return {}


def step_seconds(vocabulary, jobs, batch, num_steps, pool, overlap):
    """The mean step with the batch kept full. `jobs` are (a text's tokens, a maker of its matcher)."""
    device, recorder = SimulatedDevice(), Recorder()
    replay = Replay(device)
    scheduler = Scheduler(1 << 16, recorder, max_sequences=batch, max_step_tokens=4096)
    masker = Masker(pool, device, vocabulary, recorder)
    engine = Engine(scheduler, replay, replay, masker, device, recorder, overlap)
    jobs = itertools.cycle(jobs)

    def finished(sequence):
        assert sequence.ending == "stop", sequence.error

    def step():
        while len(scheduler.running) + len(scheduler.waiting) < batch:
            tokens, new_matcher = next(jobs)
            sequence = Sequence([0], Sampling(max_tokens=len(tokens) + 1), vocabulary, max_context=1 << 20)
            sequence.matcher, sequence.on_finish = new_matcher(), finished
            replay.texts[sequence] = tokens
            engine.add(sequence)
        engine.step()

    for _ in range(3):  # the buffers are allocated, and the device's queue fills
        step()
    start = time.perf_counter()
    for _ in range(num_steps):
        step()
    return (time.perf_counter() - start) / num_steps


def workload(count, vocabulary, encoding):
    """Schemas with a valid text that both engines accept, with XGrammar's compiled grammar for each."""
    cases = list(load_cases())
    random.Random(0).shuffle(cases)
    compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer(vocabulary), max_threads=1)

    def prepare(case):
        valid = [test["data"] for test in case["tests"] if test["valid"]]
        if not valid or not compiles(case["schema"], whitespace="flexible"):
            return None
        text = json.dumps(valid[0], ensure_ascii=False)
        grammar = ma.json_schema(case["schema"], whitespace="flexible")
        if not grammar.matches(text):
            return None
        tokens = [*encoding.encode_ordinary(text), vocabulary.stop_tokens[0]]
        try:
            peer = compiler.compile_json_schema(json.dumps(case["schema"]), strict_mode=False)
        except RuntimeError:
            return None
        return (
            (tokens, grammar, peer) if all(map(xgrammar.GrammarMatcher(peer).accept_token, tokens)) else None
        )

    found = []
    with ThreadPoolExecutor(2) as threads:
        for start in range(0, len(cases), 16):
            found += filter(None, threads.map(prepare, cases[start : start + 16]))
            if len(found) >= count:
                break
    return found[:count]


def plot(overheads, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for name, values in overheads.items():
        style = "o--" if "off" in name else "o-"
        axes.plot(BATCHES, values, style, color="C0" if "maskahead" in name else "C1", label=name)
    axes.set_xscale("log", base=2)
    axes.set_yscale("symlog", linthresh=2)
    axes.set_ylim(bottom=-0.5)
    axes.set_xticks(BATCHES, map(str, BATCHES))
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set(xlabel="batch size", ylabel="longer than an unconstrained step")
    axes.set_title("Simulated accelerator, 6 ms a step")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--schemas", type=int, default=500)
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    vocabulary, encoding = llama_vocabulary()
    found = workload(arguments.schemas, vocabulary, encoding)
    random.Random(1).shuffle(found)
    gc.freeze()  # the corpus is the benchmark's garbage to scan, not the engine's

    def ours(overlap):
        fresh = ma.Vocabulary(vocabulary._tokens, size=vocabulary.size, stop_tokens=vocabulary.stop_tokens)
        for tokens, grammar, _ in warm_up:  # as in a server that has seen other schemas
            matcher, mask = ma.compile(grammar, fresh).matcher(), fresh.new_mask()
            for token in tokens:
                matcher.fill_mask(mask)
                matcher.accept(token)
        jobs = [(tokens, ma.compile(grammar, fresh).matcher) for tokens, grammar, _ in measured]
        return jobs, ma.MaskPool(None if overlap else 0)

    def theirs(overlap):
        jobs = [(tokens, lambda peer=peer: xgrammar.GrammarMatcher(peer)) for tokens, _, peer in measured]
        return jobs, XGrammarPool()

    warm_up, measured = found[: len(found) // 10], found[len(found) // 10 :]
    sides = {
        "maskahead": (ours, True),
        "maskahead, overlap off": (ours, False),
        "XGrammar": (theirs, True),
        "XGrammar, overlap off": (theirs, False),
    }
    overheads = {name: [] for name in sides}
    print(f"SIMULATED accelerator, {len(measured)} schemas. Overheads are against the same mode.")
    print("batch  unconstrained ms  (overlap off)  " + "  ".join(sides))
    for batch in BATCHES:
        free = [(tokens, lambda: None) for tokens, _, _ in measured]
        base = {
            overlap: step_seconds(vocabulary, free, batch, arguments.steps, ma.MaskPool(0), overlap)
            for overlap in (True, False)
        }
        for name, (prepare, overlap) in sides.items():
            jobs, pool = prepare(overlap)
            seconds = step_seconds(vocabulary, jobs, batch, arguments.steps, pool, overlap)
            overheads[name].append(100 * (seconds / base[overlap] - 1))
        cells = "  ".join(f"{values[-1]:+{len(name) - 1}.1f}%" for name, values in overheads.items())
        print(f"{batch:5}  {base[True] * 1e3:16.2f}  {base[False] * 1e3:13.2f}  {cells}", flush=True)
    if arguments.plot:
        plot(overheads, arguments.plot)


if __name__ == "__main__":
    main()
