"""A model's tokens as bytes. It owns the token trie and the caches that all its grammars share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from .cache import Cache
from .limits import DEFAULT_LIMITS, Limits


class Vocabulary:
    """`tokens[i]` is the text of token i. A token with none (None, b"", past the list) is special.

    `size` is the width of the model's logits. Stop tokens and `special_tokens` (name to id) never count as
    text. `encode` cuts a string into tokens as the tokenizer would; only `forced_tokens()` needs it.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        *,
        size: int | None = None,
        stop_tokens: Iterable[int] = (),
        special_tokens: Mapping[str, int] | None = None,
        encode: Callable[[str], Sequence[int]] | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self.stop_tokens = tuple(stop_tokens)
        self.special_tokens = dict(special_tokens or {})
        textless = [*self.stop_tokens, *self.special_tokens.values()]
        self.size = max([len(tokens), *(token + 1 for token in textless)]) if size is None else size
        if self.size < len(tokens):
            raise ValueError(f"size={self.size} is less than the {len(tokens)} tokens given")
        self.limits = limits
        self._encode = encode
        self._tokens = list(tokens)
        for token in textless:
            self._check(token)
            if token < len(tokens):
                self._tokens[token] = None
        self._names = {token: name for name, token in self.special_tokens.items()}
        self._engine = _core.Engine(
            self._tokens, self.size, limits.max_states, limits.max_cache_bytes, limits.max_grammar_cache_bytes
        )
        self._compiled: Cache[Any, Any] = Cache(limits.max_grammar_cache_bytes)

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        *,
        size: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Vocabulary:
        """The vocabulary of a transformers, tokenizers, tiktoken, SentencePiece or Tekken tokenizer."""
        from .tokenizers import read_vocabulary

        return read_vocabulary(tokenizer, size, stop_tokens, limits)

    def __len__(self) -> int:
        return self.size

    def token_bytes(self, token: int) -> bytes:
        """A token's text; empty for a special token."""
        self._check(token)
        return (self._tokens[token] or b"") if token < len(self._tokens) else b""

    def decode(self, tokens: Iterable[int]) -> bytes:
        """The tokens' text, joined. Special tokens are written as their names, if they have one."""
        return b"".join(self.token_bytes(token) or self._names.get(token, "").encode() for token in tokens)

    def new_mask(self, rows: int = 1) -> NDArray[np.int32]:
        """A mask of the right width, with every bit set."""
        return np.full((rows, (self.size + 31) // 32), -1, dtype=np.int32)

    def _check(self, token: int) -> None:
        if not 0 <= token < self.size:
            raise ValueError(f"token id {token} is out of range: this vocabulary has ids 0 to {self.size - 1}")

    def __reduce__(self) -> tuple[Any, ...]:
        from functools import partial

        options = {"size": self.size, "stop_tokens": self.stop_tokens, "special_tokens": self.special_tokens}
        return partial(Vocabulary, **options, encode=self._encode, limits=self.limits), (self._tokens,)  # type: ignore[arg-type]
