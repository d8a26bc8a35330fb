"""vLLM's structured-output interfaces over our matchers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import torch
from vllm.v1.structured_output.backend_types import (
    StructuredOutputBackend,
    StructuredOutputGrammar,
    StructuredOutputOptions,
)

from ..constraints import Kind
from ..follower import Follower, Mask
from .requests import request_compiler


def kind_of(request_type: StructuredOutputOptions) -> Kind:
    return cast(Kind, request_type.name.lower())


@dataclass
class MaskaheadBackend(StructuredOutputBackend):  # type: ignore[misc]
    def __post_init__(self) -> None:
        config = self.vllm_config.structured_outputs_config
        self.compiler = request_compiler(self.tokenizer, self.vocab_size, config)
        self._view: tuple[torch.Tensor | None, Mask] = (None, self.compiler.vocabulary.new_mask())

    def compile_grammar(
        self, request_type: StructuredOutputOptions, grammar_spec: str, stop_token_ids: set[int] | None = None
    ) -> MaskaheadGrammar:
        compiled = self.compiler.compile(kind_of(request_type), grammar_spec)
        stop_tokens = [token for token in stop_token_ids or () if 0 <= token < self.vocab_size]
        return MaskaheadGrammar(Follower(compiled, stop_tokens), self)

    def allocate_token_bitmask(self, max_num_seqs: int) -> torch.Tensor:
        return torch.full((max_num_seqs, (self.vocab_size + 31) // 32), -1, dtype=torch.int32)

    def destroy(self) -> None:
        pass

    def view(self, bitmask: torch.Tensor) -> Mask:
        """`bitmask` as an array. vLLM keeps one buffer, and converting it costs more than filling a row."""
        view = self._view
        if view[0] is not bitmask:
            view = self._view = (bitmask, bitmask.numpy())
        return view[1]


class MaskaheadGrammar(StructuredOutputGrammar):  # type: ignore[misc]
    def __init__(self, follower: Follower, backend: MaskaheadBackend) -> None:
        self.follower = follower
        self._backend = backend

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.follower.accept(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.follower.validate(tokens)]

    def rollback(self, num_tokens: int) -> None:
        self.follower.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        self.follower.fill_mask(self._backend.view(bitmask), batch_index)

    def is_terminated(self) -> bool:
        return self.follower.is_stopped

    def reset(self) -> None:
        self.follower.rollback(self.follower.matcher.num_tokens)
