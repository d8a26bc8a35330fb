"""Attention over pages by gathering them, on any device.

A read never touches a slot that its sequence has not written, not even under a mask: zero times a stale NaN
would still be NaN.

On a CPU, a prefix that several rows share is read once for them all, and where its pages are consecutive it
is not copied. Its result is merged with that of each row's own pages by their log-sum-exps (Juravsky et al.,
"Hydragen", 2024).
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ...overlap.device import Device
from ..engine.batch import Row
from ..engine.pages import PAGE_SIZE, num_shared
from .storage import Layer

# How many slots one attention call gathers. On a CPU, few enough that they are still in its cache when read.
_MAX_GATHER_CPU, _MAX_GATHER = 2048, 1 << 17
_MIN_SAVED_SLOTS = 768  # copying fewer costs less than another call and a merge


class Shape(NamedTuple):
    """All that a step's plan needs to know of a layer. Most models have one kind of layer."""

    num_heads: int
    num_key_heads: int
    has_one_width: bool
    """Whether keys are as wide as values."""
    window: int | None
    dtype: torch.dtype
    place: torch.device


class Attention(Protocol):
    """One step's plan for the layers of one shape."""

    def __init__(self, rows: list[Row], device: Device, shape: Shape) -> None: ...

    def attend(self, query: torch.Tensor, layer: Layer, scale: float | None) -> torch.Tensor:
        """From [tokens, heads, width] to the same. The step's keys and values are in the layer already."""


def head_indices(tokens: NDArray[np.int64], shape: Shape) -> NDArray[np.int64]:
    """Where the heads of `tokens` are in [tokens * heads], as [..., tokens * heads of a key head, key heads].

    Heads that share keys become extra queries of one head, so the keys are not repeated.
    """
    heads = np.arange(shape.num_heads).reshape(shape.num_key_heads, -1).T
    indices = tokens[..., None, None] * shape.num_heads + heads
    return indices.reshape(*tokens.shape[:-1], -1, shape.num_key_heads)


@dataclass(slots=True)
class _Span:
    """A row's queries, and the first position that they have yet to attend to."""

    row: Row
    offset: int
    first: int


class _Call(NamedTuple):
    """One call of the kernel, on rows that are padded by repeating their last query and their last slot."""

    num_rows: int
    queries: torch.Tensor
    slots: torch.Tensor | slice
    bias: torch.Tensor | None


