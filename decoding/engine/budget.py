"""One budget in bytes for the KV caches of several generators (after SwiftCache).

Nobody owns a share. Whoever needs a page evicts the one of least worth, in whichever cache that is. What
requests hold is never taken: instead a request may not use the bytes that an older one of another generator
still needs. So the oldest request of all always gets its room, and none starves.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from typing import Protocol

from ..sampling import check_whole


class Member(Protocol):
    @property
    def used_bytes(self) -> int: ...

    @property
    def held_bytes(self) -> int:
        """Those that cannot be evicted."""

    def needed_bytes(self, before: int) -> int:
        """What its requests with a ticket before this one need, besides what they hold."""

    def least_worth(self) -> float | None: ...

    def evict(self) -> None: ...


class CacheBudget:
    """Pass one as `cache_bytes` to several generators, and their KV caches stay within it together."""

    def __init__(self, total_bytes: int) -> None:
        check_whole("a CacheBudget's size in bytes", total_bytes, 1)
        self._total_bytes = int(total_bytes)
        self.ledger = Ledger(self._total_bytes)

    @property
    def total_bytes(self) -> int:
        return self._total_bytes

    @property
    def used_bytes(self) -> int:
        """What the generators hold or have cached now."""
        with self.ledger.lock:
            return self.ledger.used_bytes

    def __repr__(self) -> str:
        return f"CacheBudget({self._total_bytes})"


class Ledger:
    """`lock` guards every member too. It is held while a step is planned, and never while a model runs."""

    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self.lock = threading.Condition()  # notified when a request gives up its pages
        self.members: weakref.WeakSet[Member] = weakref.WeakSet()
        self.tickets = itertools.count(1)
        self.clock = 0.0  # in turnovers

    @property
    def used_bytes(self) -> int:
        return sum(member.used_bytes for member in self.members)

    def room_for(self, asker: Member, ticket: int) -> int:
        return self.total_bytes - sum(
            member.held_bytes + (0 if member is asker else member.needed_bytes(ticket))
            for member in self.members
        )

    def vacate(self, num_bytes: int) -> None:
        """Evict until so many are unused. There must be room for them."""
        members = list(self.members)
        while sum(member.used_bytes for member in members) + num_bytes > self.total_bytes:
            worths = {member: worth for member in members if (worth := member.least_worth()) is not None}
            min(worths, key=worths.__getitem__).evict()
