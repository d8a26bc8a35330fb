"""The memory of the KV cache: each layer's keys and values, by slot. Page p is slots 16p to 16p + 15."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..engine.pages import PAGE_SIZE


@dataclass(slots=True)
class Layer:
    keys: torch.Tensor  # [slots, heads, width]
    values: torch.Tensor


class Storage:
    """Layers are made when they are first used, in the shape and on the device of what they are to hold."""

    def __init__(self, num_pages: int) -> None:
        self.num_pages = num_pages
        self.layers: list[Layer] = []

    @property
    def bytes_per_page(self) -> int:
        """Known once a step has run."""
        return PAGE_SIZE * sum(layer.keys[0].nbytes + layer.values[0].nbytes for layer in self.layers)

    def layer(self, index: int, key: torch.Tensor, value: torch.Tensor) -> Layer:
        if index == len(self.layers):
            self.layers.append(self._allocate(key, value))
        return self.layers[index]

    def resize(self, num_pages: int) -> None:
        """Drop the contents, and make room for `num_pages`."""
        self.num_pages = num_pages
        self.layers = [self._allocate(layer.keys, layer.values) for layer in self.layers]

    def copy_pages(self, sources: torch.Tensor, targets: torch.Tensor) -> None:
        for layer in self.layers:
            for states in (layer.keys, layer.values):
                pages = states.view(self.num_pages, -1)
                pages.index_copy_(
                    0, targets.to(pages.device), pages.index_select(0, sources.to(pages.device))
                )

    def _allocate(self, key: torch.Tensor, value: torch.Tensor) -> Layer:
        slots = self.num_pages * PAGE_SIZE
        return Layer(key.new_empty((slots, *key.shape[1:])), value.new_empty((slots, *value.shape[1:])))
