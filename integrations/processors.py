"""What the logits processors share. Their hosts show them tokens and logits, and tell them nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..grammars import Vocabulary
from ..overlap.apply import apply_mask
from .follower import Follower, Ids


def vocabulary_of(tokenizer: Any, stop_tokens: Iterable[int] | None = None) -> Vocabulary:
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    return Vocabulary.from_tokenizer(tokenizer, stop_tokens=stop_tokens)


def mask_logits(logits: Any, rows: Sequence[tuple[int, Follower, Ids]]) -> None:
    """Mask each given row of `logits` in place, for its follower after that row's output."""
    if rows:
        mask = rows[0][1].matcher.vocabulary.new_mask(len(logits))
        for row, follower, output in rows:  # one at a time: the rows of a draft share a follower
            follower.follow(output)
            follower.fill_mask(mask, row)
        apply_mask(logits, mask, [row for row, _, _ in rows] if len(rows) < len(logits) else None)


class GenerateCall:
    """One call to a host that runs in its caller's thread, and shows each row as its prompt and its output.

    A row with no follower is unconstrained.
    """

    def __init__(self, prompts: Ids, followers: Sequence[Follower | None]) -> None:
        self.prompts = prompts.copy()
        self._followers = {row: follower for row, follower in enumerate(followers) if follower is not None}
        self.length = prompts.shape[1]

    def fits(self, ids: Ids) -> bool:
        """Whether `ids` has these prompts, and at most one token more than was last seen."""
        prompts = ids[:, : self.prompts.shape[1]]
        return ids.shape[1] <= self.length + 1 and np.array_equal(prompts, self.prompts)

    def follow(self, ids: Ids) -> None:
        for _, follower, output in self._rows(ids, self._followers):
            follower.follow(output)

    def resume(self, ids: Ids) -> bool:
        """Follow `ids` if they can be this call's, for a host that does not say when a new call begins."""
        if not self.fits(ids) or any(follower.error for follower in self._followers.values()):
            return False
        went_back = ids.shape[1] <= self.length
        self.follow(ids)
        # A host goes back only to replace a draft by a token sampled under our mask.
        return not (went_back and any(follower.has_strayed for follower in self._followers.values()))

    def mask(self, logits: Any, ids: Ids, rows: Iterable[int] | None = None) -> None:
        """Mask `logits` in place, or only some of its rows. A failure is raised, for the caller to catch."""
        mask_logits(logits, self._rows(ids, self._followers if rows is None else rows))
        for follower in self._followers.values():
            if follower.error is not None:
                raise follower.error

    def _rows(self, ids: Ids, rows: Iterable[int]) -> list[tuple[int, Follower, Ids]]:
        self.length, start = ids.shape[1], self.prompts.shape[1]
        return [(row, self._followers[row], ids[row, start:]) for row in rows if row in self._followers]
