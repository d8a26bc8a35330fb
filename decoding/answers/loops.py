"""Telling an answer that ran out of tokens in a loop from one that is honestly long, and leaving the loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...grammars.json_scan import JsonScan, Node
from ..results import Note
from .reading import whole_characters
from .written import Beginning, Written

# A loop has come round at least this often. Its repeats are long, or else this share of the value and not
# short: an honest answer may well be cut off just after "www" or "1000".
_MIN_ROUNDS, _MIN_SHARE = 3, 1 / 3
_SHORT_BYTES, _LONG_BYTES = 32, 256


class Loop(NamedTuple):
    pointer: str
    repeated: str
    exits: list[int]
    """Offsets at which the value could end, from where the repetition began."""
    closer: bytes

    def __str__(self) -> str:
        place = f" in {self.pointer}" if self.pointer else ""
        return f"the model kept repeating {self.repeated!r:.60}{place}"


def find_loop(written: Written) -> Loop | None:
    """In the outermost list or string that was open when the tokens ran out and that has one."""
    data = written.own_data
    if written.outline is None:
        return _in_text(data, 0, "", b"")
    for node in JsonScan(data).open:
        if node.kind == "array" and (loop := _in_list(data, node)):
            return loop
        if node.kind == "string":
            return _in_text(data, node.start + 1, node.pointer, b'"')
    return None


def way_out(written: Written, loop: Loop, stop_token: int) -> Beginning | None:
    """The answer up to the first exit that the grammar allows, closed there."""
    message = f"{loop} until it ran out of tokens, so that was ended where the repetition began"
    for offset in loop.exits:
        position, tokens = written.respelled(offset, loop.closer)
        tokens += [] if loop.closer else [stop_token]
        if written.allows(position, tokens):
            begun = written.going_back(position, tokens, Note("loop", message, loop.pointer))
            return begun.closed() if loop.closer == b"]" else begun
    return None


def without_repeats(written: Written, repeats: set[str]) -> Beginning | None:
    """The answer up to the first list that quotes a place twice, and that list without the items that do.

    A steered ending is left out, or the next attempt would pass it off as the model's own.
    """
    data = written.own_data
    pending = [JsonScan(data).root]
    while pending and (node := pending.pop()) is not None:
        pending += reversed(node.children)
        items = [item for item in node.children if item.end is not None]
        dropped = [at for at, item in enumerate(items) if item.pointer in repeats]
        if not dropped:
            continue
        comma, first = data[items[0].end : items[1].start], dropped[0]
        kept = [item for item in items[first:] if item.pointer not in repeats]
        rest = b"".join(comma + data[item.start : item.end] for item in kept)
        rest = rest.removeprefix(b"" if first else comma)
        # A list that ran out of tokens on an item of its own may be honestly long, and goes on.
        closes = node.end is not None or dropped[-1] == len(items) - 1
        rest += b"]" * closes
        position, tokens = written.respelled((items[first - 1].end or 0) if first else items[0].start, rest)
        if written.allows(position, tokens):
            repeated = whole_characters(data[items[first].start : items[first].end])
            message = (
                f"{len(dropped)} of the items of {node.pointer or 'the answer'} quoted only what other items "
                f"quote, and were left out. The first was {repeated:.200}"
            )
            moved = [
                _moved(note, item.pointer, f"{node.pointer}/{index}")
                for index, item in enumerate(kept, first)
                for at, note in written.begun.notes
                if at > position and f"{note.pointer}/".startswith(f"{item.pointer}/")
            ]
            begun = written.going_back(position, tokens, Note("loop", message, node.pointer), *moved)
            return begun.closed() if closes else begun
    return None


def _moved(note: Note, old: str, new: str) -> Note:
    """About an item that now has another index."""
    return Note(note.kind, note.message.replace(old, new, 1), new + str(note.pointer).removeprefix(old))


def _in_list(data: bytes, node: Node) -> Loop | None:
    items = [child for child in node.children if child.end is not None]
    texts = [data[item.start : item.end] for item in items]
    for start, period in _repetitions(texts):
        kept = start + period
        if _is_long(len(data) - items[kept].start, len(data) - node.start):
            # Before it settles into a cycle, a model often repeats earlier items in no order.
            while kept > 1 and items[kept - 1].kind != "literal" and texts[kept - 1] in texts[: kept - 1]:
                kept -= 1
            exits = [item.end or 0 for item in items[kept - 1 :]]
            return Loop(
                node.pointer, whole_characters(b", ".join(texts[start : start + period])), exits, b"]"
            )
    return None


def _in_text(data: bytes, begin: int, pointer: str, closer: bytes) -> Loop | None:
    text = whole_characters(data[begin:])
    for start, period in _repetitions(text):
        kept = text[: start + period]
        if _is_long(len(text) - len(kept), len(text)):
            # The period may begin anywhere in a word, and an exit inside an escape is not allowed.
            ends = [
                end for end in range(len(kept), min(len(text), len(kept) + 64)) if not text[end].isalnum()
            ]
            heads = [text[:end].rstrip() for end in ([len(kept)] if kept[-1].isspace() else []) + ends]
            exits = [begin + len(head.encode()) for head in [*heads, kept] if not head.endswith("\\")]
            return Loop(pointer, text[start : start + period], exits, closer)
    return None


def _repetitions(items: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The start and the period of each ending of `items` that repeats itself, the shortest period first."""
    for period in range(1, len(items) // _MIN_ROUNDS + 1):
        start = len(items) - period
        while start > 0 and items[start - 1] == items[start - 1 + period]:
            start -= 1
        if len(items) - start >= _MIN_ROUNDS * period:
            yield start, period


def _is_long(num_repeated: int, num_in_all: int) -> bool:
    return num_repeated >= min(_LONG_BYTES, max(_SHORT_BYTES, _MIN_SHARE * num_in_all))
