"""Quoted values: what the mask allows for a source, and where the values are found in it."""

import datetime as dt
import json
import pickle
import random
import re
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, Field

import maskahead as ma
from maskahead.grammars import UnsatisfiableError

BYTES = ma.Vocabulary([bytes([byte]) for byte in range(256)] + [None], stop_tokens=[256])
TEXT = {"type": "string", "x-quoted": True}


class Line(BaseModel):
    name: ma.Quoted[str]
    count: Annotated[ma.Quoted[int], Field(gt=0, lt=100)]


class Order(BaseModel):
    customer: ma.Quoted[str]
    total: ma.Quoted[Decimal]
    due: ma.Quoted[dt.date] | None
    lines: list[Line]
    urgent: bool


MAIL = 'Zoë "Z" O\'Neil wants 2 pears and 2 green\napples by June 8, 2024, for $1,249.90. 😀 北京很大'


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def allows(tp, source, value, **options):
    return ma.json_schema(tp, source=source, **options).matches(dumps(value))


def walks(grammar, count, vocabulary=BYTES):
    compiled, mask, rng = ma.compile(grammar, vocabulary), vocabulary.new_mask(), random.Random(0)
    for _ in range(count):
        matcher, tokens = compiled.matcher(), []
        while not matcher.is_stopped:
            matcher.fill_mask(mask)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            tokens.append(int(rng.choice(allowed)))
            assert matcher.accept(tokens[-1])
        yield vocabulary.decode(tokens[:-1]).decode()


@pytest.mark.parametrize("seed", range(12))
def test_strings_are_exactly_the_spans_between_edges_of_words(seed):
    rng = random.Random(seed)
    source = " ".join(
        "".join(rng.choices('abé"\\-', k=rng.randint(1, 4))) for _ in range(rng.choice([6, 400]))
    )
    edges = [
        at for at in range(len(source) + 1) if not re.fullmatch(r"\w\w", source[max(at - 1, 0) : at + 1])
    ]
    spans = {
        source[a:b] for a in edges for b in edges if 0 < b - a <= 9 and source[a:b] == source[a:b].strip()
    }
    grammar = ma.json_schema(TEXT, source=source)
    for _ in range(150):
        start = rng.randrange(len(source))
        text = source[start : start + rng.randint(0, 8)] + rng.choice(["", "", "a"])
        assert grammar.matches(dumps(text)) == (text in spans), text
        assert bool(grammar.spans(dumps(text))) == (text in spans), text


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        (
            "New\r\n  York city",
            ["New York", "New\r\n  York", "New\nYork"],
            ["NewYork", "New\tYork", "New ", "ork"],
        ),
        ("a b", ["a b"], ["a  b", "a\nb", "", " b"]),
        ("他住在北京市。", ["北京", "住在北京市。"], ["北市", "。"]),
        ("cafe\u0301 au lait", ["cafe\u0301"], ["cafe", "\u0301 au"]),
        ("ok 👩\u200d🚀👍🏽 🇫🇷🇩🇪", ["👩\u200d🚀", "👍🏽", "🇩🇪"], ["👩", "🚀", "👍", "🇷🇩"]),
        ("Acme Inc., $5 (net)", ["Acme Inc.", "$5", "5", "(net)", "net"], [", $5", "Acm"]),
        ("a \ud800 b", ["a", "b"], ["a b"]),
    ],
)
def test_edges_and_white_space(source, allowed, refused):
    grammar = ma.json_schema(ma.Quoted[str], source=source)
    assert [text for text in allowed + refused if grammar.matches(dumps(text))] == allowed
    for text in allowed:
        start, end = grammar.spans(json.dumps(text))[""]
        assert source[start:end].split() == text.split()


@pytest.mark.parametrize(
    ("source", "numbers"),
    [
        ("$1,249.90 or 1.249,50 € or 1'000", {1249.9, 1249.5, 1000}),
        ("12,5 kg, 3.141, .5 and 1,2,3", {12.5, 3.141, 0.5, 1, 2, 3}),
        ("it was -4 on days 10-12", {-4, 4, 10, 12}),
        ("Twenty-one, seventeen, a dozen, two hundred and five; someone", {21, 17, 12, 205}),
        ("2.5 million, 40k, 1e-3 and ٤٢", {2.5, 2_500_000, 40, 40_000, 0.001, 42}),
        ("1 200 000", {1, 200, 0, 1_200_000}),
    ],
)
def test_numbers_are_those_that_the_source_mentions(source, numbers):
    assert {
        json.loads(text) for text in walks(ma.json_schema(ma.Quoted[float], source=source), 200)
    } == numbers


