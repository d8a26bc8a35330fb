"""Constrained generation with mlx-lm."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.tokenizer_utils import TokenizerWrapper

from ..grammars import compile
from .follower import Follower
from .processors import GenerateCall, vocabulary_of

__all__ = ["LogitsProcessor"]


class LogitsProcessor:
    """Pass as `logits_processors=[processor]`, one for each sequence. `tokenizer` is `mlx_lm.load`'s."""

    def __init__(self, constraint: Any, tokenizer: Any) -> None:
        self.vocabulary = vocabulary_of(tokenizer)
        self._stop_tokens = tokenizer.eos_token_ids if isinstance(tokenizer, TokenizerWrapper) else None
        self._compiled = compile(constraint, self.vocabulary)
        self._call: GenerateCall | None = None
        Follower(self._compiled, self._stop_tokens)  # checks the stop tokens, and starts the first mask

    def __call__(self, tokens: Any, logits: Any) -> Any:
        ids = np.array(tokens)[None]
        if self._call is None or not self._call.resume(ids):
            self._call = GenerateCall(ids, [Follower(self._compiled, self._stop_tokens)])
        bias = np.zeros((1, logits.shape[-1]), np.float32)
        self._call.mask(bias, ids)
        return mx.where(mx.array(bias == 0), logits, -mx.inf)
