"""A transformers model over our own KV pages.

A step's tokens go through the model as one packed sequence, and its attention function is replaced by one
that stores keys and values in their pages and lets each token see only its own sequence.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import AttentionInterface

from ...overlap.device import Device
from ..engine.batch import Batch, Row
from ..engine.head import PendingLogits
from ..engine.pages import PAGE_SIZE
from .attention import Attention, GatheredAttention, Shape
from .direct import DirectPass
from .storage import Storage
from .views import private_view
from .vision import inputs_of

_NAME = "maskahead"


class NotPageable(Exception):
    """The model's attention is not the plain causal kind."""


class _Step:
    """What the attention function needs to know of one step. Layers are told apart by their order."""

    def __init__(self, runner: PagedRunner, rows: list[Row]) -> None:
        self._runner, self._rows = runner, rows
        self.num_calls = 0
        self._length = max(row.end for row in rows)
        self._plans: dict[Shape, tuple[torch.Tensor, Attention]] = {}

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        """Each is [tokens, heads, width]."""
        runner = self._runner
        layer = runner.storage.layer(self.num_calls, key, value, window)
        runner.windows.add(window)
        self.num_calls += 1
        _, num_heads, width = query.shape
        _, num_key_heads, value_width = value.shape
        window = window if window and window < self._length else None
        shape = Shape(num_heads, num_key_heads, width == value_width, window, query.dtype, query.device)
        slots, attention = self._plans.get(shape) or self._plan(shape)
        layer.keys.index_copy_(0, slots, key)
        layer.values.index_copy_(0, slots, value)
        return attention.attend(query, layer, scale)

    def _plan(self, shape: Shape) -> tuple[torch.Tensor, Attention]:
        slots: list[int] = []
        for row in self._rows:
            pages = row.sequence.table.pages
            slots += [pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in range(row.start, row.end)]
        device = self._runner.device
        plan = device.upload(slots).to(shape.place), self._runner.attention(self._rows, device, shape)
        self._plans[shape] = plan
        return plan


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
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return paged_step.attend(query, key, value, scaling, sliding_window)[None], None


AttentionInterface.register(_NAME, _attention)


class PagedRunner:
    """With `is_direct`, the model must be one that `DirectPass` suits."""

    is_paged = True

    def __init__(
        self,
        model: Any,
        device: Device,
        num_pages: int,
        *,
        attention: type[Attention] = GatheredAttention,
        is_direct: bool = False,
    ) -> None:
        self.device, self.attention = device, attention
        self.storage = Storage(num_pages)
        self.windows: set[int | None] = set()
        self._model = private_view(model)
        self._model.config._attn_implementation = _NAME
        self._parameters = inspect.signature(type(model).forward).parameters
        self._spans_devices = len({weight.device for weight in model.parameters()}) > 1
        self._direct = DirectPass(self._model) if is_direct else None

    def forward(self, batch: Batch) -> torch.Tensor | PendingLogits:
        with self.device.varying_shapes():
            return self._forward(batch)

    def _forward(self, batch: Batch) -> torch.Tensor | PendingLogits:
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
        step, position_ids, keep = _Step(self, rows), upload(positions), wanted or [0]
        if self._direct is None or self._direct.is_hooked:
            inputs = inputs_of(self._model, input_ids, rows)
            return self._stock_pass(inputs, position_ids, keep, step)[: len(wanted)]
        states = self._direct.hidden_states(input_ids, position_ids, upload(keep), step.attend)[: len(wanted)]
        if batch.may_leave_head and states.is_cpu and (head := self._direct.divisible_head) is not None:
            return PendingLogits(states, head)
        return self._direct.head(states)

    def _stock_pass(
        self, inputs: dict[str, torch.Tensor], positions: torch.Tensor, wanted: list[int], step: _Step
    ) -> torch.Tensor:
        # accelerate moves a tensor to the first device, and this indexes the states on the last.
        keep = wanted if self._spans_devices else self.device.upload(wanted)
        # In early releases of transformers 5, some layers read a token's position from `cache_position`.
        optional = {"logits_to_keep": keep, "cache_position": positions}
        output = self._model(
            **inputs,
            position_ids=positions[None],
            use_cache=False,
            paged_step=step,
            **{name: value for name, value in optional.items() if name in self._parameters},
        )
        if not step.num_calls:
            raise NotPageable("it does not use transformers' attention interface")
        logits: torch.Tensor = output.logits[0].to(self.device.torch_device)
        return logits if "logits_to_keep" in self._parameters else logits[keep]
