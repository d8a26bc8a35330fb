"""How much longer a step takes with constraints, on a SIMULATED accelerator. No GPU is involved.

The real engine runs with its default settings: scheduler, pool, jump-forward, sampler, buffers and events,
with real masks for corpus schemas over the Llama 3 vocabulary. The model is a clock that is busy for 6 ms a
step, and launching its kernels costs the host's thread 3 ms. The sampler does all of its work on the host,
but its arithmetic, which would be the device's, is over 32 logits a row. Its tokens are then replaced by
those of each schema's valid text. Grammars are compiled beforehand, and each is new to its engine.

    python -m benchmarks.simulated_overhead [--plot docs/images/overhead.png]
"""

import argparse
import gc
import itertools
import json
import random
import statistics
import time
import warnings
from contextlib import suppress
from typing import NamedTuple

import torch

import maskahead as ma
from benchmarks.corpus import add_data_argument, llama_vocabulary, load_cases
from maskahead.decoding.engine.pages import PagePool
from maskahead.decoding.engine.sampler import Sampler, Samples
from maskahead.decoding.engine.scheduler import Scheduler
from maskahead.decoding.engine.sequence import Sequence
from maskahead.decoding.engine.statistics import Recorder
from maskahead.decoding.engine.step import Engine
from maskahead.decoding.engine.text import Text
from maskahead.decoding.sampling import Sampling
from maskahead.overlap.lookahead import Lookahead
from maskahead.overlap.simulated import SimulatedDevice

STEP_SECONDS, LAUNCH_SECONDS = 0.006, 0.003
BATCHES = (1, 8, 32, 64, 128, 256)
SAMPLING = Sampling(max_tokens=1 << 20)


class Job(NamedTuple):
    tokens: list[int]
    """A prompt of one token, a valid text as the generator would come to write it, and a stop."""
    grammar: object


class Accelerator(SimulatedDevice):
    """A copy takes its time on the bus and, as with DMA, none of the host's. Its target allows anything."""

    def buffer_like(self, host):
        return torch.full_like(host, -1)

    def wait(self, event):
        event.copy = None
        super().wait(event)


class Replay:
    """Stands in for the model, and makes the sampler's tokens those of the jobs."""

    is_paged = True

    def __init__(self, device):
        self.device, self.texts, self.num_rows = device, {}, 0
        self._replay_seconds = 0.0  # no real step has that work, so it counts towards the launch
        self._sampler, self._kernel = Sampler(device, (0,)), torch.zeros(8)

    def forward(self, batch):
        self.device.occupy(STEP_SECONDS)
        self.num_rows += len(batch.rows)
        until = time.thread_time() + LAUNCH_SECONDS - self._replay_seconds
        while time.thread_time() < until:  # each call lets go of the GIL, as a launch does
            self._kernel.zero_()
        return self._kernel

    def sample(self, logits, predictions, masks):
        count = len(predictions.slots)
        self._sampler.sample(torch.zeros(count, 32), predictions, None if masks is None else masks[:, :1])
        start = time.thread_time()
        tokens, texts = [0] * count, self.texts
        for sequence, at in predictions.plain.items():
            tokens[at] = texts[sequence][len(sequence.text.tokens)]
        samples = Samples(self.device.upload(tokens))
        self._replay_seconds = time.thread_time() - start
        return samples


def measure(vocabulary, batch, num_steps, jobs, overlap):
    """With the batch kept full: the mean step in seconds, and the share of seats that had a row in it."""
    device, recorder = Accelerator(), Recorder()
    replay = Replay(device)
    scheduler = Scheduler(PagePool(1 << 16), recorder, max_sequences=batch, max_step_tokens=4096)
    lookahead = Lookahead(vocabulary, device, batch, ma.MaskPool().num_threads if overlap else 0)
    engine = Engine(scheduler, replay, replay, lookahead, device, recorder, vocabulary.stop_tokens, overlap)
    finished = []

    def submit():
        """As a caller does, on a thread of its own: so it is done before the clock starts."""
        tokens, compiled = next(jobs)
        sequence = Sequence(Text(tokens[:1], SAMPLING, vocabulary, 1 << 20), SAMPLING)
        sequence.matcher, sequence.on_finish = compiled and compiled.matcher(), finished.append
        replay.texts[sequence] = tokens
        engine.add(sequence)
        return len(tokens)

    # Enough wait to keep the batch full, even if two tokens in three are forced.
    for _ in range(2 * batch + 2):
        submit()
    num_tokens = 0
    while num_tokens < 3 * batch * (num_steps + 30):
        num_tokens += submit()
    for _ in range(30):  # the first requests all start at once
        engine.step()
    recorder.reset()
    replay.num_rows, start = 0, time.perf_counter()
    while recorder.steps < num_steps:
        engine.step()
    seconds = (time.perf_counter() - start) / num_steps
    assert len(list(engine.seats)) > batch, "the jobs ran out"
    for sequence in finished:
        assert sequence.text.tokens == replay.texts[sequence], sequence.text.error
    return seconds, replay.num_rows / (batch * num_steps)


