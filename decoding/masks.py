"""The masks of one step, from the pool's hands to the sampler's."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ..grammars import Matcher, Vocabulary
from ..overlap.device import Device
from ..overlap.handover import MaskBuffers
from ..overlap.pool import MaskJob, MaskPool
from .sequence import Draw, forbid_stops
from .statistics import Recorder


@dataclass(slots=True)
class PendingMasks:
    job: MaskJob
    rows: NDArray[np.int32]
    draws: list[Draw]
    too_early: list[int]
    """Rows that may not stop yet."""


class Masker:
    def __init__(self, pool: MaskPool, device: Device, vocabulary: Vocabulary, recorder: Recorder) -> None:
        self._pool = pool
        self._buffers = MaskBuffers(device, (vocabulary.size + 31) // 32)
        self._vocabulary = vocabulary
        self._recorder = recorder

    def start(self, draws: list[Draw]) -> PendingMasks | None:
        """Hand the pool a row for each draw. None if no draw needs a mask."""
        matchers: list[Matcher | None] = [None] * len(draws)
        tokens = [-1] * len(draws)
        too_early = []
        for index, (sequence, position, draft) in enumerate(draws):
            if sequence.ending is not None or position < len(sequence.tokens):
                continue
            if position - sequence.num_prompt < sequence.sampling.min_tokens:
                too_early.append(index)
            if draft and sequence.matcher is not None:  # the drafter has caught the matcher up
                matchers[index] = fork = sequence.matcher.fork()
                fork.accept_all(draft[:-1])
                tokens[index] = draft[-1]
            else:
                matchers[index] = sequence.matcher
                tokens[index], sequence.unaccepted = sequence.unaccepted, -1
        if not too_early and not any(matchers):
            return None
        rows = self._buffers.next(len(draws))
        return PendingMasks(self._pool.submit(matchers, rows, tokens=tokens), rows, draws, too_early)

    @contextmanager
    def ready(self, pending: PendingMasks | None) -> Iterator[torch.Tensor | None]:
        """Wait for the pool, and lend the masks on the device. A failed row fails its sequence alone."""
        if pending is None:
            yield None
            return
        self.wait(pending)
        size = self._vocabulary.size
        for index in pending.too_early:
            if pending.draws[index].sequence.matcher is None and size % 32:
                pending.rows[index, -1] = (1 << size % 32) - 1
            forbid_stops(pending.rows[index], self._vocabulary.stop_tokens)
        with self._buffers.on_device() as mask:
            yield mask

    def wait(self, pending: PendingMasks) -> None:
        start = time.monotonic_ns()
        failures = pending.job.wait()
        end = time.monotonic_ns()
        for index, error in failures.items():
            pending.draws[index].sequence.fail(error)
        self._recorder.mask_wait_ns += end - start
        if self._recorder.events is not None:
            self._recorder.span("wait for masks", start, end)
            for thread, begun, ended in pending.job.spans():
                self._recorder.span("masks", begun, ended, thread)
