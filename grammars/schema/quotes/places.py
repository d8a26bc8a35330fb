"""Where in the source an answer's quoted values are, and which list items have no place of their own."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from ...json_scan import JsonScan, Node
from ..outline import Outline, item_schemas
from .mentions import Span
from .source import Source

_MAX_PLACES = 512  # for one value
_NUMERAL = re.compile(r"-?\d+(?:\.\d+)?")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Tt ]\d\d:\d\d.*)?")

Column = tuple[str | int | None, ...]
"""A path in which None stands for any item of a list."""


class Places:
    """Of several places, a value gets a free one, and the nearest to its object's other values."""

    def __init__(self, text: str, source: Source, outline: Outline, quotes_all: bool) -> None:
        self._source, self._outline, self._quotes_all = source, outline, quotes_all
        self._scan = JsonScan.of_whole(text.encode(errors="surrogatepass"))
        self._candidates = {node: found for node in self._scan.scalars if (found := self._places_of(node))}
        self.spans: dict[str, Span] = {}
        self.repeats: set[str] = set()
        if self._scan.root is not None:
            self._place(self._scan.root, (), [], None)

    def _places_of(self, node: Node) -> list[Span]:
        schemas = self._outline.at(node.path)
        if node.end is None or not (self._quotes_all or any(each.get("x-quoted") for each in schemas)):
            return []
        try:
            value = json.loads(self._scan.text[node.start : node.end], parse_float=Decimal)
        except ValueError:  # the text was cut off inside a literal
            return []
        if value is None or value in self._outline.named_values(node.path) or isinstance(value, bool):
            return []
        if not isinstance(value, str):
            return self._source.numbers.get(value, [])[:_MAX_PLACES]
        mentions: list[Span] = []
        if any(each.keys() & {"pattern", "format"} for each in schemas):
            if date := _DATE.fullmatch(value):
                mentions = self._source.dates.get(date[1], [])
            elif _NUMERAL.fullmatch(value) and ("." in value or not any(self._source.places_of(value))):
                mentions = self._source.numbers.get(Decimal(value), [])
        return list(islice(mentions or self._source.places_of(value), _MAX_PLACES))

    def _place(
        self, record: Node, column: Column, lists: list[dict[Column, list[Span]]], near: Span | None
    ) -> list[tuple[Column, Span]]:
        """Place the whole answer or one item. `lists` has what is taken in each list that encloses it."""
        members = list(self._members(record, column))
        placed: list[tuple[Column, Span]] = []
        quoted = [each for each in members if each[0] in self._candidates]
        for node, own in sorted(quoted, key=lambda each: len(self._candidates[each[0]])):
            costs = {
                span: (
                    [_overlaps(span, taken[own]) for taken in reversed(lists)],
                    _overlaps(span, [other for _, other in placed]),
                    abs(span[0] - near[0]) if near else 0,
                )
                for span in self._candidates[node]
            }
            span = self.spans[node.pointer] = min(costs, key=costs.__getitem__)
            near = near if placed else span
            placed.append((own, span))
        for node, own in members:
            if node.kind == "array":
                placed += self._place_items(node, own, lists, near if placed else None)
        return placed

    def _place_items(
        self, array: Node, column: Column, lists: list[dict[Column, list[Span]]], near: Span | None
    ) -> list[tuple[Column, Span]]:
        """Items with fewer places choose first: "New York" leaves "New York Times" the only one it has."""
        taken: dict[Column, list[Span]] = defaultdict(list)
        for item in sorted(array.children, key=self._num_choices):
            is_scalar = item.kind in ("string", "literal")
            placed = self._place(item, (*column, None), [*lists, taken], None if is_scalar else near)
            if placed and item.end is not None and all(_overlaps(span, taken[own]) for own, span in placed):
                self.repeats.add(item.pointer)
                continue
            for own, span in placed:
                taken[own].append(span)
        return [(own, span) for own, spans in taken.items() for span in spans]

    def _members(self, node: Node, column: Column) -> Iterator[tuple[Node, Column]]:
        """The scalars and the lists in a value. A tuple is like an object."""
        is_tuple = node.kind == "array" and any(item_schemas(it)[0] for it in self._outline.at(node.path))
        if node.kind == "object" or is_tuple:
            for child in node.children:
                yield from self._members(child, (*column, child.path[-1]))
        else:
            yield node, column

    def _num_choices(self, item: Node) -> int:
        counts = [len(self._candidates.get(node, ())) for node, _ in self._members(item, ())]
        return min(filter(None, counts), default=0) if item.end is not None else _MAX_PLACES + 1


def _overlaps(span: Span, others: list[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)
