"""Loops, `min_confidence`, retries and thinking, on a model whose every answer is known."""

import json
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field

import maskahead as ma
from maskahead.decoding.thinking import PLAIN, markers_of
from tests.decoding import tiny

pytestmark = pytest.mark.filterwarnings("error::maskahead.GenerationWarning")


class Order(BaseModel):
    who: str | None
    items: list[str]
    count: int


def order(who="Ann", items=("tea",), count=2):
    return json.dumps({"who": who, "items": items, "count": count}, ensure_ascii=False)


def ask(answers, constraint, generator_options=None, **options):
    with tiny.scripted(answers, **generator_options or {}) as llm:
        return llm.generate(["Which?"], constraint, **options)[0]


def kinds(result):
    return [(note.kind, note.pointer) for note in result.notes]


@pytest.mark.parametrize(
    ("looping", "kept", "pointer"),
    [
        ({"items": ["jam", *["tea", "egg"] * 99]}, {"items": ["jam", "tea", "egg"]}, "/items"),
        (
            {"items": ["jam", "tea", "jam", "egg", "tea", *["jam"] * 99]},
            {"items": ["jam", "tea", "jam", "egg"]},
            "/items",
        ),
        ({"who": "Ann " + "and so on, " * 99}, {"who": "Ann and so on,"}, "/who"),
        ({"who": "Zoë \n" + '"é" ' * 199}, {"who": 'Zoë \n"é"'}, "/who"),
        ({"items": ["a", "la " * 299]}, {"items": ["a", "la"]}, "/items/1"),
    ],
)
def test_a_loop_is_left_where_it_began_and_the_model_writes_the_rest(looping, kept, pointer):
    answers = {order(**looping): 0.9, order(**kept, count=7): 0.1}
    result = ask(answers, Order, max_tokens=200, leave_loops=True)
    assert (result.text, kinds(result)) == (order(**kept, count=7), [("loop", pointer)])
    assert "in a loop" in str(ask(answers, Order, max_tokens=200).error)


def test_a_loop_is_left_no_sooner_than_the_schema_allows():
    constraint = Annotated[list[int], Field(min_length=4)]
    assert ask({json.dumps([1, 2] * 99): 1.0}, constraint, max_tokens=90, leave_loops=True).value == [
        1,
        2,
        1,
        2,
    ]


@pytest.mark.parametrize(
    "items",
    [[f"item {number}" for number in range(99)], [*map(str, range(30)), *"aaaa", *map(str, range(30, 99))]],
)
@pytest.mark.parametrize("max_tokens", [196, 200, 204, 208])
def test_an_honest_long_answer_is_still_an_error(items, max_tokens):
    result = ask({order(items=items): 1.0}, Order, max_tokens=max_tokens, leave_loops=True)
    assert "cut off by max_tokens" in str(result.error) and not result.notes


@pytest.mark.parametrize("quoted", [False, True])
def test_closing_a_list_does_not_cast_doubt_on_its_last_item(quoted):
    answers = {json.dumps(["tea", *["jam"] * 99]): 1.0}
    options = {"quoted": True, "source": "tea and jam"} if quoted else {}
    result = ask(answers, list[str | None], max_tokens=90, leave_loops=True, min_confidence=0.5, **options)
    assert (result.value, kinds(result)) == (["tea", "jam"], [("loop", "")])


def test_an_answer_that_finishes_is_never_changed():
    result = ask({order(items=["tea"] * 40): 1.0}, Order, leave_loops=True)
    assert result.value.items == ["tea"] * 40 and not result.notes


def test_the_decorator_leaves_loops_and_says_so(tmp_path):
    with tiny.scripted({"Well, " + "no, " * 99: 1.0}) as llm:

        @ma.structured(llm, max_tokens=60)
        def chat(text: str) -> str: ...

        for call in (
            chat,
            lambda text: chat.batch([text], output=tmp_path / "out")[0],
            lambda it: [*chat.stream(it)][-1].value,
        ):
            with pytest.warns(ma.GenerationWarning, match="kept repeating"):
                assert call("Hi") == "Well, no"
        assert kinds(chat.result("Hi")) == [("loop", "")]


