"""`tools()`: what may be called, and the typed calls that come back."""

import datetime
import enum
import functools
import pickle
from decimal import Decimal
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, Field

import maskahead as ma


class Unit(enum.Enum):
    CELSIUS = "C"
    FAHRENHEIT = "F"


class Guest(BaseModel):
    name: str
    age: int


def weather(city: str, unit: Unit = Unit.CELSIUS, days: Annotated[int, Field(ge=1, le=7)] = 1) -> str:
    """The forecast for a city.

    More than a prompt needs.
    """
    return f"{city} {unit.value} {days}"


def book(day: datetime.date, guests: list[Guest], note: str | None = None, _x: int = 0) -> None:
    pass


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


OSLO = call("weather", '{"city": "Oslo", "unit": "F"}')
BOOKING = call("book", '{"day": "2024-02-29", "guests": [{"name": "</tool_call>", "age": 3}]}')


def test_calls_are_typed():
    grammar = pickle.loads(pickle.dumps(ma.tools([weather, book], reasoning="auto")))
    text = f"<think>Two things.</think>\n\nLet me see.\n{OSLO}\n{BOOKING}"
    assert grammar.matches(text)
    reply = grammar.parse(text)
    assert reply.calls == [
        ma.ToolCall("weather", {"city": "Oslo", "unit": Unit.FAHRENHEIT}),
        ma.ToolCall(
            "book", {"day": datetime.date(2024, 2, 29), "guests": [Guest(name="</tool_call>", age=3)]}
        ),
    ]
    assert (reply.content, grammar.reasoning(text)) == ("Let me see.", "Two things.")
    assert reply.calls[0].run() == "Oslo F 1"
    assert grammar.partial_reader().feed(text[: text.index("ool_call")]) == ma.Reply([], "Let me see.")
    assert grammar.partial_reader().feed(text[:-30]).calls == reply.calls[:1]


@pytest.mark.parametrize(
    ("options", "accepted", "rejected"),
    [
        (
            {},
            ["", "hello", OSLO, f"{OSLO}\n{OSLO}"],
            [call("nope", "{}"), call("weather", "{}"), "<tool_call>"],
        ),
        ({}, [], [call("weather", '{"city": "a", "days": 8}'), call("weather", '{"city": "a", "x": 1}')]),
        ({"tool_choice": "required"}, [OSLO, BOOKING], ["", "hello"]),
        ({"tool_choice": "none"}, ["hello"], [OSLO]),
        ({"tool_choice": "book"}, [BOOKING], [OSLO, "hello"]),
        ({"tool_choice": book}, [BOOKING], [OSLO]),
        ({"tool_choice": {"type": "function", "function": {"name": "book"}}}, [BOOKING], [OSLO]),
        (
            {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "book"}]}},
            ["a"],
            [OSLO],
        ),
        ({"parallel": False}, [OSLO, "hello"], [f"{OSLO}\n{OSLO}"]),
        ({"response": Guest}, [OSLO, '{"name": "a", "age": 1}'], ["hello", '{"name": "a"}']),
        ({"reasoning": True}, [f"hm</think>\n\n{OSLO}"], [OSLO]),
    ],
)
def test_choices(options, accepted, rejected):
    grammar = ma.tools([weather, book], **options)
    assert [text for text in accepted if not grammar.matches(text)] == []
    assert [text for text in rejected if grammar.matches(text)] == []


def test_a_response_is_typed():
    assert ma.tools([weather], response=Guest).parse('{"name": "a", "age": 1}').response == Guest(
        name="a", age=1
    )


def limited(query: str, limit: int = Field(5, le=9), *args, **kwargs):
    return query, limit


