"""The requests that wait for a server. A bounded number are in flight, and their callers take turns."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from ...overlap.workers import Workers

T = TypeVar("T")


class Line:
    def __init__(self, max_requests: int) -> None:
        self._workers = Workers("maskahead-remote", max_requests)
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, deque[tuple[Callable[[], Any], Future[Any]]]] = {}

    def submit(self, send: Callable[[], T], caller: Hashable, *, first: bool = False) -> Future[T]:
        """`first` is for a row that has begun, which must not wait for all the rows of its batch to begin."""
        future: Future[T] = Future()
        with self._lock:
            own = self._waiting.setdefault(caller, deque())
            own.insert(0 if first else len(own), (send, future))
        self._workers.submit(self._send_next)
        return future

    def _send_next(self) -> None:
        with self._lock:
            own = self._waiting.pop(caller := next(iter(self._waiting)))
            send, future = own.popleft()
            if own:
                self._waiting[caller] = own
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(send())
            except BaseException as error:  # whoever waits gets it, with its traceback
                future.set_exception(error)
