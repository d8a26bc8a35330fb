"""Reading a vocabulary out of a tokenizer.

A token's text is what it adds to the middle of a decoded output. A special token has none, whatever its
name. Tokenizers are told apart by their attributes, so only the library that is in use is imported.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from .encoders import Cut, Encoder, SentencePieceCut, TiktokenCut, TokenizersCut, describe, is_from_tokenizers

# Stop tokens, for a tokenizer that does not say which are its own.
_STOP_NAMES = (
    *("</s>", "<eos>", "<end_of_turn>", "<|endoftext|>", "<|im_end|>", "<|return|>", "<|call|>"),
    *("<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>", "<｜end▁of▁sentence｜>"),
)
# Where transformers, vLLM, mistral-common and llama-models keep the tokenizer that does the work.
_INNER = ("_tokenizer", "instruct_tokenizer", "tokenizer", "sp_model", "model", "_model")
_BYTE_PIECE = re.compile(r"<0x[0-9A-Fa-f]{2}>")


@dataclass(slots=True)
class _Reading:
    tokens: list[bytes | None]
    cut: Cut | None
    drops_first_space: bool = False
    special: dict[str, int] = field(default_factory=dict)
    added: dict[str, int] = field(default_factory=dict)  # with text, and matched before the model runs

    def add(self, token: int, name: str, text: bytes | None) -> None:
        self.tokens += [None] * (token + 1 - len(self.tokens))
        self.tokens[token] = text
        if name:
            (self.special if text is None else self.added)[name] = token


_Added = tuple[tuple[int, str, bool], ...]  # id, content, whether it is special


class Tokenizer:
    """Any library's tokenizer. Making one is quick; only `arguments` reads all of its tokens."""

    def __init__(self, tokenizer: Any) -> None:
        self._layers = list(_layers(tokenizer))
        read = next((reader for mark, reader in _READERS if hasattr(self._layers[-1], mark)), None)
        if read is None:
            hint = "load it first, with AutoTokenizer.from_pretrained" if isinstance(tokenizer, str) else None
            raise TypeError(
                f"cannot read a vocabulary from a {type(tokenizer).__name__}: "
                + (hint or "pass a tokenizer that is built on tokenizers, tiktoken, SentencePiece or Tekken")
                + ", or give each token's bytes to Vocabulary([...])"
            )
        self._read = read
        self.added = _added_tokens(self._layers)

    def declared_stops(self) -> tuple[int, ...] | None:
        for layer in self._layers:
            for name in ("stop_tokens", "eos_token_id", "eos_id"):
                value = getattr(layer, name, None)
                value = value() if callable(value) else value
                if isinstance(value, list | tuple) and value:
                    return tuple(value)
                if isinstance(value, int) and value >= 0:
                    return (value,)
        return None

    def arguments(self, size: int | None, stops: tuple[int, ...] | None) -> dict[str, Any]:
        """Those of its `Vocabulary`."""
        reading = self._read(self._layers, self.added)
        tokens, special, added = reading.tokens, reading.special, reading.added
        if stops is None:
            stops = tuple(special[name] for name in _STOP_NAMES if name in special)
            if not stops:
                raise ValueError("this tokenizer names no end-of-sequence token: pass stop_tokens=[...]")
        if isinstance(size, int) and size < len(tokens):
            # Some models lack logits for their tokenizer's last added tokens. Lacking others is a mix-up.
            extra = set(added.values())
            if all(tokens[token] is None or token in extra for token in range(size, len(tokens))):
                tokens = tokens[:size]
        special |= {name: token for name, token in added.items() if token in stops or token >= len(tokens)}
        # A normalizer may put a space before an added token's name, and a decoder may respell it altogether.
        whole = {
            text.decode(): token
            for name, token in added.items()
            if name not in special
            and (text := tokens[token])
            and text in (name.encode(), f" {name}".encode())
        }
        encode = None if reading.cut is None else Encoder(reading.cut, whole, special)
        named = {name: token for name, token in special.items() if token < len(tokens)}
        return {
            "tokens": tokens,
            "size": size,
            "stop_tokens": stops,
            "special_tokens": named,
            "encode": encode,
            "drops_first_space": reading.drops_first_space,
        }


def _layers(tokenizer: Any) -> Iterator[Any]:
    """The tokenizer and those that it wraps, down to one that can be read."""
    for _ in range(8):
        yield tokenizer
        if any(hasattr(tokenizer, mark) for mark, _ in _READERS):
            return
        tokenizer = next(
            (inner for name in _INNER if (inner := getattr(tokenizer, name, None)) is not None), None
        )
        if tokenizer is None:
            return


def _added_tokens(layers: list[Any]) -> _Added:
    if hasattr(layers[-1], "get_added_tokens_decoder"):
        added = layers[-1].get_added_tokens_decoder()
    elif any(hasattr(layer, "instruct_tokenizer") for layer in layers):
        return ()  # mistral-common has none, and its wrappers raise when asked
    else:
        added = getattr(layers[0], "added_tokens_decoder", {})
    # transformers may call a token special that its backend does not.
    named = set(getattr(layers[0], "all_special_tokens", ()))
    contents = {token: getattr(entry, "content", entry) for token, entry in sorted(added.items())}
    return tuple(
        (token, content, getattr(added[token], "special", False) or content in named)
        for token, content in contents.items()
    )