@pytest.mark.parametrize(
    ("tool", "name", "arguments", "value"),
    [
        ({"type": "function", "function": {"name": "ping"}}, "ping", "{}", {}),
        (
            {"name": "ping", "parameters": {"type": "object", "properties": {}, "required": []}},
            "ping",
            "{}",
            {},
        ),
        (
            {"name": "a.b", "input_schema": {"properties": {"n": {"type": "integer"}}}},
            "a.b",
            '{"n": 1}',
            {"n": 1},
        ),
        (Guest, "Guest", '{"name": "a", "age": 1}', {"name": "a", "age": 1}),
        (functools.partial(weather, city="Oslo"), "weather", '{"days": 2}', {"days": 2}),
        (limited, "limited", '{"query": "a"}', {"query": "a", "limit": 5}),
    ],
)
def test_kinds_of_tool(tool, name, arguments, value):
    grammar = ma.tools([tool])
    assert grammar.parse(call(name, arguments)).calls == [ma.ToolCall(name, value)]
    assert not grammar.matches(call(name, '{"city": "a", "unknown": 1}'))
    assert not grammar.matches(call(name, "3"))


@pytest.mark.parametrize("amount", ["1.00000000000000000001", "12.50", "7"])
def test_a_bare_decimal_keeps_its_digits(amount):
    def pay(amount: Decimal, rate: float | str, share: float): ...

    values = {"amount": amount, "rate": "0.50", "share": "0.25"}
    body = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    text = f"<tool_call>\n<function=pay>\n{body}</function>\n</tool_call>"
    (read,) = ma.tools([pay], model="qwen_3_5").parse(text).calls
    assert repr(read.arguments) == repr({"amount": Decimal(amount), "rate": 0.5, "share": 0.25})


def test_open_parameters_stay_open():
    class Open(BaseModel, extra="allow"):
        a: int

    text = call("Open", '{"a": 1, "b": 2}')
    parameters = {"properties": {}, "additionalProperties": True}
    for tool in (Open, {"name": "Open", "parameters": parameters}):
        assert ma.tools([tool]).parse(text).calls == [ma.ToolCall("Open", {"a": 1, "b": 2})]


def test_the_prompt_and_the_definitions():
    grammar = ma.tools([weather])
    assert "weather: The forecast for a city.\n" in grammar.describe()
    assert "<tool_call>" in grammar.describe()
    assert list(grammar.definitions[0]["function"]["parameters"]["properties"]) == ["city", "unit", "days"]


@pytest.mark.parametrize(
    ("given", "options", "error", "words"),
    [
        (weather, {}, TypeError, r"tools\(\[...\]\)"),
        ([3], {}, TypeError, "a tool is a function"),
        ([weather, weather], {}, ma.GrammarError, "two tools are called 'weather'"),
        ([lambda: 0], {}, ma.GrammarError, "cannot be a tool's name"),
        ([{"name": 'a"}'}], {}, ma.GrammarError, "cannot be a tool's name"),
        ([Unit], {}, ma.GrammarError, "not written as an object"),
        ([NamedTuple("Point", [("x", int)])], {}, ma.GrammarError, "not written as an object"),
        ([weather], {"response": ma.json_schema(int)}, TypeError, "not a grammar"),
        ([{"name": "a", "parameters": {"type": "string"}}], {}, ma.GrammarError, "schema of an object"),
        (
            [weather, {"name": "a", "parameters": {"required": 3}}],
            {},
            ma.GrammarError,
            "/1/parameters/required",
        ),
        ([weather], {"tool_choice": "book"}, ma.GrammarError, "names no tool"),
        ([weather], {"tool_choice": {"allowed_tools": 3}}, ma.GrammarError, "names no tool"),
        ([], {"tool_choice": "required"}, ma.GrammarError, "unsatisfiable"),
        ([weather], {"tool_choice": "required", "response": int}, ma.GrammarError, "no response"),
        ([weather], {"model": "gpt-9"}, ma.GrammarError, "qwen_3"),
    ],
)
def test_refusals(given, options, error, words):
    with pytest.raises(error, match=words):
        ma.tools(given, **options)
