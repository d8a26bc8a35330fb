"""Which part of a composed grammar wrote which stretch of a text.

A depth-first search with an explicit stack. What remains to be matched is interned, and no pair of it and
an offset is tried twice, so the work is polynomial however ambiguous the grammar. Parts take as much as
they can, as in a regex, except where a part says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .explain import byte_matcher
from .grammar import Grammar
from .matcher import Matcher

UNFINISHED = -1
"""In place of an end: the text stops while the part could still go on."""


class Piece(Grammar):
    """A part that finds its own ends, without the engine."""

    def _ends(self, text: str, start: int) -> Iterable[int]:
        """Where a text of this part that begins at `start` can end, the likeliest first."""
        raise NotImplementedError


class Composite(Grammar):
    """A grammar made of others."""

    def _steps(
        self, stage: int, num_chars: int, at_end: bool
    ) -> Iterable[tuple[tuple[Grammar, ...], int | None]]:
        """The ways on from `stage`, which starts at 0: parts to match, and the next stage or None if done."""
        raise NotImplementedError


@dataclass(slots=True)
class Derivation:
    grammar: Grammar
    text: str = ""
    children: list[Derivation] = field(default_factory=list)
    finished: bool = True

    def leaves(self) -> Iterator[Derivation]:
        pending = [self]
        while pending:
            node = pending.pop()
            if isinstance(node.grammar, Composite):
                pending += reversed(node.children)
            else:
                yield node


_ENTER, _LEAVE = -1, -2  # stages of every part, beside a composite's own
_Trail: TypeAlias = "tuple[Grammar | None, int, _Trail] | None"  # a part entered or (None) left, the offset
_State: TypeAlias = tuple[int, int, _Trail]  # what remains, the offset, and how it got there


def derive(grammar: Grammar, text: str, *, partial: bool = False) -> Derivation | None:
    """How `grammar` spells `text` or, with `partial`, something that begins with it. None if it cannot."""
    search = _Search(text, partial)
    stack: list[Iterator[_State]] = [iter([(search.push(grammar, _ENTER, 0), 0, None)])]
    seen = set()
    while stack:
        state = next(stack[-1], None)
        if state is None:
            stack.pop()
            continue
        remains, offset, trail = state
        if offset == UNFINISHED or (remains == 0 and offset == len(text)):
            return _tree(trail, text)
        if remains and (remains, offset) not in seen:
            seen.add((remains, offset))
            stack.append(search.successors(*state))
    return None


class _Search:
    def __init__(self, text: str, partial: bool) -> None:
        self._text = text
        self._partial = partial
        self._cells: list[Any] = [None]  # linked lists of (part, stage, rest); 0 is the empty one
        self._ids: dict[tuple[int, int, int], int] = {}
        self._matchers: dict[int, Matcher] = {}

    def push(self, part: Grammar, stage: int, rest: int) -> int:
        cell = self._ids.setdefault((id(part), stage, rest), len(self._cells))
        if cell == len(self._cells):
            self._cells.append((part, stage, rest))
        return cell

    def successors(self, remains: int, offset: int, trail: _Trail) -> Iterator[_State]:
        part, stage, rest = self._cells[remains]
        if stage == _LEAVE:
            yield rest, offset, (None, offset, trail)
            return
        if stage == _ENTER:
            stage, trail = 0, (part, offset, trail)
        if isinstance(part, Composite):
            for parts, following in part._steps(stage, len(self._text), offset == len(self._text)):
                after = self.push(part, _LEAVE if following is None else following, rest)
                for child in reversed(parts):
                    after = self.push(child, _ENTER, after)
                yield after, offset, trail
            return
        for end in part._ends(self._text, offset) if isinstance(part, Piece) else self._scan(part, offset):
            if end != UNFINISHED:
                yield rest, end, (None, end, trail)
            elif self._partial:
                yield rest, end, trail

    def _scan(self, part: Grammar, start: int) -> list[int]:
        if id(part) not in self._matchers:
            self._matchers[id(part)] = byte_matcher(part)
        matcher = self._matchers[id(part)]
        matcher.reset()
        accept, is_complete, text = matcher.accept, matcher._cursor.is_complete, self._text
        ends = [start] if is_complete() else []
        for offset in range(start, len(text)):
            if not all(map(accept, text[offset].encode(errors="surrogatepass"))):
                break
            if is_complete():
                ends.append(offset + 1)
        else:
            ends.append(UNFINISHED)
        return ends[::-1]


def _tree(trail: _Trail, text: str) -> Derivation:
    events = []
    while trail is not None:
        part, offset, trail = trail
        events.append((part, offset))
    top: list[Derivation] = []
    entered: list[tuple[Derivation, int]] = []
    for part, offset in reversed(events):
        if part is None:
            node, start = entered.pop()
            node.text = text[start:offset]
        else:
            node = Derivation(part)
            (entered[-1][0].children if entered else top).append(node)
            entered.append((node, offset))
    for node, start in entered:
        node.text, node.finished = text[start:], False
    return top[0]
