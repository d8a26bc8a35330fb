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
import re
import time
import warnings
from contextlib import suppress
from functools import partial

import torch
import xgrammar

import maskahead as ma
from benchmarks.corpus import llama_vocabulary, load_cases
from benchmarks.peers import xgrammar_tokenizer
from maskahead.decoding.engine import Engine
from maskahead.decoding.masks import Masker
from maskahead.decoding.sampler import Samples
from maskahead.decoding.sampling import Sampling
from maskahead.decoding.scheduler import Scheduler
from maskahead.decoding.sequence import Sequence
from maskahead.decoding.statistics import Recorder
from maskahead.overlap.simulated import SimulatedDevice

STEP_SECONDS = 0.006
BATCHES = (1, 8, 32, 128, 256)


class Accelerator(SimulatedDevice):
    """A copy takes its time on the bus and, as with DMA, none of the host's. Nothing here reads its bytes."""

    def wait(self, event):
        event.copy = None
        super().wait(event)


class Replay:
    """Stands in for both the model and the sampler."""

    is_paged = True

    def __init__(self, device):
        self.device, self.texts = device, {}

    def forward(self, rows, sampled):
        self.device.occupy(STEP_SECONDS)

    def sample(self, logits, draws, mask):
        tokens = [self.texts[sequence][position] for sequence, position, _ in draws]
        return Samples(self.device.upload(tokens))


class XGrammarMatcher(xgrammar.GrammarMatcher):
    is_complete = True  # the engine asks only at a stop token, and the texts have been checked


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


def step_seconds(vocabulary, batch, num_steps, jobs, pool, overlap):
    """The mean step with the batch kept full. `jobs` are (a text's tokens, a maker of its matcher)."""
    device, recorder = Accelerator(), Recorder()
    replay = Replay(device)
    scheduler = Scheduler(1 << 16, recorder, max_sequences=batch, max_step_tokens=4096)
    masker = Masker(pool, device, vocabulary, recorder)
    engine = Engine(scheduler, replay, replay, masker, device, recorder, overlap)

    def finished(sequence):
        assert sequence.ending == "stop", sequence.error

    def step():
        while len(scheduler.running) + len(scheduler.waiting) < batch:
            tokens, new_matcher = next(jobs)
            sequence = Sequence([0], Sampling(max_tokens=len(tokens) + 1), vocabulary, max_context=1 << 20)
            sequence.matcher, sequence.on_finish = new_matcher(), finished
            replay.texts[sequence] = [0, *tokens, 0]  # the prompt, the text, and the step that a stop wastes
            engine.add(sequence)
        engine.step()

    for _ in range(3):  # the buffers are allocated, and the device's queue fills
        step()
    start = time.perf_counter()
    done = 0
    while done < num_steps and time.perf_counter() - start < 1.5 * num_steps * STEP_SECONDS:
        step()
        done += 1
    return (time.perf_counter() - start) / done


def workload(vocabulary, encoding):
    """Corpus schemas in a seeded order: (a valid text's tokens, the grammar)."""
    cases = list(load_cases())
    random.Random(0).shuffle(cases)
    for case in cases:
        valid = [test["data"] for test in case["tests"] if test["valid"]]
        if not valid:
            continue
        tokens = [
            *encoding.encode_ordinary(json.dumps(valid[0], ensure_ascii=False)),
            *vocabulary.stop_tokens,
        ]
        with suppress(ma.GrammarError):
            grammar = ma.json_schema(case["schema"], whitespace="flexible")
            if ma.compile(grammar, vocabulary).matcher().accept_all(tokens):
                yield tokens, grammar


def peer_workload(jobs, vocabulary):
    """XGrammar takes minutes to compile them all, so it gets the small ones without patterns or lengths."""
    compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer(vocabulary))
    for tokens, grammar in jobs:
        schema = json.dumps(grammar.schema)
        if len(schema) < 2500 and not re.search('"(pattern|format|m..Length|m..Items)', schema):
            with suppress(RuntimeError):
                compiled = compiler.compile_json_schema(schema)
                if all(map(xgrammar.GrammarMatcher(compiled).accept_token, tokens)):
                    yield tokens, partial(XGrammarMatcher, compiled)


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
    warnings.simplefilter("ignore", ma.SchemaWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--schemas", type=int, default=1200)
    parser.add_argument(
        "--warm-up", type=int, default=500, help="other schemas that the vocabulary has served"
    )
    parser.add_argument("--peer-schemas", type=int, default=30)
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    vocabulary, encoding = llama_vocabulary()
    found = list(itertools.islice(workload(vocabulary, encoding), arguments.schemas + arguments.warm_up))
    num_warm = min(arguments.warm_up, len(found) // 2)
    warm_up, measured = found[:num_warm], found[num_warm:]
    peer_jobs = list(itertools.islice(peer_workload(measured, vocabulary), arguments.peer_schemas))

    def our_jobs():
        """One stream for all batch sizes, so no schema comes twice until they have run out."""
        fresh, _ = llama_vocabulary()
        mask = fresh.new_mask()
        for tokens, grammar in warm_up:
            matcher = ma.compile(grammar, fresh).matcher()
            for token in tokens:
                matcher.fill_mask(mask)
                matcher.accept(token)
        return itertools.cycle([(tokens, ma.compile(each, fresh).matcher) for tokens, each in measured])

    sides = {
        "maskahead": (our_jobs(), ma.MaskPool(), True),
        "maskahead, overlap off": (our_jobs(), ma.MaskPool(0), False),
        "XGrammar": (itertools.cycle(peer_jobs), XGrammarPool(), True),
        "XGrammar, overlap off": (itertools.cycle(peer_jobs), XGrammarPool(), False),
    }
    free = itertools.cycle([(tokens, lambda: None) for tokens, _ in measured])
    gc.freeze()  # the corpus is the benchmark's garbage to scan, not the engine's
    overheads = {name: [] for name in sides}
    print(f"SIMULATED accelerator, {len(measured)} schemas. Overheads are against the same mode.")
    print("batch  unconstrained ms  (overlap off)  " + "  ".join(sides))
    for batch in reversed(BATCHES):
        measure = partial(step_seconds, vocabulary, batch, arguments.steps)
        base = {overlap: measure(free, ma.MaskPool(0), overlap) for overlap in (True, False)}
        for name, (jobs, pool, overlap) in sides.items():
            overheads[name].insert(0, 100 * (measure(jobs, pool, overlap) / base[overlap] - 1))
        cells = "  ".join(f"{values[0]:+{len(name) - 1}.1f}%" for name, values in overheads.items())
        print(f"{batch:5}  {base[True] * 1e3:16.2f}  {base[False] * 1e3:13.2f}  {cells}", flush=True)
    if arguments.plot:
        plot(overheads, arguments.plot)


if __name__ == "__main__":
    main()
