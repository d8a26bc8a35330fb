"""What every adapter needs: a vocabulary for its host's tokenizer, the process's pool, and mask helpers."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..grammars import Vocabulary
from ..overlap.pool import MaskPool

Mask: TypeAlias = NDArray[np.int32]

logger = logging.getLogger("maskahead")


def vocabulary_of(tokenizer: Any, stop_tokens: Iterable[int] | None = None) -> Vocabulary:
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    return Vocabulary.from_tokenizer(tokenizer, stop_tokens=stop_tokens)


def message_of(error: Exception) -> str:
    """An error's text, fit to send or store: it may quote a lone surrogate from its input."""
    return str(error).encode(errors="backslashreplace").decode()


@functools.cache
def shared_pool() -> MaskPool:
    return MaskPool()


def allow_only(tokens: Iterable[int], mask: Mask, row: int) -> None:
    words = mask[row].view(np.uint32)
    words[:] = 0
    for token in tokens:
        words[token >> 5] |= np.uint32(1 << (token & 31))


def allowed_tokens(mask: Mask, width: int) -> NDArray[np.bool_]:
    """The mask as `width` flags a row. Tokens past its end are not allowed."""
    octets = mask.astype("<i4", copy=False).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=width, bitorder="little").view(np.bool_)
