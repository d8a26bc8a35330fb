"""The one representation that every front end lowers to: structure over terminals.

Nodes compare by identity and may be shared; cycles go through `Rule`. The engine takes any such
graph as it is: left recursion, ambiguity, nullable repeats and branches that can never end are all fine.

Masks are cached per terminal and shared between grammars, so speed comes from large terminals: one
`Terminal` for a whole identifier or string, never one for each of its characters.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from . import rx


class TokenNames(Protocol):
    """What the IR asks of a vocabulary."""

    size: int

    def token_id(self, token: str | int, pointer: str | None = None) -> int: ...
    def split_special(self, text: str) -> list[str]: ...
    def decode(self, tokens: Iterable[int]) -> bytes: ...


class Spelling(enum.IntEnum):
    """How a terminal's characters become bytes. The JSON spellings include both quotes."""

    TEXT = 0  # UTF-8
    JSON = 1  # any character may be escaped
    JSON_PLAIN_ASCII = 2  # ASCII only as json.dumps writes it; the rest may be escaped
    JSON_PLAIN = 3  # only as json.dumps(ensure_ascii=False) writes it: one spelling for each string


@dataclass(frozen=True, slots=True, eq=False)
class Words:
    """One of some exact byte strings."""

    words: tuple[bytes, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Terminal:
    """A text of `regex` with `min_chars` to `max_chars` characters.

    These lengths stay out of the automaton and are far cheaper than intersecting with a repeat.
    Once the terminal has taken `max_tokens` tokens, only its shortest ways to end are left.
    """

    regex: rx.Regex
    spelling: Spelling = Spelling.TEXT
    min_chars: int = 0
    max_chars: int | None = None
    max_tokens: int | None = None
    encoded: list[bytes] = field(default_factory=list, repr=False)  # `regex` for the engine, once made


@dataclass(frozen=True, slots=True, eq=False)
class Tokens:
    """One whole token by id, with text or without. Negated: any other token that has text."""

    ids: tuple[int, ...]
    negated: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Sequence:
    parts: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    arms: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    body: Expr
    low: int
    high: int | None  # None: unbounded


@dataclass(slots=True, eq=False)
class Rule:
    """A name for `body`, which is set after construction so that it can refer to the rule."""

    name: str
    body: Expr = field(default=Choice(()), repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Deferred:
    """A part that depends on the vocabulary, such as a token given by name.

    `build` gets None where there is no vocabulary (`Grammar.matches`), and should then spell names as text.
    `as_text` stands in for that where a vocabulary tells how a token that was given by id is spelled.
    """

    build: Callable[[TokenNames | None], Expr]
    as_text: Callable[[TokenNames], Expr] | None = None


Condition: TypeAlias = tuple[tuple[int, ...], ...]
"""A formula over a frame's members, each node after its operands and the root last.

`(HAS, member, option)` holds when that member came with that value; members count the fields and then
the extras. `(ALL, *nodes)`, `(ANY, *nodes)` and `(NOT, node)` combine earlier nodes by index.
"""
HAS, ALL, ANY, NOT = range(4)


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """`member (comma member)* close`, or `close` alone, where a member is `key colon value gap`.

    A field has an exact key, a choice of values, and comes at most once. The first `num_ordered` fields
    come first and in their order. An extra has a terminal for keys, which never spells a field's key; it
    may come often, and with `distinct` never twice under one key. Keys compare as bytes, so give extras
    a spelling that cannot disguise them. `colon` and `gap` may be empty; `comma` and `close` may not.
    """

    fields: tuple[tuple[bytes, bool, tuple[Expr, ...]], ...]  # key, required, values
    extras: tuple[tuple[Terminal, Expr], ...]
    colon: Expr
    gap: Expr
    comma: Expr
    close: Expr
    num_ordered: int = 0
    low: int = 0
    high: int | None = None
    distinct: bool = False
    condition: Condition = ()


@dataclass(slots=True, eq=False)
class Unique:
    """The `[`, or a comma, of a JSON array in which no two items may be equal.

    Up to its `]` the text must be JSON, with one spelling for each string and no key twice. The engine keeps
    an item from becoming a repeat, but takes it for granted that values are left for the items still owed.
    With `is_ample` it takes that for granted of any further item, which makes masks quicker.
    """

    is_comma: bool
    is_ample: bool = False


Expr: TypeAlias = Words | Terminal | Tokens | Sequence | Choice | Repeat | Rule | Deferred | Frame | Unique

NOTHING = Choice(())
EMPTY = Sequence(())


def literal(text: str) -> Expr:
    return Words((text.encode(),)) if text else EMPTY


def sequence(*parts: Expr) -> Expr:
    if NOTHING in parts:
        return NOTHING
    kept = tuple([part for part in parts if part is not EMPTY]) if EMPTY in parts else parts
    if not kept:
        return EMPTY
    return kept[0] if len(kept) == 1 else Sequence(kept)


def choice(*arms: Expr) -> Expr:
    kept = tuple([arm for arm in arms if arm is not NOTHING]) if NOTHING in arms else arms
    if not kept:
        return NOTHING
    return kept[0] if len(kept) == 1 else Choice(kept)


def optional(body: Expr) -> Expr:
    return Repeat(body, 0, 1)


def is_text(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word
