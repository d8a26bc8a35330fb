"""Constraints as a server gets them: text from a client, matched inside a step that other requests share.

An exception in that step would stop the whole engine. So a request whose matcher hits a limit is instead
allowed only its stop tokens and then has that token rejected, which makes the engine fail it alone.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from typing_extensions import assert_never

from ..grammars import CompiledGrammar, Grammar, GrammarError, MatcherError, Vocabulary
from ..grammars.cache import Cache
from ..grammars.cfg import gbnf, lark, looks_like_gbnf
from ..grammars.compiler import compile_program
from ..grammars.json_grammar import json_schema
from ..grammars.program import Program, flatten
from ..grammars.regex import choice, regex
from ..grammars.tags import structural_tag
from ..overlap.pool import MaskPool
from .common import Mask, allow_only, logger, shared_pool

# Slow masks have been started already, so a fill mostly copies. Waking threads pays only for many copies.
_MIN_PARALLEL_ROWS = 128
_SERIAL = MaskPool(0)

Kind: TypeAlias = Literal["json", "json_object", "regex", "choice", "grammar", "structural_tag"]


@dataclass(frozen=True, slots=True)
class JsonStyle:
    """What the engine's settings say about JSON. Keys come in the schema's order, as in its own backends."""

    whitespace: Literal["flexible", "spaced", "compact"] = "flexible"
    extra_keys: bool | None = None


def read_constraint(kind: Kind, text: str, style: JsonStyle) -> Grammar:
    match kind:
        case "json":
            return json_schema(text, whitespace=style.whitespace, extra_keys=style.extra_keys)
        case "json_object":
            return json_schema({"type": "object"}, whitespace=style.whitespace)
        case "regex":
            return regex(text)
        case "choice":
            options = read_json(text)
            if not isinstance(options, list) or not all(isinstance(option, str) for option in options):
                raise GrammarError("a choice must be a JSON list of strings", fix='write it as ["yes", "no"]')
            return choice(options)
        case "grammar":
            return gbnf(text) if looks_like_gbnf(text) else lark(text)
        case "structural_tag":
            return structural_tag(text)
        case _:
            assert_never(kind)


def read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise GrammarError.at(text, error.pos, f"this is not JSON: {error.msg}") from None
    except RecursionError:
        raise GrammarError("the JSON is nested too deeply") from None
    except ValueError:
        raise GrammarError("the JSON has a number with too many digits") from None


class RequestCompiler:
    """Compiles what clients send. A text that was seen before is not read again."""

    def __init__(self, vocabulary: Vocabulary, style: JsonStyle) -> None:
        self.vocabulary = vocabulary
        self.style = style
        self._programs: Cache[tuple[Kind, str], Program] = Cache(vocabulary.limits.max_grammar_cache_bytes)

    def program(self, kind: Kind, text: str) -> Program:
        program = self._programs.get((kind, text))
        if program is None:
            program = flatten(read_constraint(kind, text, self.style)._root, self.vocabulary)
            self.remember(kind, text, program)
        return program

    def remember(self, kind: Kind, text: str, program: Program) -> None:
        self._programs.put((kind, text), program, 256 + len(text) + len(program))

    def compile(self, kind: Kind, text: str) -> CompiledGrammar:
        return compile_program(self.program(kind, text), self.vocabulary)


class RequestMatcher:
    """One request's matcher. Its next mask starts on the pool as soon as a token is accepted."""

    __slots__ = ("_prefetch", "error", "is_stopped", "matcher", "stop_tokens")

    def __init__(self, compiled: CompiledGrammar, stop_tokens: Iterable[int] | None = None) -> None:
        self.stop_tokens = frozenset(stop_tokens or compiled.vocabulary.stop_tokens)
        self.matcher = compiled.matcher(stop_tokens=sorted(self.stop_tokens))
        self.is_stopped = False  # engines ask several times a step, so it is kept on this side
        self.error: MatcherError | None = None
        self._prefetch = shared_pool().prefetch
        self._prefetch(self.matcher)

    def accept(self, tokens: Sequence[int]) -> bool:
        """Advance by all of `tokens`, or by none. Those after a stop token are ignored."""
        if len(tokens) == 1 and not self.is_stopped and self.error is None:
            # Nearly every call. The general path below costs more than the matcher does.
            token, matcher = tokens[0], self.matcher
            try:
                if not matcher.accept(token):
                    return False
                if token in self.stop_tokens:
                    self.is_stopped = True
                else:
                    self._prefetch(matcher)
                return True
            except ValueError:
                return False
            except MatcherError as error:
                self.fail(error)
                return False
        accepted = self._advance(tokens)
        if self.is_stopped:
            return True
        if accepted < len(tokens):
            self.rollback(accepted)
            return False
        if self.error is None:
            self._prefetch(self.matcher)
        return True

    def validate(self, tokens: Sequence[int]) -> int:
        """How many of `tokens` could be accepted, up to the first stop token. Does not advance."""
        accepted = self._advance(tokens)
        self.rollback(accepted)
        return accepted

    def rollback(self, num_tokens: int) -> None:
        if num_tokens and self.error is None:
            try:
                self.matcher.rollback(num_tokens)
            except MatcherError as error:
                self.fail(error)
            self.is_stopped = False

    def fill_mask(self, mask: Mask, row: int) -> None:
        if self.error is None:
            try:
                return self.matcher.fill_mask(mask, row)
            except MatcherError as error:
                self.fail(error)
        allow_only(self.stop_tokens, mask, row)

    def fail(self, error: MatcherError) -> None:
        if self.error is None:
            logger.error("maskahead is ending a request: %s", error)
            self.error = error
            self.is_stopped = False

    def _advance(self, tokens: Sequence[int]) -> int:
        if self.is_stopped or self.error is not None:
            return 0
        accepted = 0
        try:
            for token in tokens:
                if not self.matcher.accept(token):
                    break
                accepted += 1
                if token in self.stop_tokens:
                    self.is_stopped = True
                    break
        except ValueError:  # an id out of range, such as the -1 that pads a draft
            pass
        except MatcherError as error:
            self.fail(error)
        return accepted


def fill_masks(requests: Sequence[RequestMatcher], mask: Mask, rows: Sequence[int] | None = None) -> None:
    """Fill row `rows[i]` (by default i) from `requests[i]`, in one call to the pool."""
    pool = shared_pool() if len(requests) >= _MIN_PARALLEL_ROWS else _SERIAL
    failures = pool.submit([request.matcher for request in requests], mask, rows=rows).wait()
    for index, error in failures.items():
        requests[index].fail(error)
    for index, request in enumerate(requests):
        if request.error is not None:
            allow_only(request.stop_tokens, mask, index if rows is None else rows[index])
