"""The same `Matcher` on XGrammar's engine.

Schemas and structural tags go to XGrammar as they were written, so they mean what it takes them to mean.
Everything else is read by our front ends and handed over as EBNF.
"""

from __future__ import annotations

import json
import re
import threading
import weakref
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xgrammar

from ..errors import GrammarError, MatcherError
from ..grammar import Alternation, Concatenation, Grammar, Repetition
from ..json_input import write_json
from ..runtime.matcher import Cursor, Matcher
from ..schema import MAX_WHITESPACE, JsonGrammar, QuotingGrammar
from ..tags import TagGrammar
from ..text import Text, Token
from ..vocab import Vocabulary, token_ids
from .ebnf import EbnfWriter


def compile_with_xgrammar(grammar: Grammar, vocabulary: Vocabulary) -> Callable[[tuple[int, ...]], Cursor]:
    translation = _Translation(vocabulary)
    try:
        fields = translation.format(grammar)
        engine = _engine(vocabulary, translation.uses_special_tokens)
        compiled = engine.compiler.compile_structural_tag(
            write_json({"type": "structural_tag", "format": fields})
        )
    except RuntimeError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).strip())
        raise GrammarError(f"XGrammar refused this: {cause:.500}", fix="use backend='native'") from error

    def new_cursor(stops: tuple[int, ...]) -> Cursor:
        stops = token_ids(stops, "stop_tokens")
        for token in stops:
            vocabulary.check_token(token)
        matcher = xgrammar.GrammarMatcher(compiled, override_stop_tokens=list(stops) or None)
        return XGrammarCursor(matcher, grammar, vocabulary, engine, stops, [])

    return new_cursor


