"""Quoted answers and long documents, through the generator and the decorator."""

import json
import random
import re
from itertools import pairwise
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel

import maskahead as ma
from maskahead.decoding.tasks.documents import merged, pieces_of
from tests.decoding import tiny


class Basket(BaseModel):
    owner: ma.Quoted[str]
    fruits: list[ma.Quoted[str]]
    price: ma.Quoted[int]


def basket(fruits, owner="Ann", price=7):
    return json.dumps({"owner": owner, "fruits": fruits, "price": price})


def places(result, text):
    return {pointer: text[slice(*field.span)] for pointer, field in result.fields.items() if field.span}


def test_a_model_that_knows_nothing_still_quotes_and_finishes():
    texts = ['Zoë has 3 \\ "figs"', "北京 😀 12", "no price"]
    with ma.Generator(tiny.model(max_position_embeddings=1024), tiny.tokenizer()) as llm:
        results = llm.generate(
            ["Read."] * 3, Basket, source=texts, fields=True, temperature=1, max_tokens=800
        )
    for result, text in zip(results[:2], texts, strict=False):
        found = places(result, text)
        assert found.pop("/price") == str(result.value.price)
        assert list(found.values()) == [result.value.owner, *result.value.fruits]
    assert "no number for /price" in str(results[2].error)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (["figs", "kiwis", "figs", "figs", "limes"], ["figs", "kiwis", "figs", "limes"]),
        (["kiwis", "kiwis", "kiwis", "kiwis", "kiwis", "kiwis"], ["kiwis"]),
    ],
)
def test_a_list_quotes_each_place_once_and_says_what_it_left_out(written, kept):
    with tiny.scripted({basket(written): 1, basket(kept): 0.01}) as llm:
        (result,) = llm.generate(["Ann: figs, kiwis, figs and limes, 7"], Basket, fields=True)
    assert result.value.fruits == kept
    assert [(note.kind, note.pointer) for note in result.notes] == [("loop", "/fruits")]
    assert len({field.span for field in result.fields.values()}) == len(result.fields)
    assert result.fields["/price"].confidence > 0.9


SENT = "Ann sends 7 figs, a pizza and desk lamps to Oslo, USA"


@pytest.mark.parametrize(
    ("wanted", "words"),
    [("Figs", "figs"), ("FIGS", "figs"), ("oslo", "Oslo"), ("usa", "USA"), ("Desk Lamp", "desk lamps")],
)
def test_words_that_the_model_wants_in_another_case_are_quoted_as_the_source_has_them(wanted, words):
    answers = {basket([wanted]): 0.9, basket([SENT]): 0.01, basket([words]): 0.001}
    shown = [{"role": "user", "content": "Read."}, {"role": "assistant", "content": basket([])}]
    with tiny.scripted(answers) as llm:
        alone, taught = llm.generate(["Read.", [*shown, shown[0]]], Basket, source=SENT)
    assert alone.value.fruits == [words]
    assert [(note.kind, note.pointer) for note in alone.notes] == [("case", "/fruits/0")]
    assert taught.value.fruits == [SENT]


@pytest.mark.parametrize("wanted", ["Paris", "Pi", "Figs and more"])
def test_words_that_only_begin_like_the_sources_change_nothing(wanted):
    with tiny.scripted({basket([wanted]): 0.5, basket(["Oslo"]): 0.4}) as llm:
        (result,) = llm.generate([SENT], Basket)
    assert result.value.fruits == ["Oslo"] and not result.notes


def test_case_changes_neither_a_label_nor_a_draw():
    answers = {'["Ann", "Figs"]': 0.5, '["Ann", "Oslo"]': 0.25, '["Ann", "USA"]': 0.2}
    with tiny.scripted(answers) as llm:
        (labelled,) = llm.generate([SENT], tuple[ma.Quoted[str], Literal["figs", "Oslo"]])
        drawn = llm.generate([SENT] * 30, list[str], quoted=True, temperature=1)
    assert labelled.value == ("Ann", "Oslo")
    assert {"Oslo", "USA"} <= {result.value[1] for result in drawn}


def test_a_retry_is_not_led_back_to_the_word_that_was_refused():
    def refuse(word):
        assert word != "figs"
        return word

    answers = {'"Figs"': 0.9, '"kiwis"': 0.01, '"figs"': 0.001}
    checked = Annotated[ma.Quoted[str], AfterValidator(refuse)]
    with tiny.scripted(answers) as llm:
        (result,) = llm.generate(["figs and kiwis"], checked, retries=1)
    assert result.value == "kiwis" and [note.kind for note in result.notes] == ["retry", "case"]


def test_the_source_is_the_first_text_or_the_one_that_is_named():
    def word(count: int, first: str, second: str) -> str | None:
        """{count} {first} {second}"""

    with tiny.scripted({'"jam"': 0.6, '"tea"': 0.3}) as llm:
        assert ma.structured(llm, quoted=True)(word)(1, "tea", "jam") == "tea"
        assert ma.structured(llm, quoted=True, source="second")(word)(1, "tea", "jam") == "jam"
        schema = {"type": "string", "x-quoted": True}
        assert [it.value for it in llm.generate(["tea", "jam"], schema)] == ["tea", "jam"]
        assert llm.generate(["jam"], ma.json_schema(schema, source="tea"))[0].value == "tea"


