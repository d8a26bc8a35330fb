"""All that a generator asks of its grammars, done by native threads while the model runs.

Each sequence's matcher lives in a slot, which is also its row of the masks. Given a token, the pool accepts
it, jumps over the text that it forces, sees whether only a stop is left, and fills the next mask. A row that
takes longer than `patience` is late: nobody waits for it, and it stays in `late` until its mask is there.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..grammars import Matcher, MatcherError, Vocabulary, _core
from ..grammars.runtime.forcing import cut_after, spell
from .device import Device
from .handover import Download, MaskBuffer
from .workers import Workers

UNCONSTRAINED = 0
"""The slot whose mask allows every token."""

_SPARE_SLOTS = 16  # a late row keeps its slot for a while after its sequence has gone


class Outcome(NamedTuple):
    """What followed from a token."""

    forced: Sequence[int] = ()
    has_stopped: bool = False
    """The token was a stop, after a complete text."""
    must_stop: bool = False
    """After `forced`, nothing else is allowed."""
    closing: list[int] | None = None
    """A short way from there to a complete text, if the slot was opened to have one."""
    error: Exception | None = None


class Lookahead:
    """For one thread. With no threads of its own, waiting does the work, and no row is late."""

    def __init__(self, vocabulary: Vocabulary, device: Device, num_slots: int, num_threads: int) -> None:
        self.patience_seconds = 0.001
        self.late: set[int] = set()
        self.outcomes: dict[int, Outcome] = {}
        """By slot, for the caller to take. A row that is not late and has none here just goes on."""
        self._vocabulary = vocabulary
        self._masks = MaskBuffer(device, 1 + num_slots + _SPARE_SLOTS, (vocabulary.size + 31) // 32)
        self._masks.host[UNCONSTRAINED] = -1
        self._native = _core.Lookahead(vocabulary.engine, self._masks.host, num_threads)
        self._relay = Workers("maskahead-relay", 1)
        self._relayed: Future[None] | None = None
        self._errors: dict[int, Exception] = {}  # of the tokenizer

    def open(self, matcher: Matcher, *, jumps: bool, closes: bool) -> int | None:
        """A slot for a matcher, which is the pool's from here on. None if all are taken."""
        return self._native.open(matcher.cursor, jumps and self._vocabulary.encode is not None, closes)

    def branch(self, slot: int) -> int | None:
        """A slot for a copy of another's matcher."""
        return self._native.branch(slot)

    def close(self, slot: int) -> None:
        if slot != UNCONSTRAINED:
            self._native.close(slot)
            self.late.discard(slot)
            self.outcomes.pop(slot, None)
            self._errors.pop(slot, None)

    def submit(self, slots: list[int], sources: list[int], tokens: Download | Sequence[int]) -> None:
        """Give row `slots[i]` the token `tokens[sources[i]]`, or with a source of -1 start a new row.

        Tokens that are still on their way from the device go to the pool as they land, by way of another
        thread, so the caller is free to launch the model meanwhile.
        """
        if not slots:
            return
        if not isinstance(tokens, Download):
            self._native.submit(slots, sources, np.array([tokens], dtype=np.int64))
            return self._native.start()
        self._native.submit(slots, sources, tokens.arrays[0][None])
        self._native.keep_core()
        if tokens.is_ready:
            return self._native.start()
        self._relayed = self._relay.submit(partial(self._start_on_landing, tokens))

    def cut_forced_texts(self) -> None:
        """Optional, before `wait_for_texts`: the pool then finishes those rows while the caller goes on."""
        self._cut_while_waiting(_core.Goal.TEXTS)

    def wait_for_texts(self) -> None:
        self._collect(_core.Goal.TEXTS)

    def wait_for_masks(self) -> None:
        self._collect(_core.Goal.MASKS)

    def wait_for_a_late_row(self) -> None:
        """For no longer than the patience."""
        self._collect(_core.Goal.A_LATE_ROW)

    def masks(self, highest_slot: int) -> AbstractContextManager[torch.Tensor]:
        """Each slot's mask on the device, for work that is queued inside the block."""
        return self._masks.on_device(highest_slot + 1)

    def take_spans(self) -> list[tuple[int, int, int]]:
        """(thread, start, end) for the work since the last call, in `time.monotonic_ns()`."""
        return self._native.take_spans()

    def _start_on_landing(self, tokens: Download) -> None:
        tokens.wait()
        self._native.start()

    def _cut_while_waiting(self, goal: _core.Goal) -> bool:
        """The tokenizer is Python's, so the waiter cuts the forced texts that the pool has not met before."""
        relayed, self._relayed = self._relayed, None
        if relayed is not None:
            relayed.result()
        if uncut := self._native.wait(goal, int(self.patience_seconds * 1e9)):
            self._native.resume([(slot, self._encoded(slot, cut_after, *texts)) for slot, *texts in uncut])
        return bool(uncut)

    def _collect(self, goal: _core.Goal) -> None:
        while self._cut_while_waiting(goal):
            pass
        news, late = self._native.take_news()
        self.late = set(late)
        for slot, forced, has_stopped, must_stop, completion, failure in news:
            closing = None if completion is None else self._encoded(slot, spell, completion)
            error = MatcherError(failure) if failure else None
            self.outcomes[slot] = Outcome(forced, has_stopped, must_stop, closing, error)
        while self._errors:
            slot, raised = self._errors.popitem()
            self.outcomes[slot] = Outcome(error=raised)

    def _encoded(self, slot: int, encode: Any, *texts: Any) -> list[int]:
        try:
            return list(encode(*texts, self._vocabulary))
        except Exception as error:  # the user's tokenizer: it fails that row alone, with its traceback
            self._errors[slot] = error
            return []
