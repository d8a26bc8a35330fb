"""How many real schemas export as GBNF, and what llama.cpp's own parser and matcher make of the exports.

It needs llama-cpp-python, and a GGUF file with a byte-level vocabulary, such as SmolLM2's or Llama 3's.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import maskahead as ma
from benchmarks.corpus import add_data_argument, load_cases
from tests.engines.llama_grammars import LlamaGrammars
from tests.schema import oracle


def check(
    case: dict[str, Any], grammar: ma.Grammar, gbnf: str, llama: LlamaGrammars, walks: int
) -> list[str]:
    """What happened, each as a line of the report."""
    if not llama.load(gbnf):
        return ["FAULT: llama.cpp does not load the export"]
    events = ["exports that llama.cpp loads"]
    rng = random.Random(case["id"])
    for _ in range(walks):
        text, is_whole = llama.walk(rng)
        matcher = grammar.text_matcher()
        if not matcher.accept_all(text.encode()) or (is_whole and not matcher.is_complete):
            events.append("FAULT: a random text leaves the grammar")
        elif is_whole and oracle.errors(case["schema"], oracle.loads(text)):
            events.append("FAULT: jsonschema rejects a random text")
        else:
            events.append(
                "random texts that validate" if is_whole else "random texts cut short, valid so far"
            )
    for test in case["tests"]:
        text = json.dumps(test["data"], ensure_ascii=False)
        if not test["valid"]:
            events.append("FAULT: an invalid text fits" if llama.matches(text) else "invalid texts rejected")
        elif grammar.matches(text) and llama.matches(text):
            events.append("valid texts kept")
        elif grammar.matches(text):
            events.append(
                "valid texts left out, as listed" if gbnf.narrowed else "FAULT: a valid text is lost"
            )
    return events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path, help="only its vocabulary is read")
    parser.add_argument("--every", type=int, default=1, help="take every so many schemas")
    parser.add_argument("--walks", type=int, default=3, help="random texts for each export")
    add_data_argument(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ma.SchemaWarning)
    llama, counts, seconds, sizes = LlamaGrammars(arguments.gguf), Counter(), [], []
    for case in load_cases(arguments.data)[:: arguments.every]:
        try:
            grammar = ma.json_schema(case["schema"])
        except ma.GrammarError:
            continue
        counts["schemas that compile"] += 1
        for dialect in ("colibri", "llama.cpp"):
            start = time.process_time()
            try:
                gbnf = grammar.to_gbnf(dialect)
            except ma.GrammarError as error:
                counts[f"refused for {dialect}: {error.cause.partition(':')[0]}"] += 1
                continue
            counts[f"exports for {dialect}"] += 1
            counts[f"exports for {dialect} with nothing narrowed"] += not gbnf.narrowed
            if dialect == "llama.cpp":
                seconds.append(time.process_time() - start)
                sizes.append(len(gbnf))
                counts.update(events := check(case, grammar, gbnf, llama, arguments.walks))
                for fault in {event for event in events if event.startswith("FAULT")}:
                    print(f"{case['id']}: {fault}", flush=True)
    for event, count in sorted(counts.items()):
        share = f"{count / counts['schemas that compile']:.1%}" if event.startswith("exports") else ""
        print(f"{count:8,} {share:>6} {event}")
    for name, values, unit in (("ms of CPU time", seconds, 1e3), ("kB", sizes, 1e-3)):
        cuts = statistics.quantiles(values, n=100)
        print(f"{name} an export: p50 {cuts[49] * unit:.1f}, p99 {cuts[98] * unit:.0f}")
    raise SystemExit(any(event.startswith("FAULT") for event in counts))


if __name__ == "__main__":
    main()
