"""A matcher that keeps up with the tokens of one of a host's sequences, and never raises in the host's step.

Some hosts say what happened: `accept`, `rollback`. Others only show all the output so far, and `follow` works
out the difference, so beams, drafts and retries need no code of their own. Either way the next mask starts on
the pool as soon as the tokens before it are known.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..grammars import CompiledGrammar, MatcherError
from ..overlap.pool import MaskPool
from .failures import log_failure

Mask: TypeAlias = NDArray[np.int32]
Ids: TypeAlias = NDArray[np.integer[Any]]

# Slow masks have been started already, so a fill mostly copies. Waking threads pays only for many copies.
_MIN_PARALLEL_ROWS = 128
_SERIAL = MaskPool(0)
_shared_pool = functools.cache(MaskPool)


class Follower:
    __slots__ = ("_output", "_prefetch", "error", "has_strayed", "is_stopped", "matcher", "stop_tokens")

    def __init__(self, compiled: CompiledGrammar, stop_tokens: Iterable[int] | None = None) -> None:
        self.stop_tokens = frozenset(() if stop_tokens is None else stop_tokens)
        self.stop_tokens = self.stop_tokens or frozenset(compiled.vocabulary.stop_tokens)
        if not self.stop_tokens:
            raise ValueError("the tokenizer has no end-of-sequence token: pass stop_tokens=[...]")
        self.matcher = compiled.matcher(stop_tokens=sorted(self.stop_tokens))
        self.is_stopped = False  # hosts ask several times a step, so it is kept on this side
        self.has_strayed = False
        """Whether the output last followed has a forbidden token. Only a stop is allowed until it is gone."""
        self.error: BaseException | None = None
        self._output: Ids = np.empty(0, dtype=np.int64)
        self._prefetch = _shared_pool().prefetch
        self._advance((), True)

    def accept(self, tokens: Sequence[int]) -> bool:
        """Advance by all of `tokens`, or by none. Those after a stop token are ignored."""
        if len(tokens) == 1 and (token := tokens[0]) not in self.stop_tokens and self.error is None:
            # Nearly every call of a server. The general path below takes a third longer.
            try:
                if self.is_stopped or not self.matcher.accept(token):
                    return self.is_stopped
                self._prefetch(self.matcher)
                return True
            except ValueError:  # an id out of range
                return False
            except MatcherError as error:
                self.fail(error)
                return False
        accepted = self._advance(tokens, True)
        if accepted < len(tokens) and not self.is_stopped:
            self.rollback(accepted)
            return False
        return True

    def validate(self, tokens: Sequence[int]) -> int:
        """How many of `tokens` could be accepted, up to the first stop token. Does not advance."""
        accepted = self._advance(tokens, False)
        self.rollback(accepted)
        return accepted

    def rollback(self, num_tokens: int) -> None:
        if num_tokens and self.error is None:
            self.is_stopped = False
            try:
                self.matcher.rollback(num_tokens)
            except MatcherError as error:
                self.fail(error)

    def follow(self, output: Ids) -> None:
        """Take back what the host has dropped from its output, and accept the rest."""
        held = self.matcher.num_tokens
        kept = min(held, len(output), len(self._output))
        differences = np.flatnonzero(self._output[:kept] != output[:kept])
        if len(differences):
            kept = int(differences[0])
        self.rollback(held - kept)
        self._output = output.copy()  # hosts reuse their buffers
        accepted = self._advance(output[kept:].tolist(), True)
        self.has_strayed = kept + accepted < len(output) and not self.is_stopped

    def fill_mask(self, mask: Mask, row: int = 0) -> None:
        if self.error is None and not self.has_strayed:
            try:
                return self.matcher.fill_mask(mask, row)
            except MatcherError as error:
                self.fail(error)
        words = mask[row].view(np.uint32)
        words[:] = 0
        for token in self.stop_tokens:
            words[token >> 5] |= np.uint32(1 << (token & 31))

    def fail(self, error: BaseException) -> None:
        """End this sequence, as `failures` describes."""
        if self.error is None:
            log_failure(error)
            self.error = error
            self.is_stopped = False

    def _advance(self, tokens: Sequence[int], start_mask: bool) -> int:
        if self.is_stopped or self.error is not None:
            return 0
        accepted, matcher = 0, self.matcher
        try:
            for token in tokens:
                # An id may be out of range, such as the -1 that pads a draft.
                if not (0 <= token < matcher.vocabulary.size and matcher.accept(token)):
                    break
                accepted += 1
                if token in self.stop_tokens:
                    self.is_stopped = True
                    break
            else:
                if start_mask:
                    self._prefetch(matcher)
        except MatcherError as error:
            self.fail(error)
        return accepted


def fill_masks(followers: Sequence[Follower], mask: Mask, rows: Sequence[int] | None = None) -> None:
    """Fill row `rows[i]` (by default i) from `followers[i]`, in one call to the pool."""
    pool = _shared_pool() if len(followers) >= _MIN_PARALLEL_ROWS else _SERIAL
    failures = pool.submit([follower.matcher for follower in followers], mask, rows=rows).wait()
    for index, error in failures.items():
        followers[index].fail(error)
    for index, follower in enumerate(followers):
        if follower.error is not None or follower.has_strayed:
            follower.fill_mask(mask, index if rows is None else rows[index])
