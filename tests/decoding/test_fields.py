"""Confidence, alternatives and label rankings, against the stock forward pass."""

import enum
import itertools
import json
import math
import random
from typing import Literal

import pytest
import torch
from pydantic import BaseModel

import maskahead as ma
from tests.decoding import tiny
from tests.support import SMOLLM

PROMPT = [5, 6, 7]


@pytest.fixture(scope="module")
def model():
    return tiny.model(max_position_embeddings=1024)


@pytest.fixture(scope="module")
def llm(model):
    with ma.Generator(model, tiny.tokenizer()) as generator:
        yield generator


def stock(model, prompt, answer):
    with torch.no_grad():
        logprobs = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    return [float(logprobs[at, token]) for at, token in enumerate(answer)]


@pytest.mark.parametrize(
    "options", [{}, {"device": tiny.LaggingDevice()}, {"draft": "lookup"}, {"max_step_tokens": 3}]
)
@pytest.mark.parametrize("lead", ["", "é: "])
def test_confidence_is_the_probability_of_a_values_tokens_and_its_end(model, options, lead):
    grammar = lead + ma.json_schema(tiny.SCHEMA) if lead else tiny.SCHEMA
    with ma.Generator(model, tiny.tokenizer(), **options) as llm:
        sampling = {"temperature": 1.0, "seed": 0, "n": 4}
        results = llm.generate([PROMPT], grammar, fields=True, **sampling)
        assert [it.tokens for it in results] == [
            it.tokens for it in llm.generate([PROMPT], grammar, **sampling)
        ]
    for result in results:
        tags = [f"/tags/{at}" for at in range(len(result.value["tags"]))]
        assert list(result.fields) == ["/name", "/priority", "/count", *tags]
        logprobs, data = stock(model, PROMPT, result.tokens), result.text.encode()
        ends = list(itertools.accumulate(len(llm.vocabulary.token_bytes(token)) for token in result.tokens))
        for key in ("priority", "count"):
            start = data.rindex(f'"{key}": '.encode()) + len(key) + 4
            start -= start in ends and start - 1 in ends  # a lone space belongs to the value after it
            end = data.index(b",", start) + (key == "count")
            own = [
                it
                for it, to, since in zip(logprobs, ends, [0, *ends], strict=False)
                if to > start and since < end
            ]
            field = result.fields[f"/{key}"]
            assert (field.value, math.log(field.confidence)) == (
                result.value[key],
                pytest.approx(sum(own), abs=1e-3),
            )


class Pet(BaseModel):
    kind: Literal["card lost", "card late", "dog"]
    is_tame: bool
    name: str | None


def pet(kind="dog", is_tame=True, name="Rex"):
    return json.dumps({"kind": kind, "is_tame": is_tame, "name": name})


def test_alternatives_are_whole_values():
    answers = {
        pet(): 0.3,
        pet(name=None): 0.1,
        pet(is_tame=False): 0.1,
        pet("card lost"): 0.3,
        pet("card late"): 0.2,
    }
    with tiny.scripted(answers | {pet(): 0.4}) as llm:
        fields = llm.generate(["Which?"], Pet, fields=True)[0].fields
    assert fields["/kind"].alternatives == pytest.approx(
        {"dog": 6 / 11, "card lost": 3 / 11, "card late": 2 / 11}, abs=1e-4
    )
    assert list(fields["/kind"].alternatives) == ["dog", "card lost", "card late"]
    assert fields["/is_tame"].alternatives == pytest.approx({True: 5 / 6, False: 1 / 6}, abs=1e-4)
    assert fields["/name"].alternatives == pytest.approx({"Rex": 0.8, None: 0.2}, abs=1e-4)
    assert (fields["/name"].confidence, fields["/name"].span) == (pytest.approx(0.8, abs=1e-4), None)


@pytest.mark.parametrize(
    ("constraint", "answers", "expected"),
    [
        (bool, {"true": 0.7, "false": 0.2, "maybe": 0.1}, {True: 0.7, False: 0.2}),
        (Literal[1, 10, 11], {"10": 0.5, "1": 0.3, "11": 0.2}, {10: 0.5, 1: 0.3, 11: 0.2}),
        (ma.regex("[a-z]+"), {"dog": 0.6, "dogs": 0.4}, {}),
    ],
)
def test_a_bare_answer_is_one_field(constraint, answers, expected):
    with tiny.scripted(answers) as llm:
        (field,) = llm.generate(["Which?"], constraint, fields=True)[0].fields.values()
    assert field.confidence == pytest.approx(max(answers.values()), abs=1e-4)
    assert field.alternatives == pytest.approx(expected, abs=1e-4)


