"""Histories as OpenAI's clients keep them, in templates that know tools and in those that do not."""

import copy
import datetime
import json

import pydantic
import pytest
import transformers

import maskahead as ma
from maskahead.decoding.options import Options
from maskahead.decoding.prompts import PromptEncoder
from maskahead.grammars.tags import family_of, write_reply
from tests.decoding import tiny
from tests.matchers.test_vocabularies import mistral_file
from tests.support import skip_before
from tests.tags.walks import FAMILIES


def weather(city: str, day: datetime.date | None = None) -> str:
    """Tell the weather."""


def called(id, **arguments):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": json.dumps(arguments)}}


def template(call=None, definitions=True, check=""):
    tools = "{% for t in tools or [] %}TOOL {{ t.function.name }};{% endfor %}" if definitions else ""
    calls = "{% for c in m.tool_calls or [] %}" + call + "{% endfor %}" if call else ""
    return tools + tiny.TEMPLATE.replace("{{ m.content }}", check + "{{ m.content }}" + calls)


HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Oslo?"}, {"type": "text", "text": "Rome?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [called("a", city="Oslo"), called("b", city="Rome")],
    },
    {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "sun"}]},
    {"role": "tool", "tool_call_id": "a", "content": "rain"},
]
LLAMA = '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments|tojson }}}'
COMMON = f"<tool_call>\n{LLAMA.replace('parameters', 'arguments')}\n</tool_call>"
ONE_CALL = "{% if m.tool_calls and m.tool_calls|length > 1 %}{{ raise_exception('one call') }}{% endif %}"
OSLO, ROME = (
    f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
    for city in ("Oslo", "Rome")
)
RESULTS = "user\n<tool_response>\nrain\n</tool_response>\n<tool_response>\nsun\n</tool_response>"


def encoder(chat_template=tiny.TEMPLATE):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.chat_template = chat_template
    return PromptEncoder(tokenizer, len(tokenizer), 4096)


def turns(messages, chat_template=tiny.TEMPLATE, constraint=None, **options):
    given = copy.deepcopy(messages)
    text = tiny.tokenizer().decode(encoder(chat_template).encode(messages, Options.of(options), constraint))
    assert messages == given
    return [turn.removesuffix("<|end|>") for turn in text.split("<|start|>")]


def test_a_template_without_tools_is_given_them_as_text():
    grammar = ma.tools([weather])
    system = f"system\nBe brief.\n\n{grammar.describe()}"
    expected = ["", system, "user\nOslo?\nRome?", f"assistant\n{OSLO}\n{ROME}", RESULTS, "assistant\n"]
    assert turns(HISTORY, constraint=grammar) == turns(HISTORY, tools=[weather]) == expected
    assert turns(HISTORY, constraint=grammar, tools=[])[1] == turns(HISTORY)[1] == "system\nBe brief."
    described = [{"role": "system", "content": system.removeprefix("system\n")}, *HISTORY[1:]]
    assert turns(described, constraint=grammar) == expected
    assert turns(described, template(COMMON), grammar)[:2] == ["TOOL weather;", "system\nBe brief."]


def test_a_template_with_tools_writes_them_itself():
    assert encoder(template(COMMON)).template.family == "qwen_3"
    assert turns(HISTORY, template(COMMON), ma.tools([weather])) == [
        *("TOOL weather;", "system\nBe brief.", "user\nOslo?\nRome?", f"assistant\n{OSLO}{ROME}"),
        *("tool\nrain", "tool\nsun", "assistant\n"),
    ]


def test_what_a_template_leaves_out_is_made_up_for():
    grammar = ma.tools([weather])
    head, system, _, calls, results, _ = turns(HISTORY, template(), grammar)
    assert (head, calls, results) == ("TOOL weather;", f"assistant\n{OSLO}\n{ROME}", RESULTS)
    assert "<tool_call>" in system and "weather" not in system
    _, system, _, calls, result, *_ = turns(HISTORY, template(COMMON, definitions=False), grammar)
    assert "Tell the weather." in system and (calls, result) == (f"assistant\n{OSLO}{ROME}", "tool\nrain")


@pytest.mark.parametrize(
    "takes_one",
    [
        template(LLAMA, check=ONE_CALL),
        template(LLAMA).replace("m.tool_calls or []", "(m.tool_calls or [])[:1]"),
    ],
)
def test_the_model_is_taught_the_format_that_is_enforced(takes_one):
    assert encoder(takes_one).template.family == "llama"
    assert turns(HISTORY, takes_one, ma.tools([weather], model="llama"))[3:-1] == [
        *('assistant\n{"name": "weather", "parameters": {"city": "Oslo"}}', "tool\nrain"),
        *('assistant\n{"name": "weather", "parameters": {"city": "Rome"}}', "tool\nsun"),
    ]
    assert turns(HISTORY, takes_one, ma.tools([weather])) == turns(HISTORY, constraint=ma.tools([weather]))


