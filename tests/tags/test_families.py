"""Each model family's tool-call format, against XGrammar's masks and `jsonschema`."""

import json
import random

import jsonschema
import pytest
import xgrammar

import maskahead as ma
from tests.support import skip_before
from tests.tags.walks import FAMILIES, MARKERS, compare, engines, strings_in, tokens_for
from tests.tags.walks import bits as allowed_in

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
        "unit": {"enum": ["C", "F"]},
    },
    "required": ["city"],
}
NOTE = {
    "type": "object",
    "properties": {
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        "where": {"type": "object", "properties": {"pin": {"type": "boolean"}}, "required": ["pin"]},
    },
}
SCHEMAS = {"get": WEATHER, "get_note": NOTE}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}} for name in SCHEMAS]
NAMED = {"type": "function", "function": {"name": "get"}}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("choice", "reasoning", "parallel"),
    [("auto", "auto", True), ("required", "enabled", False), (NAMED, "disabled", True)],
    ids=["auto", "required", "named"],
)
def test_masks_are_xgrammars(family, choice, reasoning, parallel):
    tag = xgrammar.get_model_structural_tag(family, TOOLS, choice, reasoning, parallel_tool_calls=parallel)
    assert compare(tag.model_dump(), random.Random(family), walks=5, max_tokens=400)


def special_vocabulary(family):
    """The family's markers are special tokens here, as they are in its real tokenizer."""
    tag = ma.tools(TOOLS, model=family, reasoning="auto").xgrammar_format()
    names = {name for text in strings_in(tag) for name in MARKERS.findall(text)}
    names |= {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"}
    names |= {'<|"|>', "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<|sep|>", "｜DSML｜"}
    names = {name for name in names if "DSML｜" not in name or name == "｜DSML｜"}
    texts = engines(tokens_for(tag))[0]._tokens
    special = {name: len(texts) + index for index, name in enumerate(sorted(names))}
    return ma.Vocabulary(texts, stop_tokens=[len(texts) - 1], special_tokens=special)


def walk(compiled, rng):
    """Some random tokens, then the shortest ending."""
    matcher, tokens, mask = compiled.matcher(), [], compiled.vocabulary.new_mask()
    for _ in range(rng.randrange(120)):
        matcher.fill_mask(mask)
        allowed = sorted(allowed_in(mask) - set(compiled.vocabulary.stop_tokens))
        assert allowed or matcher.is_complete
        if not allowed:
            break
        weights = [30 if compiled.vocabulary.decode([token])[:1] in b'<]"{}' else 1 for token in allowed]
        tokens += rng.choices(allowed, weights)
        assert matcher.accept(tokens[-1])
    closing = matcher.closing_tokens()
    assert matcher.accept_all(closing)
    assert matcher.is_complete
    return compiled.vocabulary.decode(tokens + closing).decode()


@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
def test_every_call_is_read_back_valid(family):
    grammar = ma.tools(TOOLS, tool_choice="required", model=family, reasoning="auto")
    compiled, rng = ma.compile(grammar, special_vocabulary(family)), random.Random(family)
    for _ in range(12):
        text = walk(compiled, rng)
        reply = grammar.parse(text)
        assert reply.calls, text
        for call in reply.calls:
            jsonschema.validate(call.arguments, SCHEMAS[call.name])
        cut = rng.randrange(len(text))
        begun = grammar.partial_reader().feed(text[:cut]).calls
        assert begun == reply.calls[: len(begun)], text[:cut]


@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("options", [{"tool_choice": "required"}, {"tool_choice": "get"}, {"response": int}])
def test_one_call_at_most_still_means_one_answer(family, reasoning, options):
    grammar = ma.tools(TOOLS, model=family, reasoning=reasoning, parallel=False, **options)
    shortest = grammar.sample()
    reply = grammar.parse(shortest)
    assert len(reply.calls) + (reply.response is not None) == 1
    if family == "harmony":
        thought = "<|channel|>analysis<|message|>Hm.<|end|>"
        assert not grammar.matches(thought)
        assert not grammar.matches(f"{shortest}<|start|>assistant{shortest}")
        assert grammar.matches(f"{thought}<|start|>assistant{shortest}") == reasoning


@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
def test_a_response_stands_in_for_calls(family):
    response = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    grammar = ma.tools(TOOLS, response=response, model=family, reasoning=True)
    compiled, rng = ma.compile(grammar, special_vocabulary(family)), random.Random(family)
    for _ in range(8):
        reply = grammar.parse(walk(compiled, rng))
        assert bool(reply.calls) != (reply.response is not None)
        if not reply.calls:
            jsonschema.validate(reply.response, response)
    assert "tool_name" in grammar.describe()


@pytest.mark.parametrize("family", ["qwen_3", "qwen_3_5", "glm_4_7"])
def test_markers_bound_to_tokens(family):
    skip_before("xgrammar", "0.2.9", "cannot bind markers to tokens")
    tag = xgrammar.get_model_structural_tag(family, TOOLS, "auto", "enabled", token_markers=True)

    def explained(text, piece, ours):  # XGrammar lets a token begin in "\n\n" and end among "any tokens"
        return not ours and text.endswith(("</think>", "</think>\n")) and piece.startswith("\n")

    assert compare(json.loads(tag.model_dump_json()), random.Random(family), walks=6, explained=explained)