def as_written(text, matcher, encode):
    """The tokens of a text, with jumps taken where the generator takes them. None if it does not fit."""
    vocabulary, tokens, done = matcher.vocabulary, [], 0
    own = encode(text)
    starts = itertools.accumulate((len(vocabulary.token_bytes(token)) for token in own), initial=0)
    token_at, data = dict(zip(starts, own, strict=False)), text.encode()
    while True:
        forced = matcher.forced_tokens()
        matcher.accept_all(forced)
        tokens += forced
        done += len(vocabulary.decode(forced))
        if done == len(data):
            return [*tokens, vocabulary.stop_tokens[0]] if matcher.is_complete else None
        token = token_at.get(done)
        if vocabulary.decode(tokens) != data[:done] or token is None or not matcher.accept(token):
            return None
        tokens.append(token)
        done += len(vocabulary.token_bytes(token))


def workload(cases):
    """Corpus schemas in a seeded order."""
    vocabulary, encoding = llama_vocabulary()
    random.Random(0).shuffle(cases)
    for case in cases:
        for data in [test["data"] for test in case["tests"] if test["valid"]][:1]:
            with suppress(ma.GrammarError):
                grammar = ma.json_schema(case["schema"])
                matcher = ma.compile(grammar, vocabulary).matcher()
                if tokens := as_written(
                    json.dumps(data, ensure_ascii=False), matcher, encoding.encode_ordinary
                ):
                    yield Job([0, *tokens], grammar)


def served(warm_up, measured):
    """A vocabulary that has served the first jobs, and the others compiled for it."""
    vocabulary, _ = llama_vocabulary()
    mask = vocabulary.new_mask()
    for tokens, grammar in warm_up:
        matcher = ma.compile(grammar, vocabulary).matcher()
        for token in tokens[1:]:
            matcher.fill_mask(mask)
            matcher.accept(token)
    return vocabulary, itertools.cycle([(tokens, ma.compile(each, vocabulary)) for tokens, each in measured])


def plot(overheads, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for name, values in overheads.items():
        axes.plot(list(values), list(values.values()), "o--" if "off" in name else "o-", label=name)
    axes.set_xscale("log", base=2)
    axes.set_yscale("symlog", linthresh=2)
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
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES)
    parser.add_argument("--schemas", type=int, default=1200)
    parser.add_argument(
        "--warm-up", type=int, default=500, help="other schemas that the vocabulary has served"
    )
    parser.add_argument("--plot")
    add_data_argument(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # its idle threads would spin on the core that the pool needs
    found = list(
        itertools.islice(workload(load_cases(arguments.data)), arguments.warm_up + arguments.schemas)
    )
    warm_up, measured = found[: arguments.warm_up], found[arguments.warm_up :]
    free = itertools.cycle([(tokens, None) for tokens, _ in measured])
    overheads = {"default": {}, "overlap off": {}}
    print(f"SIMULATED accelerator, {len(measured)} schemas. Overheads are against the same mode.")
    print("mode         batch  unconstrained ms  median overhead  (range)              rows in a step")
    with torch.inference_mode():
        for (name, medians), overlap in zip(overheads.items(), (True, False), strict=True):
            pairs = {batch: [] for batch in arguments.batches}
            for _ in range(arguments.rounds if overlap else 1):
                vocabulary, jobs = served(warm_up, measured)
                gc.collect()
                gc.freeze()  # the corpus is the benchmark's garbage to scan, not the engine's
                for batch in sorted(pairs):
                    sides = [
                        measure(vocabulary, batch, arguments.steps, side, overlap) for side in (free, jobs)
                    ]
                    pairs[batch].append(sides)
                gc.unfreeze()
            for batch, runs in pairs.items():
                longer = [100 * (ours[0] / base[0] - 1) for base, ours in runs]
                medians[batch] = statistics.median(longer)
                base_ms = 1e3 * statistics.median(base[0] for base, _ in runs)
                rows = statistics.median(ours[1] / base[1] for base, ours in runs)
                spread = f"({min(longer):+.1f}% to {max(longer):+.1f}%)"
                print(
                    f"{name:12} {batch:5}  {base_ms:16.2f}  {medians[batch]:+14.1f}%  {spread:20} {rows:.3f}",
                    flush=True,
                )
    if arguments.plot:
        plot(overheads, arguments.plot)


if __name__ == "__main__":
    main()
