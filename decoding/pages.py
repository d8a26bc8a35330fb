"""Who holds which page of the KV cache. A page is free, held by sequences, or cached: full, and unheld.

A full page is known by its tokens and the page before it, so equal prefixes find the same pages. Keys hold
the tokens themselves and a serial number that is never reused, so two prefixes cannot collide.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import count

PAGE_SIZE = 16

_Key = tuple[int, tuple[int, ...]]


@dataclass(slots=True)
class BlockTable:
    """One sequence's pages, in order."""

    pages: list[int] = field(default_factory=list)
    num_published: int = 0
    serial: int = 0  # of the prefix that ends with the last published page


class PagePool:
    def __init__(self, num_pages: int) -> None:
        self.num_pages = num_pages
        self._num_touched = 0  # pages past this have never been used, and cost no memory on a CPU
        self._free: list[int] = []
        self._holders: dict[int, int] = {}
        self._cached: OrderedDict[int, None] = OrderedDict()  # the next to be evicted first
        self._by_key: dict[_Key, tuple[int, int]] = {}
        self._key_of: dict[int, _Key] = {}
        self._serials = count(1)

    @property
    def num_free(self) -> int:
        return len(self._free) + self.num_pages - self._num_touched

    @property
    def num_cached(self) -> int:
        return len(self._cached)

    @property
    def num_held(self) -> int:
        return len(self._holders)

    def reuse(self, table: BlockTable, tokens: list[int], limit: int) -> int:
        """Start an empty table with the known pages of `tokens[:limit]`. Returns the tokens they cover."""
        for start in range(0, limit - PAGE_SIZE + 1, PAGE_SIZE):
            found = self._by_key.get((table.serial, tuple(tokens[start : start + PAGE_SIZE])))
            if found is None:
                break
            page, table.serial = found
            self._cached.pop(page, None)
            self._holders[page] = self._holders.get(page, 0) + 1
            table.pages.append(page)
        table.num_published = len(table.pages)
        return len(table.pages) * PAGE_SIZE

    def can_grow(self, table: BlockTable, num_tokens: int, spare: int = 0) -> bool:
        return -(-num_tokens // PAGE_SIZE) - len(table.pages) + spare <= self.num_pages - self.num_held

    def grow(self, table: BlockTable, num_tokens: int) -> bool:
        """Make room for `num_tokens` in all. False, and no change, if there are too few pages."""
        if not self.can_grow(table, num_tokens):
            return False
        while len(table.pages) * PAGE_SIZE < num_tokens:
            page = self._take()
            self._holders[page] = 1
            table.pages.append(page)
        return True

    def publish(self, table: BlockTable, tokens: list[int], num_tokens: int) -> None:
        """Offer the full pages of `tokens[:num_tokens]` to other sequences."""
        for index in range(table.num_published, num_tokens // PAGE_SIZE):
            key = (table.serial, tuple(tokens[index * PAGE_SIZE : (index + 1) * PAGE_SIZE]))
            if key not in self._by_key:
                self._by_key[key] = (table.pages[index], next(self._serials))
                self._key_of[table.pages[index]] = key
            table.serial = self._by_key[key][1]
            table.num_published = index + 1

    def withdraw(self, table: BlockTable) -> None:
        """Stop offering a table's pages, whose contents are in doubt."""
        for page in table.pages:
            if page in self._key_of:
                del self._by_key[self._key_of.pop(page)]

    def release(self, table: BlockTable) -> None:
        for page in reversed(table.pages):  # a prefix outlives what follows it
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._key_of:
                    self._cached[page] = None
                else:
                    self._free.append(page)
        table.pages, table.num_published, table.serial = [], 0, 0

    def _take(self) -> int:
        if self._free:
            return self._free.pop()
        if self._num_touched < self.num_pages:
            self._num_touched += 1
            return self._num_touched - 1
        page, _ = self._cached.popitem(last=False)
        del self._by_key[self._key_of.pop(page)]
        return page
