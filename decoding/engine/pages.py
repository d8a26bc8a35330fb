"""Who holds which page of the KV cache. A page is free, held by sequences, or cached: written, and unheld.

Equal prefixes find the same pages. Full pages are shared, and where a prefix ends inside a page, that page is
copied. A sequence holds a page's window part only while its window covers the page. After that the part may
be evicted alone, which leaves the page trimmed: of use only on the way to a later, whole window.

Callers hold the ledger's lock.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from .budget import Ledger
from .host_tier import HostTier
from .layout import PAGE_SIZE, Layout, Memory, num_pages_for
from .prefixes import Prefixes, digest_of, num_shared, root_of
from .worth import Ghosts, Ranking, Request, Use

__all__ = ["PAGE_SIZE", "BlockTable", "PagePool", "num_shared"]


@dataclass(slots=True, eq=False)
class BlockTable:
    """One sequence's pages, in order."""

    pages: list[int] = field(default_factory=list)
    num_computed: int = 0
    """Tokens whose keys and values are in the pages, or will be after the step in hand."""
    digests: list[bytes] = field(default_factory=list)
    """Of the empty prefix, and of the one that ends with each published page."""
    num_behind: int = 0
    """Pages whose window part it does not hold."""
    num_cached: int | None = None
    """Tokens that were found in the cache when the sequence first ran."""
    ticket: int = 0
    """Its place in line, from when it first asked for pages."""
    may_reuse: bool = True
    has_reused: bool = False


