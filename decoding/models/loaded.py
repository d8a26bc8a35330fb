"""A model that is ready for an engine, whichever library runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...grammars import Vocabulary
from ...overlap.device import Device
from .probe import Choice


@dataclass(frozen=True, slots=True)
class Loaded:
    model: Any
    tokenizer: Any
    vocabulary: Vocabulary
    device: Device
    context: int
    num_input_tokens: int
    choices: list[Choice]
    """How the model runs, and then how its draft model does."""
    no_drafts: str | None
    """Why it cannot check guesses, if it cannot."""
    max_sequences: int | None = None
    max_pages: int | None = None
    """These two are the library's own limits."""
    limit_cache: Callable[[int], None] | None = None
    """Takes a number of pages, where the library keeps the KV cache."""
