"""Which page holds which prefix.

A prefix is known by a digest of its last page's tokens and of the prefix before them, starting from a digest
of the request's salt. At 128 bits, two prefixes do not collide, by chance or by design.
"""

from __future__ import annotations

import hashlib
from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence

Run = tuple[int, ...]


def root_of(salt: str | None) -> bytes:
    """The digest of the empty prefix."""
    secret = b"" if salt is None else salt.encode(errors="surrogatepass")
    return hashlib.blake2b(secret, digest_size=16, person=b"salt").digest()


def digest_of(parent: bytes, run: Sequence[int]) -> bytes:
    return hashlib.blake2b(parent + array("q", run).tobytes(), digest_size=16).digest()


def num_shared(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two runs begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


class Prefixes:
    def __init__(self) -> None:
        self.pages: dict[bytes, int] = {}
        self.digests: dict[int, bytes] = {}
        self._keys: dict[int, tuple[bytes, Run]] = {}
        self._followers: dict[bytes, list[Run]] = {}  # sorted

    def add(self, page: int, parent: bytes, run: Run, digest: bytes) -> None:
        self.pages[digest], self.digests[page], self._keys[page] = page, digest, (parent, run)
        insort(self._followers.setdefault(parent, []), run)

    def remove(self, page: int) -> None:
        del self.pages[self.digests.pop(page)]
        parent, run = self._keys.pop(page)
        followers = self._followers[parent]
        del followers[bisect_left(followers, run)]
        if not followers:
            del self._followers[parent]

    def num_tokens(self, page: int) -> int:
        return len(self._keys[page][1])

    def nearest(self, parent: bytes, run: Run, is_usable: Callable[[int], bool]) -> tuple[int, int | None]:
        """How much of `run` the most alike page after a prefix begins with, and that page."""
        followers = self._followers.get(parent, [])
        at = bisect_left(followers, run)
        best: tuple[int, int | None] = (0, None)
        for other in followers[max(0, at - 2) : at + 2]:
            length = num_shared(run, other)
            if length > best[0] and is_usable(page := self.pages[digest_of(parent, other)]):
                best = length, page
        return best
