"""`@structured`, on a small random-weight model."""

from __future__ import annotations

import asyncio
import copy
import enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field, computed_field, field_validator

import maskahead as ma
from tests.decoding import tiny


class Ticket(BaseModel):
    title: str = Field(max_length=6, description="a few words")
    priority: Literal["low", "high"] = Field(alias="Priority")

    @computed_field
    def is_urgent(self) -> bool:
        return self.priority == "high"


class Mood(enum.Enum):
    GOOD = "good"
    BAD = "bad"


@pytest.fixture(scope="module")
def llm():
    with ma.Generator(tiny.model(max_position_embeddings=512), tiny.tokenizer()) as llm:
        yield llm


@pytest.fixture(scope="module")
def triage(llm):
    @ma.structured(llm)
    def triage(email: str) -> Ticket:
        """Make a ticket: {email}"""

    return triage


def test_every_way_of_calling_gives_the_same_value(llm, triage, tmp_path):
    ticket = triage("help")
    assert isinstance(ticket, Ticket)
    assert triage.__name__ == "triage"
    assert llm.generate([triage.messages("help")], Ticket)[0].value == ticket
    assert asyncio.run(triage.acall(email="help")) == ticket
    assert triage.batch(["other", "help"])[1] == ticket
    for _ in range(2):
        assert triage.batch(["help"], output=tmp_path / "out.jsonl") == [ticket]
    *partial, last = triage.stream("help")
    assert last.value == ticket
    assert all(ticket.title.startswith((chunk.value or {}).get("title", "")) for chunk in partial)


def test_messages(llm):
    examples = [("a", Ticket(title="é", Priority="low")), ("b", {"Priority": "high", "title": ""})]

    @ma.structured(llm, system="Be brief.", examples=examples)
    def triage(email: str, team: tuple[str, ...] = ("web",)) -> Ticket:
        """As in {"a": {}} or {x}, for {team}:
        {email}"""

    system, *turns = triage.messages("{team} \\1")
    assert system["content"].startswith("Be brief.\n\n")
    assert "a few words" in system["content"]
    assert [turn["content"].removeprefix('As in {"a": {}} or {x}, for ["web"]:\n') for turn in turns] == [
        "a",
        '{"title": "é", "Priority": "low"}',
        "b",
        '{"title": "", "Priority": "high"}',
        "{team} \\1",
    ]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{b} then {a}", "good then 1"),
        ("Compare.", "Compare.\n\na: 1\nb: good"),
        ("Is {a} right?", "Is 1 right?\n\nb: good"),
        (lambda a, b: f"{a + 1} {b.name}", "2 GOOD"),
    ],
)
def test_prompts(llm, prompt, expected):
    @ma.structured(llm, prompt=prompt, describe=False)
    def compare(a, b) -> bool: ...

    assert compare.messages(1, Mood.GOOD) == [{"role": "user", "content": expected}]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prompt": "Read {emial}"}, ValueError, r"did you mean \{email\}"),
        ({"prompt": "Read {email.subject}"}, ValueError, "plain"),
        ({"examples": [("a", 3)]}, ValueError, "does not fit"),
        ({"examples": ["a"]}, TypeError, "pairs"),
        ({"max_token": 3}, TypeError, "max_tokens"),
        ({"constraint": "yes|no"}, TypeError, "ma.regex"),
    ],
)
def test_mistakes_show_when_decorating(llm, options, error, message):
    def ask(email: str) -> bool: ...

    with pytest.raises(error, match=message):
        ma.structured(llm, **options)(ask)


def test_a_missing_generator_or_return_type(llm):
    def ask(email): ...

    with pytest.raises(TypeError, match=r"@structured\(llm\)"):
        ma.structured(ask)
    with pytest.raises(TypeError, match="no return type"):
        ma.structured(llm)(ask)


def test_failures_keep_their_text_and_cost_one_row(llm, triage):
    class Picky(BaseModel):
        ok: bool

        @field_validator("ok")
        @classmethod
        def refuse(cls, value):
            raise ValueError("never")

    @ma.structured(llm)
    def picky(text) -> Picky: ...

    @ma.structured(llm, min_tokens=2, max_tokens=2)
    def ramble(text) -> str: ...

    with pytest.raises(ma.GenerationError, match="never") as caught:
        picky("a")
    assert caught.value.result.text.startswith('{"ok": ')
    with pytest.raises(ma.GenerationError, match="never"):
        list(picky.stream("a"))
    with pytest.raises(ma.GenerationError, match="length"):
        ramble("a")
    assert [type(row) for row in triage.batch(["a", "long " * 600, "b"])] == [
        Ticket,
        ma.GenerationError,
        Ticket,
    ]


def test_batch_rows(llm):
    @ma.structured(llm, ma.regex("[a-z]{5}"))
    def pair(a, b): ...

    expected = pair("x", "y")
    rows = pair.batch([("x", "y"), {"b": "y", "a": "x"}, "x"])
    assert rows[:2] == [expected, expected]
    assert "'b'" in str(rows[2])
    assert pair.batch(["y"], a="x") == [expected]
    with pytest.raises(TypeError, match="list"):
        pair.batch("x")


def test_methods_and_async_functions(llm):
    class Reviewer:
        @ma.structured(llm, examples=[("fine", Mood.GOOD)])
        def mood(self, review: str) -> Mood:
            """Judge this."""

        @ma.structured(llm)
        async def later(self, review: str) -> Mood:
            """Judge this."""

    reviewer = Reviewer()
    assert [turn["content"] for turn in reviewer.mood.messages("meh")[2:]] == ['"good"', "Judge this.\n\nmeh"]
    assert reviewer.mood.batch(["meh"]) == [reviewer.mood("meh")]
    assert asyncio.run(reviewer.later("meh")) in Mood


def test_a_template_with_no_system_role_gets_the_instruction_in_the_first_turn():
    tokenizer = copy.deepcopy(tiny.tokenizer())
    refusal = (
        "{% if 'system' in messages | map(attribute='role') %}{{ raise_exception('no system') }}{% endif %}"
    )
    tokenizer.chat_template = refusal + tiny.TEMPLATE
    with ma.Generator(tiny.model(), tokenizer) as llm:

        @ma.structured(llm, system="Judge.", describe=False)
        def judge(text: str) -> bool:
            """{text}"""

        assert judge("the dog") in (True, False)
        assert llm._encoder.encode(judge.messages("the dog")) == llm._encoder.encode("Judge.\n\nthe dog")
        assert "no system" in str(llm.generate([judge.messages("the dog") * 2])[0].error)


def test_a_batch_does_not_resume_from_another_models_answers(llm, triage, tmp_path):
    triage.batch(["help"], output=tmp_path / "out.jsonl")
    model = tiny.model(seed=1, max_position_embeddings=512)
    model.name_or_path = "another"
    with (
        ma.Generator(model, tiny.tokenizer()) as other,
        pytest.raises(ValueError, match="another prompt, model"),
    ):
        ma.structured(other, Ticket)(triage.__wrapped__).batch(["help"], output=tmp_path / "out.jsonl")


def test_a_value_that_was_closed_for_the_model_comes_with_a_warning(llm, tmp_path):
    @ma.structured(llm, at_limit="close", max_tokens=24, min_tokens=24)
    def words(text) -> tuple[str, float]: ...

    calls = [words, lambda text: list(words.stream(text)), lambda text: asyncio.run(words.acall(text))]
    calls += [lambda text: words.batch([text], output=tmp_path / "out.jsonl")] * 2
    for call in [*calls, lambda text: words.batch([text])]:
        with pytest.warns(ma.GenerationWarning, match="made up"):
            call("a")