def test_a_job_of_quotes_resumes(tmp_path):
    with tiny.scripted({'"jam"': 0.6, '"tea"': 0.3}) as llm:

        @ma.structured(llm)
        def word(text: str) -> ma.Quoted[str]:
            """{text}"""

        assert word.batch(["tea", "jam"], output=tmp_path / "job.jsonl") == ["tea", "jam"]
        before = llm.script.num_tokens
        assert word.batch(["tea", "jam"], output=tmp_path / "job.jsonl") == ["tea", "jam"]
        assert llm.script.num_tokens == before


@pytest.mark.parametrize("seed", range(5))
def test_pieces_cover_the_text_overlap_and_fit(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word ", "x" * 90, "end. ", "\n\n", "北京。"], [30, 1, 4, 1, 3], k=600))
    pieces = list(pieces_of(text, 40, lambda piece: len(piece) // 2))
    assert pieces[0][0] == 0 and pieces[-1][1] == len(text)
    assert all(one[0] < other[0] < one[1] < other[1] for one, other in pairwise(pieces))
    assert all((end - start) // 2 <= 40 for start, end in pieces)


def test_a_long_text_is_read_in_pieces_and_merged():
    fruits = ["figs", "kiwis", "limes", "figs", "dates", "plums", "pears", "figs"]
    text = " ".join(f"Then there were {fruit} too." for fruit in fruits) + " Ann paid 7."

    def answers(prompt):
        piece = prompt.rpartition("user\n")[2]
        found = re.findall(r"were (\w+)", piece)
        if "Ann paid 7" in piece:
            return {basket(found): 1}
        return {basket(found, owner, None): 0.2 for owner in ("Then", "there", "were")}

    with tiny.scripted(answers) as llm:

        @ma.structured(llm, chunk_tokens=64)
        def read(text: str) -> Basket:
            """{text}"""

        result = read.result(text)
        assert "None" in str(read.result(text.replace("7", "x")).error)
    assert result.value == Basket(owner="Ann", fruits=fruits, price=7)
    assert list(places(result, text).values()) == ["Ann", *fruits, "7"]
    assert len({field.span for field in result.fields.values()}) == len(result.fields)


def test_the_error_for_a_long_prompt_names_chunk_tokens():
    with ma.Generator(tiny.model(), tiny.tokenizer()) as llm:

        @ma.structured(llm)
        def read(text: str) -> list[str]:
            """{text}"""

        assert "chunk_tokens" in str(read.result("some words " * 200).error)


def test_a_text_that_is_none_does_not_make_the_next_argument_the_source():
    def word(text: str | None, language: str = "jam") -> ma.Quoted[str] | None: ...

    with tiny.scripted({'"jam"': 0.6, "null": 0.3}) as llm:
        assert ma.structured(llm)(word)(None) is None


def test_pieces_overlap_across_paragraphs():
    text = "The tea is good and the jam is better.\n\n" * 9
    assert all(text[other[0] : one[1]].strip() for one, other in pairwise(pieces_of(text, 90, len)))


class Sale(BaseModel):
    buyer: ma.Quoted[str]
    item: ma.Quoted[str]


@pytest.mark.parametrize(
    ("constraint", "answers", "value", "num_notes"),
    [
        (set[ma.Quoted[str]], [["tea"], [], ["tea", "jam"]], {"tea", "jam"}, 0),
        (list[ma.Quoted[str]], [["Ann Berg"], ["Ann", "Berg"], []], ["Ann Berg"], 0),
        (list[ma.Quoted[str]], [["Ann", "Berg"], ["Ann Berg"], []], ["Ann Berg"], 0),
        (
            list[Sale],
            [[{"buyer": "Ann Berg", "item": "tea"}], [{"buyer": "Ann Berg", "item": "cake"}], []],
            [Sale(buyer="Ann Berg", item="cake")],
            1,
        ),
    ],
)
def test_merging(constraint, answers, value, num_notes):
    text, grammar = "tea Ann Berg cake tea jam", ma.json_schema(constraint)
    bounds, results = [(0, 12), (4, 17), (13, 25)], []
    for answer, (start, end) in zip(map(json.dumps, answers), bounds, strict=True):
        spans = grammar.with_source(text[start:end]).spans(answer)
        fields = {at: ma.Field(text[start:][slice(*span)], 0.5, span) for at, span in spans.items()}
        results.append(ma.Result(answer, finish_reason="stop", fields=fields, reasoning="Hm."))
    result = merged(results, [start for start, _ in bounds], grammar)
    assert (result.value, len(result.notes), result.reasoning.count("Hm.")) == (value, num_notes, 3)