@pytest.mark.parametrize(
    ("source", "dates"),
    [
        ("June 8, 2024", ["2024-06-08"]),
        ("the 8th of Sept. 2024, 8-Jun-2024", ["2024-06-08", "2024-09-08"]),
        ("am 3. März 2021, le 1er août 2020, 5 de mayo de 2019", ["2019-05-05", "2020-08-01", "2021-03-03"]),
        ("2024-02-29T10:00, 2023年7月4日", ["2023-07-04", "2024-02-29"]),
        ("03/04/2024 and 31.12.99", ["1999-12-31", "2024-03-04", "2024-04-03"]),
        ("May 8-10, 2024", ["2024-05-08", "2024-05-10"]),
        ("February 30, 2024; June 8; 12 apples 2024; tomorrow", []),
    ],
)
def test_dates_are_those_that_the_source_mentions(source, dates):
    values = {
        json.loads(text) for text in walks(ma.json_schema(ma.Quoted[dt.date] | None, source=source), 80)
    }
    assert values == {None, *dates}


def test_whatever_is_written_loads_and_has_its_place():
    grammar = ma.json_schema(Order, source=MAIL)
    for text in walks(grammar, 60):
        order, spans = grammar.parse(text), grammar.spans(text)
        assert MAIL[slice(*spans["/customer"])].split() == order.customer.split()
        assert order.total in (2, 8, 2024, Decimal("1249.9"))
        assert order.due is None or MAIL[slice(*spans["/due"])] == "June 8, 2024"
        assert all(line.count in (2, 8) for line in order.lines) and "/urgent" not in spans


def test_a_value_with_two_places_takes_the_free_and_near_one():
    lines = [
        {"name": "green apples", "count": 2},
        {"name": "pears", "count": 2},
        {"name": "pears", "count": 2},
    ]
    text = dumps({"customer": 'Zoë "Z"', "total": "1249.90", "due": None, "lines": lines, "urgent": False})
    grammar = ma.json_schema(Order, source=MAIL)
    spans = grammar.spans(text)
    assert grammar.matches(text) and grammar.matches(text.replace('"1249.90"', "1249.90"))
    assert spans["/customer"] == (0, 7) and MAIL[slice(*spans["/total"])] == "1,249.90"
    assert [spans[f"/lines/{at}/count"][0] for at in (0, 1)] == [MAIL.index("2 green"), MAIL.index("2 pears")]
    assert grammar.repeats(text) == {"/lines/2"}
    papers = ma.json_schema(list[ma.Quoted[str]], source="The New York Times, of New York")
    assert papers.repeats(dumps(["New York", "New York Times", "Times", "York"])) == {"/2", "/3"}


def test_a_list_is_finite_under_the_mask_alone():
    assert not allows(list[ma.Quoted[str]], "tea and jam", ["tea", "jam", "tea"])
    assert allows(list[ma.Quoted[int]], "2 and 2", [2, 2]) and not allows(list[ma.Quoted[int]], "2", [2, 2])
    assert set(walks(ma.json_schema(list[Line], source="no count here"), 5)) == {"[]"}
    assert allows(set[ma.Quoted[int]], "1 2", [2, 1]) and not allows(set[ma.Quoted[int]], "1 2", [3])


def test_bounds_patterns_and_formats_still_hold():
    source = "Write to ada@example.org, 02134 Boston, a very long line"
    for keywords, expected in [
        ({"format": "email", "minLength": 15}, {"ada@example.org"}),
        ({"pattern": r"^\d{5}$"}, {"02134"}),
        ({"maxLength": 2, "pattern": "^[a-z]+$"}, {"to", "a"}),
    ]:
        assert set(map(json.loads, walks(ma.json_schema(TEXT | keywords, source=source), 30))) == expected


