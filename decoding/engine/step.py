"""The step: give the pool the last tokens, run the model while it makes their masks, sample.

    device  | forward t        | sample t | forward t+1       | sample t+1 |
    pool      accept, fill t                accept, fill t+1

A step's masks and its forward pass both need only the tokens that were sampled in the step before. The step's
thread never touches a matcher.
"""

from __future__ import annotations

import time
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from ...overlap.device import Device
from ...overlap.handover import Download
from ...overlap.lookahead import UNCONSTRAINED, Lookahead, Outcome
from .batch import Batch, Prediction, Predictions, Row, Runner
from .drafts import Drafter
from .head import PendingLogits
from .predictions import predictions_of
from .sampler import NO_TOKEN, Sampler
from .scheduler import Scheduler
from .seats import Seats
from .sequence import Sequence
from .statistics import Recorder

_MAX_ROWS_TO_WAIT_FOR = 32  # an idle accelerator waits for this many rows' forced text, to save them a pass
_STOPPED = Outcome(has_stopped=True)
_PATIENCE_SHARE = 0.25  # of a quick step's time: how long one row may keep the others waiting
_MIN_PATIENCE_SECONDS, _MAX_PATIENCE_SECONDS = 0.001, 0.05


@dataclass(slots=True)
class _Samples:
    """A step's samples, on the device and on their way from it."""

    predictions: Predictions
    tokens: torch.Tensor
    download: Download


