"""OpenAI's custom tools: one string, held to a regex or a grammar."""

import itertools
import json
import pickle
import re

import pytest

import maskahead as ma
from tests.tags.walks import FAMILIES


def custom(syntax, source):
    return {
        "type": "custom",
        "name": "f",
        "format": {"type": "grammar", "syntax": syntax, "definition": source},
    }


def call(text):
    return f'<tool_call>\n{{"name": "f", "arguments": {{"input": {json.dumps(text)}}}}}\n</tool_call>'


@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
def test_every_family_holds_the_input_to_its_regex(family):
    turn = ma.tools([custom("regex", "INV-[0-9]{4}")], tool_choice="required", parallel=False, model=family)
    before, after = re.split("INV-[0-9]{4}", turn.sample())
    assert turn.parse(f"{before}INV-2041{after}").calls == [ma.ToolCall("f", {"input": "INV-2041"})]
    assert not turn.matches(f"{before}INV-20x1{after}")


@pytest.mark.parametrize(
    "pattern", [r"[^a]{2,3}", r'(?!.*")(?s:.)+', r'"(\\.|[^"\\])*"', r"n\n?|\\n", r".(?=\n)\s."]
)
def test_the_input_is_matched_once_it_is_unescaped(pattern):
    turn = ma.tools([custom("regex", pattern)])
    texts = ["".join(chars) for size in range(4) for chars in itertools.product('an"\\\n', repeat=size)]
    assert [text for text in texts if turn.matches(call(text)) != bool(re.fullmatch(pattern, text))] == []


@pytest.mark.parametrize(("syntax", "source"), [("regex", "^%s$"), ("lark", "start: /%s/ // a comment")])
def test_regexes_have_rusts_syntax(syntax, source):
    turn = ma.tools([custom(syntax, source % "[[:alpha:]]+[0-9--5]")])
    assert [text for text in ("xy1", "a]1", "xy5") if turn.matches(call(text))] == ["xy1"]


def test_a_lark_grammar_in_the_form_of_chat_completions():
    grammar = {"syntax": "lark", "definition": 'start: "(" start ")" | /"[a-z]+"/ "\\n"'}
    tool = {"type": "custom", "custom": {"name": "f", "format": {"type": "grammar", "grammar": grammar}}}
    choice = {"type": "custom", "custom": {"name": "f"}}
    turn = pickle.loads(pickle.dumps(ma.tools([tool], tool_choice=choice)))
    assert turn.parse(call('(("a"\n))')).calls[0].arguments == {"input": '(("a"\n))'}
    assert not turn.matches(call('(("a"\n)'))
    assert "start:" in turn.definitions[0]["function"]["parameters"]["properties"]["input"]["description"]
    bare = '<tool_call>\n<function=f>\n<parameter=input>\n("a"\n)\n</parameter>\n</function>\n</tool_call>'
    assert ma.tools([tool], model="qwen_3_5").parse(bare).calls[0].arguments == {"input": '("a"\n)'}


@pytest.mark.parametrize("part", ['%json {"type": "object"}', '%json {"type": "string"}', "<think>"])
def test_what_cannot_stand_inside_a_string_is_refused(part):
    with pytest.raises(ma.GrammarError, match="cannot have special tokens, or %json with"):
        ma.tools([custom("lark", f"start: {part}")])


def test_json_without_strings_may_stand_in_the_input():
    turn = ma.tools([custom("lark", 'start: %json {"type": "array", "items": {"type": "integer"}}')])
    assert turn.matches(call("[1,\n2]")) and not turn.matches(call("[true]"))


def test_the_other_backend_does_not_drop_the_grammar():
    vocabulary = ma.Vocabulary([bytes([byte]) for byte in range(256)], size=257, stop_tokens=[256])
    with pytest.raises(ma.GrammarError, match="custom tool"):
        ma.compile(ma.tools([custom("regex", "a+")]), vocabulary, backend="xgrammar")
