"""What the benchmarks run on: real vocabularies, and schemas with texts."""

from __future__ import annotations

import argparse
import base64
import json
import lzma
import random
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tiktoken

import maskahead as ma

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# How each tokenizer cuts text before merging, and how many special tokens follow its ordinary ones.
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA = {
    3: (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}", 256),
    4: (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
        2048,
    ),
}


@cache
def llama_encoding(version: int = 3) -> tiktoken.Encoding:
    spec = find_spec("llama_models")
    if spec is None or not spec.submodule_search_locations:
        raise SystemExit("The benchmarks need Meta's tokenizer files: pip install --no-deps llama-models")
    path = Path(spec.submodule_search_locations[0]) / f"llama{version}" / "tokenizer.model"
    ranks = {
        base64.b64decode(text): int(rank) for text, rank in map(bytes.split, path.read_bytes().splitlines())
    }
    pattern, num_special = _LLAMA[version]
    special = {f"<|special_{index}|>": len(ranks) + index for index in range(num_special)}
    return tiktoken.Encoding(
        f"llama{version}", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special
    )


def llama_vocabulary(version: int = 3) -> tuple[ma.Vocabulary, tiktoken.Encoding]:
    """A new vocabulary, with cold caches."""
    encoding = llama_encoding(version)
    tokens = sorted(encoding._mergeable_ranks, key=encoding._mergeable_ranks.__getitem__)
    stop_tokens = [len(tokens) + 9]
    vocabulary = ma.Vocabulary(
        tokens, size=encoding.n_vocab, stop_tokens=stop_tokens, encode=encoding.encode_ordinary
    )
    return vocabulary, encoding


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=DATA, help="the folder that holds maskbench.jsonl.xz")


def load_cases(folder: Path = DATA) -> list[dict[str, Any]]:
    """MaskBench's schemas with their texts. Without them a benchmark stops, rather than run others."""
    path = folder / "maskbench.jsonl.xz"
    if not path.is_file():
        raise SystemExit(
            f"{path} is missing. It holds MaskBench, from https://github.com/guidance-ai/jsonschemabench: "
            'a line {"id": ..., "schema": ..., "tests": [{"valid": ..., "data": ...}]} for each schema, '
            "compressed with xz. Name the folder that holds it with --data."
        )
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


_WORDS = ("order", "customer", "river", "amount", "label", "station", "note", "colour", "weight", "owner")


def generated_case(index: int, num_texts: int = 3) -> dict[str, Any]:
    """A small made-up schema, for where ever new ones are needed. It never stands in for real ones."""
    drawn = [_draw(random.Random(index), random.Random(f"{index}/{text}"), 0) for text in range(num_texts)]
    tests = [{"valid": True, "data": value} for _, value in drawn] + [{"valid": False, "data": []}]
    return {"id": f"generated-{index}", "schema": drawn[0][0], "tests": tests}


def _draw(shape: random.Random, content: random.Random, depth: int) -> tuple[dict[str, Any], Any]:
    """A schema that depends only on `shape`, and a value of it."""
    kind = shape.randrange(9 if depth < 3 else 7) if depth else 8
    if kind == 8:
        names = [f"{shape.choice(_WORDS)}_{word}" for word in shape.sample(_WORDS, shape.randint(2, 7))]
        members = {name: _draw(shape, content, depth + 1) for name in names}
        schema = {"type": "object", "properties": {name: member[0] for name, member in members.items()}}
        schema |= {"required": names[:2], "additionalProperties": shape.random() < 0.5}
        return schema, {name: member[1] for name, member in members.items()}
    if kind == 7:
        item, value = _draw(shape, content, depth + 1)
        return {"type": "array", "items": item}, [value] * content.randint(1, 3)
    sentence, choices, bound = (
        " ".join(content.choices(_WORDS, k=6)),
        shape.sample(_WORDS, 4),
        shape.randint(60, 400),
    )
    return [
        ({"type": "string"}, sentence),
        ({"type": "string", "maxLength": bound}, sentence),
        ({"type": "string", "pattern": f"^{choices[0]}-[0-9]+$"}, f"{choices[0]}-{content.randrange(10**6)}"),
        ({"enum": choices}, content.choice(choices)),
        ({"type": "integer", "minimum": 0, "maximum": bound}, content.randint(0, bound)),
        ({"type": "number"}, round(content.uniform(-90, 90), 4)),
        ({"type": "string", "format": "date"}, f"2031-0{content.randint(1, 9)}-1{content.randint(0, 9)}"),
    ][kind]
