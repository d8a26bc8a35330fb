"""The pool finds what a matcher's own calls find, and a slow row holds up no other."""

import json
import random

import numpy as np
import pytest
import torch

import maskahead as ma
from maskahead.overlap.device import Device
from maskahead.overlap.handover import Download
from maskahead.overlap.lookahead import Lookahead, Outcome
from maskahead.overlap.simulated import SimulatedDevice
from tests.support import allowed, allowed_ids

PLACE = {
    "type": "object",
    "properties": {
        "full_name": {"type": "string", "maxLength": 12},
        "population": {"type": "integer", "minimum": 0, "maximum": 9999},
        "kind of place": {"enum": ["village", "villa", "metropolis", "Zürich", "东京都"]},
        "visited": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "notes": {"type": ["string", "null"], "maxLength": 5},
    },
    "required": ["full_name", "population", "kind of place", "visited", "notes"],
    "additionalProperties": False,
}
AMBIGUOUS = 'start: e\ne: e "+" e | e "*" e | W | e e\nW: /[a-z]+/'


def opened(vocabulary, num_threads, matchers, device=None, **options):
    lookahead = Lookahead(vocabulary, device or Device(), len(matchers), num_threads)
    lookahead.patience_seconds = 60
    slots = [lookahead.open(matcher, **{"jumps": True, "closes": False, **options}) for matcher in matchers]
    lookahead.submit(slots, [-1] * len(slots), [])
    return lookahead, slots


def mask_of(lookahead, slot):
    with lookahead.masks(slot) as masks:
        return set(
            np.flatnonzero(np.unpackbits(masks[slot].numpy().view(np.uint8), bitorder="little")).tolist()
        )


@pytest.mark.parametrize("num_threads", [0, 3])
@pytest.mark.parametrize("whitespace", ["spaced", "compact"])
def test_outcomes_and_masks_are_the_matchers_own(smollm_vocabulary, whitespace, num_threads):
    rng, vocabulary = random.Random(0), smollm_vocabulary
    compiled = ma.compile(ma.json_schema(PLACE, whitespace=whitespace), vocabulary)
    lookahead, slots = opened(vocabulary, num_threads, [compiled.matcher() for _ in range(24)], closes=True)
    live, num_forced = {slot: compiled.matcher() for slot in slots}, 0
    while live:
        lookahead.wait_for_masks()
        for slot, matcher in list(live.items()):
            forced = matcher.forced_tokens()
            assert matcher.accept_all(forced)
            must_stop = allowed(matcher) == {*vocabulary.stop_tokens}
            assert lookahead.outcomes.pop(slot) == Outcome(forced, False, must_stop, matcher.closing_tokens())
            assert mask_of(lookahead, slot) == allowed(matcher)
            num_forced += len(forced)
            if must_stop:
                assert json.loads(vocabulary.decode(matcher.cursor.last_tokens(999))).keys() == {
                    *PLACE["required"]
                }
                del live[slot]
        tokens = [int(rng.choice(allowed_ids(matcher))) for matcher in live.values()]
        assert all(matcher.accept(token) for matcher, token in zip(live.values(), tokens, strict=True))
        lookahead.submit(list(live), list(range(len(live))), tokens)
    assert num_forced > 10 * len(slots)


def test_tokens_are_read_only_once_they_have_landed(byte_vocabulary):
    device = SimulatedDevice()
    compiled = ma.compile(ma.regex("a[xy]|b[12]"), byte_vocabulary)
    lookahead, slots = opened(byte_vocabulary, 1, [compiled.matcher(), compiled.matcher()], device)
    lookahead.wait_for_masks()
    device.occupy(0.05)
    lookahead.submit(slots, [1, 0], Download(device, [torch.tensor([*b"ab"])]))
    lookahead.wait_for_masks()
    assert [mask_of(lookahead, slot) for slot in slots] == [{*b"12"}, {*b"xy"}]


def test_a_branch_leaves_its_parent_as_it_was_and_a_bad_token_fails_one_row(byte_vocabulary):
    matcher = ma.compile(ma.regex("a[xy]|b[12]"), byte_vocabulary).matcher()
    lookahead, (slot,) = opened(byte_vocabulary, 1, [matcher])
    lookahead.wait_for_texts()
    good, bad = lookahead.branch(slot), lookahead.branch(slot)
    lookahead.submit([good, bad], [0, 1], [*b"bz"])
    lookahead.wait_for_masks()
    assert (mask_of(lookahead, slot), mask_of(lookahead, good)) == ({*b"ab"}, {*b"12"})
    assert list(lookahead.outcomes) == [bad] and "not allowed" in str(lookahead.outcomes[bad].error)


def test_a_tokenizer_that_raises_fails_one_row():
    def encode(text):
        return [1 // ("x" not in text) * byte for byte in text.encode()]

    vocabulary = ma.Vocabulary(
        [bytes([byte]) for byte in range(256)], size=257, stop_tokens=[256], encode=encode
    )
    matchers = [ma.compile(ma.literal(text), vocabulary).matcher() for text in ("xx", "yy")]
    lookahead, (bad, good) = opened(vocabulary, 1, matchers)
    lookahead.wait_for_masks()
    assert isinstance(lookahead.outcomes[bad].error, ZeroDivisionError)
    assert lookahead.outcomes[good] == Outcome([*b"yy"], must_stop=True)


def test_late_rows_catch_up_with_the_right_masks_and_give_their_slots_back(smollm_vocabulary):
    vocabulary = smollm_vocabulary
    grammars = [ma.compile(each, vocabulary) for each in (ma.lark(AMBIGUOUS), ma.regex("[a-z]*"))] * 2
    word = vocabulary.encode("word")[0]
    lookahead, slots = opened(vocabulary, 1, [each.matcher() for each in grammars])
    lookahead.patience_seconds = 1e-6
    expected, was_late = {slot: each.matcher() for slot, each in zip(slots, grammars, strict=True)}, set()
    while min(matcher.num_tokens for matcher in expected.values()) < 6:
        lookahead.wait_for_masks()
        was_late |= lookahead.late
        ready = [slot for slot in slots if slot not in lookahead.late and expected[slot].num_tokens < 6]
        for slot in ready:
            assert mask_of(lookahead, slot) == allowed(expected[slot]) and expected[slot].accept(word)
        lookahead.submit(ready, [0] * len(ready), [word])
    assert was_late and not lookahead.outcomes
    for slot in slots:
        lookahead.close(slot)
    while (slot := lookahead.open(grammars[1].matcher(), jumps=False, closes=False)) != slots[0]:
        lookahead.close(slot)