@pytest.mark.parametrize("generator_options", [{}, {"jump_forward": False}, {"device": tiny.LaggingDevice()}])
def test_an_unsure_value_becomes_null_or_is_flagged(generator_options):
    answers = {order(who, ["tea"], 1): 0.2 for who in ("Ann", "Bo", "Cy")} | {order("Ann", ["tea"], 1): 0.25}
    answers |= {order(None, ["egg"], count): 0.05 + count / 1e4 for count in range(4)}
    result = ask(answers, Order, generator_options, min_confidence=0.5)
    assert result.text == order(None, ["egg"], 3)  # what follows was written after the null
    assert kinds(result) == [("null", "/who"), ("unsure", "/count")] and "'Ann'" in result.notes[0].message
    assert [field.is_unsure for field in result.fields.values()] == [False, False, True]
    assert ask(answers, Order, min_confidence=0.2).text == order("Ann", ["tea"], 1)


def refusing(*values):
    def check(value):
        assert value not in values, f"not {value}"
        return value

    return AfterValidator(check)


def test_a_retry_keeps_what_came_before_and_takes_the_next_best_value():
    class Picky(Order):
        items: list[Annotated[str, refusing("tea", "teak")]] = Field(alias="items")

    answers = {
        order(items=["jam", item], count=count): weight
        for item, count, weight in [("tea", 1, 0.4), ("teak", 2, 0.3), ("egg", 3, 0.2), ("tin", 4, 0.1)]
    }
    assert isinstance(ask(answers, Picky, retries=1).error, pydantic.ValidationError)
    with tiny.scripted(answers) as llm:
        result = llm.generate(["Which? " * 20], Picky, retries=2)[0]
        assert llm.script.num_tokens < result.statistics.prompt_tokens + 2 * len(result.tokens)
    assert (result.text, kinds(result)) == (order(items=["jam", "egg"], count=3), [("retry", "/items/1")] * 2)


@pytest.mark.parametrize("rank", [False, True])
def test_retries_go_through_a_choice_in_order_and_end_with_it(rank):
    answers = {'"low"': 0.5, '"mid"': 0.3, '"top"': 0.2}
    levels = Literal["low", "mid", "top"]
    assert ask(answers, Annotated[levels, refusing("low", "mid")], retries=2, rank=rank).value == "top"
    result = ask(answers, Annotated[levels, refusing("low", "mid", "top")], retries=9, rank=rank)
    assert isinstance(result.error, pydantic.ValidationError)


def test_a_validator_that_names_no_field_has_the_model_asked_again():
    class Counted(Order):
        @pydantic.model_validator(mode="after")
        def check(self):
            assert self.count == len(self.items), "count the items"
            return self

    result = ask(
        lambda prompt: {order(count=1 if "count the items" in prompt else 2): 1.0}, Counted, retries=1
    )
    assert (result.value.count, kinds(result)) == (1, [("retry", "")])


def test_a_validator_with_a_bug_is_not_retried():
    result = ask({"1": 0.6, "2": 0.4}, Annotated[int, AfterValidator(lambda value: value + "")], retries=3)
    assert isinstance(result.error, TypeError) and not result.notes


@pytest.mark.parametrize(
    ("written", "reasoning"),
    [("Two and two.\nAnswer: 5", "Two and two."), ("Two and two.", "Two and two."), ("@" * 99, "@" * 20)],
)
def test_thinking_ends_at_its_marker_the_turns_end_or_its_limit(written, reasoning, tmp_path):
    with tiny.scripted(
        {PLAIN.opening + written: 0.9, f"{PLAIN.opening}{reasoning}{PLAIN.lead_in}4": 0.01}
    ) as llm:

        @ma.structured(llm, think=20, examples=[("1 + 1", 2), ("1 + 2", "One more.", 3)])
        def add(question: str) -> int: ...

        system, _, bare, _, reasoned, _ = (message["content"] for message in add.messages("2 + 2"))
        assert PLAIN.instruction in system and bare.endswith("2") and "One more." in reasoned
        for result in (add.result("2 + 2"), *add.results(["2 + 2"], output=tmp_path / "out.jsonl")):
            assert (result.value, result.text) == (4, "4") and result.reasoning.endswith(reasoning)


