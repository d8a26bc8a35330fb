"""Masks on grammars of whole languages, beside llguidance: `python -m benchmarks.languages`.

Each language in `languages/` has a Lark grammar, which both engines read, and three texts that were written
for it. Both start with empty caches. The *first* text pays for all that is built on demand, the other two are
*new*, and then the first is *repeated*. A mask is one fill and one accept, called from Python, on the Llama 3
vocabulary. A figure is the mean CPU time of a text's masks, and the median of the rounds.
"""

from __future__ import annotations

import argparse
import time
from functools import partial
from pathlib import Path

import llguidance
import numpy as np

import maskahead as ma
from benchmarks.corpus import llama_vocabulary
from benchmarks.grammars import new_vocabulary
from benchmarks.peers import llguidance_tokenizer

FOLDER = Path(__file__).with_suffix("")
# With its default limits, llguidance gives up in the middle of a text.
LIMITS = llguidance.LLParserLimits(step_max_items=10**7, step_lexer_fuel=10**8, max_items_in_row=10**5)


def timed(work):
    """Its result, and the microseconds that it took."""
    began = time.thread_time_ns()
    return work(), (time.thread_time_ns() - began) / 1000


def ours(source, vocabulary):
    compiled, mask = ma.compile(ma.lark(source), vocabulary), vocabulary.new_mask()

    def start():
        matcher = compiled.matcher()
        return matcher.fill_mask, (mask,), matcher.accept

    return start


def theirs(source, tokenizer, mask):
    matcher = llguidance.LLMatcher(tokenizer, source, limits=LIMITS)

    def start():
        matcher.reset()  # and no copy, so that its lexer keeps what it has built
        return matcher.unsafe_compute_mask_ptr, (mask.ctypes.data, mask.nbytes), matcher.consume_token

    return start


def replay(start, texts):
    for tokens in texts:
        fill, arguments, accept = start()
        for token in tokens:
            fill(*arguments)
            if not accept(token):
                raise AssertionError(f"token {token} is refused")


def one_round(compile, runs):
    """Milliseconds to compile, then microseconds a mask on the first, the new and the repeated texts."""
    start, compile_time = timed(compile)
    return [compile_time / 1000] + [
        timed(partial(replay, start, texts))[1] / sum(map(len, texts))
        for texts in (runs[:1], runs[1:], runs[:1])
    ]


def main():
    names = sorted(path.stem for path in FOLDER.glob("*.lark"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3, help="each begins with another of the texts")
    options = parser.parse_args()

    vocabulary, encoding = llama_vocabulary()
    tokenizer = llguidance_tokenizer(encoding, vocabulary)
    columns = ("compile, ms", "first, µs", "new, µs", "repeated, µs")
    print(" " * 24 + "".join(f"{column:>14}" for column in columns))
    for name in options.languages:
        source = (FOLDER / f"{name}.lark").read_text()
        runs = [encoding.encode_ordinary(path.read_text()) for path in sorted(FOLDER.glob(f"{name}.*.txt"))]
        rounds = []
        for index in range(options.rounds):
            # A comment keeps the grammar of the round before from being found in a cache.
            text = f"{source}// {index}\n"
            engines = (
                partial(ours, text, new_vocabulary(vocabulary)),
                partial(theirs, text, tokenizer, vocabulary.new_mask()),
            )
            rounds.append([one_round(compile, runs) for compile in engines])
            runs.append(runs.pop(0))
        own, peer = np.median(rounds, axis=0)
        for label, row in (("maskahead", own), ("llguidance", peer), ("ratio", peer / own)):
            print(f"{name:<12}{label:<12}" + "".join(f"{value:14.2f}" for value in row))


if __name__ == "__main__":
    main()
