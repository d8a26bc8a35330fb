"""The simplest grammars, to compose with others: exact text, one token, and free text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from . import ir, markers, rx
from .derivation import UNFINISHED, Piece
from .errors import GrammarError
from .grammar import Grammar
from .limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from .vocabulary import Vocabulary


def literal(text: str, *, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """Exactly `text`, in ordinary tokens even where it looks like a special one."""
    if not isinstance(text, str):
        raise TypeError(f"literal() takes a string, not a {type(text).__name__}")
    if len(text) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the literal text")
    markers.check_text(text, "the literal text")
    return Fixed(ir.literal(text), partial(literal, text, limits=limits), text)


def token(name_or_id: str | int) -> Grammar:
    """One token: a special token by its name, an ordinary one by its text, or either by its id."""
    if isinstance(name_or_id, bool) or not isinstance(name_or_id, str | int):
        raise TypeError(f"token() takes a token's name or id, not {name_or_id!r:.80}")
    if name_or_id == "" or (isinstance(name_or_id, int) and name_or_id < 0):
        raise GrammarError(f"no token is called {name_or_id!r}", fix="give a name, or an id from 0")
    return Token(markers.check_text(name_or_id, "the name") if isinstance(name_or_id, str) else name_or_id)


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


def check_count(count: int, name: str, limits: Limits) -> None:
    if isinstance(count, bool) or not isinstance(count, int):
        raise TypeError(f"{name} must be a whole number, not {count!r:.80}")
    if count < 0:
        raise GrammarError(f"{name} is {count}", fix="give a count from 0")
    if count > limits.max_repeat:
        raise limits.exceeded("max_repeat", name)


class Fixed(Piece):
    """A part with one spelling. It is punctuation: beside other parts it adds nothing to the value."""

    def __init__(self, root: ir.Expr, recipe: partial[Grammar], spelling: str) -> None:
        super().__init__(root, recipe)
        self.spelling = spelling

    def _ends(self, text: str, start: int) -> Iterable[int]:
        if text.startswith(self.spelling, start):
            return (start + len(self.spelling),)
        cut_short = len(text) - start < len(self.spelling) and self.spelling.startswith(text[start:])
        return (UNFINISHED,) if cut_short else ()


# A token given by id has a name only in a vocabulary. Without one, any text of the usual shape stands for it.
_NAME = re.compile(r"<[^<>]+>|\[[A-Z_/]+\]")
ANY_NAME = rx.union(
    rx.concat(
        rx.Text("<"), rx.Repeat(rx.Chars(((0, 59), (61, 61), (63, rx.MAX_CHAR))), 1, None), rx.Text(">")
    ),
    rx.concat(rx.Text("["), rx.Repeat(rx.Chars(((65, 90), (95, 95), (47, 47))), 1, None), rx.Text("]")),
)


class Token(Fixed):
    def __init__(self, name_or_id: str | int, pointer: str | None = None) -> None:
        name = name_or_id if isinstance(name_or_id, str) else ""
        super().__init__(ir.Deferred(self._build), partial(token, name_or_id), name)
        self.name_or_id = name_or_id
        self._pointer = pointer
        self._names = frozenset([name] if name else [])  # for an id: its text in each vocabulary met so far

    def _build(self, vocabulary: Vocabulary | None) -> ir.Expr:
        if vocabulary is None:
            names = [ir.literal(name) for name in sorted(self._names) if name]
            return ir.literal(self.spelling) if self.spelling else ir.choice(ir.Terminal(ANY_NAME), *names)
        found = markers.token_id(self.name_or_id, vocabulary, self._pointer)
        self._names |= {vocabulary.decode([found]).decode(errors="replace")}
        return ir.Tokens((found,))

    def _ends(self, text: str, start: int) -> Iterator[int]:
        if self.spelling:
            yield from super()._ends(text, start)
            return
        yield from (start + len(name) for name in self._names if text.startswith(name, start))
        if not self._names and (name := _NAME.match(text, start)):
            yield name.end()
        if start == len(text):
            yield UNFINISHED


class Text(Piece):
    def __init__(self, until: str | Token | None, max_tokens: int | None, limits: Limits) -> None:
        self.until = until
        self.max_tokens = max_tokens
        root: ir.Expr = ir.Deferred(self._build)
        if isinstance(until, str):
            root = markers.free_text([until], [markers.Arm(until)], first_match=True, max_tokens=max_tokens)
        super().__init__(root, partial(text, until=until, max_tokens=max_tokens, limits=limits))

    def _build(self, vocabulary: Vocabulary | None) -> ir.Expr:
        budget = markers.budget(self.max_tokens, vocabulary)
        if not isinstance(self.until, Token):
            return ir.Terminal(rx.ANYTHING, max_tokens=budget)
        end, name = self.until._build(vocabulary), self.until.spelling
        if vocabulary is not None and isinstance(end, ir.Tokens):
            name = vocabulary.decode(end.ids).decode(errors="ignore")
        return ir.sequence(ir.Terminal(markers.avoiding([name] if name else []), max_tokens=budget), end)

    def _marker_spans(self, text: str, start: int) -> list[tuple[int, int]]:
        if self.until is None:
            return []
        names = [self.until] if isinstance(self.until, str) else self.until._names
        if not names:
            return [found.span() for found in _NAME.finditer(text, start)]
        if "" in names:  # a token with neither text nor name leaves no trace
            return [(offset, offset) for offset in range(start, len(text) + 1)]
        return sorted((at, at + len(name)) for name in names if (at := text.find(name, start)) >= 0)

    def _ends(self, text: str, start: int) -> Iterator[int]:
        if self.until is None:
            yield from range(start, len(text) + 1)  # as little as it can: what follows starts early
        else:
            yield from [end for _, end in self._marker_spans(text, start)]
            if isinstance(self.until, str) and self.until in text[start:]:
                return
        yield UNFINISHED

    def parse(self, text: str) -> str:
        return next((text[:at] for at, end in self._marker_spans(text, 0) if end == len(text)), text)

    def _parse_partial(self, text: str) -> str:
        whole = self.parse(text)
        return (
            without_partial_marker(text, [self.until])
            if isinstance(self.until, str) and whole == text
            else whole
        )

    def _describe(self) -> str | None:
        name = self.until.spelling if isinstance(self.until, Token) else self.until
        return f"End your text with {name}" if name else None


def without_partial_marker(text: str, candidates: Sequence[str]) -> str:
    """`text` less any ending that may turn out to be the start of a marker."""
    for start in range(max(0, len(text) - max(map(len, candidates), default=0)), len(text)):
        if any(marker.startswith(text[start:]) for marker in candidates):
            return text[:start]
    return text
