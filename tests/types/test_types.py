"""Whatever ends under a type's mask loads in Pydantic, and what Pydantic writes is taken."""

import dataclasses
import datetime as dt
import enum
import gc
import operator
import random
import re
import weakref
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pydantic as p
import pytest
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

import maskahead as ma
from maskahead.grammars import types
from maskahead.grammars.cache import Cache
from maskahead.grammars.types.ordering import numeral_bounds, stamp_bound
from tests.support import random_walk
from tests.types.cases import CASES, CHECKED, Cat, Circle, Colour, Mixed, where


@pytest.mark.parametrize("name", CASES)
def test_texts(name):
    tp, fitting, unfitting = CASES[name]
    grammar = ma.json_schema(tp)
    for text in fitting:
        assert grammar.matches(text), text
        grammar.parse(text)
    for text in unfitting:
        assert not grammar.matches(text), text


@pytest.mark.parametrize("key_order", ["schema", "any"])
@pytest.mark.parametrize("name", CASES)
def test_every_finished_walk_loads(name, key_order, byte_vocabulary):
    grammar = ma.json_schema(CASES[name][0], key_order=key_order)
    assert_walks_load(grammar, byte_vocabulary, random.Random(f"{name} {key_order}"))


@pytest.mark.parametrize("seed", range(40))
def test_fields_whose_aliases_clash_load_or_are_refused(seed, byte_vocabulary):
    rng = random.Random(seed)
    keys = [*"abcdef", p.AliasPath("a", 0), p.AliasPath("a", 1), p.AliasPath("b", "a")]
    fields = {}
    for name in "abc":
        alias = p.AliasChoices(*rng.sample(keys, rng.randint(1, 3)))
        tp = rng.choice([int, Colour, int | Colour, list[int], SkipJsonSchema[int]])
        fields[name] = (tp, p.Field(rng.choice([None, None, ...]), validation_alias=alias))
    config = p.ConfigDict(validate_by_name=rng.random() < 0.3, extra=rng.choice(["forbid", "allow"]))
    try:
        grammar = ma.json_schema(p.create_model("Model", __config__=config, **fields))
    except ma.GrammarError as error:
        assert "unsatisfiable" in str(error)
    else:
        assert_walks_load(grammar, byte_vocabulary, rng)


def assert_walks_load(grammar, vocabulary, rng):
    compiled = ma.compile(grammar, vocabulary)
    for _ in range(12):
        matcher = compiled.matcher()
        tokens = random_walk(matcher, rng, rng.choice([10, 40, 150]))
        if tokens is None:
            tokens = matcher.cursor.last_tokens(matcher.num_tokens) + matcher.closing_tokens()
        grammar.parse(bytes(token for token in tokens if token < 256).decode())


def with_extra(extra, **fields):
    return p.create_model("Extra", __config__={"json_schema_extra": extra}, a=(int, 0), b=(int, 0), **fields)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("extra", "fitting", "unfitting"),
    [
        ({"required": ["b"]}, '{"b": 1}', '{"a": 1}'),
        ({"properties": {"a": {"maximum": 5}}}, '{"a": 5, "b": 9}', '{"a": 6}'),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"b": 1}', '{"a": 1, "b": 1}'),
        ({"additionalProperties": True, "$id": 1, "$schema": "?", "exmple": {}}, '{"a": 1}', '{"c": 1}'),
        ({"patternProperties": {"c": {}}, "additionalProperties": False}, '{"a": 1}', '{"c": 1}'),
    ],
)
def test_a_models_json_schema_extra_narrows_it(extra, fitting, unfitting):
    grammar = ma.json_schema(with_extra(extra))
    assert grammar.matches(fitting) and not grammar.matches(unfitting)
    call = '<tool_call>\n{"name": "Extra", "arguments": %s}\n</tool_call>'
    turn = ma.tools([with_extra(extra)])
    assert turn.matches(call % fitting) and not turn.matches(call % unfitting)