class _Translation:
    """A grammar as a structural tag, which is the one input of XGrammar's that can hold all the others."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.uses_special_tokens = False

    def format(self, grammar: Grammar) -> Any:
        match grammar:
            case TagGrammar():
                self.uses_special_tokens = True
                return grammar.xgrammar_format()
            case JsonGrammar():
                return {"type": "grammar", "grammar": str(_from_schema(grammar))}
            case Concatenation() | Alternation():
                kind = "or" if isinstance(grammar, Alternation) else "sequence"
                return {"type": kind, "elements": [self.format(part) for part in grammar.parts]}
            case Repetition():
                return self._repetition(grammar)
            case Text():
                return self._text(grammar)
            case _:
                writer = EbnfWriter(self._vocabulary)
                ebnf = writer.write(grammar.root)
                self.uses_special_tokens |= writer.uses_special_tokens
                return {"type": "grammar", "grammar": ebnf}

    def _repetition(self, grammar: Repetition) -> Any:
        body, low, high = self.format(grammar.parts[0]), grammar.low, grammar.high
        if high == 0:
            return {"type": "const_string", "value": ""}
        again = {"type": "sequence", "elements": [self.format(grammar.parts[1]), body]}
        more = {"type": "repeat", "content": again, "min": max(low - 1, 0), "max": (high or 0) - 1}
        some = {"type": "sequence", "elements": [body, more]}
        return some if low else {"type": "optional", "content": some}

    def _text(self, grammar: Text) -> Any:
        text: dict[str, Any] = {"type": "any_text", "excludes": [], "max_tokens": grammar.max_tokens}
        if isinstance(grammar.until, Token):
            end = self.format(grammar.until)
            text["excludes"] = list(filter(None, [grammar.until.name_in(self._vocabulary)]))
            return {"type": "sequence", "elements": [text, end]}
        if grammar.until is None:
            return text
        self.uses_special_tokens |= len(self._vocabulary.split_special(grammar.until)) > 1
        return {"type": "tag", "begin": "", "content": text, "end": grammar.until}


def _from_schema(grammar: JsonGrammar) -> Any:
    if isinstance(grammar, QuotingGrammar):
        raise GrammarError("XGrammar cannot quote from a source", fix="use the native backend")
    if grammar.document.registry:
        raise GrammarError("XGrammar cannot follow a $ref into a registry", fix="use backend='native'")
    options = grammar.options
    flexible = options.whitespace == "flexible"
    return xgrammar.Grammar.from_json_schema(
        json.dumps(grammar.document.schema(), default=float),
        any_whitespace=flexible,
        separators=(",", ":") if options.whitespace == "compact" else None,
        max_whitespace_cnt=MAX_WHITESPACE if flexible else None,
        strict_mode=options.extra_keys is False,
        any_order=options.key_order == "any",
    )


class _Engine:
    """In XGrammar a special token is either the text of its name, or never allowed."""

    def __init__(self, vocabulary: Vocabulary, names_are_text: bool) -> None:
        self.texts = list(map(vocabulary.token_bytes, range(vocabulary.size)))
        self.names_are_text = names_are_text
        if names_are_text:
            for name, token in vocabulary.special_tokens.items():
                self.texts[token] = b"" if token in vocabulary.stop_tokens else name.encode()
        info = xgrammar.TokenizerInfo(self.texts, vocab_size=vocabulary.size, stop_token_ids=[])
        self.compiler = xgrammar.GrammarCompiler(info, cache_limit_bytes=vocabulary.limits.max_cache_bytes)

    @cached_property
    def sorted_tokens(self) -> list[tuple[bytes, int]]:
        return sorted((text, token) for token, text in enumerate(self.texts) if text)


_engines: weakref.WeakKeyDictionary[Vocabulary, dict[bool, _Engine]] = weakref.WeakKeyDictionary()


def _engine(vocabulary: Vocabulary, names_are_text: bool) -> _Engine:
    known = _engines.setdefault(vocabulary, {})
    return known.get(names_are_text) or known.setdefault(names_are_text, _Engine(vocabulary, names_are_text))


class XGrammarCursor:
    """Stop tokens are kept here, since XGrammar's matcher can do nothing once it has taken one."""

    def __init__(
        self,
        matcher: Any,
        grammar: Grammar,
        vocabulary: Vocabulary,
        engine: _Engine,
        stops: tuple[int, ...],
        tokens: list[int],
    ) -> None:
        self._matcher = matcher
        self._grammar = grammar
        self._vocabulary = vocabulary
        self._engine = engine
        self._stops = stops
        self._tokens = tokens
        self._lock = threading.RLock()  # XGrammar lets go of the GIL, and two calls at once would crash it

    def fill_mask(self, mask: Any, row: int = 0) -> None:
        words = _mask_row(mask, row, self._vocabulary.size)
        with self._lock:
            if self.is_stopped():
                self.fill_stops(mask, row)
                return
            self._matcher.fill_next_token_bitmask(words[None])
        if spare := -self._vocabulary.size % 32:
            words[-1] &= (1 << (32 - spare)) - 1

    def check(self, mask: Any, row: int, token: int) -> None:
        """Raises what `fill_mask` and `accept` would over their arguments."""
        _mask_row(mask, row, self._vocabulary.size)
        self._vocabulary.check_token(token)

    def fill_stops(self, mask: Any, row: int) -> None:
        words = _mask_row(mask, row, self._vocabulary.size).view(np.uint32)
        words[:] = 0
        for token in self._stops:
            words[token // 32] |= np.uint32(1 << token % 32)

    def accept(self, token: int) -> bool:
        (token,) = token_ids([token], "the token")
        self._vocabulary.check_token(token)
        with self._lock:
            if token in self._stops:
                allowed = self.is_complete()
            else:
                allowed = bool(self._engine.texts[token]) and not self.is_stopped()
                allowed = allowed and self._matcher.accept_token(token)
            if allowed:
                self._tokens.append(token)
            return allowed

    def rollback(self, num_tokens: int) -> None:
        with self._lock:
            if not 0 <= num_tokens <= len(self._tokens):
                raise ValueError(f"cannot roll back {num_tokens} tokens: {len(self._tokens)} were accepted")
            keep = len(self._tokens) - num_tokens
            if taken := sum(token not in self._stops for token in self._tokens[keep:]):
                self._matcher.rollback(taken)
            del self._tokens[keep:]

    def fork(self) -> Cursor:
        with self._lock:
            state = (self._grammar, self._vocabulary, self._engine, self._stops, list(self._tokens))
            return XGrammarCursor(self._matcher.fork(), *state)

    def is_complete(self) -> bool:
        with self._lock:
            return bool(self._matcher.is_completed())

    def is_stopped(self) -> bool:
        return bool(self._tokens) and self._tokens[-1] in self._stops

    def num_tokens(self) -> int:
        return len(self._tokens)

    def last_tokens(self, count: int) -> list[int]:
        return self._tokens[max(0, len(self._tokens) - count) :]

    def forced_bytes(self) -> bytes:
        with self._lock:
            try:
                forced: str = "" if self.is_stopped() else self._matcher.find_jump_forward_string()
            except UnicodeDecodeError:  # it begins or ends inside a character
                return b""
        return (self._vocabulary.split_special(forced)[0] if self._engine.names_are_text else forced).encode()

    def can_span(self, prefix: bytes, start: int) -> bool:
        tokens, rest = self._engine.sorted_tokens, prefix[start:]
        first = bisect_right(tokens, (rest, self._vocabulary.size))
        if first == len(tokens) or not tokens[first][0].startswith(rest):
            return False
        with self._lock:
            trial = self._matcher.fork()
        if start and not trial.accept_string(prefix[:start]):
            return True
        mask = self._vocabulary.new_mask()
        trial.fill_next_token_bitmask(mask)
        allowed = np.unpackbits(mask.view(np.uint8), bitorder="little")
        for index in range(first, len(tokens)):
            if not tokens[index][0].startswith(rest):
                break
            if allowed[tokens[index][1]]:
                return True
        return False

    def completion(self) -> list[bytes | int]:
        """XGrammar does not search for endings, so the native engine does."""
        compiled = self._vocabulary.load(self._grammar.program(self._vocabulary))
        native = Matcher(compiled.matcher(self._stops), self._vocabulary)
        if not native.accept_all(self._tokens):
            raise MatcherError("XGrammar allowed text that the constraint does not, so it cannot be closed")
        return native.cursor.completion()


def _mask_row(mask: Any, row: int, size: int) -> Any:
    """One row of a mask as a NumPy view, checked as the native engine checks it."""
    array = mask.numpy() if hasattr(mask, "numpy") else mask
    fix = "make one with vocabulary.new_mask(rows)"
    if not isinstance(array, np.ndarray) or array.dtype != np.int32:
        raise TypeError(f"the mask must be an int32 NumPy array or CPU torch tensor: {fix}")
    if array.ndim != 2 or array.shape[1] != (size + 31) // 32:
        raise ValueError(f"the mask has shape {array.shape}, not (rows, {(size + 31) // 32}): {fix}")
    if not 0 <= row < len(array):
        raise IndexError(f"row {row} is out of range: the mask has {len(array)} rows")
    if not array.flags.writeable or not array[row].flags.c_contiguous:
        raise ValueError(f"the mask must be writable, with contiguous rows: {fix}")
    return array[row]
