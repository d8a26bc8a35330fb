"""Memory over a long life: many generated schemas from several threads, then many sequences of one grammar.

A second vocabulary, whose caches hold almost nothing, must give the same masks on a sample of them.
"""

import argparse
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import maskahead as ma
from benchmarks.corpus import generated_case, llama_vocabulary
from benchmarks.masks import peak_memory

RECORD = {
    "properties": {
        "tags": {"items": {"type": "string", "maxLength": 40}, "uniqueItems": True},
        "counts": {"additionalProperties": {"type": "integer"}, "minProperties": 2},
    }
}


def memory():
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmRSS:")[1].split()[0]) / 1024 if status.exists() else peak_memory()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    count = parser.parse_args().count
    (vocabulary, encoding), pool = llama_vocabulary(), ma.MaskPool(2)
    tokens = [vocabulary.token_bytes(token) for token in range(vocabulary.size)]
    tiny = ma.Limits(max_cache_bytes=1024, max_grammar_cache_bytes=1024)
    starved = ma.Vocabulary(tokens, stop_tokens=vocabulary.stop_tokens, limits=tiny)

    def serve(index, schema, value):
        grammar = ma.json_schema(schema, key_order="any")
        checked = [starved] * (index % 200 == 0)
        matchers = [ma.compile(grammar, each).matcher() for each in (vocabulary, *checked)]
        mask = vocabulary.new_mask(len(matchers))
        for token in encoding.encode_ordinary(json.dumps(value))[:60]:
            pool.prefetch(matchers[0])
            for row, matcher in enumerate(matchers):
                matcher.fill_mask(mask, row)
                assert matcher.accept(token)
            assert not checked or (mask[0] == mask[1]).all()

    def new_schema(index):
        case = generated_case(index, num_texts=1)
        schema = case["schema"]
        schema["properties"][f"id_{index}"] = {
            "pattern": f"^{index}-[a-z]{{1,{index % 90 + 1}}}$",
            "maximum": index,
        }
        serve(index, schema, {f"id_{index}": f"{index}-a", **case["tests"][0]["data"]})

    def new_sequence(index):
        words = [f"w{number}" for number in random.Random(index).sample(range(10**6), 4)]
        serve(index, RECORD, {"tags": words[:2], "counts": dict.fromkeys(words[2:], index)})

    with ThreadPoolExecutor(4) as threads:
        for label, job in (("schemas", new_schema), ("sequences", new_sequence)):
            began, levels = time.perf_counter(), []
            for tenth in range(10):
                list(threads.map(job, range(tenth * count // 10, (tenth + 1) * count // 10)))
                levels.append(round(memory()))
            print(
                f"{count} {label} in {time.perf_counter() - began:.0f} s; MiB after each tenth: {levels}",
                flush=True,
            )
    print(f"peak {peak_memory():.0f} MiB")


if __name__ == "__main__":
    main()
