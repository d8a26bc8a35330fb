"""Turning the bytes that a grammar calls for into tokens.

A model that meets an unusual cut of a text writes worse after it. So forced tokens are the tokenizer's own,
and stop before the place where what the model writes next could change the cut.
"""

from __future__ import annotations

import codecs
from itertools import groupby

from ..errors import MatcherError
from ..vocab import Vocabulary


def spell(completion: list[bytes | int], vocabulary: Vocabulary) -> list[int]:
    """Tokens for runs of bytes, among tokens that are given by id."""
    out: list[int] = []
    for _, steps in groupby(completion, type):
        run = list(steps)
        text = b"".join(step for step in run if isinstance(step, bytes))
        out += [step for step in run if isinstance(step, int)]
        if text:
            tokens = [*_cut(text, vocabulary).values()]
            out += tokens if vocabulary.decode(tokens) == text else _fewest_tokens(text, vocabulary)
    return out


def cut_after(context: bytes, text: bytes, vocabulary: Vocabulary) -> list[int]:
    """Tokens for as much of `text` as possible, cut as they would be after `context`."""
    context = context.lstrip(_CONTINUATION_BYTES)
    if context:
        tokens = _cut(context + text, vocabulary)
        if len(context) in tokens:
            return [token for end, token in tokens.items() if end > len(context)]
    return [*_cut(text, vocabulary).values()]


_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def _cut(text: bytes, vocabulary: Vocabulary) -> dict[int, int]:
    """The encoder's tokens for `text` by where each ends, for as long as they spell it exactly."""
    if vocabulary.encode is None:
        return {}
    try:
        whole_chars = codecs.utf_8_decode(text, "strict", False)[0]
    except UnicodeDecodeError:
        return {}
    tokens, offset = {}, 0
    for token in vocabulary.encode(whole_chars):
        piece = vocabulary.token_bytes(token)
        if not piece or not text.startswith(piece, offset):
            break
        offset += len(piece)
        tokens[offset] = token
    return tokens


def _fewest_tokens(text: bytes, vocabulary: Vocabulary) -> list[int]:
    ids, longest = vocabulary.index
    best = {len(text): (0, -1, -1)}  # offset: tokens needed from there, the first of them, and its end
    for start in reversed(range(len(text))):
        ways = [
            (best[end][0] + 1, ids[text[start:end]], end)
            for end in range(start + 1, min(len(text), start + longest) + 1)
            if end in best and text[start:end] in ids
        ]
        if ways:
            best[start] = min(ways)
    if 0 not in best:
        raise MatcherError(f"no tokens of this vocabulary spell the ending {text[:60]!r}")
    tokens, offset = [], 0
    while offset < len(text):
        _, token, offset = best[offset]
        tokens.append(token)
    return tokens