def test_a_model_thinks_in_its_own_markers(byte_vocabulary):
    assert markers_of(byte_vocabulary, tiny.TEMPLATE) is PLAIN
    assert markers_of(byte_vocabulary, "{{ '<think>' }} ... </think>").closing == "</think>"
    tokenizer = tiny.tokenizer.__wrapped__()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    with ma.Generator(tiny.model(), tokenizer) as llm:
        assert llm.thinking.closing == "</think>"
        (result,) = llm.generate(["Hm?"], bool, think=5)
        added = len(llm._encoder.encode_markup(llm.thinking.opening + llm.thinking.lead_in))
        assert added == 6 and result.statistics.prompt_tokens <= len(llm._encoder.encode("Hm?")) + added + 5
    assert isinstance(result.value, bool) and result.reasoning is not None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retries": -1}, "retries"),
        ({"min_confidence": 2}, "min_confidence"),
        ({"think": True}, "think"),
        ({"source": "txet"}, "not a parameter"),
        ({"chunk_tokens": 1}, "chunk_tokens"),
        ({"labels": {"x": "y"}}, "a label"),
    ],
)
def test_mistakes_in_the_options_show_when_decorating(options, message):
    def add(text: str) -> int: ...

    with tiny.scripted({}) as llm, pytest.raises(ValueError, match=message):
        ma.structured(llm, **options)(add)


@pytest.mark.parametrize(("chance", "items"), [(0.001, ["tea"]), (0.05, ["tea"]), (0.2, [])])
def test_a_list_that_only_the_mask_closed_gets_an_item(chance, items):
    answers = {order(items=[]): chance, order(items=["tea"]): chance / 10, order().replace('["', "['"): 1}
    result = ask(answers, Order, leave_loops=True)
    assert result.value.items == items
    assert kinds(result) == [("list", "/items")] * len(items)
    assert ask(answers, Order).value.items == []


def test_an_answer_that_is_cut_off_after_a_few_equal_characters_is_in_no_loop():
    text = json.dumps({"who": "Ann", "zip": "100000"})
    with tiny.scripted({text: 1.0}) as llm:
        num_tokens = len(llm.generate(["Which?"], dict[str, str])[0].tokens)
        (result,) = llm.generate(["Which?"], dict[str, str], max_tokens=num_tokens - 3, leave_loops=True)
    assert "cut off by max_tokens" in str(result.error) and not result.notes


def test_going_back_never_passes_a_steered_ending_off_as_the_models():
    class Row(BaseModel):
        a: ma.Quoted[str]
        b: ma.Quoted[str]

    rows = [{"a": "x", "b": "y"}] * 2 + [{"a": "z", "b": "w w w w w w w w w w w w w w w w w w w w"}]
    with tiny.scripted({json.dumps(rows): 1.0, json.dumps(rows[1:]): 1e-3}) as llm:
        prompt = "x y z" + " w" * 20
        limit = len(llm.generate([prompt], list[Row], source=prompt + " x y")[0].tokens) - 6
        (result,) = llm.generate([prompt], list[Row], max_tokens=limit, at_limit="close")
    assert result.steered or all(row.model_dump() in rows for row in result.value)


def test_a_repeated_quote_that_the_schema_needs_is_reported():
    constraint = Annotated[list[ma.Quoted[str]], Field(min_length=2)]
    result = ask({'["tea", "tea"]': 1.0}, constraint, source="tea and jam")
    assert (result.value, kinds(result)) == (["tea", "tea"], [("repeat", "/1")])


def test_a_note_follows_its_item_when_an_earlier_one_is_left_out():
    class Row(BaseModel):
        a: ma.Quoted[str]
        b: int | None

    first, unsure = {"a": "egg", "b": 1}, {"a": "tea", "b": None}
    rest = [{"a": "egg pie", "b": 1}, {"a": "egg tart", "b": 1}]
    answers = {json.dumps([first, {"a": "tea", "b": number}]): 0.2 for number in range(4)}
    answers |= {json.dumps([first, unsure, *rest]): 0.1, json.dumps([unsure, *rest]): 0.001}
    result = ask(answers, list[Row], source="egg pie, egg tart, tea", min_confidence=0.5)
    assert result.text == json.dumps([unsure, *rest]) and kinds(result)[:2] == [
        ("loop", ""),
        ("null", "/0/b"),
    ]