@pytest.mark.parametrize(
    "chat_template", [tiny.TEMPLATE, template(COMMON) + "{{ tools }}"], ids=["ours", "its"]
)
def test_special_names_stay_text_everywhere(chat_template):
    def count(word):
        call = called("a", **{word: word})
        call["function"]["arguments"] = call["function"]["arguments"].replace("<", "\\u003c")
        chat = [HISTORY[1], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": word}]
        options = {"tools": [{"name": "weather", "description": word}], "chat_template_kwargs": {"x": word}}
        tokens = encoder(chat_template + "{{ x }}").encode(chat, Options.of(options))
        assert tiny.tokenizer().decode(tokens).count(word) >= 5
        return sum(token < 2 for token in tokens)

    assert count("<|end|>") == count("word")


def test_a_begun_turn_and_variables_reach_the_template():
    begun = [{"role": "user", "content": "Hm?"}, {"role": "assistant", "content": "It is "}]
    assert turns(begun) == ["", "user\nHm?", "assistant\nIt is "]
    assert tiny.tokenizer().decode(encoder().encode(begun)).endswith("It is ")
    assert turns(begun, chat_template_kwargs={"continue_final_message": False})[-1] == "assistant\n"
    assert turns([begun[0], {"role": "assistant", "content": ""}]) == turns("Hm?")
    assert turns(begun, None) == ["Hm?\n\nIt is "]
    thinks = "{{ enable_thinking }}" + tiny.TEMPLATE
    assert turns("Hm?", thinks, chat_template_kwargs={"enable_thinking": False})[0] == "False"
    with pytest.raises(ValueError, match="cannot think before"):
        turns(begun, think=5)
    with pytest.raises(ValueError, match="cannot set 'chat_template'"):
        turns(begun, chat_template_kwargs={"chat_template": "{{ 1 }}"})


def test_a_template_that_takes_only_parts_gets_them():
    parts = tiny.TEMPLATE.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}")
    assert turns("Hm?", parts) == turns("Hm?")
    assert turns(HISTORY, parts)[3:] == turns(HISTORY)[3:]


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ({"role": "user", "content": [{"type": "input_audio"}]}, r"messages\[1\].content\[0\] is not text"),
        ({"content": "a"}, r"messages\[1\] has no 'role'"),
        ({"role": "assistant", "tool_calls": [{}]}, r"messages\[1\].tool_calls\[0\] names no tool"),
        (
            {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]},
            "arguments that are not JSON",
        ),
        ({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "[1]"}]}, "not an object"),
        ({"role": "critic", "content": "a"}, r"refused these messages \(user, critic\): no critics"),
    ],
)
def test_a_bad_message_is_named(message, told):
    strict = template(check="{% if m.role == 'critic' %}{{ raise_exception('no critics') }}{% endif %}")
    with pytest.raises((TypeError, ValueError), match=told):
        turns([HISTORY[1], message], strict)


def test_mistral_common_is_given_tools_and_ids_that_it_takes():
    skip_before("pydantic", "2.12", "lacks what mistral-common's chats need")
    tokenizer = transformers.MistralCommonBackend(mistral_file("tekken_240718.json"))
    text = tokenizer.decode(
        PromptEncoder(tokenizer, len(tokenizer), 4096).encode(HISTORY, Options(tools=[weather]))
    )
    assert "[AVAILABLE_TOOLS]" in text and "Rome" in text.partition("[TOOL_CALLS]")[2]
    assert text.index("rain") < text.index("sun") and text.count("[TOOL_RESULTS]") == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reply_is_written_as_its_family_reads_it(family):
    def note(tags: list[str], count: int): ...

    grammar = ma.tools([weather, note], model=family, tool_choice="required")
    first = ma.ToolCall("weather", {"day": datetime.date(2030, 1, 4), "city": 'Tromsø "12"'})
    reply = ma.Reply([first, ma.ToolCall("note", {"tags": ["a", "b"], "count": 3}), first])
    text = write_reply(reply, grammar)
    assert grammar.matches(text), text
    assert grammar.parse(text) == reply
    assert len({call.id for call in grammar.parse(text).calls}) == 3
    if family in ("qwen_3", "harmony", "glm_4_7"):
        assert family_of(f"assistant: {text} and so on", grammar.definitions[0]) == family


def test_a_reply_and_its_results_go_back_into_the_chat():
    class Forecast(pydantic.BaseModel):
        day: datetime.date

    grammar = ma.tools([weather])
    with tiny.scripted(lambda prompt: {"Wet." if "2030" in prompt else f"Wait.\n{OSLO}\n{ROME}": 1}) as llm:
        chunks = list(llm.stream("Hm?", grammar))
        reply = chunks[-1].value
        assert {call.id for chunk in chunks for call in chunk.value.calls} == {
            call.id for call in reply.calls
        }
        oslo, rome = reply.calls
        chat = [
            HISTORY[1],
            reply.message(),
            oslo.message(Forecast(day="2030-01-04")),
            rome.message(KeyError("x")),
        ]
        assert chat[1]["tool_calls"] == [called(oslo.id, city="Oslo"), called(rome.id, city="Rome")]
        assert [each["content"] for each in chat[1:]] == ["Wait.", '{"day": "2030-01-04"}', "KeyError: 'x'"]
        assert llm.generate([chat], grammar)[0].value.message() == {"role": "assistant", "content": "Wet."}


def test_a_reply_is_an_example():
    def ask(call):
        return ma.structured(
            llm, ma.tools([weather]), prompt="{text}", examples=[("Oslo?", ma.Reply([call]))]
        )(lambda text: None)

    with tiny.scripted(lambda prompt: {ROME if f"assistant\n{OSLO}<|end|>" in prompt else "No.": 1}) as llm:
        function = ask(ma.ToolCall("weather", {"city": "Oslo"}))
        assert function.messages("Rome?")[2] == {"role": "assistant", "content": OSLO}
        assert function("Rome?").calls == [ma.ToolCall("weather", {"city": "Rome"})]
        with pytest.raises(ValueError, match="does not fit"):
            ask(ma.ToolCall("weather", {"town": "Oslo"}))
