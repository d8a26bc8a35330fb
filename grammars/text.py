"""The front ends that are only for composing with others: one token, and free text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

from . import ir
from .errors import GrammarError
from .grammar import Fixed, Grammar, PartialReader, Rereader, check_count
from .grammar import literal as literal
from .ir import markers, rx
from .limits import DEFAULT_LIMITS, Limits
from .pickling import public
from .runtime.derivation import UNFINISHED, Piece

_NAME = re.compile(r"<[^<>]+>|\[[A-Z_/]+\]")  # the texts of `markers.ANY_NAME`


@public
def token(name_or_id: str | int) -> Grammar:
    """One token: a special token by its name, an ordinary one by its text, or either by its id."""
    if isinstance(name_or_id, bool) or not isinstance(name_or_id, str | int):
        raise TypeError(f"token() takes a token's name or id, not {name_or_id!r:.80}")
    if name_or_id == "" or (isinstance(name_or_id, int) and name_or_id < 0):
        raise GrammarError(f"no token is called {name_or_id!r}", fix="give a name, or an id from 0")
    return Token(markers.check_text(name_or_id, "the name") if isinstance(name_or_id, str) else name_or_id)


@public
def text(
    *, until: str | Grammar | None = None, max_tokens: int | None = None, limits: Limits = DEFAULT_LIMITS
) -> Grammar:
    """Free text, up to and including the first `until`: a string, or a `token(...)`.

    A special token's name in the string means that token. After `max_tokens` tokens the text must end.
    Followed by another grammar, it is the reasoning before that answer.
    """
    if max_tokens is not None:
        check_count(max_tokens, "max_tokens", limits)
    if isinstance(until, Fixed) and not isinstance(until, Token):
        until = until.spelling
    if isinstance(until, str):
        if not until:
            raise GrammarError("until is empty, so the text would end at once", fix="leave until out")
        if len(until) > limits.max_marker_chars:
            raise limits.exceeded("max_marker_chars", "the marker")
        markers.check_text(until, "the marker")
    elif until is not None and not isinstance(until, Token):
        raise TypeError(f"until is a string or a token(...), not {until!r:.80}")
    return Text(until, max_tokens, limits)


class Token(Fixed):
    def __init__(self, name_or_id: str | int, pointer: str | None = None) -> None:
        self.name_or_id, self.pointer = name_or_id, pointer
        self.name = name_or_id if isinstance(name_or_id, str) else None  # an id has one only once bound
        root = ir.Deferred(self.build, lambda vocabulary: ir.literal(self.name_in(vocabulary)))
        super().__init__(root, self.name or "", partial(token, name_or_id))

    def id_in(self, vocabulary: ir.TokenNames) -> int:
        return vocabulary.token_id(self.name_or_id, self.pointer)

    def name_in(self, vocabulary: ir.TokenNames) -> str:
        return markers.spelling_of(self.id_in(vocabulary), vocabulary)

    def build(self, vocabulary: ir.TokenNames | None) -> ir.Expr:
        if vocabulary is None:
            return ir.Terminal(markers.ANY_NAME) if self.name is None else ir.literal(self.name)
        return ir.Tokens((self.id_in(vocabulary),))

    def bind(self, vocabulary: ir.TokenNames) -> Grammar:
        name = self.name_in(vocabulary)
        return self.bound_copy(vocabulary, name=name, spelling=name, end_marker=name)

    def ends(self, text: str, start: int) -> Iterator[int]:
        if self.name is not None:
            yield from super().ends(text, start)
        elif name := _NAME.match(text, start):
            yield name.end()
        elif start == len(text):
            yield UNFINISHED


class Text(Grammar, Piece):
    may_be_reasoning = True

    def __init__(self, until: str | Token | None, max_tokens: int | None, limits: Limits) -> None:
        self.until, self.max_tokens = until, max_tokens
        self._ending = until.name if isinstance(until, Token) else until  # None also for an unbound id
        root: ir.Expr = ir.Deferred(self._build, self._as_text)
        if isinstance(until, str):
            self.end_marker = until
            root = markers.free_text([until], [markers.Arm(until)], first_match=True, max_tokens=max_tokens)
        recipe = partial(text, until=until, max_tokens=max_tokens, limits=limits)
        super().__init__(root, recipe, hint=f"End your text with {self._ending}" if self._ending else None)

    def _build(self, vocabulary: ir.TokenNames | None) -> ir.Expr:
        budget = markers.budget(self.max_tokens, vocabulary)
        if not isinstance(self.until, Token):
            return ir.Terminal(rx.ANYTHING, max_tokens=budget)
        end, name = self.until.build(vocabulary), self._ending
        if vocabulary is not None and isinstance(end, ir.Tokens):
            name = vocabulary.decode(end.ids).decode(errors="ignore")
        return ir.sequence(ir.Terminal(markers.avoiding([name] if name else []), max_tokens=budget), end)

    def _as_text(self, vocabulary: ir.TokenNames) -> ir.Expr:
        name = self.until.name_in(vocabulary) if isinstance(self.until, Token) else ""
        return ir.sequence(ir.Terminal(markers.avoiding([name] if name else [])), ir.literal(name))

    def bind(self, vocabulary: ir.TokenNames) -> Grammar:
        if not isinstance(self.until, Token):
            return self
        name = self.until.name_in(vocabulary)
        return self.bound_copy(vocabulary, _ending=name, end_marker=name)

    def _marker_spans(self, text: str, start: int) -> list[tuple[int, int]]:
        if self._ending is None:
            return [found.span() for found in _NAME.finditer(text, start)] if self.until else []
        if not self._ending:  # a token with neither text nor name leaves no trace
            return [(offset, offset) for offset in range(start, len(text) + 1)]
        return [(at, at + len(self._ending))] if (at := text.find(self._ending, start)) >= 0 else []

    def ends(self, text: str, start: int) -> Iterator[int]:
        if self.until is None:
            yield from range(start, len(text) + 1)  # as little as it can: what follows starts early
        elif spans := self._marker_spans(text, start):
            yield from [end for _, end in spans]
            if isinstance(self.until, str):
                return
        yield UNFINISHED

    def parse(self, text: str) -> str:
        return next((text[:at] for at, end in self._marker_spans(text, 0) if end == len(text)), text)

    def partial_reader(self) -> PartialReader:
        def read(text: str) -> str:
            if (whole := self.parse(text)) != text or not isinstance(self.until, str):
                return whole
            return without_partial_marker(text, [self.until])

        return Rereader(read)


def without_partial_marker(text: str, candidates: Sequence[str]) -> str:
    """`text` less any ending that may turn out to be the start of a marker."""
    for start in range(max(0, len(text) - max(map(len, candidates), default=0)), len(text)):
        if any(marker.startswith(text[start:]) for marker in candidates):
            return text[:start]
    return text
