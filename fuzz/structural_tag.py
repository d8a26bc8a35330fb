"""Fuzzes structural tags by seeded mutation of their JSON: `python -m fuzz.structural_tag SECONDS [SEED]`.

Any value must give a `GrammarError` or a grammar within two seconds. A grammar must have no dead end, and
must be able to finish from wherever a random walk leaves it. Mutating values, not bytes, gets past the
JSON parser, which is not ours.
"""

from __future__ import annotations

import contextlib
import copy
import json
import random
import sys
import time
import traceback
import warnings
from typing import Any

import numpy as np
import xgrammar

import maskahead as ma
from maskahead.grammars.tags.formats import Lowering
from maskahead.grammars.tags.styles import STYLES
from tests.tags.test_families import TOOLS
from tests.tags.test_formats import FORMATS, TOKENS
from tests.tags.walks import FAMILIES

TEXTS = [*dict.fromkeys([*(bytes([byte]) for byte in range(256)), *TOKENS, b'":', b"</parameter>"])]
NAMES = ["</think>", "<tool_call>", "<|sep|>", '<|"|>', "</arg_value>", "｜DSML｜"]
VOCABULARY = ma.Vocabulary(
    TEXTS, stop_tokens=[len(TEXTS)], special_tokens={name: len(TEXTS) + 1 + i for i, name in enumerate(NAMES)}
)
SEEDS = [
    *FORMATS,
    *(xgrammar.get_model_structural_tag(name, TOOLS, reasoning="auto").model_dump() for name in FAMILIES),
    *(
        {"type": "json_schema", "style": style, "json_schema": TOOLS[1]["function"]["parameters"]}
        for style in STYLES
    ),
    {"structures": [{"begin": "<f>", "schema": {}, "end": "</f>"}], "triggers": ["<f"]},
]
VALUES = [
    None,
    True,
    False,
    -2,
    -1,
    0,
    1,
    3,
    10**6,
    10**30,
    1.5,
    "",
    "a",
    "aa",
    "é",
    "\0",
    "\ud800",
    [],
    {},
    [[]],
]
VALUES += [*NAMES, *Lowering._FORMATS, *STYLES, "string", "object", "array", "null", "#", ["string", "null"]]
KEYS = ["type", "content", "excludes", "max_tokens", "max_chars", "any_order", "max_whitespace_cnt", "end"]
KEYS += ["style", "minLength", "pattern", "minProperties", "additionalProperties", "$ref", "enum", "anyOf"]
KEYS += ["uniqueItems", "minItems", "prefixItems", "const", "not", "required", "at_least_one"]


def places(value: Any) -> list[tuple[Any, Any]]:
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def mutate(rng: random.Random) -> Any:
    tag = copy.deepcopy(rng.choice(SEEDS))
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(places(tag) or [(tag, "type")])
        donor, name = rng.choice(places(rng.choice(SEEDS)))
        value = copy.deepcopy(rng.choice([rng.choice(VALUES), donor[name], rng.choice(FORMATS)]))
        move = rng.randrange(5)
        if move == 0 and holder:
            del holder[key]
        elif move <= 2 and isinstance(holder, dict):
            holder[rng.choice(KEYS)] = value
        elif move == 3 and holder and isinstance(holder[key], str | list):
            holder[key] = holder[key][: rng.randrange(12)] * rng.choice([1, 2, 40])
        else:
            holder[key] = value
    return json.loads(json.dumps(tag))


def check(tag: Any, rng: random.Random) -> bool:
    """Whether the tag compiled."""
    started = time.process_time()
    try:
        matcher = ma.compile(ma.structural_tag(tag), VOCABULARY).matcher()
    except ma.GrammarError as error:
        assert str(error)
        return False
    finally:
        assert time.process_time() - started < 2, "slow"
    mask = VOCABULARY.new_mask()
    with contextlib.suppress(ma.MatcherError):
        for _ in range(rng.randrange(80)):
            matcher.fill_mask(mask)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            assert len(allowed), "dead end"
            pool = allowed[allowed >= 256] if allowed[-1] >= 256 and rng.random() < 0.3 else allowed
            assert matcher.accept(int(rng.choice(pool))), "an allowed token is refused"
        assert matcher.accept_all(matcher.closing_tokens()), "the ending is refused"
        assert matcher.is_complete, "the ending does not end"
    return True


def main() -> None:
    seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 60
    rng = random.Random(int(sys.argv[2]) if len(sys.argv) > 2 else 1)
    warnings.simplefilter("ignore", ma.SchemaWarning)
    deadline, runs, compiled, faults = time.monotonic() + seconds, 0, 0, 0
    while time.monotonic() < deadline and faults < 20:
        tag = mutate(rng)
        try:
            compiled += check(tag, rng)
        except Exception:
            print(f"on {json.dumps(tag)}\n{traceback.format_exc(-2)}", file=sys.stderr)
            faults += 1
        runs += 1
    print(f"{runs:,} tags, {compiled:,} of them compiled, {faults} faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
