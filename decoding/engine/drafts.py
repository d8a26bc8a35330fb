"""Guessing the next few tokens, so that one step can check them all.

A guess is kept only if it is the token that the sampler draws at its position anyway. So speculation changes
neither the distribution nor, for a given seed, the tokens. The pool takes each guess on a copy of the
matcher, so the text that a guess forces rides along with it, and only the places of a choice need logits.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...grammars import Vocabulary
from ...overlap.lookahead import UNCONSTRAINED, Lookahead
from .batch import Batch, Guess, Prediction, Predictions, Row, Runner
from .costs import StepCosts
from .hunches import CONTEXT_TOKENS, Habits, Hunch, Record, Source
from .sampler import NO_TOKEN, Sampler
from .scheduler import Scheduler
from .sequence import Sequence
from .statistics import Recorder

_MAX_MATCH = 4
_MAX_LOOKBACK = 8192
MAX_THRIFTY_ROWS = 32  # in a larger batch, a row's share of a pass is worth less than looking for a guess
_LOGITS_TOKENS = 0.3  # what a row of logits costs, with its sample


@dataclass(eq=False)
class Drafter:
    """Makes up to `max_guesses` guesses for a row, one round at a time. Subclasses say which."""

    scheduler: Scheduler
    lookahead: Lookahead
    recorder: Recorder
    stop_tokens: tuple[int, ...]
    max_guesses: int
    _guessed: dict[int, Row] = field(default_factory=dict, init=False)

    @property
    def has_guesses(self) -> bool:
        return bool(self._guessed)

    def propose(self, batch: Batch) -> None:
        raise NotImplementedError

    def discard_guesses(self) -> None:
        """Give up the slots of the guesses that have not been accepted."""
        for row in self._guessed.values():
            for guess in row.guesses:
                self.lookahead.close(guess.slot)
        self._guessed.clear()

    def _rows_to_guess_for(self, batch: Batch) -> list[Row]:
        return [row for row in batch.rows if row.end == len(row.sequence.text.tokens)]

    def _is_worthwhile(self, row: Row, num_tokens: int) -> bool:
        """Whether to compute a guess that, with what it forces, has this many tokens."""
        return True

    def _guess(self, proposals: list[tuple[Row, int]]) -> list[Row]:
        """Add each token to its row, if the grammar allows it. Returns the rows that took theirs."""
        lookahead = self.lookahead
        trials = []
        for row, token in proposals:
            slot = _last_slot(row)
            if token in self.stop_tokens or slot in lookahead.late or slot in lookahead.outcomes:
                continue
            branch = UNCONSTRAINED if slot == UNCONSTRAINED else lookahead.branch(slot)
            if branch is not None:
                trials.append((row, Guess(row.end, token, None, branch)))
        if asked := [guess for _, guess in trials if guess.slot != UNCONSTRAINED]:
            tokens = [guess.token for guess in asked]
            lookahead.submit([guess.slot for guess in asked], list(range(len(asked))), tokens)
            lookahead.wait_for_texts()
        return [row for row, guess in trials if self._extend(row, guess)]

    def _extend(self, row: Row, guess: Guess) -> bool:
        outcome = guess.outcome = self.lookahead.outcomes.pop(guess.slot, None)
        run = (guess.token, *(outcome.forced if outcome else ()))
        # After a guess that would end the text, there is nothing to compute.
        if (
            guess.slot in self.lookahead.late
            or (outcome is not None and (outcome.error is not None or outcome.must_stop))
            or row.end + len(run) >= row.sequence.text.max_length
            or not self._is_worthwhile(row, len(run))
            or not self.scheduler.make_room(row, len(run))
        ):
            self.lookahead.close(guess.slot)
            return False
        is_scored = row.sequence.scores is not None
        row.wanted += range(row.end if is_scored else row.end + len(run) - 1, row.end + len(run))
        row.end += len(run)
        row.draft += run
        row.guesses += (guess,)
        self._guessed[id(row)] = row
        self.recorder.drafted_tokens += 1
        return True


class _Choice(NamedTuple):
    """A place where a token is to be sampled."""

    position: int
    context: tuple[int, ...]
    hunches: list[Hunch]
    chance: float
    """That the best hunch is right, and the row's guesses before it."""


