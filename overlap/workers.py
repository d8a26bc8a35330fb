"""Python threads that start when there is work and end when there has been none for a while.

Unlike `ThreadPoolExecutor`'s, they never hold up the interpreter's exit, and still start once the main thread
has ended. Work is queued by key, so what blocks under one key holds up no other.
"""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_Task = tuple[Hashable, Callable[[], Any], "Future[Any]"]

_LINGER_SECONDS = 2.0


class Workers:
    def __init__(self, name: str, max_per_key: int) -> None:
        self._name = name
        self._max_per_key = max_per_key
        self._changed = threading.Condition(threading.Lock())
        self._ready: deque[_Task] = deque()
        self._held: dict[Hashable, deque[_Task]] = {}  # behind as many others of their key as may run
        self._num_running: Counter[Hashable] = Counter()
        self._num_idle = 0

    def submit(self, work: Callable[[], T], key: Hashable = None) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            if self._num_running[key] >= self._max_per_key:
                self._held.setdefault(key, deque()).append((key, work, future))
                return future
            self._num_running[key] += 1
            self._ready.append((key, work, future))
            self._changed.notify()
            is_short = len(self._ready) > self._num_idle
            self._num_idle += is_short
        if is_short:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return future

    def _serve(self) -> None:
        while task := self._next():
            key = task[0]
            _run(*task[1:])
            del task  # an idle thread keeps nothing alive
            with self._changed:
                self._num_idle += 1
                if held := self._held.get(key):
                    self._ready.append(held.popleft())
                else:
                    self._held.pop(key, None)
                    self._num_running[key] -= 1
                    if not self._num_running[key]:
                        del self._num_running[key]

    def _next(self) -> _Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._ready, _LINGER_SECONDS)
            self._num_idle -= 1
            return self._ready.popleft() if self._ready else None


def _run(work: Callable[[], T], future: Future[T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:  # whoever waits gets it, with its traceback
            future.set_exception(error)
