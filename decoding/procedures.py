"""Work of several steps that holds no thread while it waits.

A procedure is a generator that yields the futures it is waiting for, and goes on once all are done. It runs
users' validators, so it never goes on in the thread that finished a future, which may be the step loop. Each
caller has threads of its own, and so has what its validators start, which therefore cannot deadlock it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeAlias, TypeVar

from ..overlap.workers import Workers

T = TypeVar("T")
Procedure: TypeAlias = Generator[Sequence["Future[Any]"], None, T]

_workers = Workers("maskahead-answer", max_per_key=32)


class Scope:
    """The procedures that some blocking calls start, so that another thread can cancel them."""

    def __init__(self) -> None:
        self._futures: dict[Future[Any], None] = {}  # a procedure comes before those that it waits for
        self._is_cancelled = False

    def run(self, call: Callable[[], T]) -> T:
        _current.scope = self
        try:
            return call()
        finally:
            _current.scope = None

    def add(self, future: Future[Any]) -> None:
        self._futures[future] = None
        future.add_done_callback(self._futures.pop)
        if self._is_cancelled:
            future.cancel()

    def cancel(self) -> None:
        self._is_cancelled = True
        for future in self._futures.copy():
            future.cancel()


class _Current(threading.local):
    scope: Scope | None = None
    depth = 0
    """How many procedures, each started by the one before, lead to the code that is running."""


_current = _Current()


def start(procedure: Procedure[T], caller: Hashable, *, here: bool = True) -> Future[T]:
    """With `here`, it runs on this thread as far as its first wait. Cancelling cancels what it waits for."""
    run = _Run(procedure, caller)
    if _current.scope is not None:
        _current.scope.add(run.future)
    run.advance() if here else _workers.submit(run.advance, run.key)
    return run.future


def wait(future: Future[T]) -> Procedure[T]:
    yield [future]
    return future.result()


def gather(futures: Sequence[Future[T]]) -> Procedure[list[T]]:
    yield futures
    return [future.result() for future in futures]


def cancellable() -> Future[Any]:
    """A future that stays pending while its work runs, which is what lets `cancel` succeed."""
    future: Future[Any] = Future()
    future.add_done_callback(_wake_waiters)
    return future


def resolve(future: Future[T], value: T) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        future.set_result(value)


def _wake_waiters(future: Future[Any]) -> None:
    if future.cancelled():
        future.set_running_or_notify_cancel()  # or `concurrent.futures.wait` would not see it


class _Run(Generic[T]):
    def __init__(self, procedure: Procedure[T], caller: Hashable) -> None:
        self.future: Future[T] = cancellable()
        self._procedure: Procedure[T] | None = procedure
        self._depth = _current.depth
        self.key = caller, self._depth
        self._lock = threading.Lock()
        self._awaited: set[Future[Any]] = set()
        self.future.add_done_callback(self._let_go)

    def advance(self) -> None:
        outer, _current.depth = _current.depth, self._depth + 1
        try:
            self._advance()
        finally:
            _current.depth = outer

    def _advance(self) -> None:
        while (procedure := self._procedure) is not None:
            try:
                awaited = {future for future in next(procedure) if not future.done()}
            except StopIteration as end:
                return resolve(self.future, end.value)
            except BaseException as error:  # whoever waits gets it, with its traceback
                with suppress(InvalidStateError):
                    self.future.set_exception(error)
                if isinstance(error, KeyboardInterrupt):
                    raise
                return
            if awaited:
                self._awaited = set(awaited)
                for future in awaited:
                    future.add_done_callback(self._note_done)
                return self._let_go(self.future) if self.future.done() else None

    def _note_done(self, future: Future[Any]) -> None:
        with self._lock:
            self._awaited.discard(future)
            is_last = not self._awaited
        if is_last and self._procedure is not None:
            _workers.submit(self.advance, self.key)

    def _let_go(self, _: Future[T]) -> None:
        """A future that is kept must not keep the model or the prompt."""
        self._procedure = None
        with self._lock:
            awaited, self._awaited = self._awaited, set()
        for future in awaited:
            future.cancel()
