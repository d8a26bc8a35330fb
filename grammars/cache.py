"""Least-recently-used caches whose limit is in bytes."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from typing import Any, Generic, TypeVar

from .limits import DEFAULT_LIMITS, Limits

K = TypeVar("K")
V = TypeVar("V")

# One lock for all caches: it is held for a few dictionary operations, and one is easy to keep safe over fork.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Budget:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.num_bytes = 0
        self.entries: OrderedDict[Any, tuple[Any, int]] = OrderedDict()

    def trim(self) -> None:
        evicted = []  # freed after the lock is released
        with _lock:
            while self.num_bytes > self.max_bytes:
                evicted.append(self.entries.popitem(last=False))
                self.num_bytes -= evicted[-1][1][1]


_process = _Budget(0)
_text_matching = _Budget(0)  # only a size: the engine holds these entries


def limit_caches(limits: Limits) -> None:
    """Hold the caches that the whole process shares to `limits.max_process_cache_bytes`, from now on."""
    _text_matching.max_bytes = limits.max_process_cache_bytes * 3 // 10
    _process.max_bytes = limits.max_process_cache_bytes - _text_matching.max_bytes
    _process.trim()


def text_matching_bytes() -> int:
    """The part of the process's budget that is set aside for matching text without a vocabulary."""
    return _text_matching.max_bytes


limit_caches(DEFAULT_LIMITS)


class Cache(Generic[K, V]):
    """Without a `max_bytes` of its own, it shares `Limits.max_process_cache_bytes` with the others."""

    def __init__(self, max_bytes: int | None = None) -> None:
        self._budget = _process if max_bytes is None else _Budget(max_bytes)
        self._owner = object()

    @property
    def num_bytes(self) -> int:
        """What its budget holds, in all the caches that share it."""
        return self._budget.num_bytes

    def get(self, key: K) -> V | None:
        entries, owned = self._budget.entries, (self._owner, key)
        with _lock:
            entry: tuple[V, int] | None = entries.get(owned)
            if entry is None:
                return None
            entries.move_to_end(owned)
            return entry[0]

    def put(self, key: K, value: V, num_bytes: int) -> V:
        """Keep `value`, estimated at `num_bytes`, and return it."""
        budget, entry = self._budget, (value, num_bytes)
        with _lock:
            if (
                num_bytes <= budget.max_bytes
                and budget.entries.setdefault((self._owner, key), entry) is entry
            ):
                budget.num_bytes += num_bytes
        if budget.num_bytes > budget.max_bytes:
            budget.trim()
        return value
