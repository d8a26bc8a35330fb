"""What the server adapters share, with no engine installed."""

import json
import subprocess
import sys

import numpy as np
import pytest

import maskahead as ma
from maskahead.integrations.constraints import JsonStyle, RequestCompiler
from maskahead.integrations.follower import Follower, fill_masks
from tests.engines.cases import GBNF, LARK, MALFORMED, allowed_in

STOP = 256
OPEN = json.dumps({"type": "object", "properties": {"a": {"type": "integer"}}})
TAG = json.dumps({"type": "structural_tag", "format": {"type": "const_string", "value": "<ok>"}})


def request_for(vocabulary, kind, text, style=None):
    return Follower(RequestCompiler(vocabulary, style or JsonStyle()).compile(kind, text))


@pytest.mark.parametrize(
    ("kind", "text", "style", "good", "bad"),
    [
        ("json", OPEN, None, '{\n  "a": 1, "b": 2}', '{"a": true}'),
        ("json", OPEN, JsonStyle("compact"), '{"a":1}', '{"a": 1}'),
        ("json", OPEN, JsonStyle(extra_keys=False), '{"a": 1}', '{"b": 2}'),
        ("json_object", "", JsonStyle(extra_keys=False), '{"b": [2]}', "[2]"),
        ("regex", "a+", None, "aa", "ab"),
        ("regex", "", None, "", "a"),
        ("choice", '["a.", "b"]', None, "a.", "ab"),
        ("grammar", GBNF, None, "SELECT age;", "SELECT id;"),
        ("grammar", LARK, None, "SELECT age;", "SELECT id;"),
        ("structural_tag", TAG, None, "<ok>", "<no>"),
    ],
)
def test_each_kind_of_request(byte_vocabulary, kind, text, style, good, bad):
    request = request_for(byte_vocabulary, kind, text, style)
    assert not request.accept([*bad.encode(), STOP])
    assert request.accept([*good.encode(), STOP])
    assert request.is_stopped


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("json", json.dumps(MALFORMED)),
        *[("json", text) for text in ["", "{", "[]", "7", "null", '"x"', "false", "[" * 100_000]],
        *[("choice", text) for text in ["[]", "[1]", '"a"', "[", "[" * 100_000, "1" * 5000]],
        *[("structural_tag", text) for text in ["", "[]", "{}", '{"structures": 3}', "[" * 100_000]],
        *[("grammar", text) for text in ["", " ", "root ::= missing", "start: missing"]],
        ("regex", "(a"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_requests_are_grammar_errors(byte_vocabulary, kind, text):
    with pytest.raises(ma.GrammarError):
        request_for(byte_vocabulary, kind, text)


def test_drafts_and_rollback_over_the_stop_token(byte_vocabulary):
    request = request_for(byte_vocabulary, "regex", "ab")
    assert request.validate([*b"ax"]) == 1
    assert request.validate([*b"a", -1]) == 1
    assert request.validate([*b"ab", STOP, STOP]) == 3
    assert not request.is_stopped
    assert request.accept([*b"ab", STOP, *b"ignored"])
    request.rollback(2)
    assert not request.is_stopped
    assert request.accept([*b"b"])


def test_a_request_that_hits_a_limit_fails_alone(byte_vocabulary, caplog):
    def hit_limit(*_):
        raise ma.MatcherError("max_states was exceeded")

    failing, healthy = (request_for(byte_vocabulary, "regex", "a+") for _ in range(2))
    failing.matcher.fill_mask = hit_limit
    mask = byte_vocabulary.new_mask(3)
    failing.fill_mask(mask, 0)
    fill_masks([healthy, failing], mask, [1, 2])
    assert [allowed_in(row).tolist() for row in mask] == [[STOP], [ord("a")], [STOP]]
    assert not failing.accept([STOP])
    assert healthy.accept([*b"a", STOP])
    assert "max_states" in caplog.text


def test_a_real_limit_never_raises_in_the_hosts_step():
    tokens = [bytes([byte]) for byte in range(256)]
    vocabulary = ma.Vocabulary(tokens, size=257, stop_tokens=[STOP], limits=ma.Limits(max_states=50))
    follower = request_for(vocabulary, "regex", "x|y(?=[ab]*a[ab]{12}c)[ab]*b[ab]{12}c")
    mask = vocabulary.new_mask()
    for output in ([], [], [*b"x"]):
        follower.follow(np.array(output, int))
        follower.fill_mask(mask)
        assert allowed_in(mask[0]).tolist() == [STOP]
    assert not follower.accept([STOP])
    assert isinstance(follower.error, ma.MatcherError)


def test_following_drafts_that_are_taken_back(byte_vocabulary):
    follower, mask = request_for(byte_vocabulary, "regex", "ab|cd"), byte_vocabulary.new_mask()
    steps = [
        ([*b"ax"], [STOP]),
        ([*b"c"], [*b"d"]),
        ([*b"ab", STOP, 0], [STOP]),
        ([-1], [STOP]),
        ([], [*b"ac"]),
    ]
    for output, allowed in steps:
        follower.follow(np.array(output, int))
        fill_masks([follower], mask)
        assert allowed_in(mask[0]).tolist() == allowed


def test_entry_points_load_nothing_until_switched_on():
    script = (
        "import os, sys; os.environ.pop('MASKAHEAD_VLLM', None);"
        "import maskahead.integrations.sglang, maskahead.integrations.vllm as plugin; plugin.register();"
        "assert not {'vllm', 'sglang', 'torch', 'maskahead.grammars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
