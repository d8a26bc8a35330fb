"""Fuzz `json_schema` for some seconds: `python -m fuzz.schema SECONDS [SEED]`.

Generated schemas must agree with `jsonschema`, and their masks with trying every token. Damaged ones
may only compile or raise `GrammarError`, and must do either quickly.
"""

import copy
import json
import random
import sys
import time
import warnings

import maskahead as ma
from maskahead.grammars.schema.drafts import KEYWORDS
from tests.schema import generate
from tests.support import assert_masks_match_accept

JUNK = [
    None,
    True,
    -1,
    1.5,
    1e308,
    10**30,
    float("nan"),
    "",
    "#",
    "#/",
    "#a",
    "a.json",
    "http://[",
    "(",
    "\ud800",
]
JUNK += [
    [],
    [[]],
    [1],
    ["a", "a"],
    {},
    {"a": 1},
    {"$ref": "#"},
    {"$id": "a.json"},
    {"$anchor": "a"},
    {1: {}},
    (),
    b"a",
]
NAMES = [*sorted(KEYWORDS), "$id", "id", "$schema", "$defs", "$anchor", "$dynamicAnchor", "then", "else"]


def damage(schema, rng):
    places, stack = [], [schema]
    while stack:
        node = stack.pop()
        if isinstance(node, dict | list):
            places += [node] * isinstance(node, dict)
            stack += node.values() if isinstance(node, dict) else node
    for place in rng.choices(places, k=rng.randint(1, 3)) if places else ():
        place[rng.choice([*place, *rng.sample(NAMES, 3)])] = copy.deepcopy(rng.choice(JUNK))


def try_one(rng, vocabulary):
    schema = generate.schema(rng)
    if generate.check_against_jsonschema(schema, rng, vocabulary):
        try:
            grammar = ma.json_schema(schema, key_order="any", whitespace=rng.choice(["spaced", "flexible"]))
        except ma.GrammarError:
            return
        assert_masks_match_accept(ma.compile(grammar, vocabulary).matcher(), rng, 20)
    damage(schema, rng)
    began = time.process_time()
    try:
        ma.compile(ma.json_schema(schema, strict=rng.random() < 0.5), vocabulary)
    except ma.GrammarError as error:
        assert str(error)
    assert time.process_time() - began < 2, schema


def main(seconds, seed):
    warnings.simplefilter("ignore", ma.SchemaWarning)
    vocabulary, deadline, num_findings, first = (
        generate.small_vocabulary(),
        time.monotonic() + seconds,
        0,
        seed,
    )
    while time.monotonic() < deadline:
        try:
            try_one(random.Random(seed), vocabulary)
        except Exception as error:
            num_findings += 1
            shown = str(error) if isinstance(error, AssertionError) else f"{error!r}"
            print(f"seed {seed}: {shown[:600]}\n  {json.dumps(generate.schema(random.Random(seed)))[:600]}")
        seed += 1
    print(f"{seed - first} schemas, {num_findings} findings")
    return int(num_findings > 0)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else int(time.time()) * 1000))
