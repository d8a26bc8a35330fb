"""How often answers are right: with no constraint, with XGrammar, and with each of our options.

    python -m benchmarks.accuracy --model HuggingFaceTB/SmolLM2-360M-Instruct --keep answers.json

It takes hours on a small CPU, so `--keep` stores each method's answers as they come and a later run reads
them back.
"""

import argparse
import json
import random
import statistics
import time
import warnings
from pathlib import Path

import maskahead as ma
from benchmarks.accuracy.methods import METHODS, Answer, strings_of
from benchmarks.accuracy.sets import ROWS, SETS, normal
from benchmarks.corpus import add_data_argument
from benchmarks.workloads import MODEL


def f1(counts):
    right, given, wanted = map(sum, zip(*counts, strict=True))
    return 2 * right / max(1, given + wanted)


def auroc(rated):
    """How often a right value has a higher confidence than a wrong one."""
    right, wrong = ([confidence for confidence, it in rated if it == side] for side in (True, False))
    return statistics.fmean((one > other) + (one == other) / 2 for one in right for other in wrong)


def report(name, method, parts, rows, answers, seconds):
    counts, strings, rated = [], [], []
    for (text, wanted), answer in zip(rows, answers, strict=True):
        given, gold = parts(answer.value), parts(wanted)
        counts.append(((given & gold).total(), given.total(), gold.total()))
        strings += [" ".join(it.split()) in " ".join(text.split()) for _, it in strings_of(answer.value)]
        for pointer, (value, confidence) in answer.fields.items():
            if value is not None and name == "snips":
                rated.append((confidence, (pointer[1:], normal(value)) in gold))
    rng = random.Random(0)
    noise = statistics.stdev(f1(rng.choices(counts, k=len(counts))) for _ in range(300))
    right, _, wanted = map(sum, zip(*counts, strict=True))
    cells = [f"F1 {f1(counts):.3f} ±{noise:.3f}", f"right {right}/{wanted}"]
    cells.append(f"finished {sum(it.value is not None for it in answers)}/{len(answers)}")
    if name in ("snips", "lists", "reports"):
        cells.append(f"outside the text {strings.count(False)}/{len(strings)}")
    if name in ("lists", "reports"):
        cells.append(f"empty {sum(it.value == [] for it in answers)}")
    if len({it for _, it in rated}) == 2:
        cells.append(f"AUROC {auroc(rated):.3f}")
    print(f"{name:10} {method:24} {seconds:5.0f} s  " + ", ".join(cells), flush=True)


def main():
    warnings.simplefilter("ignore", ma.GenerationWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--rows", type=int, help="for each set")
    parser.add_argument("--seed", type=int, default=0, help="any but 0 gives other rows, to tune on")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    sets = {
        name: SETS[name](arguments.data, arguments.rows or ROWS[name], arguments.seed)
        for name in arguments.sets
    }
    kept = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else {}
    with ma.Generator(arguments.model) as llm:
        for name, questions in sets.items():
            rows = [row for group in questions.groups for row in group.rows]
            for method in (each for each in questions.methods if each in arguments.methods):
                key = f"{arguments.model} {name} {len(rows)} {arguments.seed} {method}"
                if key not in kept:
                    start = time.perf_counter()
                    answers = [vars(it) for group in questions.groups for it in METHODS[method](llm, group)]
                    kept[key] = time.perf_counter() - start, answers
                    if arguments.keep:
                        arguments.keep.write_text(json.dumps(kept))
                report(
                    name, method, questions.parts, rows, [Answer(**it) for it in kept[key][1]], kept[key][0]
                )


if __name__ == "__main__":
    main()
