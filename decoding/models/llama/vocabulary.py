"""The tokens of a llama.cpp vocabulary, as bytes."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import llama_cpp


class Tokens(NamedTuple):
    texts: list[bytes | None]
    special: dict[str, int]
    stops: list[int]
    """The end of the sequence comes first."""


def read_tokens(vocab: Any) -> Tokens:
    not_text = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    not_text |= llama_cpp.LLAMA_TOKEN_ATTR_UNUSED
    tokens = Tokens([], {}, [])
    for token in range(llama_cpp.llama_vocab_n_tokens(vocab)):
        piece = piece_of(vocab, token)
        is_special = llama_cpp.llama_vocab_get_attr(vocab, token) & not_text
        tokens.texts.append(None if is_special else piece)
        if is_special and piece:
            tokens.special[piece.decode(errors="replace")] = token
        if llama_cpp.llama_vocab_is_eog(vocab, token):
            tokens.stops.append(token)
    tokens.stops.sort(key=lambda token: token != llama_cpp.llama_vocab_eos(vocab))
    return tokens


def piece_of(vocab: Any, token: int, capacity: int = 64) -> bytes:
    """`Llama.detokenize` would do, but it loses pieces of more than 32 bytes."""
    buffer = ctypes.create_string_buffer(capacity)
    length: int = llama_cpp.llama_token_to_piece(vocab, token, buffer, capacity, 0, True)
    return piece_of(vocab, token, -length) if length < 0 else buffer.raw[:length]
