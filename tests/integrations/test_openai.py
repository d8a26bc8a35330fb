"""The real `openai` client over a generator. Its strict mode checks each response against the API's types."""

import asyncio
import math
import socket

import openai
import pydantic
import pytest

from maskahead.integrations.openai import async_client, client
from tests.decoding import tiny


class City(pydantic.BaseModel):
    city: str


OSLO = '{"city": "Tromsø"}'
CALL = f'<tool_call>\n{{"name": "weather", "arguments": {OSLO}}}\n</tool_call>'
TOOLS = [openai.pydantic_function_tool(City, name="weather")]
FORMAT = {"type": "json_schema", "json_schema": {"name": "city", "schema": City.model_json_schema()}}


def script(prompt):
    if "forever" in prompt:
        return {"x" * 3000: 1}
    if "<tool_response>" in prompt:
        return {"It rains.": 1, OSLO: 0.1}
    return (
        {f"Wait.\n{CALL}\n{CALL}": 1, CALL: 0.5, OSLO: 0.2}
        if "weather" in prompt
        else {"Yes": 0.6, "No": 0.3, OSLO: 0.1}
    )


def asked(text="Well?", **more):
    return {"model": "any", "messages": [{"role": "user", "content": text}], **more}


@pytest.fixture(scope="module")
def llm():
    with tiny.scripted(script) as llm:
        yield llm


@pytest.fixture
def chat(llm, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    made = client(llm)
    made._strict_response_validation = True
    return made.chat.completions


def test_text_with_usage_and_log_probabilities(chat, llm):
    completion = chat.create(**asked(logprobs=True, top_logprobs=2, user="ada", store=False))
    (choice,), (own,) = completion.choices, llm.generate(["Well?"])
    assert (choice.message.content, choice.finish_reason) == ("Yes", "stop")
    assert completion.usage.prompt_tokens == own.statistics.prompt_tokens
    assert completion.usage.completion_tokens == len(own.tokens)
    assert "".join(each.token for each in choice.logprobs.content) == "Yes"
    top = [(each.token, math.exp(each.logprob)) for each in choice.logprobs.content[0].top_logprobs]
    assert top == [("Y", pytest.approx(0.6, abs=1e-3)), ("N", pytest.approx(0.3, abs=1e-3))]


def test_parse_and_the_response_formats(chat):
    assert chat.parse(**asked(response_format=City)).choices[0].message.parsed == City(city="Tromsø")
    assert chat.create(**asked(response_format={"type": "json_object"})).choices[0].message.content == OSLO
    with pytest.raises(openai.LengthFinishReasonError):
        chat.parse(**asked(response_format=City, max_completion_tokens=3))


def test_several_choices_are_seeded(chat):
    def texts():
        choices = chat.create(**asked(n=12, temperature=1, seed=1)).choices
        assert [choice.index for choice in choices] == list(range(12))
        return [choice.message.content for choice in choices]

    assert {"Yes", "No"} <= set(first := texts()) and texts() == first


def test_a_tool_exchange(chat):
    request = asked(tools=TOOLS)
    (choice,) = chat.parse(**request).choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, len({it.id for it in calls})) == (
        "tool_calls",
        "Wait.",
        2,
    )
    assert calls[0].function.parsed_arguments == City(city="Tromsø")
    request["messages"] += [
        choice.message,
        *({"role": "tool", "tool_call_id": it.id, "content": "wet"} for it in calls),
    ]
    assert chat.create(**request).choices[0].message.content == "It rains."
    assert chat.parse(**request, response_format=City).choices[0].message.parsed == City(city="Tromsø")


def test_tool_choice(chat):
    def message(**more):
        return chat.create(**asked(tools=TOOLS) | more).choices[0].message

    for choice in ("required", {"type": "function", "function": {"name": "weather"}}):
        forced = message(tool_choice=choice, parallel_tool_calls=False, response_format=FORMAT)
        assert (forced.content, len(forced.tool_calls)) == (None, 1)
    assert message(tool_choice="none").tool_calls is None
    subset = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "weather"}}]}
    for choice in ({"type": "allowed_tools", "allowed_tools": subset}, {"type": "allowed_tools", **subset}):
        answered = asked("<tool_response>", tool_choice=choice, response_format=FORMAT)
        assert message(**answered).content == OSLO
    assert message(max_tokens=20).content == "Wait."
    syntax = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[0-9]"}}
    custom = [{"type": "custom", "custom": {"name": "dial", "format": syntax}}]
    (call,) = message(tools=custom, tool_choice="required", parallel_tool_calls=False).tool_calls
    assert call.custom.name == "dial" and call.custom.input.isdigit()


