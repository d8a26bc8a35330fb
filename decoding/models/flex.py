"""Attention that reads pages where they are, through torch's `flex_attention`: one kernel for a whole step.

A row's queries are padded to whole tiles, and each tile lists its row's pages as its blocks of keys. A page
is at the same position in every sequence that shares it, so the mask needs no table for each row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ...overlap.device import Device
from ..engine.batch import Row
from ..engine.pages import PAGE_SIZE
from .attention import GatheredAttention, Shape, head_indices
from .storage import Layer

_TILE = 16  # the fewest queries that Triton multiplies at once
_KERNEL_OPTIONS: Any = {"BLOCK_M": _TILE, "BLOCK_N": PAGE_SIZE, "FORCE_USE_FLEX_ATTENTION": True}
_MAX_NUMBERS = 2**31  # the kernel's offsets into a layer have 32 bits
_MAX_COMPILES = 256  # each shape of head and each dtype takes a few


class FlexAttention:
    def __init__(self, rows: list[Row], device: Device, shape: Shape) -> None:
        self._rows, self._device, self._shape = rows, device, shape
        self._mask: BlockMask | None = None
        starts, ends = np.array([(row.start, row.end) for row in rows]).T
        repeats = shape.num_heads // shape.num_key_heads
        num_queries = (ends - starts) * repeats
        num_tiles = -(-num_queries // _TILE)
        num_tiles[0] += num_tiles.sum() == 1  # torch would compile again for a size of 1

        # Padding repeats its row's last query.
        row_of = np.repeat(np.arange(len(rows)), num_tiles * _TILE)
        inside = np.arange(len(row_of)) - (_TILE * (num_tiles.cumsum() - num_tiles))[row_of]
        inside = np.minimum(inside, num_queries[row_of] - 1)
        heads = head_indices(np.arange((ends - starts).sum()), shape)
        queries = heads[(num_queries.cumsum() - num_queries)[row_of] + inside].ravel()
        results = np.empty(heads.size, dtype=np.int64)
        results[queries] = np.arange(len(queries))
        self._queries, self._results = self._upload(queries), self._upload(results)

        self._last = starts[row_of] + inside // repeats
        self._first = np.maximum(0, self._last + 1 - (shape.window or ends.max()))
        self._row_of_tile = row_of[::_TILE]
        unwritten = [
            row.sequence.table.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE
            for row in rows
            for at in range(row.end, row.end + -row.end % PAGE_SIZE)
        ]
        self._unwritten = self._upload(unwritten)

    def attend(self, query: torch.Tensor, layer: Layer, scale: float | None) -> torch.Tensor:
        if max(layer.keys.numel(), layer.values.numel()) >= _MAX_NUMBERS:
            return GatheredAttention(self._rows, self._device, self._shape).attend(query, layer, scale)
        if self._mask is None:
            self._mask = self._block_mask(len(layer.keys))
        # The kernel reads a whole page, and multiplies what it masks by zero: a stale NaN would stay one.
        stale = layer.values.index_select(0, self._unwritten)
        layer.values.index_copy_(0, self._unwritten, stale.nan_to_num_())
        num_tokens, num_heads, width = query.shape
        query = query.reshape(-1, width).index_select(0, self._queries)
        states = (query.view(-1, self._shape.num_key_heads, width), layer.keys, layer.values)
        output = self.kernel(*(each[None].transpose(1, 2) for each in states), self._mask, scale)
        output = output.transpose(1, 2).flatten(0, 2).index_select(0, self._results)
        return output.view(num_tokens, num_heads, -1)

    @staticmethod
    def kernel(*arguments: Any) -> torch.Tensor:
        return _compiled()(*arguments)

    def _block_mask(self, num_slots: int) -> BlockMask:
        width = max(2, -(-(int(self._last.max()) + 1) // PAGE_SIZE))
        tables = np.zeros((len(self._rows), width), dtype=np.int32)
        page_starts = np.zeros(num_slots // PAGE_SIZE, dtype=np.int32)
        for table, row in zip(tables, self._rows, strict=True):
            count = -(-row.end // PAGE_SIZE)
            skipped = max(0, row.start + 1 - (self._shape.window or row.end)) // PAGE_SIZE
            table[skipped:count] = row.sequence.table.pages[skipped:count]
            page_starts[table[skipped:count]] = PAGE_SIZE * np.arange(skipped, count)
        first_pages = self._first[::_TILE] // PAGE_SIZE
        num_pages = self._last[_TILE - 1 :: _TILE] // PAGE_SIZE + 1 - first_pages
        columns = self._upload(first_pages)[:, None] + torch.arange(width, device=self._shape.place)
        of_tiles = self._upload(tables, np.int32).index_select(0, self._upload(self._row_of_tile))
        first, last, page_start = (
            self._upload(it, np.int32) for it in (self._first, self._last, page_starts)
        )

        def is_seen(batch: Any, head: Any, query: torch.Tensor, slot: torch.Tensor) -> torch.Tensor:
            position = page_start[slot // PAGE_SIZE] + slot % PAGE_SIZE
            return (first[query] <= position) & (position <= last[query])

        return BlockMask.from_kv_blocks(
            self._upload(num_pages, np.int32)[None, None],
            of_tiles.gather(1, columns.clamp_(max=width - 1))[None, None],
            BLOCK_SIZE=(_TILE, PAGE_SIZE),
            mask_mod=is_seen,
            seq_lengths=(len(self._last), num_slots),
            compute_q_blocks=False,
        )

    def _upload(self, values: Any, dtype: type[np.generic] = np.int64) -> torch.Tensor:
        return self._device.upload(values, dtype).to(self._shape.place)


def _attend(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: BlockMask, scale: float | None
) -> Any:
    if not torch.compiler.is_compiling():  # uncompiled, it ignores which pages are whose
        raise RuntimeError("attention over pages needs torch.compile, which has been turned off")
    return flex_attention(query, keys, values, block_mask=mask, scale=scale, kernel_options=_KERNEL_OPTIONS)


@cache
def _compiled() -> Callable[..., torch.Tensor]:
    compile_it: Callable[..., Callable[..., torch.Tensor]] = torch.compile  # its stub lacks an option
    return compile_it(_attend, fullgraph=True, dynamic=True, recompile_limit=_MAX_COMPILES)
