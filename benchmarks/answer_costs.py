"""What right answers cost: a quoted field's first mask, confidence, and ranking 77 labels.

python -m benchmarks.answer_costs
"""

import argparse
import json
import math
import random
import statistics
import time
import warnings

import maskahead as ma
from benchmarks.accuracy import sets
from benchmarks.accuracy.methods import function_for
from benchmarks.corpus import add_data_argument
from benchmarks.workloads import MODEL


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def first_masks(vocabulary, folder):
    """From a new source to the mask just inside the string, which is the one that depends on the source."""
    train, test = sets.load(folder, "gsm8k.jsonl")
    sentences = [each for row in train + test for each in row["question"].split(". ")]
    mask, rng = vocabulary.new_mask(), random.Random(0)

    def first_mask(source):
        matcher = ma.compile(ma.json_schema(ma.Quoted[str], source=source), vocabulary).matcher()
        matcher.fill_mask(mask)
        assert matcher.accept_all(vocabulary.encode('"'))
        matcher.fill_mask(mask)

    for size in (1_000, 10_000, 100_000, 1_000_000):
        sources = [". ".join(rng.choices(sentences, k=size // 20))[:size] for _ in range(7)]
        median = statistics.median(timed(lambda it=source: first_mask(it))[0] for source in sources)
        print(f"first mask over {size:>9,} characters: {median * 1e3:6.1f} ms", flush=True)


def confidence(llm, folder, rounds):
    """Each pair gets rows of its own, which both sides have in the cache only as far as the examples."""
    groups = sets.snips(folder, 16 * 8, 0).groups[:rounds]
    for name, options in [("min_confidence", {"min_confidence": 1e-300}), ("fields", {"fields": True})]:
        shares = []
        for group in groups:
            seconds = []
            for asked in ({}, options):
                function = function_for(llm, group, cache_salt=f"{name} {asked}", **asked)
                function(group.examples[0][0])
                seconds.append(
                    timed(lambda it=function, own=group: it.batch([row[0] for row in own.rows]))[0]
                )
            shares.append(seconds[0] / seconds[1])
        spread = f"{min(shares):.2f} to {max(shares):.2f}"
        print(f"throughput with {name}, as a share: {statistics.median(shares):.2f} ({spread})", flush=True)


def labels(llm, folder, rounds):
    """Against one request for each label, over the same cached prompt."""
    (group,) = sets.banking77(folder, rounds, 0).groups
    function, names = function_for(llm, group), group.type.__args__
    each_label = [ma.literal(json.dumps(name)) for name in names]
    function(group.examples[0][0])
    ratios, gaps = [], []
    for text, _ in group.rows:
        prompt = function.messages(text)
        ours, (ranked,) = timed(lambda it=prompt: llm.classify([it], names))
        theirs, scored = timed(lambda it=prompt: llm.generate([it] * len(names), each_label, logprobs=0))
        weights = [math.exp(sum(token.logprob for token in it.logprobs)) for it in scored]
        best = sorted(zip(weights, names, strict=True), reverse=True)[:5]
        gaps += [abs(ranked.probabilities[name] - weight / sum(weights)) for weight, name in best]
        ratios.append(theirs / ours)
    print(
        f"77 labels: {statistics.median(ratios):.1f} times as fast; the best five differ by {max(gaps):.1g}"
    )


def main():
    warnings.simplefilter("ignore", ma.GenerationWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--only", choices=["masks", "confidence", "labels"])
    arguments = parser.parse_args()
    with ma.Generator(MODEL) as llm:
        if arguments.only in (None, "masks"):
            first_masks(llm.vocabulary, arguments.data)
        if arguments.only in (None, "confidence"):
            confidence(llm, arguments.data, arguments.rounds)
        if arguments.only in (None, "labels"):
            labels(llm, arguments.data, arguments.rounds)


if __name__ == "__main__":
    main()
