"""Which tokens the next step computes. Oldest first; when pages run out, the youngest gives up its own.

So the oldest sequence always advances, and every sequence fits the cache alone. Under a shared budget, that
holds for the oldest sequence of all the generators.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Mapping

from .batch import Batch, Row
from .pages import PAGE_SIZE, PagePool
from .sequence import Sequence
from .statistics import Recorder

_RETRY_SECONDS = 0.02  # a step loop that waits for another generator's pages still has an inbox to read


class Scheduler:
    """Without `paged`, the model keeps its own cache: a prompt runs whole, and then one token a step."""

    def __init__(
        self,
        pages: PagePool,
        recorder: Recorder,
        *,
        max_sequences: int,
        max_step_tokens: int,
        paged: bool = True,
    ) -> None:
        self.pages = pages
        self._lock = pages.ledger.lock
        self.max_sequences = max_sequences
        self._running: dict[Sequence, None] = {}  # those with pages, oldest first
        self._waiting: dict[Sequence, None] = {}
        self._recorder = recorder
        self._sequence_limit = max_sequences
        self._max_step_tokens = max_step_tokens
        self._budget = 0  # tokens that the step in hand has room for
        self._paged = paged

    def add(self, sequence: Sequence) -> None:
        self._waiting[sequence] = None

    def next_batch(self, late: Container[int], unseen: Mapping[Sequence, int]) -> Batch:
        """Sequences in `late` slots sit the step out. `unseen` have a token among the samples in flight."""
        with self._lock:
            self.pages.end_step()
            batch = self._next_batch(late, unseen)
            self.pages.move_pages()
        return batch

    def make_room(self, row: Row, num_tokens: int) -> bool:
        """For guessed tokens after a row's end, if that is at nobody's cost."""
        with self._lock:
            if num_tokens > self._budget or not self.pages.grow(row.sequence.table, row.end + num_tokens):
                return False
            self.pages.move_pages()
        self._budget -= num_tokens
        return True

    def remove(self, sequence: Sequence) -> None:
        """Its pages are free at once: a step in flight that writes to them runs before any reuse."""
        text, table = sequence.text, sequence.table
        with self._lock:
            self._waiting.pop(sequence, None)
            self.pages.leave(table)
            if sequence in self._running:
                if self._paged and text.error is None:
                    end = min(table.num_computed, text.num_unsteered)
                    self.pages.publish(table, text.tokens, end, is_last=True)
                self._release(sequence)
            if not self._running:  # there may be no next step
                self.pages.end_step()
        self._sequence_limit = min(self.max_sequences, self._sequence_limit + 1)

    def preempt(self, sequence: Sequence) -> None:
        with self._lock:
            self._release(sequence)
        self._waiting = {sequence: None, **self._waiting}
        self._recorder.preemptions += 1

    def restart(self, sequence_limit: int | None) -> None:
        """Forget the cache's contents. A limit on running sequences eases with each one that finishes."""
        with self._lock:
            for sequence in reversed(list(self._running)):
                self.preempt(sequence)
            self.pages.end_step()
            self.pages.clear()
        self._sequence_limit = sequence_limit or self.max_sequences

    def _next_batch(self, late: Container[int], unseen: Mapping[Sequence, int]) -> Batch:
        batch = Batch()
        self._budget = self._max_step_tokens
        num_running = len(self._running)
        for sequence in list(self._running):
            table = sequence.table
            start, source = table.num_computed, unseen.get(sequence, -1)
            if (
                source >= 0
                and 0 < start % PAGE_SIZE < PAGE_SIZE - 1
                and start < sequence.text.quiet_until
                and self._budget > 0
            ):
                # One token that neither begins nor fills a page is most of the work, so it is spared the
                # rest.
                batch.rows.append(Row(sequence, start, start + 1, [start], source))
                table.num_computed += 1
                self._budget -= 1
            elif self._budget <= 0 or not table.pages:  # preempting takes from the list's end
                break
            elif sequence.slot not in late and (row := self._plan(sequence, source)) and self._reserve(row):
                batch.rows.append(row)
        if self._waiting and len(self._running) == num_running:
            for sequence in self._in_order_of_admission():
                if self._budget <= 0 or len(self._running) >= self._sequence_limit:
                    break
                if sequence.slot not in late and sequence not in unseen and not self._admit(sequence, batch):
                    if not (self._running or unseen or late):
                        self._lock.wait(_RETRY_SECONDS)
                    break
        return batch

    def _release(self, sequence: Sequence) -> None:
        del self._running[sequence]
        text, table = sequence.text, sequence.table
        self.pages.count_use(table, text.tokens, text.num_prompt, sequence.timings.arrival)
        self.pages.release(table)
        self._lock.notify_all()

    def _in_order_of_admission(self) -> list[Sequence]:
        """Those that have asked for pages before, in turn, then those whose callers have fewest running."""
        if len(self._waiting) == 1:
            return list(self._waiting)
        running = Counter([sequence.caller for sequence in self._running])
        return sorted(self._waiting, key=lambda it: (it.table.ticket or math.inf, running[it.caller]))

    def _plan(self, sequence: Sequence, source: int) -> Row | None:
        text, start = sequence.text, sequence.table.num_computed
        known = len(text.tokens)
        if source >= 0:
            return None if known + 1 >= text.max_length else Row(sequence, start, start + 1, [start], source)
        due = sequence.scores.due if sequence.scores is not None else ()
        # A finished text is computed only as far as its scores need.
        goal = known if text.ending is None else max(due, default=0)
        end = min(goal, start + (self._budget if self._paged else 1 if start else goal))
        if end <= start:
            return None
        wanted = [position - 1 for position in due if start < position <= end]
        return Row(sequence, start, end, [*wanted, end - 1] if end == known else wanted)

    def _reserve(self, row: Row) -> bool:
        sequence, table, end = row.sequence, row.sequence.table, row.end
        self.pages.slide(table, row.start)
        while end > len(table.pages) * PAGE_SIZE and not self.pages.grow(table, end):
            youngest = next(reversed(self._running))
            self.preempt(youngest)
            if youngest is sequence:
                return False
        table.num_computed = end
        self._budget -= end - row.start
        if end >= len(table.digests) * PAGE_SIZE and self._paged:
            # Before they are computed: each layer stores the whole step's keys before it reads any, so a
            # later row of this same step can share them.
            self.pages.publish(table, sequence.text.tokens, min(end, len(sequence.text.tokens)))
        return True

    def _admit(self, sequence: Sequence, batch: Batch) -> bool:
        text, table = sequence.text, sequence.table
        pages, limit = self.pages, sequence.next_logit if self._paged and table.may_reuse else 0
        pages.line_up(table, text.tokens, sequence.sampling.cache_salt)
        pages.reuse(table, text.tokens, limit)
        # Room for the whole prompt, and a page to spare for each running sequence, or it would soon be
        # preempted and its work wasted.
        if not pages.can_fit(table, len(text.tokens), len(self._running)) or not self._plan(sequence, -1):
            pages.release(table)
            return False
        pages.restore(table, text.tokens, limit)
        source = pages.reuse_part(table, text.tokens, limit)
        row = self._plan(sequence, -1)
        assert row is not None  # the token at `limit` is never reused
        del self._waiting[sequence]
        self._running[sequence] = None
        self._reserve(row)
        batch.rows.append(row)
        if source is not None:
            batch.copies.append((source, table.pages[row.start // PAGE_SIZE]))
        table.has_reused = row.start > 0
        if table.num_cached is None:
            table.num_cached = min(row.start, text.num_prompt)
        return True
