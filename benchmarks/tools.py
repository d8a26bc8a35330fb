"""Tool-calling tags, beside llguidance and XGrammar: `python -m benchmarks.tools [masks | first]`.

On the Llama 3 vocabulary, in the `<tool_call>` format. A mask is one fill and one accept, called from
Python. Every request has generated tools of its own, and one vocabulary serves them all, from empty caches.
"""

from __future__ import annotations

import json
import random
import sys
import time
from typing import Any

import llguidance
import numpy as np
import xgrammar

import maskahead as ma
from benchmarks.corpus import llama_vocabulary
from benchmarks.grammars import new_vocabulary, replay_llguidance, replay_ours
from benchmarks.peers import llguidance_tokenizer, xgrammar_tokenizer


class Requests:
    """Seeded tools with two to six parameters, and turns that call them."""

    def __init__(self, vocabulary: ma.Vocabulary) -> None:
        self.rng = random.Random(0)
        texts = (vocabulary.token_bytes(token) for token in range(1000, 12_000))
        self.words = [text[1:].decode() for text in texts if text[:1] == b" " and text[1:].isalpha()]

    def name(self) -> str:
        return "_".join(self.rng.sample(self.words, self.rng.randint(1, 3))).lower()

    def prose(self, low: int, high: int) -> str:
        return " ".join(self.rng.choices(self.words, k=self.rng.randint(low, high)))

    def schema(self, depth: int) -> dict[str, Any]:
        kinds = ["string"] * 5 + ["integer", "integer", "number", "boolean", "enum", "enum", "array"]
        match kind := "object" if depth == 0 else self.rng.choice(kinds + ["object"] * (depth < 2)):
            case "enum":
                return {"type": "string", "enum": self.rng.sample(self.words, 4)}
            case "array":
                return {"type": "array", "items": self.schema(depth + 1)}
            case "object":
                fields = {self.name(): self.schema(depth + 1) for _ in range(self.rng.randint(2, 6))}
                closed = {"required": list(fields)[:2], "additionalProperties": False}
                return {"type": "object", "properties": fields, **closed}
            case _:
                return {"type": kind, "description": self.prose(4, 12)}

    def value(self, schema: dict[str, Any]) -> Any:
        match schema["type"]:
            case "object":
                keys = [
                    key
                    for key in schema["properties"]
                    if key in schema["required"] or self.rng.random() < 0.6
                ]
                return {key: self.value(schema["properties"][key]) for key in keys}
            case "array":
                return [self.value(schema["items"]) for _ in range(self.rng.randint(1, 3))]
            case "string":
                return self.rng.choice(schema["enum"]) if "enum" in schema else self.prose(1, 8)
            case kind:
                return {"integer": self.rng.randrange(2000), "number": self.rng.randrange(9999) / 100}.get(
                    kind, True
                )

    def tools(self, count: int) -> dict[str, dict[str, Any]]:
        return {f"{self.name()}_{index}": self.schema(0) for index in range(count)}

    def turn(self, tools: dict[str, dict[str, Any]]) -> str:
        names = self.rng.choices(list(tools), k=self.rng.randint(1, 2))
        calls = [json.dumps({"name": name, "arguments": self.value(tools[name])}) for name in names]
        return self.prose(0, 40) + "".join(f"\n<tool_call>\n{call}\n</tool_call>" for call in calls)


def tag_for(tools: dict[str, dict[str, Any]]) -> str:
    definitions = [
        {"type": "function", "function": {"name": name, "parameters": tools[name]}} for name in tools
    ]
    return xgrammar.get_model_structural_tag("qwen_3", definitions, reasoning="disabled").model_dump_json()


def llguidance_grammar(tag: str) -> str:
    return llguidance.StructTag.to_grammar(
        [
            llguidance.StructTag(
                trigger="<tool_call>",
                begin=each["begin"],
                grammar=each["content"]["json_schema"],
                end=each["end"],
            )
            for each in json.loads(tag)["format"]["tags"]
        ],
        assume_special=False,
    )


