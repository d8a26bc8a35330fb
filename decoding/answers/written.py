"""What one attempt wrote, seen both as tokens and as JSON values."""

from __future__ import annotations

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ...grammars import Vocabulary
from ...grammars.json_scan import JsonScan, Node
from ...grammars.runtime.forcing import spell
from ..compiling import Compiled
from ..engine.scores import Score
from ..engine.sequence import Sequence
from ..results import Note, is_list_opening
from .reading import whole_characters


@dataclass(frozen=True, slots=True)
class Beginning:
    """An output's first tokens, which the next attempt is given. Positions count from the output's start."""

    tokens: list[int] = field(default_factory=list)
    scores: dict[int, Score] = field(default_factory=dict)
    notes: tuple[tuple[int, Note], ...] = ()
    """Each with the position of the change that it reports."""
    closers: tuple[int, ...] = ()
    """Of the tokens that end a list where the model went on. Its last item is scored without its end."""

    def closed(self) -> Beginning:
        """Its last token is such a one."""
        return replace(self, closers=(*self.closers, len(self.tokens) - 1))


class Written:
    def __init__(
        self, sequence: Sequence, begun: Beginning, compiled: Compiled | None, vocabulary: Vocabulary
    ) -> None:
        self.sequence, self.begun = sequence, begun
        self._compiled, self._vocabulary = compiled, vocabulary
        text, known = sequence.text, sequence.scores.known if sequence.scores else {}
        self.tokens = text.tokens[text.num_prompt :]
        self.scores = {at - text.num_prompt: score for at, score in known.items() if at < text.num_unsteered}

    @cached_property
    def _pieces(self) -> list[bytes]:
        text = self.sequence.text
        pieces = [text.spelled(at, at + 1) for at in range(text.num_prompt, len(text.tokens))]
        if pieces and self.tokens[-1] in self._vocabulary.stop_tokens:
            pieces[-1] = b""
        return pieces

    @cached_property
    def text(self) -> str:
        return whole_characters(b"".join(self._pieces))

    @cached_property
    def _starts(self) -> list[int]:
        """Each token's offset, counted from the start of the JSON."""
        return list(accumulate(map(len, self._pieces), initial=-self._json_part[0]))

    @cached_property
    def _json_part(self) -> tuple[int, Any]:
        part = None if self._compiled is None else self._compiled.reader.json_part(self.text)
        return (0, None) if part is None else (len(self.text[: part[0]].encode()), part[1])

    @property
    def outline(self) -> Any:
        """Of the schema, or None if the answer is not JSON."""
        return self._json_part[1]

    @cached_property
    def data(self) -> bytes:
        """The JSON, or else the whole text."""
        return b"".join(self._pieces)[self._json_part[0] : self.sequence.text.stop_offset]

    @cached_property
    def own_data(self) -> bytes:
        """Without an ending that was steered."""
        return self.data[: max(0, self._starts[len(self.tokens) - self.sequence.text.num_steered])]

    @cached_property
    def scan(self) -> JsonScan:
        """An answer that is not JSON is one literal."""
        has_ended = self.sequence.text.ending in ("stop", "closed")
        if self.outline is not None:
            return JsonScan.of_whole(self.data) if has_ended else JsonScan(self.data)
        scan = JsonScan()
        scan.root = Node("literal", (), 0, len(self.data) if has_ended else None)
        scan.scalars.append(scan.root)
        return scan

    def value(self, node: Node) -> Any:
        data = self.data[node.start : node.end]
        return whole_characters(data) if self.outline is None else json.loads(data)

    def positions(self, node: Node) -> range:
        """Of a value's tokens, and of the one that ends it: a closing quote, or what follows a literal."""
        assert node.end is not None
        last_byte = node.end if node.kind == "literal" else node.end - 1
        last = min(bisect_right(self._starts, last_byte) - 1, len(self.tokens) - 1)
        return range(min(self.position_of(node.start), last), last + 1)

    def position_of(self, offset: int) -> int:
        """Of the token that holds a byte, or of a lone space before it, which chose a digit over ` null`."""
        at = bisect_left(self._starts, offset)
        if self._starts[at : at + 1] != [offset]:
            return at - 1
        return at - (at > 0 and self._starts[at - 1] >= 0 and self._pieces[at - 1].isspace())

    def offset_of(self, position: int) -> int:
        return self._starts[position]

    def confidence(self, node: Node) -> float:
        """0 where a token was steered, since the model had no say in it."""
        positions = self.positions(node)[self.opens_a_list(node) :]
        is_closed = any(at in self.begun.closers for at in (positions.stop - 1, positions.stop))
        scores = [self.scores.get(at) for at in positions[: len(positions) - is_closed]]
        return math.exp(sum(-math.inf if score is None else score.logprob for score in scores))

    def opens_a_list(self, node: Node) -> bool:
        return node.kind == "string" and is_list_opening(self._pieces[self.positions(node).start])

    def respelled(self, offset: int, data: bytes) -> tuple[int, list[int]]:
        """How many tokens stay if `data` replaces all from `offset` on, and the tokens that follow."""
        position = self.position_of(offset)
        before = b"".join(self._pieces[position : position + 1])[: offset - self._starts[position]]
        return position, spell([before + data], self._vocabulary)

    def after(self, node: Node) -> bytes:
        """What the token that ends a value holds beyond it."""
        return self.data[node.end : self._starts[self.positions(node).stop]]

    def going_back(self, position: int, tokens: list[int], *notes: Note) -> Beginning:
        earlier = [each for each in self.begun.notes if each[0] <= position]
        return Beginning(
            self.tokens[:position] + tokens,
            {at: score for at, score in self.scores.items() if at < position},
            (*earlier, *((position, note) for note in notes)),
            tuple(at for at in self.begun.closers if at < position),
        )

    def allows(self, position: int, tokens: list[int]) -> bool:
        if self._compiled is None:
            return True
        matcher = self._compiled.grammar.matcher()
        return matcher.accept_all(self.tokens[:position] + tokens)


def in_values(vocabulary: Vocabulary) -> Callable[[int], bool]:
    """Shown the tokens of a JSON text in turn, it says which belong to a scalar, unlike keys."""
    scan = JsonScan()

    def is_in_a_value(token: int) -> bool:
        before, was_open = len(scan.scalars), bool(scan.scalars) and scan.scalars[-1].end is None
        scan.feed(piece := vocabulary.token_bytes(token))
        return was_open or (piece.isspace() and not scan.is_in_a_key) or len(scan.scalars) > before

    return is_in_a_value
