"""A model's tokens as bytes. It owns the token trie and the caches that all its grammars share."""

from __future__ import annotations

import operator
import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..cache import Cache
from ..errors import GrammarError
from ..ir.program import OneOff, Program
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from .tokenizers import Tokenizer

MAX_SIZE = 1 << 24  # 64 times the largest real vocabulary
_MAX_VARIANTS = 4  # sizes and stop tokens remembered for one tokenizer
_vocabularies: dict[int, dict[Any, Vocabulary]] = {}


def token_ids(tokens: Iterable[int], argument: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, tokens))
    except TypeError:
        raise TypeError(f"{argument} must be a collection of token ids, not {tokens!r:.80}") from None


def _token_texts(tokens: Sequence[bytes | None]) -> list[bytes | None]:
    if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
        raise TypeError(
            f"expected a list of each token's bytes, not a {type(tokens).__name__}: "
            "for a tokenizer use Vocabulary.from_tokenizer(tokenizer)"
        )
    texts = list(tokens)
    if not set(map(type, texts)) <= {bytes, type(None)}:
        for token, text in enumerate(texts):
            if text is not None and not isinstance(text, bytes):
                raise TypeError(f"token {token} is {text!r:.40}: give its bytes, or None for a special token")
    return texts


@public
class Vocabulary:
    """`tokens[i]` is the text of token i. A token with none (None, b"", past the list) is special.

    `size` is the width of the model's logits. Stop tokens and `special_tokens` (name to id) never count as
    text. `encode` cuts a string into tokens as the tokenizer would; only `forced_tokens()` needs it.
    `drops_first_space` says that the tokenizer's decoder takes one space off the start of an output.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        *,
        size: int | None = None,
        stop_tokens: Iterable[int] = (),
        special_tokens: Mapping[str, int] | None = None,
        encode: Callable[[str], Sequence[int]] | None = None,
        drops_first_space: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._tokens = _token_texts(tokens)
        self.stop_tokens = token_ids(stop_tokens, "stop_tokens")
        names = dict(special_tokens or {})
        if not all(isinstance(name, str) and name for name in names):
            raise TypeError("special_tokens maps each name, a string that is not empty, to its token id")
        self.special_tokens = dict(zip(names, token_ids(names.values(), "special_tokens"), strict=True))
        textless = [*self.stop_tokens, *self.special_tokens.values()]
        if size is None:
            size = max([len(self._tokens), *(token + 1 for token in textless)])
        if not hasattr(size, "__index__"):
            raise TypeError(f"size is the number of logits, a whole number, not {size!r}")
        self.size = operator.index(size)
        if self.size < len(self._tokens):
            raise ValueError(
                f"size={self.size} is less than the {len(self._tokens)} tokens given: "
                "are the model and the tokenizer a pair?"
            )
        if not 0 < self.size <= MAX_SIZE:
            raise ValueError(f"a vocabulary has 1 to {MAX_SIZE:,} tokens, not {self.size:,}")
        if encode is not None and not callable(encode):
            raise TypeError(f"encode is a function from a string to token ids, not a {type(encode).__name__}")
        self.limits = limits
        self.encode = encode
        self.drops_first_space = drops_first_space
        for token in textless:
            self.check_token(token)
            if token < len(self._tokens):
                self._tokens[token] = None
        self._names = {token: name for name, token in self.special_tokens.items()}
        self.engine = _core.Engine(
            self._tokens, self.size, limits.max_states, limits.max_cache_bytes, limits.max_grammar_cache_bytes
        )
        self._compiled: Cache[Program, _core.CompiledGrammar] = Cache(limits.max_grammar_cache_bytes)

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: Any,
        *,
        size: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Vocabulary:
        """The vocabulary of a transformers, tokenizers, tiktoken, SentencePiece or Tekken tokenizer.

        `size` is the width of the model's logits, where that differs. `stop_tokens` defaults to the
        tokenizer's end of sequence. Asking again gives the same object, with its caches.
        """
        source = Tokenizer(tokenizer)
        stops = source.declared_stops() if stop_tokens is None else token_ids(stop_tokens, "stop_tokens")
        known, key = _known_vocabularies(tokenizer), (size, stops, limits, source.added)
        if (vocabulary := known.get(key)) is not None:
            return vocabulary
        vocabulary = Vocabulary(**source.arguments(size, stops), limits=limits)
        for old in list(known)[: 1 - _MAX_VARIANTS]:
            known.pop(old, None)
        return known.setdefault(key, vocabulary)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size:,} tokens, stop tokens {list(self.stop_tokens)}>"

    def token_bytes(self, token: int) -> bytes:
        """A token's text; empty for a special token."""
        self.check_token(token)
        return (self._tokens[token] or b"") if token < len(self._tokens) else b""

    def decode(self, tokens: Iterable[int]) -> bytes:
        """The tokens' text, joined. Special tokens are written as their names, if they have one."""
        return b"".join(self.token_bytes(token) or self._names.get(token, "").encode() for token in tokens)

    def new_mask(self, rows: int = 1) -> NDArray[np.int32]:
        """A mask of the right width, with every bit set."""
        return np.full((rows, (self.size + 31) // 32), -1, dtype=np.int32)

    def load(self, program: Program) -> _core.CompiledGrammar:
        """A program as this vocabulary's engine runs it."""
        if type(program) is OneOff:  # a pattern may have to be tried at each of its text's characters
            return _core.CompiledGrammar(self.engine.apart(len(program) // 4), program)
        if (native := self._compiled.get(program)) is None:
            native = _core.CompiledGrammar(self.engine, program)
            self._compiled.put(program, native, 2048 + 8 * len(program))
        return native

    def token_id(self, token: str | int, pointer: str | None = None) -> int:
        """The token that a grammar means by an id, a special token's name or an ordinary token's text."""
        if isinstance(token, int):
            if not 0 <= token < self.size:
                cause = f"token id {token} is out of range: this vocabulary has ids 0 to {self.size - 1}"
                raise GrammarError(cause, fix="use an id from this model's tokenizer", pointer=pointer)
            return token
        found = (
            self.special_tokens[token] if token in self.special_tokens else self.index[0].get(token.encode())
        )
        if found is None:
            near = get_close_matches(token[:100], self.special_tokens, n=1)
            fix = (
                f"did you mean {near[0]!r}?" if near else "give it as text, or see vocabulary.special_tokens"
            )
            raise GrammarError(f"this vocabulary has no token named {token!r:.100}", fix=fix, pointer=pointer)
        return found

    def split_special(self, text: str) -> list[str]:
        """Cuts a string at special tokens' names, which are the pieces at odd indices."""
        return self._special_names.split(text)

    @cached_property
    def index(self) -> tuple[dict[bytes, int], int]:
        """Each text's token, and the length of the longest. A byte fallback yields to a later token."""
        ids = {text: token for token, text in enumerate(self._tokens) if text}
        return ids, max(map(len, ids), default=0)

    @cached_property
    def _special_names(self) -> re.Pattern[str]:
        names = sorted(self.special_tokens, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def check_token(self, token: int) -> None:
        if not 0 <= token < self.size:
            raise ValueError(
                f"token id {token} is out of range: this vocabulary has ids 0 to {self.size - 1}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"size": self.size, "stop_tokens": self.stop_tokens, "special_tokens": self.special_tokens}
        options["drops_first_space"] = self.drops_first_space
        return partial(Vocabulary, **options, encode=self.encode, limits=self.limits), (self._tokens,)  # type: ignore[arg-type]


def _known_vocabularies(tokenizer: Any) -> dict[Any, Vocabulary]:
    """A store that dies with the tokenizer, and stays out of its pickles and copies."""
    if (known := _vocabularies.get(id(tokenizer))) is not None:
        return known
    try:
        weakref.finalize(tokenizer, _vocabularies.pop, id(tokenizer), None).atexit = False
    except TypeError:  # a `tokenizers.Tokenizer` has no weak references, but does not pickle its attributes
        known = getattr(tokenizer, "__dict__", {}).setdefault("_maskahead_vocabularies", {})
        return known  # type: ignore[no-any-return]
    return _vocabularies.setdefault(id(tokenizer), {})
