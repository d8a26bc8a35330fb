"""What one step computes, and the interface of whatever computes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import torch

from ...overlap.lookahead import Outcome
from .head import PendingLogits
from .sequence import Sequence


@dataclass(slots=True)
class Guess:
    """A token that may be sampled at `position`, what would follow from it, and the slot that went there."""

    position: int
    token: int
    outcome: Outcome | None
    slot: int


@dataclass(slots=True)
class Row:
    """A sequence's share of a step: the tokens at positions `start` to `end`."""

    sequence: Sequence
    start: int
    end: int
    wanted: list[int]
    """In order, the positions whose logits are needed."""
    source: int = -1
    """Where its one token is among the last step's samples, if the host has yet to see it."""
    draft: tuple[int, ...] = ()
    """Guessed tokens after the sequence's own, with those that they force. `end` counts them."""
    guesses: tuple[Guess, ...] = ()

    def tokens(self) -> list[int]:
        return [0] if self.source >= 0 else [*self.sequence.text.tokens[self.start : self.end], *self.draft]


@dataclass(slots=True)
class Batch:
    rows: list[Row] = field(default_factory=list)
    copies: list[tuple[int, int]] = field(default_factory=list)
    """Pages to copy before anything is computed, as (from, to), all at once."""
    sampled: torch.Tensor | None = None
    """On the device: what `Row.source` points into."""
    may_leave_head: bool = False
    """Whether the runner may return `PendingLogits`."""


@dataclass(slots=True)
class Prediction:
    """A row of logits that is for the token at `position` of `row`'s sequence."""

    row: Row
    position: int
    known: int = -1
    """The token, if it is not sampled but only scored."""


@dataclass(slots=True)
class Predictions:
    """What each row of a step's logits is for, by its index. A row that is in neither table is of no use."""

    slots: list[int] = field(default_factory=list)
    """Whose mask each is sampled under."""
    plain: dict[Sequence, int] = field(default_factory=dict)
    """Sequences that only want their likeliest allowed token. Most do, so they cost no object each."""
    others: dict[int, Prediction] = field(default_factory=dict)

    def add(self, slot: int, prediction: Prediction | None) -> None:
        if prediction is not None:
            self.others[len(self.slots)] = prediction
        self.slots.append(slot)

    def sampled(self) -> dict[Sequence, int]:
        """Where each sequence's next token is. For a step without guesses."""
        return self.plain | {each.row.sequence: at for at, each in self.others.items() if each.known < 0}


class Runner(Protocol):
    is_paged: bool
    """Whether it keeps keys and values in the scheduler's pages, and so takes any chunk of any sequence."""

    def forward(self, batch: Batch) -> torch.Tensor | PendingLogits:
        """The wanted logits of each row in turn."""
