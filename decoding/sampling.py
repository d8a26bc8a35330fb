"""One request's options, checked where they are given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

MAX_TOP_LOGPROBS = 100


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 1024
    min_tokens: int = 0
    """No stop before this many tokens, unless the grammar allows nothing else."""
    temperature: float = 0.0
    top_k: int = 0
    """0 keeps every token."""
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    """On the prompt's tokens and the output's, as in transformers."""
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    """This and `presence_penalty` count the output's tokens only."""
    seed: int | None = None
    stop: str | Sequence[str] = ()
    logprobs: int | None = None
    """Report each token's log-probability, with this many of the likeliest alternatives."""
    at_limit: Literal["truncate", "close"] = "truncate"
    cache_salt: str | None = field(default=None, repr=False, compare=False)
    """Only requests with the same salt share the KV cache. It is a secret, and changes no answer."""

    def __post_init__(self) -> None:
        check_whole("max_tokens", self.max_tokens, 1)
        check_whole("min_tokens", self.min_tokens, 0, self.max_tokens)
        check_whole("top_k", self.top_k, 0)
        if self.seed is not None:
            check_whole("seed", self.seed, -(2**63), 2**64 - 1)
        if self.logprobs is not None:
            if isinstance(self.logprobs, bool):
                object.__setattr__(self, "logprobs", 0 if self.logprobs else None)
            else:
                check_whole("logprobs", self.logprobs, 0, MAX_TOP_LOGPROBS)
        check_real("temperature", self.temperature, 0, 1e6)
        check_real("top_p", self.top_p, 0, 1)
        check_real("min_p", self.min_p, 0, 1)
        check_real("repetition_penalty", self.repetition_penalty, 1e-6, 1e6)
        check_real("presence_penalty", self.presence_penalty, -1e6, 1e6)
        check_real("frequency_penalty", self.frequency_penalty, -1e6, 1e6)
        if self.at_limit not in ("truncate", "close"):
            raise ValueError(f"at_limit must be 'truncate' or 'close', not {self.at_limit!r}")
        if not isinstance(self.cache_salt, str | None):
            raise TypeError(f"cache_salt must be a string, not a {type(self.cache_salt).__name__}")
        if self.cache_salt == "":
            raise ValueError("cache_salt is empty: give each tenant a secret string, or leave it out")
        stop = (self.stop,) if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stop, Sequence) or not all(isinstance(text, str) and text for text in stop):
            raise ValueError(f"stop must be a string or a list of strings, none empty, not {self.stop!r}")
        object.__setattr__(self, "stop", tuple(stop))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the likeliest allowed token is all that is asked for."""
        return not (self.temperature or self.min_tokens or self.has_penalty)

    @property
    def may_rank(self) -> bool:
        """Whether the likeliest whole answer is what is wanted, so that labels can be ranked."""
        return replace(self, max_tokens=Sampling.max_tokens, seed=None) == Sampling()

    @property
    def has_penalty(self) -> bool:
        return self.repetition_penalty != 1 or self.presence_penalty != 0 or self.frequency_penalty != 0


def check_whole(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}")


def check_real(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
