"""Who holds which page of the KV cache. A page is free, held by sequences, or cached: written, and unheld.

A page is known by its tokens and the page before it, so equal prefixes find the same pages. Keys hold the
tokens themselves and a serial number that is never reused, so two prefixes cannot collide. Full pages are
shared. Where a prefix ends inside a page, that page is copied. A first page follows its request's salt.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

PAGE_SIZE = 16

_Tokens = tuple[int, ...]
_Key = tuple[int, _Tokens]


@dataclass(slots=True)
class BlockTable:
    """One sequence's pages, in order."""

    pages: list[int] = field(default_factory=list)
    num_computed: int = 0
    """Tokens whose keys and values are in the pages, or will be after the step in hand."""
    num_published: int = 0
    serial: int = 0  # of the prefix that ends with the last published page
    num_cached: int | None = None
    """Tokens that were found in the cache when the sequence first ran."""
    may_reuse: bool = True
    has_reused: bool = False


class PagePool:
    def __init__(self, num_pages: int) -> None:
        self.num_pages = num_pages
        self._num_touched = 0  # pages past this have never been used, and cost no memory on a CPU
        self._free: list[int] = []
        self._holders: dict[int, int] = {}
        self._cached: OrderedDict[int, None] = OrderedDict()  # the next to be evicted first
        self._by_key: dict[_Key, tuple[int, int]] = {}  # the page, and the serial of the prefix that it ends
        self._key_of: dict[int, _Key] = {}
        self._followers: dict[int, list[_Tokens]] = {}  # by serial, sorted
        self._unwritten: set[int] = set()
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

    def begin_step(self) -> None:
        """The pages that were published for the last step have been written by now."""
        self._unwritten.clear()

    def reuse(self, table: BlockTable, tokens: list[int], limit: int) -> int | None:
        """Start an empty table with what is known of `tokens[:limit]`.

        Returns a page that the table's next one must be copied from, if what is known ends inside a page.
        """
        for start in range(0, limit - PAGE_SIZE + 1, PAGE_SIZE):
            found = self._by_key.get((table.serial, tuple(tokens[start : start + PAGE_SIZE])))
            if found is None:
                break
            page, table.serial = found
            self._cached.pop(page, None)
            self._holders[page] = self._holders.get(page, 0) + 1
            table.pages.append(page)
        table.num_published = len(table.pages)
        whole = len(table.pages) * PAGE_SIZE
        length, source = self._nearest(table.serial, tuple(tokens[whole : min(limit, whole + PAGE_SIZE)]))
        table.num_computed = whole + length
        return source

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

    def publish(
        self, table: BlockTable, tokens: list[int], num_tokens: int, *, is_last: bool = False
    ) -> None:
        """Offer the full pages of `tokens[:num_tokens]` to others, and with `is_last` a partial one too."""
        for index in range(table.num_published, (num_tokens + is_last * (PAGE_SIZE - 1)) // PAGE_SIZE):
            run = tuple(tokens[index * PAGE_SIZE : min(num_tokens, (index + 1) * PAGE_SIZE)])
            key, page = (table.serial, run), table.pages[index]
            if key not in self._by_key:
                self._by_key[key] = (page, next(self._serials))
                self._key_of[page] = key
                insort(self._followers.setdefault(table.serial, []), run)
                self._unwritten.add(page)
            table.serial, table.num_published = self._by_key[key][1], index + 1

    def withdraw(self, table: BlockTable) -> None:
        """Stop offering a table's pages, whose contents are in doubt."""
        for page in table.pages:
            if page in self._key_of:
                self._forget(page)

    def release(self, table: BlockTable) -> None:
        for page in reversed(table.pages):  # a prefix outlives what follows it
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._key_of:
                    self._cached[page] = None
                else:
                    self._free.append(page)
        table.pages, table.num_computed, table.num_published, table.serial = [], 0, 0, 0

    def _nearest(self, serial: int, run: _Tokens) -> tuple[int, int | None]:
        """The written page after a prefix that shares most of `run`, and how much."""
        followers = self._followers.get(serial, [])
        at = bisect_left(followers, run)
        best: tuple[int, int | None] = (0, None)
        for other in followers[max(0, at - 2) : at + 2]:
            length = num_shared(run, other)
            page = self._by_key[serial, other][0]
            if length > best[0] and page not in self._unwritten:
                best = length, page
        return best

    def _take(self) -> int:
        if self._free:
            return self._free.pop()
        if self._num_touched < self.num_pages:
            self._num_touched += 1
            return self._num_touched - 1
        page, _ = self._cached.popitem(last=False)
        self._forget(page)
        return page

    def _forget(self, page: int) -> None:
        serial, run = key = self._key_of.pop(page)
        del self._by_key[key]
        followers = self._followers[serial]
        del followers[bisect_left(followers, run)]
        if not followers:
            del self._followers[serial]


def root_of(salt: str | None) -> int:
    """The serial that a sequence's first page follows. It is never a page's."""
    if salt is None:
        return 0
    return -1 - int.from_bytes(hashlib.blake2b(salt.encode(errors="surrogatepass")).digest()[:16], "little")


def num_shared(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two runs begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))
