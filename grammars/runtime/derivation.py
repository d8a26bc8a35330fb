"""Which part of a composed grammar wrote which stretch of a text.

A depth-first search with an explicit stack. What remains to be matched is interned, and no pair of it and
an offset is tried twice, so the work is polynomial however ambiguous the grammar. Parts take as much as
they can, as in a regex, except where a part says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .matcher import Matcher

UNFINISHED = -1
"""In place of an end: the text stops while the part could still go on."""

Part: TypeAlias = Any
"""A `Piece`, a `Composite`, or a grammar that is read by its `text_matcher()`."""
Step: TypeAlias = tuple[tuple[Part, ...], int | None]


class Piece:
    """A part that finds its own ends, without the engine."""

    may_be_reasoning = False
    end_marker: str | None = None  # where there is one, the part ends as soon as this has been written

    def ends(self, text: str, start: int) -> Iterable[int]:
        """Where a text of this part that begins at `start` can end, the likeliest first."""
        raise NotImplementedError


class Composite:
    """A part made of others."""

    def steps(self, stage: int, num_chars: int, at_end: bool) -> Iterable[Step]:
        """The ways on from `stage`, which starts at 0: parts to match, and the next stage or None if done."""
        raise NotImplementedError


@dataclass(slots=True)
class Derivation:
    part: Part
    start: int
    text: str = ""
    finished: bool = True
    children: list[Derivation] = field(default_factory=list)

    def leaves(self) -> Iterator[Derivation]:
        pending = [self]
        while pending:
            node = pending.pop()
            if isinstance(node.part, Composite):
                pending += reversed(node.children)
            else:
                yield node


_ENTER, _LEAVE = -1, -2  # stages of every part, beside a composite's own
_Trail: TypeAlias = "tuple[Part | None, int, _Trail] | None"  # a part entered or (None) left, the offset
_State: TypeAlias = tuple[int, int, _Trail]  # what remains, the offset, and how it got there


class Chart:
    """What is known of one text, which may grow between calls. No part reads a character twice."""

    def __init__(self) -> None:
        self._cells: list[Any] = [None]  # linked lists of (part, stage, rest); 0 is the empty one
        self._ids: dict[tuple[int, int, int], int] = {}
        # By a part's id and start: its matcher while that is alive, how far that has read, and the ends.
        self._scans: dict[tuple[int, int], tuple[Matcher | None, int, list[int]]] = {}
        self._readers: dict[tuple[int, int], tuple[Any, int]] = {}
        self._values: dict[tuple[int, int, int], Any] = {}

    def derive(self, root: Part, text: str, *, partial: bool = False) -> Derivation | None:
        """How `root` spells `text` or, with `partial`, something that begins with it. None if it cannot."""
        stack: list[Iterator[_State]] = [iter([(self._push(root, _ENTER, 0), 0, None)])]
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
                stack.append(self._successors(text, partial, *state))
        return None

    def value(self, leaf: Derivation) -> Any:
        """What a leaf's own grammar makes of its text, so far."""
        key = (id(leaf.part), leaf.start)
        if not leaf.finished:
            reader, num_fed = self._readers.get(key) or (leaf.part.partial_reader(), 0)
            self._readers[key] = reader, len(leaf.text)
            return reader.feed(leaf.text[num_fed:])
        if (whole := (*key, len(leaf.text))) not in self._values:
            self._values[whole] = leaf.part.parse(leaf.text)
        return self._values[whole]

    def _push(self, part: Part, stage: int, rest: int) -> int:
        cell = self._ids.setdefault((id(part), stage, rest), len(self._cells))
        if cell == len(self._cells):
            self._cells.append((part, stage, rest))
        return cell

    def _successors(
        self, text: str, partial: bool, remains: int, offset: int, trail: _Trail
    ) -> Iterator[_State]:
        part, stage, rest = self._cells[remains]
        if stage == _LEAVE:
            yield rest, offset, (None, offset, trail)
            return
        if stage == _ENTER:
            stage, trail = 0, (part, offset, trail)
        if isinstance(part, Composite):
            for parts, next_stage in part.steps(stage, len(text), offset == len(text)):
                after = self._push(part, _LEAVE if next_stage is None else next_stage, rest)
                for child in reversed(parts):
                    after = self._push(child, _ENTER, after)
                yield after, offset, trail
            return
        for end in (
            part.ends(text, offset) if isinstance(part, Piece) else self._scan(part, text, offset, partial)
        ):
            if end != UNFINISHED:
                yield rest, end, (None, end, trail)
            elif partial:
                yield rest, end, trail

    def _scan(self, part: Part, text: str, start: int, partial: bool) -> Iterator[int]:
        if (key := (id(part), start)) not in self._scans:
            fresh = part.text_matcher()
            self._scans[key] = fresh, start, [start] if fresh.is_complete else []
        matcher, offset, ends = self._scans[key]
        while matcher is not None and offset < len(text):
            if not all(map(matcher.accept, text[offset].encode(errors="surrogatepass"))):
                matcher = None
            elif matcher.cursor.is_complete():
                ends.append(offset + 1)
            offset += 1
        self._scans[key] = matcher if partial else None, offset, ends
        if matcher is not None:
            yield UNFINISHED
        yield from reversed(ends)


def _tree(trail: _Trail, text: str) -> Derivation:
    events = []
    while trail is not None:
        part, offset, trail = trail
        events.append((part, offset))
    top: list[Derivation] = []
    entered: list[Derivation] = []
    for part, offset in reversed(events):
        if part is None:
            node = entered.pop()
            node.text = text[node.start : offset]
        else:
            node = Derivation(part, offset)
            (entered[-1].children if entered else top).append(node)
            entered.append(node)
    for node in entered:
        node.text, node.finished = text[node.start :], False
    return top[0]
