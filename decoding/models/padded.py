"""Any causal model, through its own forward pass and its own cache.

Sequences that start in the same step form a cohort: one left-padded batch that then advances a token at a
time. Where the cache allows it, cohorts merge, so that requests that came one by one take one pass a step.
A row that does not continue its cohort is computed afresh from all its tokens, so any schedule is right.
"""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from ...overlap.device import Device
from ..engine.batch import Batch, Row
from ..engine.sequence import Sequence
from .merging import can_merge, fitted, merge
from .views import private_view

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_FREE_PADDING = (
    256  # tokens a row. Beyond that, cohorts merge only while at most half of the batch is padding
)


@dataclass(slots=True)
class _Cohort:
    members: list[tuple[Sequence, int] | None]
    """Each row's sequence and how many of its tokens are in the cache; None once it has left."""
    attention_mask: torch.Tensor
    cache: dict[str, Any]

    @property
    def lengths(self) -> list[int]:
        return [member[1] for member in self.members if member]


class PaddedRunner:
    """`pads=False` gives each sequence a batch of its own, and `caches=False` recomputes every step."""

    is_paged = False

    def __init__(
        self, model: Any, device: Device, max_context: int, *, merges: bool, pads: bool, caches: bool
    ) -> None:
        self._model = private_view(model)
        self._device = device
        self._max_context = max_context
        self._merges = merges
        self._pads = pads
        self._caches = caches
        self._parameters = inspect.signature(type(model).forward).parameters
        self._cohorts: list[_Cohort] = []

    def forward(self, batch: Batch) -> torch.Tensor:
        with self._device.varying_shapes():
            return self._forward(batch.rows)

    def _forward(self, rows: list[Row]) -> torch.Tensor:
        left = {(row.sequence, row.start): row for row in rows if row.end - row.start == 1}
        logits: dict[Sequence, torch.Tensor] = {}
        cohorts, self._cohorts = self._cohorts, []
        for cohort in cohorts:
            cohort.members = [member if member in left else None for member in cohort.members]
        for cohort in self._merged([cohort for cohort in cohorts if any(cohort.members)]):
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

    def _merged(self, cohorts: list[_Cohort]) -> list[_Cohort]:
        if not (self._merges and all(can_merge(*cohort.cache.values()) for cohort in cohorts)):
            return cohorts
        groups: list[list[_Cohort]] = []
        lengths: list[int] = []
        for cohort in sorted(cohorts, key=lambda cohort: -max(cohort.lengths)):
            lengths += cohort.lengths
            if not groups or len(lengths) * (max(lengths) - _FREE_PADDING) > 2 * sum(lengths):
                groups.append([])
                lengths = cohort.lengths
            groups[-1].append(cohort)
        return [
            group[0] if len(group) == 1 and all(group[0].members) else self._merge(group) for group in groups
        ]

    def _merge(self, cohorts: list[_Cohort]) -> _Cohort:
        """Rows that have left are dropped, with the padding that only they needed."""
        width = max(cohorts[0].lengths)
        rows = [self._device.upload([at for at, member in enumerate(it.members) if member]) for it in cohorts]
        masks = [fitted(it.attention_mask[kept], width, -1) for it, kept in zip(cohorts, rows, strict=True)]
        (name,) = cohorts[0].cache
        cache = merge([cohort.cache[name] for cohort in cohorts], rows, width)
        return _Cohort(
            [each for it in cohorts for each in it.members if each], torch.cat(masks), {name: cache}
        )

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
        present = [(index, row) for index, row in enumerate(rows) if row is not None]
        places = self._device.upload([(index, at - row.end) for index, row in present for at in row.wanted])
        logits = output.logits[places.view(-1, 2).unbind(1)].split([len(row.wanted) for _, row in present])
        return {row.sequence: each for (_, row), each in zip(present, logits, strict=True)}