@dataclass(eq=False)
class Engine:
    """Belongs to one thread."""

    scheduler: Scheduler
    runner: Runner
    sampler: Sampler
    lookahead: Lookahead
    device: Device
    recorder: Recorder
    stop_tokens: tuple[int, ...]
    may_run_ahead: bool
    drafter: Drafter | None = None

    _samples: _Samples | None = None
    _pending: dict[Sequence, int | None] = field(default_factory=dict)
    """Tokens that have yet to join their texts, with what follows from them. None stands for a start."""
    _by_slot: dict[int, Sequence] = field(default_factory=dict)
    _sampled_at: float = 0.0
    _step_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=8))

    def __post_init__(self) -> None:
        self.seats = Seats(self.scheduler.max_sequences)

    @property
    def is_idle(self) -> bool:
        return not (self.seats or self._samples)

    def add(self, sequence: Sequence) -> None:
        self.seats.add(sequence)
        if sequence.is_done:
            self._retire(sequence)

    def abort(self, sequence: Sequence, error: Exception) -> None:
        """A sequence that has yet to be added ends as soon as it is."""
        if not sequence.is_retired:
            sequence.text.fail(error)
            if sequence in self.seats:
                self._retire(sequence)

    def step(self) -> None:
        # What to compute next cannot be planned while guesses are open.
        is_guessing = self.drafter is not None and self.drafter.has_guesses
        last = self._samples if self.may_run_ahead and not is_guessing else None
        if last is None or (len(last.predictions.slots) <= _MAX_ROWS_TO_WAIT_FOR and last.download.is_ready):
            self._step_in_turn()
        else:
            self._step_ahead(last)

    def _step_in_turn(self) -> None:
        """The last tokens are on the host, so the text that they force joins this forward pass."""
        sampled = self._receive_samples()
        self._submit(sampled, list(sampled.values()))
        self._receive_texts()
        batch = self.scheduler.next_batch(self.lookahead.late, {})
        logits = self._forward(batch, self.drafter)  # the pool fills the masks meanwhile
        self._receive_masks()
        self._sample(batch, logits)
        if not batch.rows and self.lookahead.late:
            with self.recorder.waiting_for("a late row", self.lookahead):
                self.lookahead.wait_for_a_late_row()

    def _step_ahead(self, last: _Samples) -> None:
        """The device is still at the last step, so this one is queued behind it, on tokens as yet unseen.

        A stop or a forced run is then found one step late, and that row's extra logits go unused.
        """
        unseen = last.predictions.sampled()
        self._submit(unseen, last.download)
        batch = self.scheduler.next_batch(self.lookahead.late, unseen)
        batch.sampled = last.tokens
        logits = self._forward(batch, None)  # the pool accepts, jumps and fills meanwhile
        self.lookahead.cut_forced_texts()
        self._receive_samples()
        self._receive_texts()
        self._receive_masks()
        self._sample(batch, logits)

    def _submit(self, sampled: dict[Sequence, int], tokens: Download | list[int]) -> None:
        """The step's one call to the pool: the sequences that have sampled, and those that now get a seat."""
        sources = sampled.values() if isinstance(tokens, Download) else range(len(tokens))
        rows = dict(zip([sequence.slot for sequence in sampled], sources, strict=True))
        while (sequence := self.seats.next_in_line()) is not None and self._seat(sequence):
            rows[sequence.slot] = -1
        rows.pop(UNCONSTRAINED, None)
        self.lookahead.submit(list(rows), list(rows.values()), tokens)

    def _seat(self, sequence: Sequence) -> bool:
        if sequence.matcher is not None:
            closes = sequence.sampling.at_limit == "close"
            slot = self.lookahead.open(sequence.matcher, jumps=sequence.jumps, closes=closes)
            if slot is None:
                return False
            sequence.matcher, sequence.slot, self._by_slot[slot] = None, slot, sequence
            self._pending[sequence] = None
        self.seats.seat(sequence)
        self.scheduler.add(sequence)
        return True

    def _forward(self, batch: Batch, drafter: Drafter | None) -> torch.Tensor | PendingLogits | None:
        if not batch.rows:
            return None
        batch.may_leave_head = True
        try:
            if drafter is not None:
                drafter.propose(batch)
            start = time.monotonic_ns()
            logits = self.runner.forward(batch)
        except Exception as error:
            self._recover(batch, error)
            return None
        end = time.monotonic_ns()
        self.recorder.steps += 1
        self.recorder.span("forward", start, end, sequences=len(batch.rows))
        self._step_seconds.append((end - start) / 1e9)
        patience = _PATIENCE_SHARE * min(self._step_seconds)
        self.lookahead.patience_seconds = min(max(patience, _MIN_PATIENCE_SECONDS), _MAX_PATIENCE_SECONDS)
        return logits

    def _sample(self, batch: Batch, logits: torch.Tensor | PendingLogits | None) -> None:
        start = time.monotonic_ns()
        if logits is None or not (predictions := predictions_of(batch.rows, self.lookahead)).slots:
            return
        highest = max(predictions.slots)
        try:
            with nullcontext() if highest == UNCONSTRAINED else self.lookahead.masks(highest) as masks:
                tokens, scores = self.sampler.sample(logits, predictions, masks)
        except Exception as error:
            return self._recover(batch, error)
        self._samples = _Samples(predictions, tokens, Download(self.device, [tokens, *scores]))
        self.recorder.span("sample", start, time.monotonic_ns())

    def _receive_samples(self) -> dict[Sequence, int]:
        """Wait for the samples in flight. Returns each sequence's new token, after any right guesses."""
        samples, self._samples = self._samples, None
        if samples is None:
            return {}
        start = time.monotonic_ns()
        tokens, *scores = (array.tolist() for array in samples.download.wait())
        self.recorder.span("wait for tokens", start, time.monotonic_ns())
        predictions, self._sampled_at = samples.predictions, time.perf_counter()
        sampled = {
            sequence: tokens[at] for sequence, at in predictions.plain.items() if not sequence.is_retired
        }
        self._receive_others(predictions.others, tokens, scores, sampled)
        if NO_TOKEN in tokens:
            for sequence in [sequence for sequence, token in sampled.items() if token == NO_TOKEN]:
                del sampled[sequence]
                self._recompute_or_fail(sequence)
        if self.drafter is not None:
            self.drafter.discard_guesses()
        self.recorder.time_tokens(sampled, self._sampled_at)
        self._pending |= sampled
        return sampled

    def _receive_others(
        self,
        predictions: dict[int, Prediction],
        tokens: list[int],
        scores: list[Any],
        sampled: dict[Sequence, int],
    ) -> None:
        """Keep scores and accept right guesses. Each sequence's last sample goes into `sampled`."""
        scored = zip(*scores, strict=True)
        broken: dict[Sequence, None] = {}
        for at, prediction in predictions.items():
            row, sequence, token = prediction.row, prediction.row.sequence, tokens[at]
            score = () if sequence.scores is None else next(scored)
            if sequence.is_retired or prediction.position > len(sequence.text.tokens):
                continue
            if token == NO_TOKEN:
                broken[sequence] = None
                continue
            if sequence.scores is not None:
                sequence.scores.keep(prediction.position, *score)
                if sequence.is_done:
                    self._retire(sequence)
            if prediction.known >= 0 or sequence.text.ending is not None:
                continue
            if row.guesses and row.guesses[0].token == token:
                self._accept_guess(row)
            else:
                sampled[sequence] = token
        for sequence in broken:
            self._recompute_or_fail(sequence)
            if sequence.is_retired:
                sampled.pop(sequence, None)

    def _accept_guess(self, row: Row) -> None:
        """The pool has been there already, and the model has computed it."""
        sequence, guess, row.guesses = row.sequence, row.guesses[0], row.guesses[1:]
        if guess.slot != UNCONSTRAINED:
            self.lookahead.close(sequence.slot)
            self._by_slot[guess.slot] = self._by_slot.pop(sequence.slot)
            sequence.slot = guess.slot
        self.recorder.accepted_draft_tokens += 1
        self.recorder.time_tokens([sequence], self._sampled_at)
        sequence.table.num_computed += 1 + len(guess.outcome.forced if guess.outcome else ())
        self._add_to_text(sequence, guess.token, guess.outcome)

    def _receive_texts(self) -> None:
        if self._by_slot:
            with self.recorder.waiting_for("texts", self.lookahead):
                self.lookahead.wait_for_texts()
        self._add_pending()

    def _receive_masks(self) -> None:
        if self._by_slot:
            with self.recorder.waiting_for("masks", self.lookahead):
                self.lookahead.wait_for_masks()
        self._add_pending()

    def _add_pending(self) -> None:
        outcomes, late = self.lookahead.outcomes, self.lookahead.late
        eventful, unusual = late | outcomes.keys(), (None, *self.stop_tokens)
        pending, self._pending = self._pending, {}
        for sequence, token in pending.items():
            text, slot = sequence.text, sequence.slot
            is_uneventful = (
                slot not in eventful and token not in unusual and len(text.tokens) < text.quiet_until
            )
            if is_uneventful and sequence.is_plain and sequence.on_tokens is None:
                text.tokens.append(token)  # type: ignore[arg-type]  # nearly every token, so it is spared the rest
            elif slot in late:
                self._pending[sequence] = token
            elif slot == UNCONSTRAINED:
                self._add_to_text(sequence, token, _STOPPED if token in self.stop_tokens else None)
            else:
                self._add_to_text(sequence, token, outcomes.pop(slot, None))
        for slot in [slot for slot in outcomes if slot in self._by_slot]:  # masks that hit a limit
            self._add_to_text(self._by_slot[slot], None, outcomes.pop(slot))

    def _add_to_text(self, sequence: Sequence, token: int | None, outcome: Outcome | None) -> None:
        text = sequence.text
        start = len(text.tokens)
        text.add(token, outcome)
        if sequence.scores is not None:
            sequence.scores.note(text, start)
        if text.ending is None:
            if sequence.on_tokens is not None and token is not None:
                sequence.on_tokens(len(text.tokens))
        elif sequence.is_done:
            self._retire(sequence)

    def _recompute_or_fail(self, sequence: Sequence) -> None:
        """A NaN spreads through a chunk to its earlier positions, so shared pages may have brought it."""
        table = sequence.table
        self.scheduler.pages.withdraw(table)
        if table.has_reused and table.may_reuse:
            table.may_reuse = False
            if table.pages:
                self.scheduler.preempt(sequence)
        else:
            cause = "the model's logits have a NaN or no finite value for an allowed token"
            self.abort(sequence, FloatingPointError(f"{cause}: in float16, try bfloat16 or float32"))

    def _recover(self, batch: Batch, error: Exception) -> None:
        """Run a step that raised again in halves, until it passes or one sequence is left to fail."""
        self.scheduler.restart(len(batch.rows) // 2 or None)
        if self.drafter is not None:
            self.drafter.discard_guesses()
        if len(batch.rows) == 1:
            self.abort(batch.rows[0].sequence, error)

    def _retire(self, sequence: Sequence) -> None:
        sequence.is_retired = True
        self.lookahead.close(sequence.slot)
        self._by_slot.pop(sequence.slot, None)
        self._pending.pop(sequence, None)
        sequence.matcher, sequence.slot = None, UNCONSTRAINED
        self.seats.remove(sequence)
        self.scheduler.remove(sequence)
        self.recorder.count(sequence)
        if sequence.on_finish is not None:
            sequence.on_finish(sequence)
