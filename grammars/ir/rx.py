"""Regular languages over Unicode scalar values: the inside of a terminal.

Nodes compare by identity and may be shared, so a language is a DAG. Surrogates are in no language.
The engine takes derivatives lazily, so counts and intersections cost nothing until text reaches them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

MAX_CHAR = 0x10FFFF
Ranges: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Chars:
    """One character from inclusive ranges of code points, in any order."""

    ranges: Ranges


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Concat:
    parts: tuple[Regex, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Union:
    arms: tuple[Regex, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Intersection:
    parts: tuple[Regex, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Complement:
    body: Regex


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    body: Regex
    low: int
    high: int | None  # None: unbounded


@dataclass(frozen=True, slots=True, eq=False)
class Shortest:
    """The texts of `body` that have no shorter text of `body` as a prefix."""

    body: Regex


@dataclass(frozen=True, slots=True, eq=False)
class Ahead:
    """No characters, where all the rest of the terminal is in `rest`.

    `(?=A)` is `Ahead(A ANYTHING)`, `(?!A)` is `Ahead(Complement(A ANYTHING))`, and `\\Z` is `Ahead(EMPTY)`.
    It may stand in repeats and in another `Ahead`. Inside an `Intersection`, `Complement` or `Shortest`
    it is right only where nothing follows that node in the terminal.
    """

    rest: Regex


@dataclass(frozen=True, slots=True, eq=False)
class Multiple:
    """Any text whose ASCII digits, read as one decimal integer, are a multiple of `modulus`."""

    modulus: int  # 1 to 2**32 - 1


@dataclass(frozen=True, slots=True, eq=False)
class Automaton:
    """A DFA that starts in state 0. `moves[state]` holds disjoint (first char, last char, target)."""

    moves: tuple[tuple[tuple[int, int, int], ...], ...]
    finals: frozenset[int]


@dataclass(frozen=True, slots=True, eq=False)
class Spans:
    """The spans of a text, where 1 to `max_blanks` characters of `blank` stand for each of its spaces.

    `text` has 32 bits for each character, with `MAY_BEGIN` and `MAY_END` on those that a span may begin and
    end with. It has no other blanks than single spaces.
    """

    text: bytes
    blank: Chars
    max_blanks: int


MAY_BEGIN, MAY_END = 1 << 30, 1 << 31

Regex: TypeAlias = (
    Chars
    | Text
    | Concat
    | Union
    | Intersection
    | Complement
    | Repeat
    | Shortest
    | Ahead
    | Multiple
    | Automaton
    | Spans
)

NOTHING = Union(())
EMPTY = Text("")
ANY_CHAR = Chars(((0, MAX_CHAR),))
ANYTHING = Repeat(ANY_CHAR, 0, None)


def concat(*parts: Regex) -> Regex:
    return parts[0] if len(parts) == 1 else Concat(parts)


def union(*arms: Regex) -> Regex:
    return arms[0] if len(arms) == 1 else Union(arms)


def intersection(*parts: Regex) -> Regex:
    kept = tuple(part for part in parts if part is not ANYTHING)
    if not kept:
        return ANYTHING
    return kept[0] if len(kept) == 1 else Intersection(kept)


def optional(body: Regex) -> Regex:
    return Repeat(body, 0, 1)


def one_of(chars: str) -> Chars:
    return Chars(tuple((ord(char), ord(char)) for char in chars))


def words(texts: Iterable[str]) -> Regex:
    return union(*map(Text, texts))


def operands(regex: Regex) -> tuple[Regex, ...]:
    match regex:
        case Concat(parts) | Union(parts) | Intersection(parts):
            return parts
        case Repeat(body) | Complement(body) | Shortest(body) | Ahead(body):
            return (body,)
        case Spans(_, blank):
            return (blank,)
        case _:
            return ()
