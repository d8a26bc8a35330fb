"""The default drafts: they save passes where answers can be foreseen, stop where not, and change no token."""

import random

import pytest

import maskahead as ma
from maskahead.decoding.engine import costs, hunches
from tests.decoding import tiny

FLAGS = {
    "type": "object",
    "properties": {name: {"type": "boolean"} for name in "abcdefgh"},
    "required": list("abcdefgh"),
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture
def generator(model, monkeypatch):
    """With the price of a pass fixed, so that the machine's speed decides nothing."""
    monkeypatch.setattr(costs.StepCosts, "add", lambda *_: None)

    def make(tokens_per_pass, **options):
        monkeypatch.setattr(costs, "_PRIOR_TOKENS", tokens_per_pass)
        return ma.Generator(model, tiny.tokenizer(), **options)

    return make


def ask_in_turn(llm, prompts, constraint, **options):
    llm.statistics(reset=True)
    return [llm.submit(prompt, constraint, **options).result().tokens for prompt in prompts], llm.statistics()


def test_choices_that_go_as_before_take_fewer_passes(generator):
    prompts = [[5, 6, 7]] * 6
    with generator(8, draft=False, overlap=False) as plain, generator(8, overlap=False) as llm:
        expected, undrafted = ask_in_turn(plain, prompts, FLAGS)
        assert ask_in_turn(llm, prompts, FLAGS)[0] == expected
        tokens, drafted = ask_in_turn(llm, prompts, FLAGS)
    assert tokens == expected and undrafted.drafted_tokens == 0
    assert drafted.steps < undrafted.steps / 2
    assert drafted.accepted_draft_tokens > 0.9 * drafted.drafted_tokens


def test_drafting_backs_off_where_it_does_not_pay_and_comes_back(generator):
    letters = ma.regex("[a-f]{40}")
    with generator(0.5, overlap=False) as llm:
        ask_in_turn(llm, tiny.prompts(6), letters, temperature=100.0, seed=0)
        _, by_chance = ask_in_turn(llm, tiny.prompts(4, seed=1), letters, temperature=100.0, seed=0)
        _, by_habit = ask_in_turn(llm, [[5]] * 12, FLAGS)
    assert by_chance.drafted_tokens < 0.05 * by_chance.output_tokens
    assert by_habit.accepted_draft_tokens > 0


def test_nothing_is_guessed_where_a_pass_is_free_or_there_is_no_constraint(generator):
    with generator(0) as llm:
        assert ask_in_turn(llm, [[5]] * 3, FLAGS)[1].drafted_tokens == 0
    with generator(100) as llm:
        assert ask_in_turn(llm, [[5]] * 3, None, max_tokens=8)[1].drafted_tokens == 0


@pytest.mark.parametrize("device", [lambda: None, lambda: tiny.LaggingDevice(0.5)], ids=["cpu", "late"])
def test_eager_guesses_change_no_token(generator, device):
    requests = [
        (prompt, constraint, {"seed": 1, "max_tokens": 60, **options})
        for prompt in tiny.prompts(2)
        for constraint in (tiny.SCHEMA, FLAGS)
        for options in ({}, {"temperature": 1.0, "logprobs": 1}, {"at_limit": "close", "max_tokens": 45})
    ]
    outputs = []
    for options in ({"draft": False}, {"device": device()}):
        with generator(1e6, **options) as llm:
            for _ in range(2):
                futures = [llm.submit(prompt, each, **sampling) for prompt, each, sampling in requests]
                outputs.append([future.result().tokens for future in futures])
            statistics = tiny.settled(llm)
    assert outputs == [outputs[0]] * 4
    assert 0 < statistics.accepted_draft_tokens < statistics.drafted_tokens


def test_a_quote_is_followed_although_it_is_cut_otherwise_than_its_source():
    pieces = [b" New", b"New", b" York", b" Yo", b"rk", b" City", b'"', b" in", b" Jersey", b"."]
    vocabulary = ma.Vocabulary(pieces, stop_tokens=[len(pieces)])

    def after(*written):
        source = hunches.Source([7, 0, 8, 7, 0, 2, 5, len(pieces), 99], vocabulary)
        return [pieces[hunch.token] for hunch in source.hunches(tuple(map(pieces.index, written)))]

    assert after(b'"', b"New") == [b" York"]
    assert after(b'"', b"New", b" Yo") == [b"rk"]
    assert after(b'"', b"New", b" Yo", b"rk") == [b" City"]
    assert after(b" Jersey", b" in") == [b" New"]
    assert after(b" York", b" City") == after(b".") == []


def test_habits_are_bounded_and_follow_a_change():
    habits = hunches.Habits()
    for token in [*[1] * 200, *range(10, 20), *[2] * 60]:
        habits.learn(None, (7, 8, 9), token)
    assert {hunch.token for hunch in habits.hunches(None, (7, 8, 9))} == {2}
    assert not list(habits.hunches("another", (7, 8, 9)))
    for token in range(5000):
        habits.learn(None, (token,), 1)
    assert len(habits._arms) == hunches._MAX_HABITS


@pytest.mark.parametrize(("fixed", "each", "expected"), [(20, 4, 5), (0, 4, 0), (20, 0, 256)])
def test_the_price_of_a_pass_is_measured_through_noise(fixed, each, expected):
    rng, measured = random.Random(0), costs.StepCosts()
    for step in range(200):
        count = rng.choice([1, 1, 3, 6, 12, 40])
        measured.add(count, (fixed + each * count) * (30 if step % 11 == 0 else rng.uniform(1, 1.05)))
    assert measured.tokens_per_pass == pytest.approx(expected, rel=0.2, abs=0.2)
