"""Turns as each family's chat template, or its makers' documents, spell them."""

import json
import re

import pytest

import maskahead as ma


def forecast(city: str, hourly: bool | None = False): ...
def clock(): ...


OSLO, CLOCK = ma.ToolCall("forecast", {"city": "Oslo"}), ma.ToolCall("clock", {})
CITY = '{"city": "Oslo"}'
LLAMA = f'{{"name": "forecast", "parameters": {CITY}}}'
INDENTED = json.dumps({"type": "function"} | json.loads(LLAMA), indent=4)
HARMONY = f"<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{CITY}<|call|>"
QWEN = "<function=forecast>\n<parameter=city>\nOslo\n</parameter>\n</function>"
SPECIAL = re.compile(r"(<\|\w+\|>|\[[A-Z_/]+\]|</?tool_call>)")

FORMS = [
    ("mistral", f"[TOOL_CALLS]forecast[ARGS]{CITY}", [OSLO], ""),
    ("mistral", f"Well.[TOOL_CALLS]forecast[ARGS]{CITY}[TOOL_CALLS]clock[ARGS]{{}}", [OSLO, CLOCK], "Well."),
    ("mistral", f"[TOOL_CALLS]forecast[CALL_ID]a1b2c3d4e[ARGS]{CITY}", [OSLO], ""),
    ("mistral", f"[THINK]Hm.[/THINK][TOOL_CALLS]forecast[ARGS]{CITY}", [OSLO], ""),
    ("mistral", f'[TOOL_CALLS] [{{"name": "forecast", "arguments": {CITY}, "id": "a1b2c3d4e"}}]', [OSLO], ""),
    (
        "mistral",
        f'[TOOL_CALLS][{{"name": "clock", "arguments": {{}}}}, {{"name": "forecast", "arguments": {CITY}}}]',
        [CLOCK, OSLO],
        "",
    ),
    ("harmony", HARMONY, [OSLO], ""),
    ("harmony", HARMONY.replace(" <|constrain|>", "<|constrain|>"), [OSLO], ""),
    ("harmony", HARMONY.replace(" <|constrain|>json", ""), [OSLO], ""),
    ("harmony", f" to=functions.forecast<|channel|>commentary json<|message|>{CITY}<|call|>", [OSLO], ""),
    ("harmony", f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{HARMONY}", [OSLO], ""),
    (
        "harmony",
        f"<|channel|>commentary<|message|>A plan.<|end|><|start|>assistant{HARMONY}",
        [OSLO],
        "A plan.",
    ),
    ("llama", LLAMA, [OSLO], ""),
    ("llama", f"<|python_tag|>{LLAMA}", [OSLO], ""),
    ("llama", f'{LLAMA}; {{"name": "clock", "parameters": {{}}}}', [OSLO, CLOCK], ""),
    ("llama", LLAMA.replace(" ", ""), [OSLO], ""),
    ("llama", '{"type": "function", ' + LLAMA[1:], [OSLO], ""),
    ("llama", f"<|python_tag|>{INDENTED}", [OSLO], ""),
    ("llama", INDENTED, [OSLO], ""),
    ("llama", INDENTED.replace("    ", "\t"), [OSLO], ""),
    ("llama", f"<function=forecast>{CITY}</function>", [OSLO], ""),
    ("qwen_3_5", f"So.\n\n<tool_call>\n{QWEN}\n</tool_call>", [OSLO], "So."),
    ("qwen_3_coder", f"{QWEN}\n</tool_call>", [OSLO], ""),
    ("qwen_3_coder", f"<tool_call>\n<function=clock>\n</function>\n</tool_call>\n{QWEN}", [CLOCK, OSLO], ""),
]


def takes(turn, text, backend="native"):
    """Whether a model can write the text, with its markers as special tokens."""
    pieces = SPECIAL.split(text)
    special = {name: 257 + index for index, name in enumerate(dict.fromkeys(pieces[1::2]))}
    texts = [bytes([byte]) for byte in range(256)]
    vocabulary = ma.Vocabulary(texts, size=257 + len(special), stop_tokens=[256], special_tokens=special)
    tokens = [
        token for piece in pieces for token in ([special[piece]] if piece in special else piece.encode())
    ]
    matcher = ma.compile(turn, vocabulary, backend).matcher()
    return matcher.accept_all(tokens) and matcher.is_complete


@pytest.mark.parametrize(("model", "text", "calls", "content"), FORMS)
def test_a_call_is_allowed_checked_and_read(model, text, calls, content):
    turn = ma.tools([forecast, clock], model=model, reasoning="auto")
    assert takes(turn, text)
    assert turn.parse(text) == ma.Reply(calls, content)
    assert not turn.matches(text.replace("city", "town"))
    assert not turn.matches(text.replace("forecast", "forecasts"))
    assert not ma.tools([forecast, clock], model=model, reasoning="auto", tool_choice="none").matches(text)
    one = ma.tools([forecast, clock], model=model, reasoning="auto", parallel=False)
    assert one.matches(text) == (len(calls) == 1)
    required = ma.tools([forecast, clock], model=model, reasoning="auto", tool_choice="required")
    assert required.matches(text) or content
    reader = turn.partial_reader()
    assert all(content.startswith(reader.feed(char).content) for char in text)


@pytest.mark.parametrize(("model", "text"), {model: text for model, text, _, _ in FORMS}.items())
def test_the_other_backend_has_the_same_forms(model, text):
    turn = ma.tools([forecast, clock], model=model)
    assert takes(turn, text, "xgrammar") and not takes(turn, text.replace("city", "town"), "xgrammar")


@pytest.mark.parametrize(
    ("model", "text", "is_allowed"),
    [
        ("mistral", "No need.", True),
        ("llama", 'So:\n{\n  "name": "Ada",\n  "age": 36\n}', True),
        ("llama", '{\n  "name": "forecast",\n  "parameters": {"city": 1}\n}', False),
        ("llama", '{\n\t"name": "forecast",\n\t"parameters": {"city": 1}\n}', False),
        (
            "llama",
            '{\n   "type": "function",\n   "name": "forecast",\n   "parameters": {"city": 1}\n}',
            False,
        ),
        ("llama", '{"name" : "forecast", "parameters" : {"city": 1}}', False),
        ("llama", '{ "name": "forecast", "arguments": {"city": 1}}', False),
        ("llama", 'Its "parameters" are few.', True),
        ("llama", '{"parameters": {"city": 1}, "name": "forecast"}', False),
        ("qwen_3_5", '<tool_call>\n{"name": "forecast"}\n</tool_call>', False),
    ],
)
def test_what_looks_like_a_call_does_not_pass_as_text(model, text, is_allowed):
    assert ma.tools([forecast], model=model).matches(text) == is_allowed


@pytest.mark.parametrize(
    ("written", "value"), [("True", True), ("False", False), ("None", None), ("true", True)]
)
def test_qwen_spells_constants_as_python_does(written, value):
    body = f"<parameter=city>\n{written}\n</parameter>\n<parameter=hourly>\n{written}\n</parameter>"
    text = f"<tool_call>\n<function=forecast>\n{body}\n</function>\n</tool_call>"
    assert ma.tools([forecast], model="qwen_3_5").parse(text).calls[0].arguments == {
        "city": written,
        "hourly": value,
    }


def test_harmony_may_mark_a_response_as_json():
    text = "<|channel|>final <|constrain|>json<|message|>[1]<|return|>"
    assert ma.tools([forecast], model="harmony", response=list[int]).parse(text).response == [1]