def replay_xgrammar(compiled: Any, mask: Any, tokens: list[int]) -> list[float]:
    matcher, times = xgrammar.GrammarMatcher(compiled), []
    for token in tokens:
        started = time.perf_counter_ns()
        matcher.fill_next_token_bitmask(mask)
        accepted = matcher.accept_token(token)
        times.append((time.perf_counter_ns() - started) / 1000)
        assert accepted
    return times


def masks(num_requests: int = 40, num_tools: int = 10, num_turns: int = 3) -> None:
    vocabulary, encoding = llama_vocabulary()
    vocabulary, requests = new_vocabulary(vocabulary), Requests(vocabulary)
    tokenizer, mask = llguidance_tokenizer(encoding, vocabulary), vocabulary.new_mask()
    compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer(vocabulary), max_threads=1)
    times: dict[str, list[float]] = {"maskahead": [], "llguidance": [], "xgrammar": []}
    for _ in range(num_requests):
        tools = requests.tools(num_tools)
        tag = tag_for(tools)
        ours, theirs = ma.compile(ma.structural_tag(tag), vocabulary), compiler.compile_structural_tag(tag)
        peer = llguidance.LLMatcher(tokenizer, llguidance_grammar(tag))
        for _ in range(num_turns):
            tokens = encoding.encode_ordinary(requests.turn(tools))
            times["maskahead"] += replay_ours(ours, tokens)
            times["llguidance"] += replay_llguidance(peer, mask, tokens)
            times["xgrammar"] += replay_xgrammar(theirs, mask, tokens)
    print(f"{'µs a mask':<12}{'mean':>8}{'p50':>8}{'p99':>8}{'mean / ours':>14}")
    for engine, each in times.items():
        p50, p99 = np.percentile(each, [50, 99])
        ratio = np.mean(each) / np.mean(times["maskahead"])
        print(f"{engine:<12}{np.mean(each):8.1f}{p50:8.1f}{p99:8.1f}{ratio:14.1f}")
    print(f"{len(times['maskahead']):,} masks; {num_requests} requests, {num_tools} tools, {num_turns} turns")


def first(num_requests: int = 3) -> None:
    vocabulary, encoding = llama_vocabulary()
    vocabulary, requests = new_vocabulary(vocabulary), Requests(vocabulary)
    tokenizer, mask = llguidance_tokenizer(encoding, vocabulary), vocabulary.new_mask()
    info = xgrammar_tokenizer(vocabulary)
    eager, lazy = (
        xgrammar.GrammarCompiler(info),
        xgrammar.GrammarCompiler(info, enable_dynamic_compilation=True),
    )
    engines = {
        "maskahead": lambda tag: ma.compile(ma.structural_tag(tag), vocabulary).matcher().fill_mask(mask),
        "llguidance": lambda tag: llguidance.LLMatcher(tokenizer, llguidance_grammar(tag)).compute_bitmask(),
        "xgrammar": lambda tag: xgrammar.GrammarMatcher(
            eager.compile_structural_tag(tag)
        ).fill_next_token_bitmask(mask),
        "xgrammar, dynamic": lambda tag: xgrammar.GrammarMatcher(
            lazy.compile_structural_tag(tag)
        ).fill_next_token_bitmask(mask),
    }
    print(f"ms from a tag's JSON to its first mask, median of {num_requests}")
    for num_tools in (10, 200):
        times: dict[str, list[float]] = {engine: [] for engine in engines}
        for _ in range(num_requests):
            tag = tag_for(requests.tools(num_tools))
            for engine, run in engines.items():
                started = time.perf_counter()
                run(tag)
                times[engine].append((time.perf_counter() - started) * 1000)
        print(
            f"{num_tools:>4} tools: "
            + "; ".join(f"{name} {np.median(each):.1f}" for name, each in times.items())
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["masks", "first"]:
        {"masks": masks, "first": first}[part]()