def test_quoted_true_leaves_listed_values_and_times_alone():
    class Event(BaseModel):
        kind: Literal["talk", "meal"]
        title: str
        at: dt.time
        start: dt.datetime
        notes: dict[str, object]

    event = {
        "kind": "meal",
        "title": "Tea",
        "at": "09:00:00",
        "start": "2024-06-08T09:00:00",
        "notes": {"n": [8]},
    }
    assert allows(Event, "Tea on June 8, 2024", event, quoted=True)
    for change in [{"title": "Jam"}, {"start": "2024-06-09T09:00:00"}, {"notes": {"n": [7]}}]:
        assert not allows(Event, "Tea on June 8, 2024", event | change, quoted=True)


def test_quoting_never_makes_an_invalid_value():
    schema = {
        "oneOf": [{"type": "integer", "x-quoted": True}, {"type": "integer", "minimum": 5, "maximum": 7}]
    }
    for text in walks(ma.json_schema(schema, source="3 and 6"), 20):
        jsonschema.validate(json.loads(text), schema)


def test_characters_that_the_vocabulary_lacks_are_no_dead_end():
    ascii_only = ma.Vocabulary([bytes([byte]) for byte in b'abc "'] + [None], stop_tokens=[5])
    assert set(walks(ma.json_schema(TEXT, source="ab cé c"), 30, ascii_only)) == {'"ab"', '"c"'}


@pytest.mark.parametrize(
    ("tp", "source", "message"),
    [
        (Order, "no amount", "no number for /total"),
        (Line, "500 pears", "no number that fits for /count"),
        (ma.Quoted[dt.date], "soon", "no date for the answer"),
        (Line, " ", "no text for /name"),
    ],
)
def test_a_required_value_that_the_source_lacks_is_named(tp, source, message):
    with pytest.raises(UnsatisfiableError, match=message):
        ma.json_schema(tp, source=source)


def test_a_quote_never_vanishes():
    def ship(line: Line): ...

    for make, message in [
        (lambda: ma.compile(Order, BYTES), "no text to quote them from"),
        (lambda: ma.compile("a" + ma.json_schema(Order), BYTES), "no text to quote them from"),
        (lambda: ma.compile(ma.json_schema(TEXT, source="a"), BYTES, "xgrammar"), "cannot quote"),
        (lambda: ma.tools([ship]), "no text to quote from"),
        (lambda: ma.json_schema(ma.Quoted[list[str]] | None), "only strings, numbers and dates"),
        (lambda: ma.json_schema(ma.Quoted[Line]), "only strings, numbers and dates"),
        (lambda: ma.json_schema({"x-quoted": "yes"}), "true or false"),
        (lambda: ma.json_schema(str, source="a"), "nothing is quoted"),
    ]:
        with pytest.raises(ma.GrammarError, match=message):
            make()


def test_the_grammar_travels_as_a_pickle_and_as_a_schema():
    grammar = ma.json_schema(list[int], quoted=True, source="4 or 5")
    printed = ma.json_schema(Line.model_json_schema() | {"x-source": "4 eggs"})
    assert printed.matches('{"name": "eggs", "count": 4}') and not printed.matches(
        '{"name": "egg", "count": 4}'
    )
    composed = ("n=" + ma.json_schema(list[ma.Quoted[int]])).with_source("4 or 5")
    assert composed.spans("n=[5]") == {"/0": (5, 6)} and not composed.matches("n=[6]")
    for copy in (pickle.loads(pickle.dumps(grammar)), ma.json_schema(json.dumps(grammar.schema))):
        assert copy.matches("[5, 4]") and not copy.matches("[6]")


def test_a_copy_of_a_grammar_has_the_same_use():
    answer = ma.json_schema(list[ma.Quoted[str]]).with_source("a or a", "answer")
    piece = ma.json_schema(ma.Quoted[int]).with_source("no number", "piece")
    for grammar, text in ((answer, '["a", "a"]'), (piece, "null")):
        assert pickle.loads(pickle.dumps(grammar)).matches(text) and grammar.in_any_layout.matches(text)
        assert not grammar.in_any_layout.matches('["b"]')


def test_a_source_stays_out_of_the_shared_caches():
    before = BYTES.engine.num_bytes()
    assert next(walks(ma.json_schema(TEXT | {"maxLength": 9}, source="some words " * 20_000), 1))
    assert BYTES.engine.num_bytes() == before
