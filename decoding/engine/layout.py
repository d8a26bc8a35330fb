"""What a model's pages take in memory and in time, and the interface of that memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

PAGE_SIZE = 16


def num_pages_for(num_tokens: int) -> int:
    return -(-num_tokens // PAGE_SIZE)


@dataclass(frozen=True, slots=True)
class Layout:
    """A page has a part for the layers that see everything, and may have one for those that see a window."""

    full_bytes: int = 1
    window_bytes: int = 0
    window: int = 0
    max_step_tokens: int = 0
    first_seconds: float = 1.0
    """To compute a sequence's first page."""
    further_seconds: float = 0.0
    """How much longer each page takes than the one before it."""

    @property
    def page_bytes(self) -> int:
        return self.full_bytes + self.window_bytes

    @property
    def span(self) -> int:
        """The most pages of one sequence whose window part a step needs."""
        return (self.window + self.max_step_tokens) // PAGE_SIZE + 4

    def num_behind(self, position: int) -> int:
        """Pages that no window sees from here on. One is spared, since a row may be set back by a token."""
        return max(0, (position - self.window) // PAGE_SIZE - 1) if self.window_bytes else 0

    def bytes_for(self, num_pages: int) -> int:
        """The most that a sequence of so many pages holds."""
        return num_pages * self.full_bytes + min(num_pages, self.span) * self.window_bytes

    def pages_within(self, num_bytes: int, limit: int) -> int:
        """The length of the longest sequence that fits."""
        if num_bytes < self.span * self.page_bytes:
            return min(limit, num_bytes // self.page_bytes)
        left = num_bytes - self.span * self.window_bytes
        return min(limit, left // self.full_bytes) if self.full_bytes else limit

    def seconds_at(self, depth: int) -> float:
        return self.first_seconds + depth * self.further_seconds


class Memory(Protocol):
    def give_back(self, page: int, is_used: Callable[[int], bool], *, windowed: bool) -> None:
        """Return one part of a page to the system. `is_used` says which other pages have that part."""