def _byte_alphabet() -> Any:
    """GPT-2's spelling of bytes as printable characters, as a table for `codecs.charmap_encode`."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = iter(range(0x100, 0x200))
    return {byte if byte in printable else next(others): byte for byte in range(256)}


_BYTE_ALPHABET = _byte_alphabet()


def _byte_level(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_ALPHABET)[0]
    except UnicodeEncodeError:  # an added token, which the decoder also leaves alone
        return piece.encode()


def _speller(backend: Any) -> Callable[[str], bytes]:
    """What the decoder of a `tokenizers.Tokenizer` makes of one piece."""
    steps = describe(backend.decoder) or [
        step for step in describe(backend.pre_tokenizer) if step["type"] in ("ByteLevel", "Metaspace")
    ]
    kinds = {step["type"] for step in steps}
    unknown = kinds - {"ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}
    marks_words = getattr(backend.model, "end_of_word_suffix", None)
    has_regex = "ByteLevel" not in kinds and any("Regex" in step.get("pattern", ()) for step in steps)
    if unknown or marks_words or has_regex or not steps:
        raise ValueError(
            f"this tokenizer's text is not its tokens' bytes joined (its decoder is {backend.decoder}): "
            "use a byte-level BPE or SentencePiece tokenizer, or give each token's bytes to Vocabulary([...])"
        )
    if "ByteLevel" in kinds:
        return _byte_level
    swaps = [(step["replacement"], " ") for step in steps if step["type"] == "Metaspace"]
    swaps += [(step["pattern"]["String"], step["content"]) for step in steps if step["type"] == "Replace"]
    byte_fallback = "ByteFallback" in kinds or getattr(backend.model, "byte_fallback", False)

    def spell(piece: str) -> bytes:
        if byte_fallback and _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(piece[3:5])
        for old, new in swaps:
            piece = piece.replace(old, new)
        return piece.encode()

    return spell


def _drops_first_space(pieces: Iterable[tuple[str, int]], decode: Callable[[list[int]], str]) -> bool:
    """Asks the tokenizer's own decoder, with the shortest piece that begins with SentencePiece's space."""
    lengths = [(len(piece), token) for piece, token in pieces if piece.startswith("▁")]
    return bool(lengths) and len(decode([min(lengths)[1]])) < min(lengths)[0]


def _read_tokenizers(layers: list[Any], added: _Added) -> _Reading:
    import tokenizers

    backend = layers[-1]
    if not isinstance(backend, tokenizers.Tokenizer):  # fastokens' stand-in shows its steps only as JSON
        backend = tokenizers.Tokenizer.from_str(backend.to_str())
    spell = _speller(backend)
    pieces = backend.get_vocab(with_added_tokens=False)
    tokens: list[bytes | None] = [None] * (max(pieces.values(), default=-1) + 1)
    for piece, token in pieces.items():
        tokens[token] = spell(piece)
    try:
        cut = TokenizersCut(backend)
    except Exception as error:  # a step written in Python cannot be copied
        if not is_from_tokenizers(error):
            raise
        cut = None
    reading = _Reading(
        tokens, cut, spell is not _byte_level and _drops_first_space(pieces.items(), backend.decode)
    )
    for token, content, special in added:
        reading.add(token, content, None if special else spell(backend.id_to_token(token) or content))
    if (unknown := getattr(backend.model, "unk_token", None) or "") in pieces:
        reading.add(pieces[unknown], unknown, None)
    return reading


def _read_tiktoken(layers: list[Any], added: _Added, offset: int = 0) -> _Reading:
    encoding = layers[-1]
    tokens: list[bytes | None] = [None] * (offset + encoding.n_vocab)
    for text, rank in encoding._mergeable_ranks.items():
        tokens[offset + rank] = text
    reading = _Reading(tokens, TiktokenCut(encoding, offset))
    marked_text = {token for token, _, special in added if not special}
    for name, token in encoding._special_tokens.items():
        reading.add(token, name, name.encode() if token in marked_text else None)
    return reading


def _read_tekken(layers: list[Any], added: _Added) -> _Reading:
    tekken = layers[-1]
    reading = _read_tiktoken([tekken._model], (), tekken.num_special_tokens)
    for token in range(tekken.num_special_tokens):
        name = tekken.id_to_piece(token)
        reading.add(token, getattr(name, "value", name), None)
    return reading


def _read_sentencepiece(layers: list[Any], added: _Added) -> _Reading:
    processor = layers[-1]
    pieces = [processor.id_to_piece(index) for index in range(processor.get_piece_size())]
    ids: Any = range(len(pieces))
    if added:  # a transformers tokenizer, which may number the pieces otherwise
        ids = layers[0].convert_tokens_to_ids(pieces)
    reading = _Reading([None] * (max(ids) + 1), SentencePieceCut(processor, ids))
    reading.drops_first_space = _drops_first_space(zip(pieces, count()), processor.decode)
    for index, piece in enumerate(pieces):
        if processor.is_control(index) or processor.is_unknown(index) or processor.is_unused(index):
            reading.add(ids[index], piece, None)
        elif processor.is_byte(index):
            reading.tokens[ids[index]] = bytes.fromhex(piece[3:5])
        else:
            reading.tokens[ids[index]] = piece.replace("▁", " ").encode()
    for token, content, special in added:
        reading.add(token, content, None if special else content.replace("▁", " ").encode())
    return reading


_READERS: tuple[tuple[str, Callable[[list[Any], _Added], _Reading]], ...] = (
    ("get_added_tokens_decoder", _read_tokenizers),
    ("_mergeable_ranks", _read_tiktoken),
    ("id_to_byte_piece", _read_tekken),
    ("serialized_model_proto", _read_sentencepiece),
)
