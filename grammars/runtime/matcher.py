"""One sequence's place in a grammar.

An ordinary token is allowed exactly when the output so far plus its bytes can still grow into a text of
the grammar; a stop token, exactly when the output already is one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any, Protocol

from ..vocab import Vocabulary
from .forcing import cut_after, spell

# How far, in tokens, a cut is taken to depend on its neighbours. The pool's own jump has the same number.
_CONTEXT_TOKENS = 4


class FillMask(Protocol):
    def __call__(self, mask: Any, row: int = 0) -> None: ...


class Accept(Protocol):
    def __call__(self, token: int) -> bool: ...


class Cursor(Protocol):
    """What a backend provides for one sequence."""

    def fill_mask(self, mask: Any, row: int = 0) -> None: ...
    def accept(self, token: int) -> bool: ...
    def rollback(self, num_tokens: int) -> None: ...
    def fork(self) -> Cursor: ...
    def is_complete(self) -> bool: ...
    def is_stopped(self) -> bool: ...
    def num_tokens(self) -> int: ...
    def last_tokens(self, count: int) -> list[int]: ...
    def forced_bytes(self) -> bytes: ...
    def can_span(self, prefix: bytes, start: int) -> bool:
        """Whether, after `prefix[:start]`, an allowed token covers `prefix[start:]` and goes on."""

    def completion(self) -> list[bytes | int]:
        """A short way to a complete text: runs of bytes, and tokens that must come by id."""


class Matcher:
    """Made by `CompiledGrammar.matcher()`. Belongs to one sequence."""

    # The two hot calls are the cursor's own bound methods, which saves a Python frame on each.
    fill_mask: FillMask
    """Write the allowed tokens over one row of a 2-D int32 NumPy array or CPU tensor.

    Token t is bit t % 32 of word t // 32. Once stopped, only the stop tokens are allowed.
    """
    accept: Accept
    """Advance by a token. False, and no change, if the token is not allowed."""

    skips_first_space: bool
    """Whether the output may begin with one space that is no part of the text, as SentencePiece's does."""

    __slots__ = ("__weakref__", "accept", "cursor", "fill_mask", "skips_first_space", "vocabulary")

    def __init__(self, cursor: Cursor, vocabulary: Vocabulary, skips_first_space: bool = False) -> None:
        self.skips_first_space = skips_first_space
        self.cursor = cursor
        self.vocabulary = vocabulary
        self.fill_mask = cursor.fill_mask
        self.accept = cursor.accept

    @property
    def is_complete(self) -> bool:
        """Whether a stop token is allowed here."""
        return self.cursor.is_complete()

    @property
    def is_stopped(self) -> bool:
        """Whether a stop token has been accepted."""
        return self.cursor.is_stopped()

    @property
    def num_tokens(self) -> int:
        """Tokens accepted so far, stop tokens included."""
        return self.cursor.num_tokens()

    def accept_all(self, tokens: Sequence[int]) -> bool:
        """Advance by all of `tokens`, or by none of them."""
        accepted = self._advance(tokens)
        if accepted < len(tokens):
            self.cursor.rollback(accepted)
        return accepted == len(tokens)

    def validate(self, tokens: Sequence[int]) -> int:
        """How many of `tokens` could be accepted in turn. Does not advance."""
        accepted = self._advance(tokens)
        self.cursor.rollback(accepted)
        return accepted

    def fill_draft_masks(self, mask: Any, draft: Sequence[int], row: int = 0) -> int:
        """Fill `len(draft) + 1` rows from `row`: the mask before each draft token, and after the last.

        Returns how many draft tokens are allowed; later rows repeat the last real mask. Does not advance.
        """
        accepted = 0
        try:
            self.fill_mask(mask, row)
            for index, token in enumerate(draft):
                if accepted == index and self.accept(token):
                    accepted += 1
                self.fill_mask(mask, row + index + 1)
        finally:
            self.cursor.rollback(accepted)
        return accepted

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` accepted tokens."""
        self.cursor.rollback(n)

    def reset(self) -> None:
        self.cursor.rollback(self.cursor.num_tokens())

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        return Matcher(self.cursor.fork(), self.vocabulary, self.skips_first_space)

    def forced_tokens(self) -> list[int]:
        """The tokens of the text that must come next, as the tokenizer would cut it. Does not advance.

        The last ones are held back where an allowed token could span further. Empty without an encoder.
        """
        vocabulary, cursor = self.vocabulary, self.cursor
        if vocabulary.encode is None or not (forced := cursor.forced_bytes()):
            return []
        pieces = takewhile(bool, map(vocabulary.token_bytes, reversed(cursor.last_tokens(_CONTEXT_TOKENS))))
        tokens = cut_after(b"".join(reversed(list(pieces))), forced, vocabulary)
        ends = [0, *accumulate(len(vocabulary.token_bytes(token)) for token in tokens)]
        first = ends[max(0, len(tokens) - _CONTEXT_TOKENS)]
        settled = next(
            (start for start in range(first, ends[-1]) if cursor.can_span(forced, start)), ends[-1]
        )
        kept = [token for token, end in zip(tokens, ends[1:], strict=True) if end <= settled]
        return kept[: self.validate(kept)]

    def closing_tokens(self) -> list[int]:
        """A short run of tokens after which the text is complete. Does not advance."""
        return [] if self.is_stopped or self.is_complete else spell(self.cursor.completion(), self.vocabulary)

    def _advance(self, tokens: Sequence[int]) -> int:
        accepted = 0
        try:
            for token in tokens:
                if not self.accept(token):
                    break
                accepted += 1
        except BaseException:
            self.cursor.rollback(accepted)
            raise
        return accepted
