"""Real schemas, where ../shared/data has them. Set MASKAHEAD_CORPUS_EVERY=1 to take all of them."""

import json
import os
import random

import pytest

import maskahead as ma
from tests.schema.oracle import errors, finished_walks, loads, replay
from tests.support import shared_cases

pytestmark = pytest.mark.filterwarnings("ignore::maskahead.SchemaWarning")
EVERY = int(os.environ.get("MASKAHEAD_CORPUS_EVERY", 0))


def is_enforced(schema, texts, vocabulary):
    """False if it is refused. A wrong verdict on a text fails the test."""
    try:
        compiled = ma.compile(ma.json_schema(schema, key_order="any", whitespace="flexible"), vocabulary)
    except ma.GrammarError as error:
        assert "unsatisfiable" not in error.cause or not any(valid for valid, _ in texts), schema
        return "unsatisfiable" in error.cause
    for valid, text in texts:
        assert replay(compiled, vocabulary.encode, text) == valid, (schema, text)
    return True


@pytest.mark.parametrize(
    ("filename", "every", "share"), [("maskbench.jsonl.xz", 8, 0.99), ("schema-test-suite.jsonl", 1, 0.98)]
)
def test_labelled_texts(filename, every, share, smollm_vocabulary):
    enforced = []
    for case in shared_cases(filename)[:: EVERY or every]:
        texts = [(test["valid"], json.dumps(test["data"], ensure_ascii=False)) for test in case["tests"]]
        enforced.append(is_enforced(case["schema"], texts, smollm_vocabulary))
    assert sum(enforced) >= share * len(enforced)


def test_reported_faults(smollm_vocabulary):
    for case in shared_cases("reported-faults.jsonl"):
        if case["kind"] == "json_schema":
            texts = [(True, text) for text in case["accept"]] + [(False, text) for text in case["reject"]]
            assert is_enforced(case["spec"], texts, smollm_vocabulary), case["id"]


@pytest.mark.parametrize("key_order", ["schema", "any"])
def test_random_walks_end_in_valid_values(key_order, smollm_vocabulary):
    faults, num_walks, num_stopped = [], 0, 0
    for case in shared_cases("maskbench.jsonl.xz")[:: EVERY or 30]:
        schema, rng = case["schema"], random.Random(case["id"])
        try:
            (text,) = finished_walks(schema, smollm_vocabulary, rng, 1, key_order=key_order)
            found = errors(schema, loads(text))
        except ma.GrammarError:
            continue
        except ma.MatcherError:  # a limit, reported; not a dead end
            num_stopped += 1
            continue
        except Exception as error:
            found = [repr(error)[:300]]
        num_walks += 1
        if found:
            faults.append((case["id"], found[0]))
            print(*faults[-1], flush=True)
    assert num_stopped < num_walks / 1000
    assert not faults, "\n".join(map(str, faults))
