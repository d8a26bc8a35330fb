"""Repetition, presence and frequency penalties, from counts that stay on the device.

A step sends only the tokens that are new to each sequence, so the host's work does not grow with the prompts.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from ...overlap.device import Device
from .batch import Prediction
from .sequence import Sequence

# A tally is 1 if the token is in the prompt, plus 2 for each time that it is in the output.
_IN_PROMPT, _IN_OUTPUT = 1, 2


@dataclass(slots=True)
class _Counted:
    row: int
    output: list[int] = field(default_factory=list)


class Penalties:
    def __init__(self, device: Device) -> None:
        self._upload = device.upload
        self._tallies: torch.Tensor | None = None
        self._counted: dict[Sequence, _Counted] = {}
        self._free_rows: list[int] = []

    def apply(self, logits: torch.Tensor, predictions: dict[int, Prediction]) -> None:
        self._forget_retired()
        penalized = {
            at: each
            for at, each in predictions.items()
            if each.known < 0 and each.row.sequence.sampling.has_penalty
        }
        if not penalized:
            return
        sequences = [each.row.sequence for each in penalized.values()]
        try:
            table = self._count(list(dict.fromkeys(sequences)), logits)
        except BaseException:  # the step will be run again, so nothing may stay half counted
            self._tallies, self._counted, self._free_rows = None, {}, []
            raise
        tallies = table.index_select(0, self._upload([self._counted[each].row for each in sequences]))
        guessed = [
            (index, token, _IN_OUTPUT)
            for index, each in enumerate(penalized.values())
            for token in each.row.draft[: each.position - len(each.row.sequence.text.tokens)]
        ]
        self._add(tallies, guessed)
        options = [each.sampling for each in sequences]
        amounts = [(it.repetition_penalty, it.frequency_penalty, it.presence_penalty) for it in options]
        factor, each_time, once = self._upload(amounts, np.float32)[:, :, None].unbind(1)
        rows = self._upload([*penalized])
        values, counts = logits[rows], tallies >> 1
        values = torch.where(tallies > 0, torch.where(values < 0, values * factor, values / factor), values)
        logits[rows] = values.sub_(counts * each_time + (counts > 0) * once)

    def _count(self, sequences: list[Sequence], logits: torch.Tensor) -> torch.Tensor:
        """Bring the sequences' tallies up to date with their texts."""
        new = [sequence for sequence in sequences if sequence not in self._counted]
        table = self._with_room(len(new), logits)
        width = table.shape[1]
        if new:
            self._counted |= {sequence: _Counted(self._free_rows.pop()) for sequence in new}
            table.index_fill_(0, self._upload([self._counted[sequence].row for sequence in new]), 0)
            prompts = [np.array(it.text.tokens[: it.text.num_prompt], dtype=np.int64) for it in new]
            places = [
                self._counted[sequence].row * width + prompt[prompt < width]
                for sequence, prompt in zip(new, prompts, strict=True)
            ]
            table.view(-1).index_fill_(0, self._upload(np.concatenate(places)), _IN_PROMPT)
        changes = []
        for sequence in sequences:
            counted, output = self._counted[sequence], sequence.text.tokens[sequence.text.num_prompt :]
            if output[: len(counted.output)] != counted.output:  # the text has gone back
                changes += [(counted.row, token, -_IN_OUTPUT) for token in counted.output]
                counted.output = []
            changes += [(counted.row, token, _IN_OUTPUT) for token in output[len(counted.output) :]]
            counted.output = output
        self._add(table, changes)
        return table

    def _add(self, table: torch.Tensor, changes: list[tuple[int, int, int]]) -> None:
        width = table.shape[1]  # some models read tokens that they cannot write
        if flat := [(row * width + token, amount) for row, token, amount in changes if token < width]:
            places, amounts = self._upload(flat).unbind(1)
            table.view(-1).index_add_(0, places, amounts.int())

    def _with_room(self, num_new: int, logits: torch.Tensor) -> torch.Tensor:
        table = self._tallies if self._tallies is not None else logits[:0].int()
        if (num_missing := num_new - len(self._free_rows)) > 0:
            num_added = max(num_missing, len(table) // 2)
            self._free_rows += range(len(table), len(table) + num_added)
            table = torch.nn.functional.pad(table, (0, 0, 0, num_added))
        self._tallies = table
        return table

    def _forget_retired(self) -> None:
        for sequence in [sequence for sequence in self._counted if sequence.is_retired]:
            self._free_rows.append(self._counted.pop(sequence).row)
        if not self._counted:
            self._tallies, self._free_rows = None, []
