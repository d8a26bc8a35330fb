"""SGLang's real plugin loader, cache, reasoning wrapper and mask stages. Its server needs a GPU."""

import argparse
import json
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from transformers import AutoTokenizer

from tests.engines import cases

TOKENIZER = AutoTokenizer.from_pretrained(cases.MODEL)  # before the mock: transformers must find it absent
TOKENIZER.add_tokens(["<think>", "</think>"])
WIDTH = len(TOKENIZER) + 30
STOP = TOKENIZER.eos_token_id
for name in [
    "",
    ".io",
    ".transforms",
    ".transforms.functional",
    ".transforms.v2",
    ".transforms.v2.functional",
]:
    sys.modules[f"torchvision{name}"] = mock.MagicMock()

from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject, create_grammar_backend
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.grammar_mask import apply_grammar_mask, traverse_tree
from sglang.srt.server_args import ServerArgs

load_plugins()


def new_backend(**settings):
    with get_context().override_server_args(grammar_backend="maskahead", **settings) as server_args:
        return create_grammar_backend(server_args, TOKENIZER, WIDTH, {STOP})


@pytest.fixture(scope="module")
def backend():
    return new_backend()


def grammar_for(backend, kind, spec, reasoning=False):
    """As SGLang's grammar manager does it."""
    key = (kind, spec if isinstance(spec, str) else json.dumps(spec))
    grammar, is_cached = backend.get_cached_or_future_value(key, reasoning)
    if not is_cached:
        grammar = grammar.result()
        backend.set_cache(key, grammar.copy())
    return grammar


def masked_logits(grammars):
    logits = torch.randn(len(grammars), WIDTH)
    apply_grammar_mask(logits, SimpleNamespace(grammars=grammars, vocab_size=WIDTH, device="cpu"))
    return logits


def decode(grammars):
    torch.manual_seed(0)
    outputs = [[] for _ in grammars]
    while any(grammar and not grammar.is_terminated() for grammar in grammars):
        tokens = masked_logits(grammars).argmax(dim=-1).tolist()
        for grammar, output, token in zip(grammars, outputs, tokens, strict=True):
            if grammar and not grammar.is_terminated():
                grammar.accept_token(token)
                output.append(token)
    return TOKENIZER.batch_decode(outputs, skip_special_tokens=True)


def test_it_is_a_choice_and_not_the_default():
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    arguments = ["--model-path", cases.MODEL]
    assert parser.parse_args([*arguments, "--grammar-backend", "maskahead"]).grammar_backend == "maskahead"
    assert parser.parse_args(arguments).grammar_backend != "maskahead"


def test_a_batch_of_every_kind_with_cached_copies(backend):
    structure = {"begin": "<call>", "schema": cases.SCHEMAS[1], "end": "</call>"}
    tag = {"structures": [structure], "triggers": ["<call>"], "at_least_one": True}
    phones = [grammar_for(backend, "regex", cases.PHONE) for _ in range(3)]
    queries = [grammar_for(backend, "ebnf", text) for text in (cases.GBNF, cases.LARK)]
    values = [grammar_for(backend, "json", schema) for schema in cases.SCHEMAS]
    texts = decode([None, *phones, *queries, *values])
    for text in texts[1:4]:
        cases.assert_phone(text)
    assert len(set(texts[1:4])) == 3
    assert set(texts[4:6]) <= set(cases.QUERIES)
    for text, schema in zip(texts[6:], cases.SCHEMAS, strict=True):
        cases.assert_valid(text, schema)
    assert masked_logits([None, phones[0].copy()])[0].isfinite().all()
    call = grammar_for(backend, "structural_tag", tag)
    assert not call.try_accept_tokens([STOP])
    assert not call.try_accept_tokens(TOKENIZER.encode('<call>{"mood": "bad"}'))
    assert call.try_accept_tokens([*TOKENIZER.encode('<call>{"mood": "sad"}</call>'), STOP])


def test_any_json(backend):
    tag = {"structures": [{"begin": "<a>", "schema": None, "end": "</a>"}], "triggers": ["<a>"]}
    assert grammar_for(backend, "json", "$$ANY$$").try_accept_tokens([*TOKENIZER.encode("[1, {}]"), STOP])
    assert grammar_for(backend, "structural_tag", tag).try_accept_tokens(TOKENIZER.encode("<a>[1]</a>"))


def test_bad_input(backend):
    invalid = grammar_for(backend, "json", cases.MALFORMED)
    assert isinstance(invalid, InvalidGrammarObject)
    assert "/properties/age/type" in invalid.error_message
    for kind, text in [("regex", "(a"), ("ebnf", "root ::= x"), ("structural_tag", '{"structures": [1]}')]:
        assert isinstance(grammar_for(backend, kind, text), InvalidGrammarObject)
    with pytest.raises(ValueError, match="does not allow"):
        grammar_for(backend, "regex", "a").accept_token(STOP)


def test_whitespace_follows_the_servers_setting(backend):
    fixed = new_backend(constrained_json_disable_any_whitespace=True)
    indented, spaced = (TOKENIZER.encode(json.dumps({"mood": "sad"}, indent=indent)) for indent in (2, None))
    assert grammar_for(backend, "json", cases.SCHEMAS[1]).try_accept_tokens(indented)
    assert not grammar_for(fixed, "json", cases.SCHEMAS[1]).try_accept_tokens(indented)
    assert grammar_for(fixed, "json", cases.SCHEMAS[1]).try_accept_tokens(spaced)


def test_a_tree_of_drafts(backend):
    one, two, three = TOKENIZER.convert_tokens_to_ids(list("123"))
    grammar = grammar_for(backend, "regex", "12|23")
    mask = grammar.allocate_vocab_mask(WIDTH, 6, "cpu")
    # root -> (1 -> 2 -> stop), 3, 2
    children, siblings = torch.tensor([1, 2, 3, -1, -1, -1]), torch.tensor([-1, 4, -1, -1, 5, -1])
    traverse_tree(children, siblings, torch.tensor([0, one, two, STOP, three, two]), grammar, mask, WIDTH)
    allowed = [cases.allowed_in(mask[row].numpy()).tolist() for row in (0, 1, 2, 5)]
    assert allowed == [[one, two], [two], [STOP], [three]]
    assert decode([grammar])[0] in ("12", "23")


@pytest.mark.parametrize("strict", [False, True])
def test_reasoning(strict):
    backend = new_backend(reasoning_parser="qwen3", enable_strict_thinking=strict)
    thinking = grammar_for(backend, "regex", cases.PHONE, reasoning=True)
    direct = grammar_for(backend, "regex", cases.PHONE)
    thought = TOKENIZER.encode("<think>Who was it?</think>")
    for token in thought:
        assert masked_logits([thinking, direct])[0, token].isfinite()
        thinking.accept_token(token)
    thinking.accept_token(*TOKENIZER.encode("("))
    thinking.rollback(2)
    assert masked_logits([thinking])[0, thought[1]].isfinite()
    thinking.accept_token(thought[-1])
    for text in decode([thinking, direct]):
        cases.assert_phone(text)
    if strict:
        assert masked_logits([backend.init_strict_reasoning_grammar(True)])[0, thought[1]].isfinite()
