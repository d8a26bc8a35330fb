"""Which tokens the next step computes. Oldest first; when pages run out, the youngest gives up its own.

So the oldest sequence always advances, and every sequence fits the cache alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping

from .batch import Batch, Row
from .pages import PAGE_SIZE, PagePool, root_of
from .sequence import Sequence
from .statistics import Recorder


class Scheduler:
    """Without `paged`, the model keeps its own cache: a prompt runs whole, and then one token a step."""

    def __init__(
        self,
        num_pages: int,
        recorder: Recorder,
        *,
        max_sequences: int,
        max_step_tokens: int,
        paged: bool = True,
    ) -> None:
        self.pages = PagePool(num_pages)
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
        batch = Batch()
        self.pages.begin_step()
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
                    break
        return batch

    def make_room(self, row: Row, num_tokens: int) -> bool:
        """For guessed tokens after a row's end, if that is at nobody's cost."""
        end = row.end + num_tokens
        if num_tokens > self._budget or not self.pages.grow(row.sequence.table, end):
            return False
        self._budget -= num_tokens
        return True

    def remove(self, sequence: Sequence) -> None:
        """Its pages are free at once: a step in flight that writes to them runs before any reuse."""
        self._waiting.pop(sequence, None)
        if sequence in self._running:
            del self._running[sequence]
            text, table = sequence.text, sequence.table
            if self._paged and text.error is None:
                self.pages.publish(
                    table, text.tokens, min(table.num_computed, text.num_unsteered), is_last=True
                )
            self.pages.release(table)
        self._sequence_limit = min(self.max_sequences, self._sequence_limit + 1)

    def preempt(self, sequence: Sequence) -> None:
        del self._running[sequence]
        self.pages.release(sequence.table)
        self._waiting = {sequence: None, **self._waiting}
        self._recorder.preemptions += 1

    def restart(self, sequence_limit: int | None) -> None:
        """Forget the cache's contents. A limit on running sequences eases with each one that finishes."""
        for sequence in reversed(list(self._running)):
            self.preempt(sequence)
        self.pages = PagePool(self.pages.num_pages)
        self._sequence_limit = sequence_limit or self.max_sequences

    def _in_order_of_admission(self) -> list[Sequence]:
        """Those that have run before, then those whose callers have fewest running."""
        if len(self._waiting) == 1:
            return list(self._waiting)
        running = Counter([sequence.caller for sequence in self._running])
        return sorted(self._waiting, key=lambda it: running[it.caller] if it.table.num_cached is None else -1)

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
        while end > len(table.pages) * PAGE_SIZE and not self.pages.grow(table, end):
            youngest = next(reversed(self._running))
            self.preempt(youngest)
            if youngest is sequence:
                return False
        table.num_computed = end
        self._budget -= end - row.start
        if end >= (table.num_published + 1) * PAGE_SIZE and self._paged:
            # Before they are computed: each layer stores the whole step's keys before it reads any, so a
            # later row of this same step can share them.
            self.pages.publish(table, sequence.text.tokens, min(end, len(sequence.text.tokens)))
        return True

    def _admit(self, sequence: Sequence, batch: Batch) -> bool:
        text, table = sequence.text, sequence.table
        source, table.serial = None, root_of(sequence.sampling.cache_salt)
        if self._paged and table.may_reuse:
            source = self.pages.reuse(table, text.tokens, sequence.next_logit)
        row = self._plan(sequence, -1)
        # Room for the whole prompt, and a page to spare for each running sequence, or it would soon be
        # preempted and its work wasted.
        if row is None or not self.pages.can_grow(table, len(text.tokens), spare=len(self._running)):
            self.pages.release(table)
            return False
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
