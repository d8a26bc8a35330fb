"""Guessing the next few tokens, so that one step can check them all.

A guess is kept only if it is the token that the sampler draws at its position anyway. So speculation changes
neither the distribution nor, for a given seed, the tokens. A draft model draws with the same noise as the
main one, which makes the two agree far more often than independent samples would.
"""

from __future__ import annotations

import numpy as np

from .masks import Masker
from .paged import PagedRunner
from .sampler import NO_TOKEN, Sampler
from .scheduler import Row
from .sequence import Draw
from .statistics import Recorder

_MAX_MATCH = 4
_MAX_LOOKBACK = 8192


class PromptLookup:
    """Guesses that the last few tokens go on as they did when they last occurred."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def propose(self, rows: list[Row]) -> None:
        for row in _with_room(rows):
            sequence = row.sequence
            vocabulary = sequence.vocabulary
            draft = []
            for token in _continuation(sequence.tokens[-_MAX_LOOKBACK:], row.draft_room):
                if token >= vocabulary.size or token in vocabulary.stop_tokens:
                    break
                draft.append(token)
            if draft and sequence.matcher is not None:
                draft = draft[: sequence.matcher.validate(draft)]
            for token in draft:
                row.guess(token)
            self._recorder.drafted_tokens += len(row.draft)


class DraftModel:
    """Guesses with a smaller model under the same masks. Its KV cache has the main model's block tables."""

    def __init__(self, runner: PagedRunner, sampler: Sampler, masker: Masker, recorder: Recorder) -> None:
        self._runner = runner
        self._sampler = sampler
        self._masker = masker
        self._recorder = recorder

    def propose(self, rows: list[Row]) -> None:
        guessing = _with_room(rows)
        chosen = {row.sequence for row in guessing}
        # Every token that the main model computes is computed here too, so a shared page is whole in both.
        feed = [Row(row.sequence, row.start, row.end, int(row.sequence in chosen)) for row in rows]
        while feed:
            draws = [Draw(row.sequence, row.end, row.draft) for row in guessing]
            masks = self._masker.start(draws)
            logits = self._runner.forward(feed, None)
            if not draws:
                return
            with self._masker.ready(masks) as mask:
                tokens = self._sampler.sample(logits, draws, mask).tokens.tolist()
            feed, asked, guessing = [], guessing, []
            for row, token in zip(asked, tokens, strict=True):
                sequence = row.sequence
                if token == NO_TOKEN or token in sequence.vocabulary.stop_tokens or sequence.ending:
                    continue
                row.guess(token)
                self._recorder.drafted_tokens += 1
                goes_on = len(row.draft) < row.draft_room
                feed.append(Row(sequence, row.end - 1, row.end, int(goes_on), draft=(token,)))
                if goes_on:
                    guessing.append(row)


def _with_room(rows: list[Row]) -> list[Row]:
    """The rows to guess for, their matchers caught up."""
    for row in rows:
        if row.draft_room:
            try:
                row.sequence.catch_up()
            except Exception as error:
                row.sequence.fail(error)
    return [row for row in rows if row.draft_room and row.sequence.ending is None]


def _continuation(tokens: list[int], count: int) -> list[int]:
    """What followed the latest of the longest earlier matches of the last two or more `tokens`."""
    text = np.array(tokens)
    ends = np.flatnonzero(text[:-1] == text[-1])
    best = None
    for length in range(2, _MAX_MATCH + 1):
        ends = ends[ends >= length - 1]
        if len(ends):
            ends = ends[text[ends - length + 1] == text[-length]]
        if len(ends):
            best = int(ends[-1])
    return [] if best is None else tokens[best + 1 : best + 1 + count]