@pytest.mark.parametrize(
    "extra", [{"required": ["c"]}, {"required": True}, {"type": "form"}, {"$ref": "#/no"}]
)
def test_a_models_json_schema_extra_that_cannot_hold_is_reported(extra):
    outer = with_extra({"required": ["b"]}, inner=(with_extra(extra), ...))
    with pytest.warns(ma.SchemaWarning, match="json_schema_extra of Extra is not enforced"):
        grammar = ma.json_schema(outer)
        told = ma.tools([outer]).definitions[0]["function"]["parameters"]
    assert told["required"] == ["inner", "b"] and told["properties"]["inner"]["required"] == []
    assert grammar.matches('{"b": 1, "inner": {}}') and not grammar.matches('{"inner": {}}')


def test_a_models_json_schema_extra_is_not_in_the_wording_that_job_files_are_keyed_on():
    narrowed, bare = with_extra({"required": ["b"]}), with_extra(None)
    for make in (ma.json_schema, lambda model: ma.tools([model])):
        assert make(narrowed).describe(version=1) == make(bare).describe(version=1)
        assert make(narrowed).describe() != make(bare).describe()


def test_a_model_with_quotes_keeps_its_json_schema_extra():
    grammar = ma.json_schema(with_extra({"required": ["b"]}, word=(ma.Quoted, ...)), source="one two")
    assert grammar.matches('{"b": 1, "word": "two"}') and not grammar.matches('{"word": "two"}')


class Mutable(p.BaseModel):
    x: int


class Opaque:
    pass


class Shadowed(p.BaseModel):
    shape_kind: Literal["other"] = p.Field(alias="shapeKind")
    note: str = p.Field(alias="shape_kind")


def configured(tp, **config):
    return p.create_model("Configured", a=(tp, ...), __config__=p.ConfigDict(**config))


def chained(*steps):
    return Annotated[int, p.GetPydanticSchema(lambda *_: core_schema.chain_schema(list(steps)))]


@pytest.mark.parametrize(
    ("tp", "cause"),
    [
        (p.FilePath, "exists"),
        (p.ImportString, "imported"),
        (re.Pattern, "compiles"),
        (p.Json[int], "inside a string"),
        (Callable[[], int], "no JSON value"),
        (type[int], "no JSON value"),
        (set[Mutable], "hashable"),
        (set[list[int]], "hashable"),
        (where(set[float], min_length=2), "told apart"),
        (where(set[Path], min_length=2), "told apart"),
        (where(set[Literal[1, True]], min_length=2), "told apart"),
        (where(set[Literal[True] | int], min_length=2), "told apart"),
        (set[p.RootModel[int]], "hashable"),
        (where(Path, max_length=9), "max_length cannot"),
        (where(dt.date, pattern="^2"), "a pattern"),
        (where(CHECKED, multiple_of=0.3), "of the type int"),
        (where(dt.datetime, le=dt.datetime.fromisoformat("9999-12-31T23:00:00-05:00")), "9999"),
        (where(Circle | Shadowed, discriminator="shape_kind"), "taken for the tag"),
        (configured(p.Base64Str, str_to_lower=True), "str_to_lower"),
        (configured(p.Base64Bytes, val_json_bytes="hex"), "val_json_bytes"),
        (chained(core_schema.str_schema(), core_schema.int_schema()), "second validation"),
        (dict[tuple[int, int], int], "key"),
        (Literal[Mixed.PAIR], "none of these"),
        (where(str, pattern=re.compile(r"(a)\1")), "backreferences"),
        (where(str, pattern="[a-z&&[^b]]"), "inside a class"),
        (where(float, gt=float("inf")), "unsatisfiable"),
    ],
)
def test_refusals_name_the_field(tp, cause):
    inner = p.create_model("Inner", field=(tp, ...))
    with pytest.raises(ma.GrammarError, match=rf"(?s)Outer\.rows\[\]\.field.*{cause}.*Fix:"):
        types.read_type(p.create_model("Outer", rows=(list[inner], ...)))


def test_what_is_no_type_is_refused():
    @dataclasses.dataclass
    class Unfinished:
        other: "Missing"  # noqa: F821

    for tp in (Opaque, Unfinished, 3, test_texts):
        with pytest.raises(ma.GrammarError):
            types.read_type(tp)


