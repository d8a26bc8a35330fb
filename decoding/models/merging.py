"""Several of transformers' caches as one batch, with each row's tokens against the right edge.

transformers has no call for this, so it is done only for its own plain kinds of cache, and only for a model
on which it gives the stock logits when that model loads.
"""

from __future__ import annotations

from typing import Any

import torch
from transformers import DynamicCache

_KINDS = {
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
}


def can_merge(cache: Any) -> bool:
    return type(cache) is DynamicCache and all(type(layer).__name__ in _KINDS for layer in cache.layers)


def merge(caches: list[Any], rows: list[torch.Tensor], width: int) -> Any:
    """Those rows of each cache, as if all had seen `width` tokens. The caches are used up."""
    for layers in zip(*(cache.layers for cache in caches), strict=True):
        merged = layers[0]
        if getattr(merged, "keys", None) is not None:
            length = min(width, merged.sliding_window - 1) if merged.is_sliding else width
            merged.keys = _stacked([fitted(layer.keys, length, -2) for layer in layers], rows)
            merged.values = _stacked([fitted(layer.values, length, -2) for layer in layers], rows)
        for name in ("conv_states", "recurrent_states"):
            for index, state in getattr(merged, name, {}).items():
                if state is not None:
                    getattr(merged, name)[index] = _stacked([getattr(it, name)[index] for it in layers], rows)
        if hasattr(merged, "cumulative_length"):
            merged.cumulative_length = width
        if hasattr(merged, "cumulative_length_linear"):
            merged.cumulative_length_linear.fill_(width)
    return caches[0]


def fitted(states: torch.Tensor, length: int, dim: int) -> torch.Tensor:
    """Cut, or padded with zeros, on the left. `dim` counts from the end."""
    return torch.nn.functional.pad(states, (0, 0) * (-dim - 1) + (length - states.shape[dim], 0))


def _stacked(states: list[torch.Tensor], rows: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(
        [each.index_select(0, kept.to(each.device)) for each, kept in zip(states, rows, strict=True)]
    )
