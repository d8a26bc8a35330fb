"""Masks for a whole batch in one call, made on native threads that never take the GIL."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..grammars import Matcher, MatcherError, _core

if TYPE_CHECKING:
    from .mixed import MixedJob


class MaskJob:
    """Masks in the making. Leave its matchers and its rows of the mask alone until `wait` returns."""

    __slots__ = ("_native",)

    def __init__(self, native: _core.Job | MixedJob) -> None:
        self._native = native

    def wait(self) -> dict[int, MatcherError]:
        """Finish the job, taking over rows that no thread has begun.

        Returns the failures by position in the batch: a token that was not allowed, or a limit that was
        hit. A failed row allows only its matcher's stop tokens; the other rows are unharmed.
        """
        return {index: MatcherError(message) for index, message in self._native.wait()}

    def spans(self) -> list[tuple[int, int, int]]:
        """After `wait`: (thread, start, end) for each thread that took part, in `time.monotonic_ns()`.

        Thread 0 is the waiter.
        """
        return self._native.spans()


class MaskPool:
    """Persistent threads that sleep between jobs. With no threads, `wait` does all the work."""

    def __init__(self, num_threads: int | None = None) -> None:
        self.num_threads = checked_num_threads(num_threads)
        self._native = _core.Pool(self.num_threads)

    def submit(
        self,
        matchers: Sequence[Matcher | None],
        mask: Any,
        *,
        tokens: Sequence[int] | None = None,
        rows: Sequence[int] | None = None,
    ) -> MaskJob:
        """Start filling row `rows[i]` (by default i) of `mask` from `matchers[i]`; None allows every token.

        Each matcher first accepts `tokens[i]`, unless that is negative.
        """
        cursors = [None if matcher is None else matcher.cursor for matcher in matchers]
        try:
            return MaskJob(self._native.submit(cursors, mask, tokens, rows))
        except TypeError:  # raised before any work starts; asking first would cost every batch a loop
            if all(cursor is None or isinstance(cursor, _core.Cursor) for cursor in cursors):
                raise
        from .mixed import MixedJob

        return MaskJob(MixedJob(self._native, self._threads, self.num_threads, cursors, mask, tokens, rows))

    @cached_property
    def _threads(self) -> Executor:
        """For matchers of the xgrammar backend, which can be called only from Python."""
        return ThreadPoolExecutor(max(1, self.num_threads), "maskahead")

    def prefetch(self, matcher: Matcher) -> None:
        """Start on the matcher's mask if it is not cached, so that a later `fill_mask` only copies it.

        The matcher stays free to use: a call on it waits for the work in hand.
        """
        if isinstance(matcher.cursor, _core.Cursor):
            self._native.prefetch(matcher.cursor)


def checked_num_threads(num_threads: int | None) -> int:
    """By default, one for each core but the caller's."""
    if num_threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(1, min(8, cores - 1))
    if not 0 <= num_threads <= 1024:
        raise ValueError(f"num_threads must be from 0 to 1024, not {num_threads}")
    return num_threads