class GatheredAttention:
    def __init__(self, rows: list[Row], device: Device, shape: Shape) -> None:
        self._device, self._shape = device, shape
        self._calls: list[_Call] = []
        self._num_outputs = 0
        spans, offset = [], 0
        for row in rows:
            spans.append(_Span(row, offset, max(0, row.start - shape.window + 1) if shape.window else 0))
            offset += row.end - row.start
        # For each head of each token, where its result is among those of all the calls.
        own, shared = np.full((2, offset * shape.num_heads), -1)
        if shape.place.type == "cpu" and shape.has_one_width and shape.window is None:
            for members, pages in _shared_prefixes(spans):
                self._add_prefix(members, pages, shared)
        has_prefixes = bool(self._calls)
        for members in _alike(spans, _MAX_GATHER_CPU if shape.place.type == "cpu" else _MAX_GATHER):
            self._add_rows(members, own)
        self._own = self._upload(own)
        self._shared = self._upload(np.where(shared < 0, own, shared)) if has_prefixes else None

    def attend(self, query: torch.Tensor, layer: Layer, scale: float | None) -> torch.Tensor:
        num_tokens, num_heads, width = query.shape
        heads, num_key_heads = query.reshape(-1, width), self._shape.num_key_heads
        outputs, sums = [], []
        for num_rows, queries, slots, bias in self._calls:
            if isinstance(slots, slice):
                keys, values = layer.keys[slots], layer.values[slots]
            else:
                keys, values = layer.keys.index_select(0, slots), layer.values.index_select(0, slots)
            asked, keys, values = (
                each.view(num_rows, -1, num_key_heads, each.shape[-1]).transpose(1, 2)
                for each in (heads.index_select(0, queries), keys, values)
            )
            if self._shared is None:
                output = torch.nn.functional.scaled_dot_product_attention(
                    asked, keys, values, bias, scale=scale
                )
            else:  # the same kernel, under the name that also gives its log-sum-exps
                output, total = torch._scaled_dot_product_flash_attention_for_cpu(
                    asked, keys, values, attn_mask=bias, scale=scale
                )
                sums.append(total.transpose(1, 2).reshape(-1, 1))
            outputs.append(output.transpose(1, 2).flatten(0, 2))
        results = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        output = results.index_select(0, self._own)
        if self._shared is not None:
            totals = torch.cat(sums)
            share = totals.index_select(0, self._shared).sub_(totals.index_select(0, self._own)).sigmoid_()
            output.lerp_(results.index_select(0, self._shared), share.to(output.dtype))
        return output.view(num_tokens, num_heads, -1)

    def _add_prefix(self, members: list[_Span], pages: list[int], results: NDArray[np.int64]) -> None:
        tokens = np.concatenate([np.arange(it.row.end - it.row.start) + it.offset for it in members])
        slots: torch.Tensor | slice = slice(pages[0] * PAGE_SIZE, (pages[-1] + 1) * PAGE_SIZE)
        if not _are_consecutive(pages):
            slots = self._upload((np.array(pages)[:, None] * PAGE_SIZE + np.arange(PAGE_SIZE)).ravel())
        self._add_call(tokens[None], slots, None, results)
        for span in members:
            span.first = len(pages) * PAGE_SIZE

    def _add_rows(self, members: list[_Span], results: NDArray[np.int64]) -> None:
        shape = self._shape
        bounds = np.array([(it.offset, it.first, it.row.start, it.row.end) for it in members])
        offsets, firsts, starts, ends = bounds.T[..., None]
        steps = np.minimum(np.arange((ends - starts).max()), ends - starts - 1)
        width = -(-int(ends.max()) // PAGE_SIZE)
        tables = self._upload([(it.row.sequence.table.pages + [0] * width)[:width] for it in members])
        positions = self._upload(np.repeat(starts + steps, shape.num_heads // shape.num_key_heads, axis=1))
        columns = self._upload(firsts) + torch.arange(int((ends - firsts).max()), device=shape.place)
        read = torch.minimum(columns, positions[:, -1:])
        slots = (tables.gather(1, read // PAGE_SIZE) * PAGE_SIZE + read % PAGE_SIZE).flatten()
        ahead = columns[:, None, None, :] - positions[:, None, :, None]
        hidden = ahead > 0 if shape.window is None else (ahead > 0) | (ahead <= -shape.window)
        bias = torch.zeros_like(hidden, dtype=shape.dtype).masked_fill_(hidden, -math.inf)
        self._add_call(offsets + steps, slots, bias, results)

    def _add_call(
        self,
        tokens: NDArray[np.int64],
        slots: torch.Tensor | slice,
        bias: torch.Tensor | None,
        results: NDArray[np.int64],
    ) -> None:
        queries = head_indices(tokens, self._shape).ravel()
        results[queries] = np.arange(len(queries)) + self._num_outputs  # a repeat has the same result
        self._num_outputs += len(queries)
        self._calls.append(_Call(len(tokens), self._upload(queries), slots, bias))

    def _upload(self, values: Any) -> torch.Tensor:
        return self._device.upload(values).to(self._shape.place)


def _alike(spans: list[_Span], max_slots: int) -> list[list[_Span]]:
    """Rows of like lengths, as many to a group as may be gathered at once."""
    by_size: dict[tuple[int, int], list[_Span]] = defaultdict(list)
    for span in spans:
        num_queries, num_slots = span.row.end - span.row.start, span.row.end - span.first
        by_size[((num_queries - 1).bit_length() + 1) // 2, (num_slots // 256).bit_length()].append(span)
    groups = []
    for members in by_size.values():
        count = max(1, max_slots // max(span.row.end - span.first for span in members))
        groups += [members[first : first + count] for first in range(0, len(members), count)]
    return groups


def _shared_prefixes(spans: list[_Span]) -> list[tuple[list[_Span], list[int]]]:
    """Groups of rows, each with pages before all their queries that are worth a call of their own."""
    groups: list[tuple[list[_Span], list[int]]] = []
    earlier = [(span.row.sequence.table.pages[: span.row.start // PAGE_SIZE], span) for span in spans]
    for pages, span in sorted(earlier, key=lambda pair: pair[0]):
        members, prefix = groups[-1] if groups else ([], [])
        length = num_shared(prefix, pages)
        if len(members) * length > max(0, len(members) - 1) * len(prefix):
            members.append(span)
            del prefix[length:]
        else:
            groups.append(([span], pages))
    return [
        (members, pages)
        for members, pages in groups
        if pages and (len(members) - 1 + _are_consecutive(pages)) * len(pages) * PAGE_SIZE >= _MIN_SAVED_SLOTS
    ]


def _are_consecutive(pages: list[int]) -> bool:
    return pages == list(range(pages[0], pages[0] + len(pages)))
