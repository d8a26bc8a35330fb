"""Which tokens the next step computes. Oldest first; when pages run out, the youngest gives up its own.

So the oldest sequence always advances, and every sequence fits the cache alone.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from .pages import PAGE_SIZE, PagePool
from .sequence import Sequence
from .statistics import Recorder


@dataclass(slots=True)
class Row:
    """A sequence's share of a step: the tokens at positions `start` to `end`."""

    sequence: Sequence
    start: int
    end: int
    num_logits: int
    """How many of the last positions need logits."""
    source: int = -1
    """Where its one token is among the last step's samples, if the host has yet to see it."""
    draft_room: int = 0
    draft: tuple[int, ...] = ()
    """Guessed tokens after the sequence's own. `end` and `num_logits` count them."""

    def tokens(self) -> list[int]:
        return [0] if self.source >= 0 else [*self.sequence.tokens[self.start : self.end], *self.draft]

    def guess(self, token: int) -> None:
        self.draft += (token,)
        self.end += 1
        self.num_logits += 1


class Scheduler:
    """Without `paged`, the model keeps its own cache: a prompt runs whole, and then one token a step."""

    def __init__(
        self,
        num_pages: int,
        recorder: Recorder,
        *,
        max_sequences: int,
        max_step_tokens: int,
        draft_tokens: int = 0,
        paged: bool = True,
    ) -> None:
        self.pages = PagePool(num_pages)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._recorder = recorder
        self._max_sequences = self._sequence_limit = max_sequences
        self._max_step_tokens = max_step_tokens
        self._draft_tokens = draft_tokens
        self._paged = paged

    def next_batch(self) -> list[Row]:
        rows: list[Row] = []
        budget = self._max_step_tokens
        num_running = len(self.running)
        for sequence in self.running:  # preempting shortens the list from its end
            if budget <= 0:
                break
            row = self._plan(sequence, budget)
            if row is not None and self._reserve(row):
                rows.append(row)
                budget -= row.end - row.start + row.draft_room
        if len(self.running) == num_running:
            while self.waiting and budget > 0 and len(self.running) < self._sequence_limit:
                row = self._admit(budget)
                if row is None:
                    break
                rows.append(row)
                budget -= row.end - row.start + row.draft_room
        return rows

    def remove(self, sequence: Sequence) -> None:
        """Its pages are free at once: a step in flight that writes to them runs before any reuse."""
        if sequence.table.pages:
            self.running.remove(sequence)
            self.pages.release(sequence.table)
        else:
            self.waiting.remove(sequence)
        self._sequence_limit = min(self._max_sequences, self._sequence_limit + 1)

    def preempt(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.pages.release(sequence.table)
        sequence.num_computed = 0
        self.waiting.appendleft(sequence)
        self._recorder.preemptions += 1

    def restart(self, sequence_limit: int | None) -> None:
        """Forget the cache's contents. A limit on running sequences eases with each one that finishes."""
        while self.running:
            self.preempt(self.running[-1])
        self.pages = PagePool(self.pages.num_pages)
        self._sequence_limit = sequence_limit or self._max_sequences

    def _plan(self, sequence: Sequence, budget: int) -> Row | None:
        start, known = sequence.num_computed, len(sequence.tokens)
        if sequence.in_flight >= 0:
            is_last = known + 1 >= sequence.max_length
            return None if is_last else Row(sequence, start, start + 1, 1, sequence.in_flight)
        # Nothing follows the last token of a finished text, so it is never computed.
        goal = known if sequence.ending is None else sequence.num_scored - 1
        if not self._paged:
            budget = 1 if start else goal
        end = min(goal, start + budget)
        if end <= start:
            return None
        row = Row(sequence, start, end, max(0, end - max(start, sequence.next_logit)))
        if self._draft_tokens and end == known and sequence.logprobs is None:
            row.draft_room = min(self._draft_tokens, budget - (end - start), sequence.max_length - known - 1)
        return row

    def _reserve(self, row: Row) -> bool:
        sequence, table = row.sequence, row.sequence.table
        needed = row.end + row.draft_room
        while needed > len(table.pages) * PAGE_SIZE and not self.pages.grow(table, needed):
            youngest = self.running[-1]
            self.preempt(youngest)
            if youngest is sequence:
                return False
        sequence.num_computed = row.end
        if self._paged and row.end >= (table.num_published + 1) * PAGE_SIZE:
            # Before they are computed: each layer stores the whole step's keys before it reads any, so a
            # later row of this same step can share them.
            self.pages.publish(table, sequence.tokens, min(row.end, len(sequence.tokens)))
        return True

    def _admit(self, budget: int) -> Row | None:
        sequence = self.waiting[0]
        if sequence.in_flight >= 0:
            return None
        num_reused = 0
        if self._paged and sequence.may_reuse:
            num_reused = self.pages.reuse(sequence.table, sequence.tokens, sequence.next_logit)
        sequence.num_computed = num_reused
        row = self._plan(sequence, budget)
        # Room for the whole prompt, and a page to spare for each running sequence, or it would soon be
        # preempted and its work wasted.
        needed = len(sequence.tokens) + (row.draft_room if row else 0)
        if row is None or not self.pages.can_grow(sequence.table, needed, spare=len(self.running)):
            self.pages.release(sequence.table)
            sequence.num_computed = 0
            return None
        self.running.append(self.waiting.popleft())
        self._reserve(row)
        sequence.has_reused = num_reused > 0
        if not sequence.is_started:
            sequence.is_started = True
            sequence.num_cached = min(num_reused, sequence.num_prompt)
        return row
