"""Every option of one request: how it is sampled, and what is done to get its answer right."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .sampling import Sampling, check_real, check_whole


@dataclass(frozen=True, slots=True)
class Options:
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    quoted: bool = False
    source: str | None = None
    """The text that quoted values come from. By default it is the prompt, or its last user message."""
    fields: bool = False
    min_confidence: float = 0.0
    retries: int = 0
    leave_loops: bool = False
    think: int = 0
    rank: bool = False
    """Weigh a choice's labels as whole answers, and give the likeliest."""
    is_piece: bool = False
    """The source is one piece of a document, so a value may be missing and nothing is validated yet."""

    def __post_init__(self) -> None:
        for name in ("quoted", "fields", "leave_loops", "rank"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r:.80}")
        if not isinstance(self.source, str | None):
            raise TypeError(f"source must be the text to quote from, not a {type(self.source).__name__}")
        check_real("min_confidence", self.min_confidence, 0, 1)
        check_whole("retries", self.retries, 0, 100)
        check_whole("think", self.think, 0)

    @classmethod
    def of(cls, options: dict[str, Any]) -> Options:
        for name in options:
            if name not in DEFAULTS:
                known = ", ".join(name for name in DEFAULTS if name != "is_piece")
                raise TypeError(f"unknown option {name!r} for one request: use {known}")
        own = {name: value for name, value in options.items() if name in _OWN and value is not None}
        return cls(Sampling(**{name: value for name, value in options.items() if name not in _OWN}), **own)

    @classmethod
    def for_each(cls, options: dict[str, Any], num_prompts: int) -> list[Options]:
        """For a batch, whose `source` may be a list with a text for each prompt."""
        sources = options.get("source")
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            return [cls.of(options)] * num_prompts
        shared, listed = cls.of({**options, "source": None}), list(sources)
        if len(listed) != num_prompts:
            raise ValueError(f"{len(listed)} sources for {num_prompts} prompts: give one each, or one")
        return [dataclasses.replace(shared, source=source) for source in listed]

    def changed(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        given = {**dataclasses.asdict(self.sampling), **{name: getattr(self, name) for name in _OWN}}
        return {name: value for name, value in given.items() if value != DEFAULTS[name]}

    @property
    def needs_confidence(self) -> bool:
        return self.fields or self.min_confidence > 0 or self.is_piece


_OWN = {field.name: field.default for field in dataclasses.fields(Options)[1:]}
DEFAULTS: dict[str, Any] = {**dataclasses.asdict(Sampling()), **_OWN}
