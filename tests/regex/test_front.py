"""`regex`, `choice` and `fsm`, as a user calls them."""

import enum
import pickle
import random
import re
from typing import Literal

import interegular
import pytest

import maskahead as ma
from tests.regex.patterns import TEXTS, random_pattern
from tests.support import allowed, random_walk, shared_cases


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@pytest.mark.parametrize(
    ("make", "good", "bad"),
    [
        (lambda: ma.regex(r"\d{2,3}"), ["12", "123"], ["1", "1234", "٤٢"]),
        (lambda: ma.regex("yes", re.IGNORECASE), ["YES"], ["yes "]),
        (lambda: ma.regex(re.compile(r"a.\d", re.DOTALL)), ["a\n1"], ["a\n٤"]),
        (lambda: ma.regex("(a|b)*a(a|b){1000}"), ["ba" + "b" * 1000], ["b" * 1002]),
        (lambda: ma.choice(word for word in ["a.b", "", "é", "é"]), ["a.b", "", "é"], ["axb", "a"]),
        (lambda: ma.choice(Colour), ["red", "green"], ["RED"]),
        (lambda: ma.choice(map(str, range(100_000))), ["0", "99999"], ["100000"]),
        (lambda: ma.fsm(interegular.parse_pattern("a[^b]+").to_fsm()), ["a🦀", "aa"], ["ab", "a"]),
        (lambda: ma.fsm(interegular.parse_pattern("(?i)aß").to_fsm()), ["Aß"], ["aSS"]),
    ],
)
def test_matches_and_survives_pickling(make, good, bad):
    grammar = make()
    for each in (grammar, pickle.loads(pickle.dumps(grammar))):
        assert list(filter(each.matches, good + bad)) == good


def test_an_enum_choice_gives_the_member():
    assert ma.choice(Colour).parse("green") is Colour.GREEN


@pytest.mark.parametrize("pattern", ["(a|b )*a{2,3}", r"[^a]+\n?|(ab?){2}", "(?s).b.*"])
def test_fsm_agrees_with_its_automaton(pattern):
    automaton = interegular.parse_pattern(pattern).to_fsm()
    assert list(filter(ma.fsm(automaton).matches, TEXTS)) == list(filter(automaton.accepts, TEXTS))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ma.regex(r"[^\s\S]"), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.regex("(?=a)b"), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.regex(r"a\bb|a^b"), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.regex(r"\ud800"), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.regex("a\ud800"), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.regex("(?![ab]*a[ab]{40}$)[ab]*a[ab]{40}"), ma.GrammarError, "max_states|unsatisfiable"),
        (lambda: ma.regex("a", re.LOCALE), ma.GrammarError, "flags"),
        (lambda: ma.regex("a", "i"), TypeError, "re.IGNORECASE"),
        (lambda: ma.regex(b"a"), TypeError, "str"),
        (lambda: ma.choice([]), ma.GrammarError, "unsatisfiable"),
        (lambda: ma.choice("abc"), TypeError, "list of strings"),
        (lambda: ma.choice(["a", 1]), TypeError, "choice 1"),
        (lambda: ma.choice(["\ud800"]), ma.GrammarError, "surrogate"),
        (lambda: ma.choice(map(str, range(10**9))), ma.GrammarError, "max_choices"),
        (lambda: ma.choice(["a" * 5_000_000]), ma.GrammarError, "max_source_bytes"),
        (lambda: ma.fsm("a+"), TypeError, "interegular.FSM"),
        (lambda: ma.fsm(interegular.parse_pattern("(?=a)b").to_fsm()), ma.GrammarError, "unsatisfiable"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_raised_limit_on_states_leaves_the_search_to_the_vocabulary():
    pattern = "(?=.{60000}$)a*"
    with pytest.raises(ma.GrammarError, match="max_states"):
        ma.regex(pattern)
    limits = ma.Limits(max_states=200_000)
    vocabulary = ma.Vocabulary([b"a", b"b"], limits=limits)
    assert allowed(ma.compile(ma.regex(pattern, limits=limits), vocabulary).matcher()) == {0}


def test_walks_under_the_mask_end_in_a_match(byte_vocabulary):
    rng = random.Random(0)
    num_finished = 0
    for _ in range(150):
        pattern = random_pattern(rng, python=True, depth=1)
        oracle = re.compile(pattern, re.ASCII)
        if not any(map(oracle.fullmatch, TEXTS)):
            continue
        tokens = random_walk(ma.compile(ma.regex(pattern), byte_vocabulary).matcher(), rng, 20)
        if tokens is not None:
            num_finished += 1
            assert oracle.fullmatch(bytes(token for token in tokens if token < 256).decode()), pattern
    assert num_finished > 50


def test_reported_faults():
    cases = [case for case in shared_cases("reported-faults.jsonl") if case["kind"] == "regex"]
    assert cases
    for case in cases:
        grammar = ma.regex(case["spec"])
        assert list(filter(grammar.matches, case["accept"] + case["reject"])) == case["accept"], case["id"]


def test_a_literal_is_a_choice():
    grammar = ma.choice(Literal["a", "b"])
    assert [text for text in ["a", "b", '"a"', "c"] if grammar.matches(text)] == ["a", "b"]