class PagePool:
    """With a `ledger` it shares that budget, and `memories` are given what it stops using."""

    def __init__(
        self,
        num_pages: int,
        layout: Layout | None = None,
        ledger: Ledger | None = None,
        memories: Sequence[Memory] = (),
        tier: HostTier | None = None,
    ) -> None:
        self.num_pages = num_pages
        self.layout = layout or Layout()
        self.ledger = ledger or Ledger(num_pages * self.layout.page_bytes)
        self._memories = memories
        self._tier = tier
        self._num_touched = 0  # pages past this have never been used, and cost no memory on a CPU
        self._free: list[int] = []  # a heap, since attention is quicker over consecutive pages
        self._holders: dict[int, int] = {}
        self._window_holders: dict[int, int] = {}
        self._cached: set[int] = set()
        self._trimmed: set[int] = set()
        self._prefixes = Prefixes()
        self._uses: dict[int, Use] = {}
        self._worths: dict[int, float] = {}
        self._ghosts = Ghosts(num_pages)
        self._ranking: Ranking[int] = Ranking()  # what can be evicted: page p as p, and its window part as ~p
        self._in_line: dict[BlockTable, list[int]] = {}
        self._unwritten: set[int] = set()
        self._sources: list[
            tuple[int, int]
        ] = []  # pages that the step in hand copies from, with their depths
        with self.ledger.lock:
            self.ledger.members.add(self)

    @property
    def max_tokens(self) -> int:
        """Of a sequence that has the cache to itself."""
        return PAGE_SIZE * self.layout.pages_within(self.ledger.total_bytes, self.num_pages)

    @property
    def num_free(self) -> int:
        """Pages that could be taken without evicting any."""
        with self.ledger.lock:
            unused = (self.ledger.total_bytes - self.ledger.used_bytes) // self.layout.page_bytes
            return min(unused, self.num_pages - self.num_held - self.num_cached)

    @property
    def num_cached(self) -> int:
        return len(self._cached)

    @property
    def num_held(self) -> int:
        return len(self._holders)

    @property
    def used_bytes(self) -> int:
        whole = (len(self._holders) + len(self._cached)) * self.layout.page_bytes
        return whole - len(self._trimmed) * self.layout.window_bytes

    @property
    def held_bytes(self) -> int:
        layout = self.layout
        return len(self._holders) * layout.full_bytes + len(self._window_holders) * layout.window_bytes

    def needed_bytes(self, before: int) -> int:
        older = [(table, tokens) for table, tokens in self._in_line.items() if table.ticket < before]
        return sum(self._lacking_bytes(table, len(tokens)) for table, tokens in older)

    def end_step(self) -> None:
        """The last step's pages have been copied and written by now."""
        self._unwritten.clear()
        while self._sources:
            self._let_go(*self._sources.pop())

    def move_pages(self) -> None:
        """To and from the host's tier, after `grow` or `restore` and before the next forward pass."""
        if self._tier is not None:
            self._tier.flush()

    def line_up(self, table: BlockTable, tokens: list[int], salt: str | None) -> None:
        """Before an empty table is started. Until it leaves, other generators leave room for `tokens`."""
        table.ticket, table.digests = table.ticket or next(self.ledger.tickets), [root_of(salt)]
        self._in_line[table] = tokens

    def leave(self, table: BlockTable) -> None:
        self._in_line.pop(table, None)

    def reuse(self, table: BlockTable, tokens: list[int], limit: int) -> None:
        """Start an empty table with the full pages that are known of `tokens[:limit]`."""
        pages, digests, num_usable, last_trimmed = table.pages, table.digests, 0, -1
        for depth in range(limit // PAGE_SIZE):
            digest = digest_of(digests[-1], tokens[depth * PAGE_SIZE : (depth + 1) * PAGE_SIZE])
            if (page := self._prefixes.pages.get(digest)) is None:
                break
            pages.append(page)
            digests.append(digest)
            if page in self._trimmed:
                last_trimmed = depth
            elif last_trimmed < 0 or last_trimmed < self.layout.num_behind((depth + 1) * PAGE_SIZE):
                num_usable = depth + 1
        del pages[num_usable:], digests[num_usable + 1 :]
        table.num_computed = num_usable * PAGE_SIZE
        table.num_behind = self.layout.num_behind(table.num_computed)
        for depth, page in enumerate(pages):
            self._hold(page, with_window=depth >= table.num_behind)

    def restore(self, table: BlockTable, tokens: list[int], limit: int) -> None:
        """After `reuse`, if the table can fit `limit` tokens: go on with pages from the host's tier."""
        while self._tier is not None and (end := table.num_computed + PAGE_SIZE) <= limit:
            copy = self._tier.find(digest_of(table.digests[-1], tokens[end - PAGE_SIZE : end]))
            if copy is None or not self.grow(table, end):
                return
            self._tier.fetch(copy, table.pages[-1])
            self.publish(table, tokens, end)
            table.num_computed = end

    def reuse_part(self, table: BlockTable, tokens: list[int], limit: int) -> int | None:
        """After `reuse`: a page to copy the table's next one from, if what is known ends inside a page."""
        start = table.num_computed
        run = tuple(tokens[start : min(limit, start + PAGE_SIZE - 1)])
        length, source = self._prefixes.nearest(table.digests[-1], run, self._can_be_copied)
        if source is None or not self.can_fit(table, len(tokens), spare=1):
            return None
        self._hold(source)  # or another generator could evict it before it is read
        self._sources.append((source, len(table.pages)))
        table.num_computed += length
        return source

    def can_fit(self, table: BlockTable, num_tokens: int, spare: int = 0) -> bool:
        """Whether the table can grow to `num_tokens`, step by step, and leave `spare` pages."""
        num_bytes = self._lacking_bytes(table, num_tokens) + spare * self.layout.page_bytes
        return self._has_room(table, num_pages_for(num_tokens) - len(table.pages) + spare, num_bytes)

    def grow(self, table: BlockTable, num_tokens: int) -> bool:
        """Make room for `num_tokens` in all. False, and no change, if there are too few pages."""
        count = num_pages_for(num_tokens) - len(table.pages)
        if count <= 0:
            return True
        if not self._has_room(table, count, count * self.layout.page_bytes):
            return False
        while self.num_held + self.num_cached + count > self.num_pages:
            self.evict()
        self.ledger.vacate(count * self.layout.page_bytes)
        for _ in range(count):
            if not self._free:
                self._free.append(self._num_touched)
                self._num_touched += 1
            table.pages.append(heapq.heappop(self._free))
            self._hold(table.pages[-1])
        return True

    def slide(self, table: BlockTable, position: int) -> None:
        """Give up the window parts that nothing from `position` on can see."""
        for depth in range(table.num_behind, self.layout.num_behind(position)):
            page, table.num_behind = table.pages[depth], depth + 1
            if _count_down(self._window_holders, page):
                # In a prefix that has been seen before, some request may well need a window that ends here.
                self._ranking.put(~page, math.inf if page in self._uses else -math.inf, depth)

    def publish(
        self, table: BlockTable, tokens: list[int], num_tokens: int, *, is_last: bool = False
    ) -> None:
        """Offer the full pages of `tokens[:num_tokens]` to others, and with `is_last` a partial one too."""
        digests = table.digests
        for depth in range(len(digests) - 1, (num_tokens + is_last * (PAGE_SIZE - 1)) // PAGE_SIZE):
            run = tuple(tokens[depth * PAGE_SIZE : min(num_tokens, (depth + 1) * PAGE_SIZE)])
            page, digest = table.pages[depth], digest_of(digests[-1], run)
            other = self._prefixes.pages.get(digest)
            if other is not None and (other in self._cached or other in self._trimmed):
                self._forget(other)  # the new page is whole, and its use will be counted
            if digest not in self._prefixes.pages:
                self._prefixes.add(page, digests[-1], run, digest)
                self._unwritten.add(page)
                if (use := self._ghosts.pop(digest)) is not None:
                    self._uses[page] = use
            digests.append(digest)

    def withdraw(self, table: BlockTable) -> None:
        """Stop offering a table's pages, whose contents are in doubt."""
        with self.ledger.lock:
            for page in table.pages:
                if page in self._prefixes.digests:
                    self._forget(page)
            if self._tier is not None:
                for digest in table.digests:
                    self._tier.drop(digest)

    def count_use(self, table: BlockTable, tokens: list[int], num_prompt: int, arrival: float) -> None:
        """Before a table that has run is released: its pages are now worth more."""
        layout, ledger = self.layout, self.ledger
        ledger.clock += layout.bytes_for(len(table.pages)) / ledger.total_bytes
        request = Request(num_prompt, arrival, partial(_fingerprint, table.digests, tokens))
        last, use, worth = None, None, -math.inf
        for depth, page in reversed(list(enumerate(table.pages))):
            if page in self._prefixes.digests:
                if use is None or self._uses.get(page) is not last:  # neighbours mostly have one history
                    last = self._uses.get(page)
                    use = Use.after(last, request, ledger.clock)
                    # A prefix outlives what follows it, which is of no use without it.
                    worth = max(worth, use.worth(layout, depth))
                self._uses[page], self._worths[page] = use, max(worth, self._worths.get(page, worth))

    def release(self, table: BlockTable) -> None:
        for depth, page in reversed(list(enumerate(table.pages))):
            self._let_go(page, depth, with_window=depth >= table.num_behind)
        table.pages, table.digests, table.num_computed, table.num_behind = [], [], 0, 0

    def least_worth(self) -> float | None:
        return self._ranking.least()[0] if self._ranking else None

    def evict(self) -> None:
        """The page, or the window part, of least worth."""
        worth, depth, item = self._ranking.least()
        if item >= 0:
            was_reused = item in self._uses and not self._uses[item].is_first
            if self._tier is not None and was_reused and self._prefixes.num_tokens(item) == PAGE_SIZE:
                self._tier.offer(item, self._prefixes.digests[item], worth, depth)
            self._forget(item)
        else:
            self._ranking.discard(item)
            self._trimmed.add(~item)
            self._give_back(~item, windowed=True)

    def clear(self) -> None:
        """Evict every cached page."""
        for page in list(self._cached):
            self._forget(page)

    def close(self) -> None:
        if self._memories:
            with self.ledger.lock:
                self.clear()

    def _lacking_bytes(self, table: BlockTable, num_tokens: int) -> int:
        held = len(table.pages) * self.layout.page_bytes - table.num_behind * self.layout.window_bytes
        return max(0, self.layout.bytes_for(num_pages_for(num_tokens)) - held)

    def _has_room(self, table: BlockTable, num_pages: int, num_bytes: int) -> bool:
        has_pages = self.num_held + num_pages <= self.num_pages
        return has_pages and num_bytes <= self.ledger.room_for(self, table.ticket)

    def _can_be_copied(self, page: int) -> bool:
        return page not in self._unwritten and page not in self._trimmed

    def _hold(self, page: int, *, with_window: bool = True) -> None:
        self._holders[page] = self._holders.get(page, 0) + 1
        self._cached.discard(page)
        self._ranking.discard(page)
        if with_window:
            self._window_holders[page] = self._window_holders.get(page, 0) + 1
            self._ranking.discard(~page)

    def _let_go(self, page: int, depth: int, *, with_window: bool = True) -> None:
        worth = self._worths.get(page, -math.inf)
        if with_window:
            _count_down(self._window_holders, page)
        if self.layout.window_bytes and page not in self._window_holders and page not in self._trimmed:
            is_wanted = with_window or (page in self._uses and self._uses[page].count > 1)
            self._ranking.put(~page, worth if is_wanted else -math.inf, depth)
        if _count_down(self._holders, page):
            if page in self._prefixes.digests:
                self._cached.add(page)
                self._ranking.put(page, worth, depth)
            else:
                self._set_free(page)

    def _forget(self, page: int) -> None:
        if (use := self._uses.pop(page, None)) is not None:
            self._ghosts.add(self._prefixes.digests[page], use)
        self._worths.pop(page, None)
        self._prefixes.remove(page)
        if page in self._cached:
            self._cached.remove(page)
            self._set_free(page)

    def _set_free(self, page: int) -> None:
        self._ranking.discard(page)
        self._ranking.discard(~page)
        self._trimmed.discard(page)
        heapq.heappush(self._free, page)
        self._give_back(page, windowed=False)
        self._give_back(page, windowed=True)

    def _give_back(self, page: int, *, windowed: bool) -> None:
        for memory in self._memories:
            memory.give_back(page, partial(self._has_part, windowed), windowed=windowed)

    def _has_part(self, windowed: bool, page: int) -> bool:
        return (page in self._holders or page in self._cached) and not (windowed and page in self._trimmed)


def _count_down(holders: dict[int, int], page: int) -> bool:
    """True if that was the last holder."""
    holders[page] -= 1
    if not holders[page]:
        del holders[page]
    return page not in holders


def _fingerprint(digests: list[bytes], tokens: list[int], length: int) -> int | None:
    depth = length // PAGE_SIZE
    return hash((digests[depth], *tokens[depth * PAGE_SIZE : length])) if depth < len(digests) else None
