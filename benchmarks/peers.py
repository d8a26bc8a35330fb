"""Each engine behind one interface, through its cheapest public calls."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import maskahead as ma
from benchmarks.corpus import llama_vocabulary


class Sequence(NamedTuple):
    """`fill(*arguments)` writes the mask, and `accept(token)` says whether the token was allowed."""

    fill: Callable[..., Any]
    arguments: tuple[Any, ...]
    accept: Callable[[int], bool]
    is_complete: Callable[[], bool]


Compile = Callable[[Any], Callable[[], Sequence]]
"""From a schema to a maker of sequences. Raises if the schema is refused."""


def llguidance_tokenizer(encoding, vocabulary):
    from llguidance.tiktoken import lltokenizer_from_encoding

    return lltokenizer_from_encoding(encoding, n_vocab=vocabulary.size, eos_token=vocabulary.stop_tokens[0])


def xgrammar_tokenizer(vocabulary):
    import xgrammar

    texts = [vocabulary.token_bytes(token) for token in range(vocabulary.size)]
    return xgrammar.TokenizerInfo(
        texts, vocab_size=vocabulary.size, stop_token_ids=list(vocabulary.stop_tokens)
    )


def maskahead(vocabulary, encoding, key_order="schema") -> Compile:
    warnings.simplefilter("ignore", ma.SchemaWarning)
    arguments = (vocabulary.new_mask(),)
    json_schema, compile_grammar = ma.json_schema, ma.compile

    def compile(schema):
        compiled = compile_grammar(
            json_schema(schema, key_order=key_order, whitespace="flexible"), vocabulary
        )

        def start():
            matcher = compiled.matcher()
            return Sequence(matcher.fill_mask, arguments, matcher.accept, lambda: matcher.is_complete)

        return start

    return compile


def llguidance(vocabulary, encoding) -> Compile:
    from llguidance import LLMatcher

    tokenizer, mask = llguidance_tokenizer(encoding, vocabulary), vocabulary.new_mask()

    def compile(schema):
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(json.dumps(schema)), log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())

        def start():
            copy = matcher.deep_copy()
            arguments = (mask.ctypes.data, mask.nbytes)
            return Sequence(copy.unsafe_compute_mask_ptr, arguments, copy.consume_token, copy.is_accepting)

        return start

    return compile


def xgrammar(vocabulary, encoding, dynamic=False) -> Compile:
    import xgrammar

    options = {"max_threads": 1, "cache_limit_bytes": 512 << 20, "enable_dynamic_compilation": dynamic}
    compiler = xgrammar.GrammarCompiler(xgrammar_tokenizer(vocabulary), **options)
    arguments = (xgrammar.allocate_token_bitmask(1, vocabulary.size),)

    def compile(schema):
        compiled = compiler.compile_json_schema(json.dumps(schema), any_whitespace=True, strict_mode=False)

        def start():
            matcher = xgrammar.GrammarMatcher(compiled)
            return Sequence(
                matcher.fill_next_token_bitmask, arguments, matcher.accept_token, matcher.is_completed
            )

        return start

    return compile


def glrmask(vocabulary, encoding) -> Compile:
    import glrmask

    tokens = glrmask.Vocab.from_id_to_bytes(
        {token: text for text, token in encoding._mergeable_ranks.items()}
    )

    def compile(schema):
        grammar = glrmask.Grammar.from_json_schema(json.dumps(schema))
        constraint = grammar.compile(tokens, mask_strategy=glrmask.MaskStrategy.FAST_MASKS)
        arguments = (mask[: constraint.mask_len()],)

        def start():
            state = constraint.start()
            return Sequence(state.fill_mask, arguments, state.commit_token, state.is_accepting)

        return start

    mask = np.zeros(vocabulary.new_mask().shape[1], np.int32)
    return compile


ENGINES = {
    "maskahead": maskahead,
    "maskahead-any": partial(maskahead, key_order="any"),
    "llguidance": llguidance,
    "glrmask": glrmask,
    "xgrammar": xgrammar,
    "xgrammar-dynamic": partial(xgrammar, dynamic=True),
}


def open_engine(name: str, llama: int) -> Compile:
    compile = ENGINES[name](*llama_vocabulary(llama))
    sequence = compile({"type": "null"})()  # loads whatever the engine loads on first use
    sequence.fill(*sequence.arguments)
    return compile
