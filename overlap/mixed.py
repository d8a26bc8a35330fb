"""A job with matchers of another backend in it. Python threads fill their rows."""

from __future__ import annotations

import operator
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

from ..grammars import _core
from ..grammars.xgrammar import XGrammarCursor


class MixedJob:
    """Has the methods of a native job."""

    def __init__(
        self,
        native: _core.Pool,
        threads: Executor,
        num_threads: int,
        cursors: Sequence[Any],
        mask: Any,
        tokens: Sequence[int] | None,
        rows: Sequence[int] | None,
    ) -> None:
        tokens = [-1] * len(cursors) if tokens is None else list(map(operator.index, tokens))
        rows = range(len(cursors)) if rows is None else list(map(operator.index, rows))
        if not len(cursors) == len(tokens) == len(rows):
            raise ValueError(f"{len(cursors)} matchers need as many tokens and rows")
        if len(set(rows)) < len(rows):
            raise ValueError("one row is given to two matchers")
        self._mask = mask
        self._unclaimed: deque[tuple[int, XGrammarCursor, int, int]] = deque()
        self._places: list[int] = []  # in the batch, of the native job's rows
        for index, cursor in enumerate(cursors):
            if isinstance(cursor, XGrammarCursor):
                cursor.check(mask, rows[index], max(tokens[index], 0))
                self._unclaimed.append((index, cursor, tokens[index], rows[index]))
            else:
                self._places.append(index)
        theirs = [[column[index] for index in self._places] for column in (cursors, tokens, rows)]
        self._native = native.submit(theirs[0], mask, theirs[1], theirs[2])
        self._failures: list[tuple[int, str]] = []
        self._spans: list[tuple[int, int, int]] = []
        workers = range(num_threads + 1, num_threads + 1 + min(num_threads, len(self._unclaimed)))
        self._workers = [threads.submit(self._work, thread) for thread in workers]

    def _work(self, thread: int) -> None:
        started, worked = time.monotonic_ns(), False
        while True:
            try:
                index, cursor, token, row = self._unclaimed.popleft()
            except IndexError:
                break
            worked = True
            try:
                if token >= 0 and not cursor.accept(token):
                    raise RuntimeError(f"token {token} is not allowed here")
                cursor.fill_mask(self._mask, row)
            except RuntimeError as error:
                cursor.fill_stops(self._mask, row)
                self._failures.append((index, str(error)))
        if worked:
            self._spans.append((thread, started, time.monotonic_ns()))

    def wait(self) -> list[tuple[int, str]]:
        self._work(0)
        for worker in self._workers:
            if not worker.cancel():  # one that never started, as after a fork, is not waited for
                worker.result()
        return [*self._failures, *((self._places[index], cause) for index, cause in self._native.wait())]

    def spans(self) -> list[tuple[int, int, int]]:
        return [*self._native.spans(), *self._spans]
