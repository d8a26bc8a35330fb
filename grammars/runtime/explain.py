"""Questions about a language that need no model: does a text fit, where does it not, what would."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from ..cache import text_matching_bytes
from ..errors import GrammarError
from ..ir import rx
from ..ir.program import Program, bound, encode_regex
from ..limits import Limits
from ..vocab import Vocabulary
from .matcher import Matcher

_MAX_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The first place at which a text can no longer fit. `offset` counts characters from 0."""

    offset: int
    line: int
    column: int
    expected: str
    excerpt: str

    def __str__(self) -> str:
        return f"at line {self.line}, column {self.column}: expected {self.expected}\n{self.excerpt}"


def byte_vocabulary() -> Vocabulary:
    """One token for each byte, so that a matcher reads plain text."""
    return _byte_vocabulary(text_matching_bytes())


@lru_cache(maxsize=1)
def _byte_vocabulary(num_bytes: int) -> Vocabulary:
    # The second limit counts twice: for programs, and for what the engine builds from them.
    limits = Limits(max_cache_bytes=num_bytes * 2 // 3, max_grammar_cache_bytes=num_bytes // 6)
    return Vocabulary([bytes([byte]) for byte in range(256)], limits=limits)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # a lone surrogate then fits nothing, rather than raising


def is_empty(regex: rx.Regex | bytes, min_chars: int = 0, max_chars: int | None = None) -> bool:
    """Whether no text of that length is in the language. Takes a regex or its encoding."""
    code = regex if isinstance(regex, bytes) else encode_regex(regex)
    return not search(code, min_chars, max_chars)[0]


def search(code: bytes, min_chars: int, max_chars: int | None) -> tuple[bool, int]:
    """Whether an encoded regex has a text of that length, and how many states it takes to tell."""
    return byte_vocabulary().engine.accepts(code, bound(min_chars), bound(max_chars), None)


def accepts(regex: rx.Regex | bytes, text: str) -> bool:
    code = regex if isinstance(regex, bytes) else encode_regex(regex)
    return byte_vocabulary().engine.accepts(code, 0, bound(None), _utf8(text))[0]


def byte_matcher(program: Program) -> Matcher:
    vocabulary = byte_vocabulary()
    return Matcher(vocabulary.load(program).matcher(()), vocabulary)


def matches(matcher: Matcher, text: str) -> bool:
    """This and the two below take a new `byte_matcher`, and use it up."""
    if not isinstance(text, str):
        raise TypeError(f"expected a str to match, not {type(text).__name__}")
    return all(map(matcher.accept, _utf8(text))) and matcher.is_complete


def sample(matcher: Matcher) -> str:
    pieces = matcher.cursor.completion()
    return b"".join(piece if isinstance(piece, bytes) else bytes([piece]) for piece in pieces).decode()


def mismatch(matcher: Matcher, text: str) -> Mismatch | None:
    if matches(matcher, text):
        return None
    data = _utf8(text)
    while matcher.num_tokens < len(data) and data[matcher.num_tokens] & 0xC0 == 0x80:
        matcher.rollback()
    offset = len(data[: matcher.num_tokens].decode())
    error = GrammarError.at(text, offset, "")
    return Mismatch(offset, error.line or 1, error.column or 1, _expected(matcher), error.excerpt or "")


def _expected(matcher: Matcher) -> str:
    mask = matcher.vocabulary.new_mask()
    matcher.fill_mask(mask)
    allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()
    visible = [byte for byte in allowed if chr(byte) not in " \t\r\n"] or allowed
    if len(visible) <= _MAX_SHOWN:
        options = [repr(_forced_text(matcher, byte)) for byte in visible]
    else:
        options = _ranges([byte for byte in visible if 0x20 < byte < 0x7F])
        if visible[-1] >= 0x80:
            options.append("a character beyond ASCII")
    if len(visible) < len(allowed):
        options.append("whitespace")
    if matcher.is_complete:
        options.append("the end of the text")
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))


def _forced_text(matcher: Matcher, byte: int) -> str:
    matcher.accept(byte)
    text = bytes([byte]) + matcher.cursor.forced_bytes()[:40]
    matcher.rollback()
    return text.decode(errors="replace")


def _ranges(codes: list[int]) -> list[str]:
    shown = []
    for _, pairs in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]):
        chars = [repr(chr(code)) for _, code in pairs]
        shown += [f"{chars[0]} to {chars[-1]}"] if len(chars) > 2 else chars
    return shown
