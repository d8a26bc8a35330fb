"""The expressions that both dialects are read into, before anything is a terminal.

Nodes are interned: equal expressions are one object, so they compare by identity and become one terminal.
Cycles go through `Rule` only.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import ir
from ..ir import rx
from ..runtime.explain import is_empty
from .facts import Facts, facts_of, has_chars, is_long_count, is_wide_loop, letters_in
from .source import Budget, Source

# The most that one terminal may hold, counted as a tree, so that doubling references stay shared structure.
MAX_WEIGHT = 2000
MAX_HEIGHT = 48


class Kind(enum.Enum):
    TEXT = enum.auto()  # value: str
    CHARS = enum.auto()  # value: rx.Ranges
    REGEX = enum.auto()  # value: rx.Regex
    EMBEDDED = enum.auto()  # value: ir.Expr
    REF = enum.auto()  # value: Rule
    SEQUENCE = enum.auto()
    CHOICE = enum.auto()
    REPEAT = enum.auto()  # value: (low, high)

    __hash__ = object.__hash__  # Enum's own is a Python call, made for every node


@dataclass(slots=True, eq=False)
class Node:
    kind: Kind
    value: Any
    children: tuple[Node, ...] = field(repr=False)
    weight: int = 1
    height: int = 1
    letters: int = 0  # the one-letter texts in it, as `letters_in` gives them
    wide: bool = False  # it has a loop that takes in words
    has_refs: bool = False
    liftable: bool = True  # it may be part of a larger terminal


@dataclass(slots=True, eq=False)
class Rule:
    name: str
    source: Source
    offset: int  # of its definition; of its first mention until that is read
    body: Node | None = field(default=None, repr=False)


def _is_counted(regex: rx.Regex) -> bool:
    match regex:
        case rx.Repeat(rx.Chars(ranges), low, high):
            return is_long_count(letters_in(ranges), low, high)
        case _:
            return False


def is_long_run(node: Node) -> bool:
    """Whether this is a long counted run of one wide class, such as `[^"]{1,200}`."""
    is_run = node.kind is Kind.REPEAT and node.children[0].kind is Kind.CHARS
    return is_run and is_long_count(node.letters, *node.value)


class Builder:
    """Makes the nodes of one grammar."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._nodes: dict[tuple[Kind, Any, tuple[Node, ...]], Node] = {}
        self._regexes: dict[rx.Regex, Node] = {}
        self.empty = self.text("")
        self.nothing = self._node(Kind.CHOICE, None, ())

    def text(self, text: str) -> Node:
        node = self._node(Kind.TEXT, text, ())
        if len(text) == 1:
            node.letters = letters_in(((ord(text), ord(text)),))
        return node

    def texts(self) -> list[str]:
        return [value for kind, value, _ in self._nodes if kind is Kind.TEXT]

    def chars(self, ranges: rx.Ranges) -> Node:
        if not has_chars(ranges):
            return self.nothing
        node = self._node(Kind.CHARS, ranges, ())
        node.letters = letters_in(ranges)
        return node

    def regex(self, regex: rx.Regex) -> Node:
        """A whole regex. One that looks ahead is never merged, so that it cannot see past its own end."""
        if regex not in self._regexes:
            self._regexes[regex] = self._from_regex(regex)
        return self._regexes[regex]

    def prefixed(self, prefix: rx.Regex, regex: rx.Regex) -> Node:
        """`prefix` and `regex`, never parted, where `prefix` looks ahead no further than `regex` reaches."""
        facts = facts_of(regex)
        self.budget.spend(facts.weight // 2)
        node = self._node(Kind.REGEX, rx.concat(prefix, regex), ())
        node.weight, node.letters, node.wide = facts.weight + 2, facts.letters, facts.wide
        node.liftable = not facts.looks_ahead and node.weight <= MAX_WEIGHT
        return node

    def embedded(self, expr: ir.Expr) -> Node:
        node = self._node(Kind.EMBEDDED, expr, ())
        node.liftable = False
        return node

    def ref(self, rule: Rule) -> Node:
        node = self._node(Kind.REF, rule, ())
        node.has_refs, node.liftable = True, False
        return node

    def sequence(self, parts: Iterable[Node]) -> Node:
        kept: list[Node] = []
        for part in parts:
            if part is self.nothing:
                return part
            if kept and (joined := self._join_repeats(kept[-1], part)):
                kept[-1] = joined
            elif part is not self.empty:
                kept.append(part)
        if len(kept) <= 1:
            return kept[0] if kept else self.empty
        return self._node(Kind.SEQUENCE, None, tuple(kept))

    def choice(self, arms: Iterable[Node]) -> Node:
        kept = tuple(dict.fromkeys([arm for arm in arms if arm is not self.nothing]))
        return kept[0] if len(kept) == 1 else self._node(Kind.CHOICE, None, kept)

    def repeat(self, body: Node, low: int, high: int | None) -> Node:
        if high == 0 or body is self.empty:
            return self.empty
        if body is self.nothing:
            return body if low else self.empty
        if (low, high) == (1, 1):
            return body
        simple = ((0, 1), (0, None), (1, None))
        if body.kind is Kind.REPEAT and body.value in simple and (low, high) in simple:
            low, high, body = low * body.value[0], high and body.value[1], body.children[0]
        node = self._node(Kind.REPEAT, (low, high), (body,))
        node.wide |= is_wide_loop(body.letters, high)
        return node

    def rebuild(self, node: Node, children: Sequence[Node]) -> Node:
        """A sequence, choice or repeat like `node`, over other children."""
        if node.kind is Kind.REPEAT:
            return self.repeat(children[0], *node.value)
        return self.sequence(children) if node.kind is Kind.SEQUENCE else self.choice(children)

    def _from_regex(self, regex: rx.Regex) -> Node:
        match regex:
            case rx.Text(text):
                return self.text(text)
            case rx.Chars(ranges):
                return self.chars(ranges)
            case rx.Repeat(rx.Chars(ranges), low, high):
                return self.repeat(self.chars(ranges), low, high)
            case rx.Union(arms) if all(isinstance(arm, rx.Text) for arm in arms):
                return self.choice(map(self._from_regex, arms))
        facts = facts_of(regex)
        if isinstance(regex, rx.Concat) and not facts.looks_ahead and any(map(_is_counted, regex.parts)):
            # Opened up by one level, so that lifting can take the count out of the automaton.
            return self.sequence(
                [self._whole(p) if isinstance(p, rx.Concat) else self.regex(p) for p in regex.parts]
            )
        return self._whole(regex, facts)

    def _whole(self, regex: rx.Regex, facts: Facts | None = None) -> Node:
        facts = facts or facts_of(regex)
        if facts.may_be_empty and is_empty(regex):
            return self.nothing
        node = self._node(Kind.REGEX, regex, ())
        node.weight, node.letters, node.wide = facts.weight, facts.letters, facts.wide
        node.liftable = not facts.looks_ahead and facts.weight <= MAX_WEIGHT
        return node

    def _join_repeats(self, left: Node, right: Node) -> Node | None:
        """`x? x?` is `x{0,2}`: one state for each count, not one for each way to reach it."""
        if left.kind is not Kind.REPEAT and right.kind is not Kind.REPEAT:
            return None
        body, (low, high) = (left.children[0], left.value) if left.kind is Kind.REPEAT else (left, (1, 1))
        other, (more, most) = (
            (right.children[0], right.value) if right.kind is Kind.REPEAT else (right, (1, 1))
        )
        total = None if high is None or most is None else high + most
        if body is not other or max(low + more, total or 0) > self.budget.limits.max_repeat:
            return None
        return self.repeat(body, low + more, total)

    def _node(self, kind: Kind, value: Any, children: tuple[Node, ...]) -> Node:
        node = self._nodes.get((kind, value, children))
        if node is None:
            node = self._nodes[kind, value, children] = Node(kind, value, children)
            for child in children:
                node.weight += child.weight
                node.letters |= child.letters
                node.wide |= child.wide
                node.has_refs |= child.has_refs
                node.liftable &= child.liftable
                if child.height >= node.height:
                    node.height = child.height + 1
            if node.weight > MAX_WEIGHT or node.height > MAX_HEIGHT:
                node.weight, node.liftable = min(node.weight, MAX_WEIGHT + 1), False
        return node
