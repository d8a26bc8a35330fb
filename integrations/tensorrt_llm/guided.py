"""TensorRT-LLM's `GrammarMatcher` over our followers, in the place of its XGrammar backend.

The engine drives it through chunked prefill, its overlap scheduler and drafts. It also catches a matcher's
exception and fails that one request, so here a failure is raised.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import tokenizers
import torch

from ...grammars import Vocabulary
from ..constraints import JsonStyle, Kind, RequestCompiler
from ..failures import logger
from ..follower import Follower

_DECODER = "tensorrt_llm._torch.pyexecutor.guided_decoder"
_FACTORY = "XGrammarMatcherFactory"
_KINDS: dict[str, Kind] = {
    "JSON": "json_object",
    "JSON_SCHEMA": "json",
    "REGEX": "regex",
    "EBNF_GRAMMAR": "grammar",
    "STRUCTURAL_TAG": "structural_tag",
}


def register() -> None:
    """Serve `guided_decoding_backend="xgrammar"`. Call it at the top of the script, which workers import."""
    decoder = import_module(_DECODER)  # it has no registry of backends
    if not hasattr(decoder, _FACTORY):
        raise RuntimeError(f"maskahead cannot plug into this TensorRT-LLM: {_DECODER} has no {_FACTORY}")
    setattr(decoder, _FACTORY, GrammarMatcherFactory)


class GrammarMatcherFactory:
    def __init__(
        self, guided_decoding_config: Any, vocab_size_padded: int, max_num_draft_tokens: int = 0
    ) -> None:
        if guided_decoding_config.tokenizer_str is None:
            raise ValueError(
                "maskahead needs a model with a tokenizer.json: use LogitsProcessor for this one"
            )
        vocabulary = Vocabulary.from_tokenizer(
            tokenizers.Tokenizer.from_str(guided_decoding_config.tokenizer_str),
            size=vocab_size_padded,
            stop_tokens=guided_decoding_config.stop_token_ids,
        )
        self._compiler = RequestCompiler(vocabulary, JsonStyle())
        logger.warning("Guided decoding is served by maskahead, in the place of XGrammar.")

    def create(
        self, guided_decoding_params: Any, stop_token_ids: Sequence[int] | None = None
    ) -> GrammarMatcher:
        """Only later versions of the engine pass the request's own stop tokens."""
        kind = _KINDS[guided_decoding_params.guide_type.name]
        compiled = self._compiler.compile(kind, guided_decoding_params.guide or "")
        return GrammarMatcher(Follower(compiled, stop_token_ids))


class GrammarMatcher:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def accept_token(self, token_id: int) -> bool:
        return self._follower.accept([token_id])

    def rollback(self, num_tokens: int) -> None:
        self._follower.rollback(num_tokens)

    def fill_next_token_bitmask(self, next_token_bitmask: torch.Tensor, index: int) -> None:
        self._follower.fill_mask(next_token_bitmask.numpy(), index)
        if self._follower.error is not None:
            raise self._follower.error

    def is_terminated(self) -> bool:
        return self._follower.is_stopped
