"""Matchers for hosts that never say "accept this token", and only show all the tokens so far at each step.

A follower takes back whatever the host has dropped and accepts the rest, so beams, drafts and retries
need no code of their own. Tokens that leave the grammar are allowed nothing but a stop token after them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..grammars import CompiledGrammar
from .common import Mask, allow_only

Ids: TypeAlias = NDArray[np.integer[Any]]


class Follower:
    """One output sequence."""

    def __init__(self, compiled: CompiledGrammar, stop_tokens: Iterable[int] | None = None) -> None:
        self.stop_tokens = compiled.vocabulary.stop_tokens if stop_tokens is None else tuple(stop_tokens)
        if not self.stop_tokens:
            raise ValueError("the tokenizer has no end-of-sequence token: pass stop_tokens=[...]")
        self.matcher = compiled.matcher(stop_tokens=self.stop_tokens)
        self._output: Ids = np.empty(0, dtype=np.int64)

    @property
    def strayed(self) -> bool:
        """Whether the output holds a token that was not allowed. Padding after a stop token is not one."""
        return self.matcher.num_tokens < len(self._output) and not self.matcher.is_stopped

    def follow(self, output: Ids) -> None:
        matcher = self.matcher
        shared = min(matcher.num_tokens, len(output))
        differences = np.flatnonzero(self._output[:shared] != output[:shared])
        if len(differences):
            shared = int(differences[0])
        matcher.rollback(matcher.num_tokens - shared)
        self._output = output.copy()  # hosts reuse their buffers
        for token in output[shared:].tolist():
            if matcher.is_stopped or not 0 <= token < matcher.vocabulary.size or not matcher.accept(token):
                break

    def fill_mask(self, mask: Mask, row: int = 0) -> None:
        if self.strayed:
            allow_only(self.stop_tokens, mask, row)
        else:
            self.matcher.fill_mask(mask, row)


class Generation:
    """The rows of one call to a host, which shows each as its prompt and then its output.

    A row with no follower is unconstrained.
    """

    def __init__(self, prompts: Ids, followers: Sequence[Follower | None]) -> None:
        self.prompts = prompts.copy()
        self.followers = followers
        self.length = prompts.shape[1]

    def fits(self, ids: Ids) -> bool:
        """Whether `ids` has these prompts, and at most one token more than was last seen."""
        return ids.shape[1] <= self.length + 1 and np.array_equal(
            ids[:, : self.prompts.shape[1]], self.prompts
        )

    def follow(self, ids: Ids) -> None:
        self.length = ids.shape[1]
        for follower, output in zip(self.followers, ids[:, self.prompts.shape[1] :], strict=True):
            if follower is not None:
                follower.follow(output)

    def resume(self, ids: Ids) -> bool:
        """Follow `ids` if they can be this call's, for a host that does not say when a new call begins."""
        if not self.fits(ids):
            return False
        went_back = ids.shape[1] <= self.length
        self.follow(ids)
        # A host goes back only to replace a draft by a token sampled under our mask.
        return not (went_back and any(follower and follower.strayed for follower in self.followers))

    def fill_masks(self, mask: Mask) -> None:
        for row, follower in enumerate(self.followers):
            if follower is None:
                mask[row] = -1
            else:
                follower.fill_mask(mask, row)
