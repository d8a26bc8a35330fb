"""A second tier for an accelerator's KV cache: evicted pages that were reused wait in pinned host memory.

Copies are gathered while a step is planned, and queued before it. Pages go out first, on the main queue, so
they are read before anything overwrites them. They come in on the side queue, beside the step in flight.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from ...overlap.device import Device, Event
from .worth import Ranking

_MAX_PAGES_AT_ONCE = 32  # bounds the device memory that copies take, outside the cache


class Contents(Protocol):
    @property
    def bytes_per_page(self) -> int: ...

    def read_pages(self, pages: torch.Tensor) -> torch.Tensor:
        """A row of bytes for each."""

    def write_pages(self, pages: torch.Tensor, rows: torch.Tensor) -> None: ...


@dataclass(slots=True)
class Copy:
    """A page on the host, once the event has passed. Both are None until its way out has been queued."""

    data: torch.Tensor | None = None
    arrived: Event | None = None


class HostTier:
    def __init__(self, device: Device, contents: Sequence[Contents], num_bytes: int) -> None:
        self._device = device
        self._contents = contents
        self._sizes = [each.bytes_per_page for each in contents]
        rounded = 1 << (sum(self._sizes) - 1).bit_length()  # as torch's allocator of pinned memory does
        if num_bytes < rounded:
            raise ValueError(f"host_cache_bytes must be at least {rounded:,} for this model: one page")
        self._max_pages = num_bytes // rounded
        self._copies: dict[bytes, Copy] = {}
        self._ranking: Ranking[bytes] = Ranking()
        self._outgoing: list[tuple[int, Copy]] = []
        self._incoming: list[tuple[int, Copy]] = []
        shape = (min(_MAX_PAGES_AT_ONCE, self._max_pages), sum(self._sizes))
        self._landing = torch.empty(shape, dtype=torch.uint8, device=device.torch_device)
        self._landing_read = device.record()

    def seconds_a_page(self) -> float:
        """Measures how long one takes to come in."""
        source, timings = self._device.host_buffer((sum(self._sizes),), torch.uint8), []
        for _ in range(3):
            start = time.perf_counter()
            self._device.copy_in(self._landing[0], source, after=self._landing_read).synchronize()
            timings.append(time.perf_counter() - start)
        return min(timings)

    def offer(self, page: int, digest: bytes, worth: float, depth: int) -> None:
        """A page that is being evicted. It is kept unless the tier is full of pages that are worth more."""
        self._ranking.put(digest, worth, depth)
        if digest in self._copies:
            return
        copy = self._copies[digest] = Copy()
        if len(self._copies) > self._max_pages:
            self.drop(self._ranking.least()[2])
        if digest in self._copies:
            self._outgoing.append((page, copy))

    def find(self, digest: bytes) -> Copy | None:
        return self._copies.get(digest)

    def fetch(self, copy: Copy, page: int) -> None:
        self._incoming.append((page, copy))

    def drop(self, digest: bytes) -> None:
        self._copies.pop(digest, None)
        self._ranking.discard(digest)

    def flush(self) -> None:
        """Queue the copies. This must come before the next forward pass."""
        for moves, run in ((self._outgoing, self._send), (self._incoming, self._receive)):
            while some := moves[: len(self._landing)]:
                del moves[: len(some)]
                run(self._device.upload([page for page, _ in some]), [copy for _, copy in some])

    def _send(self, pages: torch.Tensor, copies: list[Copy]) -> None:
        rows = torch.cat([each.read_pages(pages) for each in self._contents], dim=1)
        sent = [self._device.copy_out(row) for row in rows]
        arrived = self._device.record()
        for copy, data in zip(copies, sent, strict=True):
            copy.data, copy.arrived = data, arrived

    def _receive(self, pages: torch.Tensor, copies: list[Copy]) -> None:
        device, rows = self._device, self._landing[: len(copies)]
        for row, copy in zip(rows, copies, strict=True):
            assert copy.data is not None and copy.arrived is not None
            copy.arrived.synchronize()  # long past, unless the page was evicted in the last step
            device.wait(device.copy_in(row, copy.data, after=self._landing_read))
        for each, part in zip(self._contents, rows.split(self._sizes, dim=1), strict=True):
            each.write_pages(pages, part)
        self._landing_read = device.record()
