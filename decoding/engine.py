"""The step: schedule, run the model while the pool makes masks, sample.

A step's masks and its forward pass both need only the tokens sampled in the step before, so they run side by
side. On an asynchronous device the forward pass is launched before the host has seen those tokens, from their
copy on the device. A stop or a forced run is then found one step late, and that row's extra sample is
dropped.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Protocol

import torch

from ..overlap.device import Device
from ..overlap.handover import Download
from .masks import Masker, PendingMasks
from .results import TokenLogprob
from .sampler import NO_TOKEN, Sampler
from .scheduler import Row, Scheduler
from .sequence import Draw, Sequence
from .statistics import Recorder


class Runner(Protocol):
    is_paged: bool

    def forward(self, rows: list[Row], sampled: torch.Tensor | None) -> torch.Tensor:
        """The wanted logits of each row in turn. `sampled` is what `Row.source` points into."""


class Drafter(Protocol):
    def propose(self, rows: list[Row]) -> None:
        """Guess up to `draft_room` tokens for each row, all allowed by its grammar."""


@dataclass(slots=True)
class _InFlight:
    draws: list[Draw]
    tokens: torch.Tensor
    download: Download


@dataclass(eq=False)
class Engine:
    """Belongs to one thread."""

    scheduler: Scheduler
    runner: Runner
    sampler: Sampler
    masker: Masker
    device: Device
    recorder: Recorder
    overlap: bool = True
    drafter: Drafter | None = None
    _in_flight: _InFlight | None = None

    @property
    def is_idle(self) -> bool:
        return not (self.scheduler.running or self.scheduler.waiting or self._in_flight)

    def add(self, sequence: Sequence) -> None:
        self.scheduler.waiting.append(sequence)
        sequence.is_added = True
        if sequence.is_done:
            self._retire(sequence)

    def abort(self, sequence: Sequence, error: Exception) -> None:
        """A sequence that has yet to be added ends as soon as it is."""
        if not sequence.is_retired:
            sequence.fail(error)
            if sequence.is_added:
                self._retire(sequence)

    def step(self) -> None:
        # What to compute next cannot be planned around an unseen token with drafts, or without pages.
        runs_ahead = self.overlap and self.runner.is_paged and self.drafter is None
        if self._in_flight is not None and (not runs_ahead or self._in_flight.download.is_ready):
            self._commit()
        rows = self.scheduler.next_batch()
        if not rows:
            self._commit()
            return
        masks = None
        try:
            if self.drafter is not None:
                self.drafter.propose(rows)
            draws = _draws(rows)
            if self.overlap and self._in_flight is None:
                masks = self.masker.start(draws)
                logits = self._forward(rows)
            else:
                logits = self._forward(rows)
                if not self.overlap:
                    self.device.record().synchronize()
                self._commit()
                masks = self.masker.start(draws)
            if draws:
                self._sample(logits, draws, masks)
        except Exception as error:
            self._recover(rows, masks, error)

    def _forward(self, rows: list[Row]) -> torch.Tensor:
        start = time.monotonic_ns()
        logits = self.runner.forward(rows, self._in_flight.tokens if self._in_flight else None)
        self.recorder.steps += 1
        self.recorder.span("forward", start, time.monotonic_ns(), sequences=len(rows))
        return logits

    def _sample(self, logits: torch.Tensor, draws: list[Draw], masks: PendingMasks | None) -> None:
        with self.masker.ready(masks) as mask:
            start = time.monotonic_ns()
            tokens, scores = self.sampler.sample(logits, draws, mask)
        self._in_flight = _InFlight(draws, tokens, Download(self.device, [tokens, *scores]))
        for index, (sequence, position, _) in enumerate(draws):
            if position == len(sequence.tokens) and sequence.ending is None:
                sequence.in_flight = index
        self.recorder.span("sample", start, time.monotonic_ns())

    def _commit(self) -> None:
        """Wait for the samples in flight, if any, and give them to their sequences."""
        if self._in_flight is None:
            return
        start = time.monotonic_ns()
        draws, download = self._in_flight.draws, self._in_flight.download
        self._in_flight = None
        tokens, *scores = download.wait()
        self.recorder.span("wait for tokens", start, time.monotonic_ns())
        now = time.perf_counter()
        scored = zip(*scores, strict=True)
        spoiled = None
        for draw, token in zip(draws, tokens, strict=True):
            sequence = draw.sequence
            sequence.in_flight = -1
            score = None if sequence.logprobs is None else next(scored)
            if sequence.is_retired or sequence is spoiled:
                continue
            if sequence.error is None and self._still_counts(draw):
                if token == NO_TOKEN or (score is not None and math.isnan(score[0])):
                    spoiled = sequence
                    self._spoil(sequence)
                else:
                    self._give(draw, token, score, now)
            if sequence.ending is not None and sequence.is_done:
                self._retire(sequence)

    def _still_counts(self, draw: Draw) -> bool:
        """Whether the logits are still wanted, and came after the tokens that the sequence has now."""
        sequence, position, draft = draw
        if not draft:
            return position == sequence.next_logit + 1
        if tuple(sequence.tokens[position - len(draft) : position]) != draft:
            return False
        sequence.num_computed = position
        self.recorder.accepted_draft_tokens += 1
        return True

    def _give(
        self, draw: Draw, token: int, score: tuple[float, list[float], list[int]] | None, now: float
    ) -> None:
        sequence, position, _ = draw
        if position == len(sequence.tokens) and sequence.ending is None:
            try:
                sequence.append(token)
            except Exception as error:
                sequence.fail(error)
                return
            if not sequence.first_token_time:
                sequence.first_token_time = now
                self.recorder.first_token_times.append(now - sequence.arrival_time)
            elif now > sequence.last_token_time:
                self.recorder.token_gaps.append(now - sequence.last_token_time)
            sequence.last_token_time = now
            if sequence.on_tokens is not None and sequence.ending is None:
                sequence.on_tokens(len(sequence.tokens))
        if score is not None and sequence.logprobs is not None and position < sequence.num_scored:
            logprob, top_logprobs, top_tokens = score
            top = dict(zip(top_tokens[: sequence.sampling.logprobs], top_logprobs, strict=False))
            sequence.logprobs.append(TokenLogprob(sequence.tokens[position], logprob, top))

    def _spoil(self, sequence: Sequence) -> None:
        """A NaN spreads through a chunk to its earlier positions, so shared pages may have brought it."""
        self.scheduler.pages.withdraw(sequence.table)
        if sequence.has_reused and sequence.may_reuse:
            sequence.may_reuse = False
            if sequence.table.pages:
                self.scheduler.preempt(sequence)
        else:
            cause = "the model's logits have a NaN or no finite value for an allowed token"
            sequence.fail(FloatingPointError(f"{cause}: in float16, try bfloat16 or float32"))

    def _retire(self, sequence: Sequence) -> None:
        sequence.is_retired = True
        sequence.matcher = None
        self.scheduler.remove(sequence)
        self.recorder.count(sequence)
        if sequence.on_finish is not None:
            sequence.on_finish(sequence)

    def _recover(self, rows: list[Row], masks: PendingMasks | None, error: Exception) -> None:
        """Run a step that raised again in halves, until the sequence at fault is alone or memory suffices."""
        if masks is not None:
            self.masker.wait(masks)
        self._commit()
        for row in rows:
            if len(rows) == 1 or row.sequence.error is not None:
                self.abort(row.sequence, row.sequence.error or error)
        self.scheduler.restart(len(rows) // 2 or None)


def _draws(rows: list[Row]) -> list[Draw]:
    draws = []
    for row in rows:
        if row.num_logits == 1:
            draws.append(Draw(row.sequence, row.end))
        else:
            own_end = row.end - len(row.draft)
            for position in range(row.end - row.num_logits + 1, row.end + 1):
                draws.append(Draw(row.sequence, position, row.draft[: max(0, position - own_end)]))
    return draws