@dataclass(eq=False)
class ThriftyDrafter(Drafter):
    """Guesses in constrained answers, where the pass that it may save is worth the tokens that it may waste.

    It learns from every choice, guessed or not, so it backs off and comes back at no cost to the model.
    """

    vocabulary: Vocabulary
    costs: StepCosts = field(default_factory=StepCosts)

    def __post_init__(self) -> None:
        self._habits, self._record = Habits(), Record()
        self._sources: WeakKeyDictionary[Sequence, Source] = WeakKeyDictionary()
        self._choices: dict[Sequence, list[_Choice]] = {}
        self._saving = 0.0  # by a right guess, in tokens
        self._step: tuple[int, float, float] | None = None  # its number, its tokens and its start

    def propose(self, batch: Batch) -> None:
        self._learn()
        start = time.perf_counter()
        if len(batch.rows) <= MAX_THRIFTY_ROWS:
            self._saving = self.costs.tokens_per_pass / len(batch.rows)
            rows = [row for row in self._rows_to_guess_for(batch) if row.sequence.slot != UNCONSTRAINED]
            while rows:
                guessed = [(row, self._best_guess(row)) for row in rows]
                rows = self._guess([(row, token) for row, token in guessed if token >= 0])
        size = sum(row.end - row.start + _LOGITS_TOKENS * len(row.wanted) for row in batch.rows)
        self._step = self.recorder.steps + 1, size, start

    def discard_guesses(self) -> None:
        super().discard_guesses()
        step, self._step = self._step, None
        if step is not None and step[0] == self.recorder.steps:  # or a later step has been launched since
            self.costs.add(step[1], time.perf_counter() - step[2])

    def _best_guess(self, row: Row) -> int:
        """Notes the choice at the row's end. Returns -1 if no token is worth trying there."""
        sequence, text = row.sequence, row.sequence.text
        if (source := self._sources.get(sequence)) is None:
            source = self._sources[sequence] = Source(text.tokens[: text.num_prompt], self.vocabulary)
        context = (*text.tokens[-CONTEXT_TOKENS:], *row.draft)[-CONTEXT_TOKENS:]
        hunches = [*self._habits.hunches(sequence.sampling.cache_salt, context), *source.hunches(context)]
        chance, token = max(((self._record.chance(it), it.token) for it in hunches), default=(0.0, -1))
        choices = self._choices.setdefault(sequence, [])
        choices.append(_Choice(row.end, context, hunches, chance * (choices[-1].chance if choices else 1)))
        return token if len(row.guesses) < self.max_guesses and self._is_worthwhile(row, 1) else -1

    def _is_worthwhile(self, row: Row, num_tokens: int) -> bool:
        chance = self._choices[row.sequence][-1].chance
        scoring = 0 if row.sequence.scores is None else (num_tokens - 1) * _LOGITS_TOKENS
        return chance * self._saving > (1 - chance) * (num_tokens + _LOGITS_TOKENS) + scoring

    def _learn(self) -> None:
        """From the last step's choices, as far as the texts have come by the way that was guessed."""
        for sequence, choices in self._choices.items():
            tokens = sequence.text.tokens
            for position, context, hunches, _ in choices:
                if position >= len(tokens) or (*tokens[position - len(context) : position],) != context:
                    break
                self._habits.learn(sequence.sampling.cache_salt, context, tokens[position])
                for hunch in hunches:
                    self._record.learn(hunch, tokens[position])
        self._choices.clear()


class PromptLookup(Drafter):
    """Guesses that the last few tokens go on as they did when they last occurred."""

    def propose(self, batch: Batch) -> None:
        rows = self._rows_to_guess_for(batch)
        for _ in range(self.max_guesses):
            guessed = [
                (row, _continuation([*row.sequence.text.tokens[-_MAX_LOOKBACK:], *row.draft])) for row in rows
            ]
            rows = self._guess([(row, token) for row, token in guessed if token >= 0])


@dataclass(eq=False)
class DraftModel(Drafter):
    """Guesses with a smaller model under the same masks. Its KV cache has the main model's block tables.

    It draws with the same noise as the main one, so the two agree far more often than independent samples
    would.
    """

    runner: Runner
    sampler: Sampler

    def propose(self, batch: Batch) -> None:
        rows = self._rows_to_guess_for(batch)
        guessing = {row.sequence for row in rows}
        # Every token that the main model computes is computed here too, so a shared page is whole in both.
        feed = [
            Row(it.sequence, it.start, it.end, [it.end - 1] * (it.sequence in guessing)) for it in batch.rows
        ]
        logits = self.runner.forward(Batch(feed, batch.copies))
        for count in range(1, self.max_guesses + 1):
            if not rows:
                return
            self.lookahead.wait_for_masks()
            predictions = Predictions()
            for row in rows:
                predictions.add(_last_slot(row), Prediction(row, row.end))
            with self.lookahead.masks(max(predictions.slots)) as masks:
                tokens = self.sampler.sample(logits, predictions, masks).tokens.tolist()
            rows = self._guess([pair for pair in zip(rows, tokens, strict=True) if pair[1] != NO_TOKEN])
            if rows:
                logits = self.runner.forward(
                    Batch([_last_run(row, count < self.max_guesses) for row in rows])
                )


def _last_slot(row: Row) -> int:
    return row.guesses[-1].slot if row.guesses else row.sequence.slot


def _last_run(row: Row, wants_logits: bool) -> Row:
    start = row.guesses[-1].position
    return Row(row.sequence, start, row.end, [row.end - 1] * wants_logits, draft=row.draft[start - row.end :])


def _continuation(tokens: list[int]) -> int:
    """What followed the latest of the longest earlier matches of the last two or more `tokens`, or -1."""
    text = np.array(tokens)
    ends = np.flatnonzero(text[:-1] == text[-1])
    best = None
    for length in range(2, _MAX_MATCH + 1):
        ends = ends[ends >= length - 1]
        if len(ends):
            ends = ends[text[ends - length + 1] == text[-length]]
        if len(ends):
            best = int(ends[-1])
    return -1 if best is None else tokens[best + 1]
