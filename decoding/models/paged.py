"""A transformers model over our own KV pages.

A step's tokens go through the model as one packed sequence, and its attention function is replaced by one
that stores keys and values in their pages and lets each token see only its own sequence. A read never touches
a slot that its sequence has not written, not even under a mask: zero times a stale NaN would still be NaN.
"""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from ...overlap.device import Device
from ..engine.batch import Batch, Row
from ..engine.pages import PAGE_SIZE
from .storage import Layer, Storage
from .views import private_view

_NAME = "maskahead"
# How many slots one attention call gathers. On a CPU, few enough that they are still in its cache when read.
_MAX_GATHER_CPU, _MAX_GATHER = 2048, 1 << 17


class NotPageable(Exception):
    """The model's attention is not the plain causal kind."""


class _Group:
    """Rows of like lengths, padded to one shape by repeating their last query and their last slot."""

    def __init__(self, rows: list[tuple[int, Row]], device: Device) -> None:
        offsets, starts, ends = np.array([(offset, row.start, row.end) for offset, row in rows]).T[..., None]
        self.num_rows, self.num_queries, length = len(rows), int((ends - starts).max()), int(ends.max())
        width = -(-length // PAGE_SIZE)
        tables = device.upload([(row.sequence.table.pages + [0] * width)[:width] for _, row in rows])
        steps = np.minimum(np.arange(self.num_queries), ends - starts - 1)
        self.queries = device.upload((offsets + steps).ravel())
        self._positions = device.upload(starts + steps)
        self._columns = torch.arange(length, device=device.torch_device)
        read = torch.minimum(self._columns, self._positions[:, -1:])
        self.slots = (tables.gather(1, read // PAGE_SIZE) * PAGE_SIZE + read % PAGE_SIZE).flatten()
        self._biases: dict[tuple[Any, ...], torch.Tensor] = {}

    def attend(
        self, query: torch.Tensor, layer: Layer, scale: float | None, window: int | None
    ) -> torch.Tensor:
        """From [tokens, heads, width] to the same for this group's padded queries."""
        rows, queries, place = self.num_rows, self.num_queries, query.device
        _, num_heads, width = query.shape
        shared = layer.keys.shape[1]
        slots = self.slots.to(place)
        keys = layer.keys.index_select(0, slots).unflatten(0, (rows, -1)).transpose(1, 2)
        values = layer.values.index_select(0, slots).unflatten(0, (rows, -1)).transpose(1, 2)
        # Heads that share keys become extra queries of one head, so the keys are not repeated.
        query = query.index_select(0, self.queries.to(place)).view(rows, queries, num_heads, width)
        query = query.transpose(1, 2).reshape(rows, shared, -1, width)
        bias = self._bias(window, num_heads // shared, query)
        output = torch.nn.functional.scaled_dot_product_attention(query, keys, values, bias, scale=scale)
        return output.reshape(rows, num_heads, queries, -1).transpose(1, 2).flatten(0, 1)

    def _bias(self, window: int | None, repeats: int, like: torch.Tensor) -> torch.Tensor:
        key = (window, repeats, like.dtype, like.device)
        if key not in self._biases:
            positions = self._positions.repeat(1, repeats)[:, None, :, None]
            hidden = self._columns > positions
            if window is not None:
                hidden |= self._columns <= positions - window
            self._biases[key] = like.new_zeros(hidden.shape).masked_fill_(hidden.to(like.device), -math.inf)
        return self._biases[key]


class _Step:
    """What the attention function needs to know of one step. Layers are told apart by their order."""

    def __init__(self, runner: PagedRunner, rows: list[Row]) -> None:
        self._runner = runner
        self.num_calls = 0
        device = runner.device
        slots: list[int] = []
        alike: dict[tuple[int, int], list[tuple[int, Row]]] = defaultdict(list)
        for row in rows:
            size = ((row.end - row.start - 1).bit_length() + 1) // 2, (row.end // 256).bit_length()
            alike[size].append((len(slots), row))
            pages = row.sequence.table.pages
            slots += [pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in range(row.start, row.end)]
        self._slots = device.upload(slots)
        self._groups: list[_Group] = []
        order = np.empty(len(slots), dtype=np.int64)
        num_padded = 0
        max_gather = _MAX_GATHER_CPU if device.torch_device.type == "cpu" else _MAX_GATHER
        for members in alike.values():
            count = max(1, max_gather // max(row.end for _, row in members))
            for first in range(0, len(members), count):
                self._groups.append(_Group(members[first : first + count], device))
                for offset, row in members[first : first + count]:
                    length = row.end - row.start
                    order[offset : offset + length] = range(num_padded, num_padded + length)
                    num_padded += self._groups[-1].num_queries
        self._order = device.upload(order)

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
        layer = self._runner.storage.layer(self.num_calls, key, value, window)
        self._runner.windows.add(window)
        self.num_calls += 1
        slots = self._slots.to(key.device)
        layer.keys.index_copy_(0, slots, key)
        layer.values.index_copy_(0, slots, value)
        outputs = torch.cat([group.attend(query, layer, scale, window) for group in self._groups])
        return outputs.index_select(0, self._order.to(key.device))[None]


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    paged_step: _Step | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if paged_step is None:
        raise NotPageable("its layers do not pass keyword arguments on")
    if attention_mask is not None:
        raise NotPageable("its attention has a mask of its own")
    for name in ("softcap", "s_aux", "sinks", "position_bias", "alibi", "indices", "block_indices"):
        if options.get(name) is not None:
            raise NotPageable(f"its attention takes {name}")
    return paged_step.attend(query, key, value, scaling, sliding_window), None


AttentionInterface.register(_NAME, _attention)


class PagedRunner:
    is_paged = True

    def __init__(self, model: Any, device: Device, num_pages: int) -> None:
        self.device = device
        self.storage = Storage(num_pages)
        self.windows: set[int | None] = set()
        self._model = private_view(model)
        self._model.config._attn_implementation = _NAME
        self._parameters = inspect.signature(type(model).forward).parameters

    def forward(self, batch: Batch) -> torch.Tensor:
        rows = batch.rows
        upload = self.device.upload
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        unseen = []
        for row in rows:
            if row.source >= 0:
                unseen.append((len(tokens), row.source))
            wanted += [len(tokens) + at - row.start for at in row.wanted]
            tokens += row.tokens()
            positions += range(row.start, row.end)
        input_ids = upload(tokens)
        if unseen and batch.sampled is not None:
            targets, sources = upload(unseen).unbind(1)
            input_ids[targets] = batch.sampled[sources].clamp(min=0)  # a failed sample is negative
        if batch.copies:
            self.storage.copy_pages(*upload(batch.copies).unbind(1))
        step = _Step(self, rows)
        keep = upload(wanted or [0])
        position_ids = upload(positions)
        # In early releases of transformers 5, some layers read a token's position from `cache_position`.
        optional = {"logits_to_keep": keep, "cache_position": position_ids}
        output = self._model(
            input_ids=input_ids[None],
            position_ids=position_ids[None],
            use_cache=False,
            paged_step=step,
            **{name: value for name, value in optional.items() if name in self._parameters},
        )
        if not step.num_calls:
            raise NotPageable("it does not use transformers' attention interface")
        logits: torch.Tensor = output.logits[0].to(self.device.torch_device)
        return (logits if "logits_to_keep" in self._parameters else logits[keep])[: len(wanted)]
