"""What a page is worth keeping: its chance of reuse times its cost to compute again (after AsymCache).

The chance grows with a count of uses that decays, and falls with the time since the last one. Time is counted
in turnovers: it moves by one when requests have used as many bytes as the cache has. Every chance falls at
the same rate, so pages never change places while they wait, and a worth is kept as a logarithm that is fixed.

A request that only goes on from the last one (a chat's next turn, a retry, the next label of a ranking) is no
new use. So chats are evicted as by recency, and only what different requests begin with counts as popular.
"""

from __future__ import annotations

import heapq
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from .layout import Layout

Item = TypeVar("Item", int, bytes)

_COUNT_HALF_LIFE = 16.0  # turnovers
_CHANCE_HALF_LIFE = 0.25
_COUNT_POWER = 32.0  # so twice the uses are worth eight turnovers of age
_GHOSTS_PER_PAGE, _MAX_GHOSTS = 16, 1 << 18
_PROMPT_END = 4  # tokens that open an answer, which some chat templates leave out of later turns


@dataclass(frozen=True, slots=True)
class Request:
    """What tells one use from the next."""

    num_prompt: int
    arrival: float
    fingerprint: Callable[[int], int | None]
    """Of its first so many tokens, if they have been computed."""


@dataclass(frozen=True, slots=True)
class Use:
    """The last use of a prefix, and the count by then."""

    count: float
    clock: float
    num_prompt: int
    fingerprint: int | None
    ended: float
    is_first: bool

    @classmethod
    def after(cls, last: Use | None, request: Request, clock: float) -> Use:
        count = 1.0
        if last is not None:
            count = last.count * 2 ** ((last.clock - clock) / _COUNT_HALF_LIFE)
            count = max(count, 1.0) if last._goes_on_in(request) else count + 1
        fingerprint = request.fingerprint(max(0, request.num_prompt - _PROMPT_END))
        return cls(count, clock, request.num_prompt, fingerprint, time.perf_counter(), last is None)

    def worth(self, layout: Layout, depth: int) -> float:
        """Depth weighs only the uses after the first, or long, finished chats would push out live ones."""
        savings = 1 + (self.count - 1) * layout.seconds_at(depth) / layout.first_seconds
        seconds_a_byte = layout.first_seconds / layout.page_bytes  # what sets one model's pages apart
        return self.clock / _CHANCE_HALF_LIFE + _COUNT_POWER * math.log2(savings) + math.log2(seconds_a_byte)

    def _goes_on_in(self, request: Request) -> bool:
        is_next = request.num_prompt > self.num_prompt + _PROMPT_END or request.arrival < self.ended
        return is_next and self.fingerprint == request.fingerprint(max(0, self.num_prompt - _PROMPT_END))


class Ghosts:
    """The uses of the prefixes that were evicted last."""

    def __init__(self, num_pages: int) -> None:
        self._uses: OrderedDict[bytes, Use] = OrderedDict()
        self._limit = min(_GHOSTS_PER_PAGE * num_pages, _MAX_GHOSTS)

    def add(self, digest: bytes, use: Use) -> None:
        self._uses[digest] = use
        if len(self._uses) > self._limit:
            self._uses.popitem(last=False)

    def pop(self, digest: bytes) -> Use | None:
        return self._uses.pop(digest, None)


class Ranking(Generic[Item]):
    """Items by worth. Among equals, the one that is deepest in its sequence is the least."""

    def __init__(self) -> None:
        self._entries: dict[Item, tuple[float, int, Item]] = {}
        self._heap: list[tuple[float, int, Item]] = []  # also has entries that are out of date

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, item: Item, worth: float, depth: int) -> None:
        entry = self._entries[item] = (worth, -depth, item)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def discard(self, item: Item) -> None:
        self._entries.pop(item, None)

    def least(self) -> tuple[float, int, Item]:
        """Its worth, its depth, and the item."""
        while self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        worth, height, item = self._heap[0]
        return worth, -height, item
