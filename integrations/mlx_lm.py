"""Constrained generation with mlx-lm."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.tokenizer_utils import TokenizerWrapper

from ..grammars import compile
from .common import allowed_tokens, shared_pool, vocabulary_of
from .follower import Follower, Generation

__all__ = ["LogitsProcessor"]


class LogitsProcessor:
    """Pass as `logits_processors=[processor]`, one for each sequence. `tokenizer` is `mlx_lm.load`'s."""

    def __init__(self, constraint: Any, tokenizer: Any) -> None:
        self.vocabulary = vocabulary_of(tokenizer)
        stop_tokens = sorted(tokenizer.eos_token_ids) if isinstance(tokenizer, TokenizerWrapper) else None
        self._follower = Follower(compile(constraint, self.vocabulary), stop_tokens)
        self._generation: Generation | None = None
        self._mask = self.vocabulary.new_mask()
        shared_pool().prefetch(self._follower.matcher)

    def __call__(self, tokens: Any, logits: Any) -> Any:
        ids = np.array(tokens)[None]
        if self._generation is None or not self._generation.resume(ids):
            self._generation = Generation(ids, [self._follower])
            self._generation.follow(ids)
        self._follower.fill_mask(self._mask)
        return mx.where(mx.array(allowed_tokens(self._mask, logits.shape[-1])), logits, -mx.inf)
