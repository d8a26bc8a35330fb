"""The memory of the KV cache: each layer's keys and values, by slot. Page p is slots 16p to 16p + 15.

Under a shared budget, each generator has addresses of its own for the whole budget, and memory only behind
the pages that it uses. So lending moves nothing, and no model can read what another has written.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch

from ..engine.pages import PAGE_SIZE


@dataclass(slots=True)
class Layer:
    keys: torch.Tensor  # [slots, heads, width]
    values: torch.Tensor
    window: int | None = None

    @property
    def bytes_per_page(self) -> int:
        return PAGE_SIZE * (self.keys[0].nbytes + self.values[0].nbytes)


class Storage:
    """Layers are made when they are first used, in the shape and on the device of what they are to hold."""

    def __init__(self, num_pages: int) -> None:
        self.num_pages = num_pages
        self.layers: list[Layer] = []
        self._mappings: dict[bool, list[mmap.mmap]] = {}  # by whether their layers have a window

    @property
    def bytes_per_page(self) -> int:
        """Known once a step has run."""
        return sum(layer.bytes_per_page for layer in self.layers)

    def layer(self, index: int, key: torch.Tensor, value: torch.Tensor, window: int | None) -> Layer:
        if index == len(self.layers):
            self.layers.append(Layer(self._allocate(key), self._allocate(value), window))
        return self.layers[index]

    def resize(self, num_pages: int, *, gives_back: bool = False) -> None:
        """Drop the contents, and make room for `num_pages`. Only the CPU's memory can be given back."""
        self.num_pages, self._mappings = num_pages, {}
        for layer in self.layers:
            layer.keys, layer.values = (
                self._map(states, bool(layer.window)) if gives_back else self._allocate(states)
                for states in (layer.keys, layer.values)
            )

    def give_back(self, page: int, is_used: Callable[[int], bool], *, windowed: bool) -> None:
        """A page of the system's that is shared with a neighbour goes back with the last of them."""
        for mapping in self._mappings.get(windowed, ()):
            size, unit = len(mapping) // self.num_pages, mmap.PAGESIZE
            start, end = page * size // unit * unit, -(-(page + 1) * size // unit) * unit
            start += unit * any(map(is_used, range(start // size, page)))
            end -= unit * any(map(is_used, range(page + 1, -(-end // size))))
            if start < end:
                mapping.madvise(mmap.MADV_DONTNEED, start, end - start)

    def copy_pages(self, sources: torch.Tensor, targets: torch.Tensor) -> None:
        for pages in self._by_page():
            pages.index_copy_(0, targets.to(pages.device), pages.index_select(0, sources.to(pages.device)))

    def read_pages(self, pages: torch.Tensor) -> torch.Tensor:
        """A row of bytes for each, on the device of `pages`."""
        parts = [each.view(torch.uint8).index_select(0, pages.to(each.device)) for each in self._by_page()]
        return torch.cat([part.to(pages.device) for part in parts], dim=1)

    def write_pages(self, pages: torch.Tensor, rows: torch.Tensor) -> None:
        targets = [each.view(torch.uint8) for each in self._by_page()]
        for target, part in zip(targets, rows.split([each.shape[1] for each in targets], 1), strict=True):
            target.index_copy_(0, pages.to(target.device), part.to(target.device))

    def _by_page(self) -> list[torch.Tensor]:
        return [states.view(self.num_pages, -1) for it in self.layers for states in (it.keys, it.values)]

    def _allocate(self, like: torch.Tensor) -> torch.Tensor:
        return like.new_empty((self.num_pages * PAGE_SIZE, *like.shape[1:]))

    def _map(self, like: torch.Tensor, windowed: bool) -> torch.Tensor:
        mapping = mmap.mmap(-1, self.num_pages * PAGE_SIZE * like[0].nbytes, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):  # or the first write to a page could take 2 MiB
            with suppress(OSError):  # the kernel has no huge pages
                mapping.madvise(mmap.MADV_NOHUGEPAGE)
        self._mappings.setdefault(windowed, []).append(mapping)
        return torch.frombuffer(mapping, dtype=like.dtype).view(-1, *like.shape[1:])