def test_deep_nesting_names_the_limit():
    tp = int
    for _ in range(2_000):
        tp = list[tp]
    with pytest.raises(ma.GrammarError, match="max_depth"):
        types.read_type(tp)


@pytest.mark.parametrize(
    ("tp", "default", "may_be_left_out"),
    [
        (int, None, False),
        (int | None, None, True),
        (where(str, min_length=2), "", False),
        (where(str, min_length=2), "ab", True),
        (Annotated[int, p.AfterValidator(abs)], None, False),
        (Annotated[int, p.BeforeValidator(lambda value: value or 0)], None, True),
        (p.HttpUrl, "", False),
        (Mutable, None, False),
        (tuple[Mutable, Mutable], ({"x": 1}, {"x": 2}), True),
        (tuple[Mutable, Mutable], (), False),
    ],
)
def test_a_default_that_fails_validation_is_no_default(tp, default, may_be_left_out):
    for model in (
        p.create_model("Model", a=(tp, p.Field(default, validate_default=True))),
        p.create_model("Model", a=(tp, default), __config__=p.ConfigDict(validate_default=True)),
    ):
        grammar = ma.json_schema(model)
        assert grammar.matches("{}") == may_be_left_out
        grammar.parse(grammar.sample())
    assert ma.json_schema(p.create_model("Model", a=(tp, default))).matches("{}")


def test_an_empty_container_that_fails_validation_is_no_default():
    field = p.Field(default_factory=list, min_length=1, validate_default=True)
    assert not ma.json_schema(p.create_model("Model", a=(list[int], field))).matches("{}")


def test_extra_keys():
    class Closed(p.BaseModel, extra="forbid"):
        pass

    class Open(p.BaseModel, extra="allow"):
        __pydantic_extra__: dict[str, int]

    def takes(tp, text='{"z": 1}', **options):
        return ma.json_schema(tp, **options).matches(text)

    assert [takes(tp) for tp in (Cat, Closed, Open)] == [False, False, True]
    assert [takes(tp, extra_keys=True) for tp in (Cat, Closed, Open)] == [True, False, True]
    assert [takes(tp, extra_keys=False) for tp in (Open, dict[str, int])] == [False, True]
    assert not takes(Open, '{"z": "a"}')


def test_a_users_validator_fails_the_parse_and_not_the_mask():
    def never(value):
        raise ValueError("never")

    grammar = ma.json_schema(Annotated[int, p.AfterValidator(never)])
    assert grammar.matches("1")
    with pytest.raises(p.ValidationError, match="never"):
        grammar.parse("1")


def test_readings_are_cached_and_let_go(monkeypatch):
    monkeypatch.setattr(types, "_readings", Cache(100_000))
    first = enum.Enum("First", {"A": "a"})
    assert types.read_type(first) is types.read_type(first)
    alive = weakref.ref(first)
    del first
    for index in range(10):
        types.read_type(Literal[index])
    gc.collect()
    assert alive() is None


OPERATORS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


@pytest.mark.parametrize("name", OPERATORS)
def test_bounds_in_text_agree_with_comparing(name):
    sizes = ["0.05", "0.5", "0.50", "0.501", "1", "1.0", "9", "9.99", "10", "19", "90", "100", "109.1"]
    numerals = ["0", "0.00", *sizes, *(f"-{size}" for size in sizes)]
    for bound in numerals:
        guard = re.compile(numeral_bounds([(name, Decimal(bound))]))
        for text in numerals:
            assert bool(guard.match(text)) == OPERATORS[name](Decimal(text), Decimal(bound)), (text, bound)
    times = [dt.time(9), dt.time(9, 0, 0, 1), dt.time(9, 0, 0, 500_000), dt.time(9, 59), dt.time(19)]
    for bound in times:
        guard = re.compile(stamp_bound(name, bound.isoformat()))
        for time in times:
            assert bool(guard.match(time.isoformat())) == OPERATORS[name](time, bound), (time, bound)
