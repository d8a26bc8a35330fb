"""Any causal model, through its own forward pass and its own cache.

Sequences that start in the same step form a cohort: one left-padded batch that then advances a token at a
time. A row that does not continue its cohort is computed afresh from all its tokens, so any schedule is
right.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from ...overlap.device import Device
from ..engine.batch import Batch, Row
from ..engine.sequence import Sequence
from .views import private_view

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


@dataclass(slots=True)
class _Cohort:
    members: list[tuple[Sequence, int] | None]
    """Each row's sequence and how many of its tokens are in the cache; None once it has left."""
    attention_mask: torch.Tensor
    cache: dict[str, Any]


class PaddedRunner:
    """`pads=False` gives each sequence a batch of its own, and `caches=False` recomputes every step."""

    is_paged = False

    def __init__(
        self, model: Any, device: Device, max_context: int, *, pads: bool = True, caches: bool = True
    ) -> None:
        self._model = private_view(model)
        self._device = device
        self._max_context = max_context
        self._pads = pads
        self._caches = caches
        self._parameters = inspect.signature(type(model).forward).parameters
        self._cohorts: list[_Cohort] = []

    def forward(self, batch: Batch) -> torch.Tensor:
        rows = batch.rows
        left = {(row.sequence, row.start): row for row in rows if row.end - row.start == 1}
        logits: dict[Sequence, torch.Tensor] = {}
        cohorts, self._cohorts = self._cohorts, []
        for cohort in cohorts:
            continuing = [left.get(member) if member else None for member in cohort.members]
            # Rows that have left are still computed, so a cohort that is mostly gone starts again.
            is_worthwhile = 4 * sum(row is not None for row in continuing) >= len(continuing)
            if is_worthwhile and cohort.attention_mask.shape[1] < self._max_context:
                logits.update(self._advance(cohort, continuing))
        fresh = sorted((row for row in rows if row.sequence not in logits), key=lambda row: -row.end)
        while fresh:
            count = sum(2 * row.end >= fresh[0].end for row in fresh) if self._pads else 1
            logits.update(self._start(fresh[:count]))
            del fresh[:count]
        return torch.cat([logits[row.sequence] for row in rows]).to(self._device.torch_device)

    def _start(self, rows: list[Row]) -> dict[Sequence, torch.Tensor]:
        width = rows[0].end
        # Padding repeats the row's first token, which is no likelier than the row itself to give a NaN.
        tokens = [
            row.sequence.text.tokens[:1] * (width - row.end) + row.sequence.text.tokens[: row.end]
            for row in rows
        ]
        mask = self._device.upload([[0] * (width - row.end) + [1] * row.end for row in rows])
        return self._run(list(rows), self._device.upload(tokens), (mask.cumsum(1) - 1).clamp(min=0), mask, {})

    def _advance(self, cohort: _Cohort, rows: list[Row | None]) -> dict[Sequence, torch.Tensor]:
        tokens = self._device.upload([row.tokens() if row else [0] for row in rows])
        positions = self._device.upload([[row.start if row else 0] for row in rows])
        mask = torch.nn.functional.pad(cohort.attention_mask, (0, 1), value=1)
        return self._run(rows, tokens, positions, mask, cohort.cache)

    def _run(
        self,
        rows: list[Row | None],
        tokens: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        cache: dict[str, Any],
    ) -> dict[Sequence, torch.Tensor]:
        optional = {
            "logits_to_keep": max([1, *(row.end - row.wanted[0] for row in rows if row and row.wanted)])
        }
        padding = {"attention_mask": mask, "position_ids": positions} if self._pads else {}
        options = {name: value for name, value in {**optional, **padding}.items() if name in self._parameters}
        output = self._model(input_ids=tokens, use_cache=self._caches, **options, **cache)
        returned = [output[name] for name in _CACHE_NAMES if name in output]
        accepted = [name for name in _CACHE_NAMES if name in self._parameters]
        if self._caches and returned and accepted:
            members = [(row.sequence, row.end) if row else None for row in rows]
            self._cohorts.append(_Cohort(members, mask, {accepted[0]: returned[0]}))
        return {
            row.sequence: output.logits[index, self._device.upload([at - row.end for at in row.wanted])]
            for index, row in enumerate(rows)
            if row is not None
        }
