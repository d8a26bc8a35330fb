"""Cutting text into tokens as a tokenizer would in the middle of an output.

An encoder adds no prefix space, never yields a special token, pickles, and holds no reference to the
tokenizer object that it was made from, so that the tokenizer can be freed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

Cut: TypeAlias = Callable[[str], Sequence[int]]


class Encoder:
    """`cut`, with added tokens taken whole. It stops short at a character that no token spells."""

    def __init__(self, cut: Cut, added: Mapping[str, int], special: Mapping[str, int]) -> None:
        self._cut = cut
        self._added = dict(added)
        self._names = {token: name for name, token in special.items()}
        self._splitter: re.Pattern[str] | None = None

    def __call__(self, text: str) -> list[int]:
        if self._added and self._splitter is None:
            longest_first = sorted(self._added, key=len, reverse=True)
            self._splitter = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        pending = (self._splitter.split(text) if self._splitter else [text])[::-1]
        out: list[int] = []
        while pending:
            piece = pending.pop()
            tokens = [self._added[piece]] if piece in self._added else self._cut(piece) if piece else []
            if piece and not tokens:
                return out
            special = next((token for token in tokens if token in self._names), None)
            if special is None:
                out += tokens
            elif len(name := self._names[special]) > 1 and name in piece:
                # A unigram model finds `</s>` in plain text. Cutting through the name hides it.
                inside = piece.index(name) + 1
                pending += [piece[inside:], piece[:inside]]
            else:
                return out + list(tokens[: tokens.index(special)])
        return out


class TokenizersCut:
    """A `tokenizers.Tokenizer` without its prefix space, padding, truncation and added tokens."""

    def __init__(self, backend: Any) -> None:
        skeleton = {
            "model": {"type": "BPE", "vocab": {}, "merges": []},
            "normalizer": _without_prefix(describe(backend.normalizer)),
            "pre_tokenizer": _without_prefix(describe(backend.pre_tokenizer)),
        }
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_str(json.dumps(skeleton))
        self._tokenizer.model = backend.model  # shared, not copied

    def __call__(self, text: str) -> Sequence[int]:
        try:
            ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        except Exception as error:  # an unknown character, in a model with no token for those
            if not is_from_tokenizers(error):
                raise
            return []
        return ids


def is_from_tokenizers(error: Exception) -> bool:
    """That library has no class of errors: it raises `Exception` itself, which no fault of ours does."""
    return type(error) is Exception


def describe(component: Any) -> list[dict[str, Any]]:
    """The steps of a `tokenizers` normalizer, pre-tokenizer or decoder, as in tokenizer.json."""
    pending = [] if component is None else [json.loads(component.__getstate__())]
    steps = []
    while pending:
        step = pending.pop()
        if step["type"] == "Sequence":
            pending += reversed(
                step.get("normalizers") or step.get("pretokenizers") or step.get("decoders") or []
            )
        else:
            steps.append(step)
    return steps


def _without_prefix(steps: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Keeps only the steps that leave the text as it is, or respell it as the vocabulary does."""
    kept = []
    for step in steps:
        if step["type"] in _CHANGES_TEXT or (step["type"] == "Replace" and step["content"] != "▁"):
            continue
        if "add_prefix_space" in step:
            step["add_prefix_space"] = False
        if "prepend_scheme" in step:
            step["prepend_scheme"] = "never"
        kept.append(step)
    return {"type": "Sequence", "normalizers": kept, "pretokenizers": kept} if kept else None


_CHANGES_TEXT = {"Prepend", "Strip", "StripAccents", "Lowercase", "Precompiled", "Nmt", "BertNormalizer"}
_CHANGES_TEXT |= {"NFC", "NFD", "NFKC", "NFKD", "WhitespaceSplit"}


class TiktokenCut:
    """A `tiktoken.Encoding` whose ranks begin at id `offset`."""

    def __init__(self, encoding: Any, offset: int = 0) -> None:
        # A second object on the same tables: `copy.copy` would build them again.
        self._encoding = object.__new__(type(encoding))
        vars(self._encoding).update(vars(encoding))
        self._offset = offset

    def __call__(self, text: str) -> Sequence[int]:
        return [rank + self._offset for rank in self._encoding.encode_ordinary(text)]


class SentencePieceCut:
    """A SentencePiece model. `ids` maps its pieces to the ids of a tokenizer that numbers them otherwise."""

    # Protocol buffers merge when joined. This one says: normalizer_spec {
    #   precompiled_charsmap: "", add_dummy_prefix: false, remove_extra_whitespaces: false }
    _VERBATIM = b"\x1a\x06\x12\x00\x18\x00\x20\x00"

    def __init__(self, processor: Any, ids: Sequence[int]) -> None:
        self._processor = type(processor)(model_proto=processor.serialized_model_proto() + self._VERBATIM)
        self._ids = ids

    def __call__(self, text: str) -> Sequence[int]:
        return [self._ids[piece] for piece in self._processor.encode(text)]