def test_calls_that_do_not_ask_have_no_fields_and_keys_are_never_scored(llm, monkeypatch):
    runner, wanted = llm._loop.engine.runner, []
    forward = runner.forward
    monkeypatch.setattr(
        runner, "forward", lambda batch: wanted.extend(batch.rows[0].wanted) or forward(batch)
    )
    schema = {
        "properties": {"a rather long key": {"const": 1}},
        "required": ["a rather long key"],
        "type": "object",
    }
    grammar = ma.json_schema(schema, extra_keys=False)
    assert llm.generate([PROMPT], grammar)[0].fields == {} and len(wanted) <= 3
    assert len(llm.generate([PROMPT], grammar, fields=True)[0].tokens) > 12 and len(wanted) <= 8


@pytest.mark.filterwarnings("ignore::maskahead.GenerationWarning")
def test_the_best_five_of_many_labels_are_exact_and_most_are_never_computed(model, llm):
    rng, words = random.Random(0), ["the", "dog", "x", "fox", "over", "q", "name", "z"]
    labels = sorted({"_".join(rng.choices(words, k=rng.randint(1, 4))) for _ in range(120)})
    llm.statistics(reset=True)
    (found,) = llm.classify([PROMPT], labels)
    assert llm.statistics().requests < len(labels) / 2
    own = {
        it: math.exp(sum(stock(model, PROMPT, [*tiny.tokenizer().encode(it), tiny.STOP]))) for it in labels
    }
    best = sorted(labels, key=own.get, reverse=True)[:5]
    assert sorted(labels, key=found.probabilities.get, reverse=True)[:5] == best and found.label == best[0]
    assert [found.probabilities[it] for it in best] == pytest.approx(
        [own[it] / sum(own.values()) for it in best], rel=3e-3
    )
    assert sum(found.probabilities.values()) == pytest.approx(1)


class Mood(enum.Enum):
    CALM = "calm"
    CROSS = "cross"
    CRAZY = "crazy"


MOODS = {'"calm"': 0.35, '"cross"': 0.25, '"crazy"': 0.2, "calm": 0.05, "cross": 0.15}


def test_a_decorated_enum_is_ranked_as_whole_labels(tmp_path):
    with tiny.scripted(MOODS) as llm:

        @ma.structured(llm, examples=[("Fine.", Mood.CALM)], labels={Mood.CRAZY: "makes no sense"})
        def mood(text: str) -> Mood:
            """{text}"""

        assert '"crazy": makes no sense' in mood.messages("Hm.")[0]["content"]
        assert llm.generate([mood.messages("Hm.")], Mood)[0].value is Mood.CROSS  # "cr" is the likelier start
        assert mood("Hm.") is mood.result("Hm.").value is list(mood.stream("Hm."))[-1].value is Mood.CALM
        expected = {Mood.CALM: 0.35 / 0.8, Mood.CROSS: 0.25 / 0.8, Mood.CRAZY: 0.2 / 0.8}
        for output in (None, tmp_path / "out.jsonl", tmp_path / "out.jsonl"):
            (result,) = mood.results(["Hm."], output=output)
            assert result.probabilities == pytest.approx(expected, abs=1e-4)
            assert result.fields[""].alternatives == pytest.approx(
                {"calm": 0.35, "cross": 0.25, "crazy": 0.2}, abs=1e-4
            )
        taught, bare = llm.classify([mood.messages("Hm."), "Hm."], ["calm", "cross", "crazy"])
    assert (taught.label, taught.mass, bare.label) == ("calm", pytest.approx(0.8, abs=1e-4), "cross")


def test_a_tiny_mass_warns():
    with tiny.scripted({"I cannot say.": 1.0}) as llm:

        @ma.structured(llm)
        def mood(text: str) -> Mood: ...

        for call in (lambda: mood("Hm."), lambda: llm.classify(["Hm."], ["calm", "cross"])):
            with pytest.warns(ma.GenerationWarning, match="ranking may mean little"):
                call()


def test_the_token_that_opens_a_list_does_not_count_against_its_first_item():
    prompt = "List the colours in this text: The flag is red and blue."
    with ma.Generator(SMOLLM) as llm:
        (result,) = llm.generate([prompt], tuple[Literal["red", "blue"]], fields=True, logprobs=0)
        opening, *own, _ = result.logprobs
        assert llm.vocabulary.token_bytes(opening.token) == b'["'
    field = result.fields["/0"]
    assert math.log(field.confidence) == pytest.approx(sum(it.logprob for it in own), abs=1e-3)
    assert field.alternatives[field.value] == field.confidence
    assert sum(field.alternatives.values()) <= 1
