"""A least-recently-used cache whose limit is in bytes."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# One lock for all caches: it is held for a few dictionary operations, and one is easy to keep safe over fork.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Cache(Generic[K, V]):
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.num_bytes = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        with _lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, num_bytes: int) -> V:
        """Keep `value`, estimated at `num_bytes`, and return it."""
        evicted = []  # freed after the lock is released
        with _lock:
            if key not in self._entries and num_bytes <= self.max_bytes:
                self._entries[key] = (value, num_bytes)
                self.num_bytes += num_bytes
                while self.num_bytes > self.max_bytes:
                    evicted.append(self._entries.popitem(last=False))
                    self.num_bytes -= evicted[-1][1][1]
        return value
