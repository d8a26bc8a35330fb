"""One output in the making: its text, its pages, its scores and its timings."""

from __future__ import annotations

import hashlib
import os
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch

from ...grammars import Matcher
from ...overlap.lookahead import UNCONSTRAINED
from ..sampling import Sampling
from .pages import BlockTable
from .scores import Scores
from .text import Text


@dataclass(slots=True)
class Timings:
    """On the clock of `time.perf_counter`. A token's time is 0 until there is one."""

    arrival: float = field(default_factory=time.perf_counter)
    first_token: float = 0.0
    last_token: float = 0.0


@dataclass(frozen=True, slots=True)
class Overlay:
    """Embeddings that take the place of some tokens' own, as a picture's do."""

    positions: list[int]
    embeddings: torch.Tensor

    def between(self, start: int, end: int) -> tuple[list[int], torch.Tensor]:
        inside = slice(bisect_left(self.positions, start), bisect_left(self.positions, end))
        return self.positions[inside], self.embeddings[inside]


@dataclass(eq=False)
class Sequence:
    """Belongs to the step loop from when it is added until `on_finish`."""

    text: Text
    sampling: Sampling
    noise_key: int = 0
    caller: Hashable = None
    """The batch is shared evenly between callers."""
    matcher: Matcher | None = None
    """Until the sequence has a seat. The matcher is then in `slot` of the lookahead."""
    jumps: bool = True
    scores: Scores | None = None
    on_tokens: Callable[[int], None] | None = None
    """Given the number of tokens that are final."""
    on_finish: Callable[[Sequence], None] | None = None
    overlay: Overlay | None = None
    """The tokens do not show it, so `sampling.cache_salt` must."""

    slot: int = UNCONSTRAINED
    table: BlockTable = field(default_factory=BlockTable)
    timings: Timings = field(default_factory=Timings)
    is_retired: bool = False

    def __post_init__(self) -> None:
        self.is_plain = self.sampling.is_plain and self.scores is None

    @property
    def next_logit(self) -> int:
        """The first position whose logits are wanted, to score the token after it or to sample one."""
        if self.scores is not None and self.scores.due:
            return next(iter(self.scores.due)) - 1
        return len(self.text.tokens) - 1

    @property
    def is_done(self) -> bool:
        if self.text.ending is None:
            return False
        return self.text.error is not None or self.scores is None or not self.scores.due


def noise_key(seed: int | None, sample_index: int, prompt: list[int], pictures: str = "") -> int:
    """The prompt is part of it, or one seed would give every prompt of a batch the same luck."""
    seeded = f"{seed}/{sample_index}/{pictures}".encode() + array("I", prompt).tobytes()
    digest = hashlib.blake2b(os.urandom(8) if seed is None else seeded, digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
