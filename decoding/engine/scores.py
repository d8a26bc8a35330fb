"""The model's own log-probabilities along a text, before any mask, penalty or temperature."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .text import Text


class Score(NamedTuple):
    """Of the token at one position, and of others in its place. The likeliest come first."""

    logprob: float
    top: dict[int, float]
    allowed: dict[int, float]
    asked: dict[int, float]


@dataclass(slots=True)
class Scores:
    """A sampled token is scored from the logits that it came from. Any other needs logits of its own."""

    num_top: int = 0
    num_allowed: int = 0
    """How many of the likeliest tokens under the mask to keep, where a token is sampled."""
    asked: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By position, other tokens to score there."""
    matters: Callable[[int], bool] | None = None
    """Shown each token in turn, it says whether that one is worth logits of its own. By default all are."""
    known: dict[int, Score] = field(default_factory=dict)
    due: dict[int, None] = field(default_factory=dict)
    """In order, the positions whose logits have yet to come."""

    def note(self, text: Text, start: int) -> None:
        """The text has grown from `start`."""
        for position in range(start, text.num_unsteered):
            if (self.matters is None or self.matters(text.tokens[position])) and position not in self.known:
                self.due[position] = None

    def keep(
        self,
        position: int,
        logprob: float,
        top: list[float],
        top_tokens: list[int],
        allowed: list[float],
        allowed_tokens: list[int],
        asked: list[float],
    ) -> None:
        """Takes one row of what the sampler gives, which is as wide as any row of its step wanted."""
        pairs = zip(allowed_tokens[: self.num_allowed], allowed, strict=False)
        self.known[position] = Score(
            logprob,
            dict(zip(top_tokens[: self.num_top], top, strict=False)),
            {token: value for token, value in pairs if value > float("-inf")},
            dict(zip(self.asked.get(position, ()), asked, strict=False)),
        )
        self.due.pop(position, None)