@pytest.mark.parametrize(
    "more",
    [{"logprobs": True}, {"response_format": City}, {"tools": TOOLS}, {"n": 3, "temperature": 1, "seed": 1}],
    ids=lambda more: next(iter(more)),
)
def test_a_stream_adds_up_to_the_whole_response(chat, llm, more):
    def summary(completion):
        return completion.usage.total_tokens, [
            (
                it.message.content,
                it.finish_reason,
                it.logprobs,
                [call.function.arguments for call in it.message.tool_calls or ()],
            )
            for it in completion.choices
        ]

    async def awaited():
        completions = async_client(llm).chat.completions
        async with completions.stream(**streamed) as stream:
            return await stream.get_final_completion(), await completions.parse(**asked(**more))

    streamed = asked(**more, stream_options={"include_usage": True})
    with chat.stream(**streamed) as stream:
        assert sum(event.type == "content.delta" for event in stream) > 1
        completions = [stream.get_final_completion(), *asyncio.run(awaited())]
    assert [summary(each) for each in completions] == [summary(chat.parse(**asked(**more)))] * 3


def test_closing_cancelling_and_timeouts_free_the_row(chat, llm):
    async def cancelled():
        stream = await async_client(llm).chat.completions.create(**request, stream=True)
        await anext(stream)
        await stream.close()
        with pytest.raises(openai.APITimeoutError):
            await async_client(llm).chat.completions.create(**request, timeout=0.01)

    request = asked("forever", max_tokens=3000)
    llm.statistics(reset=True)
    with chat.create(**request, stream=True) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        chat.create(**request, timeout=0.01)
    asyncio.run(cancelled())
    assert tiny.settled(llm).output_tokens < 3000


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("more", "param", "code"),
    [
        ({"logit_bias": {"5": 1}}, "logit_bias", "unsupported_parameter"),
        ({"extra_body": {"best_of": 2}}, "best_of", "unsupported_parameter"),
        ({"store": True}, "store", "unsupported_parameter"),
        ({"temperature": -1}, "temperature", "invalid_value"),
        ({"stream_options": {"continuous_usage_stats": True}}, "stream_options", "unsupported_parameter"),
        ({"max_tokens": 1, "max_completion_tokens": 9}, "max_tokens", "invalid_value"),
        ({"messages": [{"role": "usr", "content": "Well?"}]}, "messages", "invalid_value"),
        ({"messages": [{"role": "user", "content": {"text": "Well?"}}]}, "messages", "invalid_value"),
        ({"n": 0}, "n", "invalid_value"),
        ({"top_logprobs": 2}, "top_logprobs", "invalid_value"),
        ({"tool_choice": "required"}, "tools", "invalid_value"),
        ({"tools": [5]}, "tools", "invalid_value"),
        ({"response_format": {"type": "json_schema"}}, "response_format", "invalid_value"),
        (
            {"response_format": FORMAT | {"json_schema": {"schema": {"type": "x"}}}},
            "response_format",
            "invalid_schema",
        ),
        ({"messages": []}, "messages", "invalid_value"),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, "messages", "invalid_value"),
        (asked("é" * 5000), "messages", "context_length_exceeded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused(chat, more, param, code, stream):
    with pytest.raises(openai.BadRequestError) as raised:
        chat.create(**asked(stream=stream) | more)
    assert (raised.value.param, raised.value.code) == (param, code)


def test_a_stop_inside_the_json_is_an_error_in_a_stream_too(chat):
    with pytest.raises(openai.BadRequestError, match="stop string"):
        chat.create(**asked(response_format=FORMAT, stop="Trom"))
    with pytest.raises(openai.APIError, match="stop string"):
        list(chat.create(**asked(response_format=FORMAT, stop="Trom"), stream=True))


def test_defaults_and_other_endpoints(llm):
    short = client(llm, max_tokens=1)
    assert short.chat.completions.create(**asked()).choices[0].finish_reason == "length"
    assert short.chat.completions.create(**asked(max_completion_tokens=9)).choices[0].finish_reason == "stop"
    assert [model.owned_by for model in short.models.list()] == ["maskahead"]
    with pytest.raises(openai.NotFoundError, match="use chat completions"):
        short.responses.create(model="any", input="Well?")
    with pytest.raises(ValueError, match="cannot honour beams"):
        client(llm, beams=2)


def test_a_closed_generator_is_the_servers_fault():
    with tiny.scripted({}) as llm:
        closed = client(llm)
    with pytest.raises(openai.InternalServerError, match="closed"):
        closed.chat.completions.create(**asked())
