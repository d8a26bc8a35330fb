"""A source that is too long for one prompt: overlapping pieces of it, and their answers merged into one."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...grammars import Grammar
from ...grammars.json_scan import JsonScan, Node
from ..results import Field, Note, RequestStatistics, Result

# From the best place to cut to the worst: a paragraph, a line, a sentence, a clause, a word.
_BREAKS = [
    re.compile(each)
    for each in (r"\n\s*\n\s*", r"\n\s*", r"[.!?]['\")\]]*\s+|[。！？]", r"[,;:]\s+|[，；、]", r"\s+")
]
_OVERLAP = 0.2  # of a piece


def pieces_of(text: str, max_tokens: int, count_tokens: Callable[[str], int]) -> Iterator[tuple[int, int]]:
    """The start and the end of each piece. Each begins inside the last, so that a cut hides no value."""
    start = 0
    while True:
        end = start + _num_fitting(text[start : start + 16 * max_tokens], max_tokens, count_tokens)
        if end >= len(text):
            yield start, len(text)
            return
        end = max(_breaks(text, (start + end) // 2, end), default=end)
        yield start, end
        fallback = max(start + 1, end - (1 if text[end - 1].isspace() else (end - start) // 8))
        last = start + len(text[start:end].rstrip()) - 1  # a break after this would leave no overlap
        start = min(_breaks(text, end - int(_OVERLAP * (end - start)), last), default=fallback)


def _num_fitting(text: str, max_tokens: int, count_tokens: Callable[[str], int]) -> int:
    size = len(text)
    while size > 1 and (count := count_tokens(text[:size])) > max_tokens:
        size = max(1, min(size - 1, size * max_tokens // count))
    return size


def _breaks(text: str, start: int, end: int) -> list[int]:
    """Those of the best kind that there is between two places."""
    found = ([match.end() for match in kind.finditer(text, start, end)] for kind in _BREAKS)
    return next(filter(None, found), [])


@dataclass
class _Value:
    """A value of one piece's answer, or of the merged one."""

    kind: str
    piece: int
    text: str = ""
    scalar: Field | None = None
    members: dict[str | int, _Value] = field(default_factory=dict)

    def scalars(self) -> Iterator[Field]:
        yield from (
            [self.scalar] if self.scalar else (each for it in self.members.values() for each in it.scalars())
        )

    def spans(self) -> Iterator[tuple[int, int]]:
        return (each.span for each in self.scalars() if each.span)

    @property
    def confidence(self) -> float:
        values = [each.confidence for each in self.scalars() if each.value is not None]
        return sum(values) / len(values) if values else -1.0

    def written(self, comma: str, colon: str) -> str:
        if self.kind == "array":
            return f"[{comma.join(each.written(comma, colon) for each in self.members.values())}]"
        keyed = (
            f"{json.dumps(key, ensure_ascii=False)}{colon}{each.written(comma, colon)}"
            for key, each in self.members.items()
        )
        return f"{{{comma.join(keyed)}}}" if self.kind == "object" else self.text


def merged(results: Sequence[Result], starts: Sequence[int], grammar: Grammar) -> Result:
    """Lists are joined with no place quoted twice, and a scalar takes its most confident value but null."""
    for result, start in zip(results, starts, strict=True):
        if result.error is not None:
            return replace(
                result, notes=(*result.notes, Note("piece", f"the piece from character {start:,} failed"))
            )
    values = []
    for piece, (result, start) in enumerate(zip(results, starts, strict=True)):
        data = result.text.encode()
        values.append(_read(JsonScan.of_whole(data).root, data, result.fields, piece, start))
    left_out: list[Note] = []
    whole = _merge(values, (), grammar.json_part("")[1], left_out)  # type: ignore[index]
    texts = [whole.written(", ", ": "), whole.written(",", ":")]
    text = next(filter(grammar.matches, texts), texts[0])
    pointers = [node.pointer for node in JsonScan.of_whole(text.encode()).scalars]
    fields = dict(zip(pointers, whole.scalars(), strict=True))
    notes = [
        Note(note.kind, f"in the piece from character {start:,}, {note.message}")
        for result, start in zip(results, starts, strict=True)
        for note in result.notes
        if note.kind != "unsure"
    ]
    notes += left_out
    notes += [Note.of_doubt(pointer, each) for pointer, each in fields.items() if each.is_unsure]
    counts = {
        name: sum(getattr(each.statistics, name) for each in results)
        for name in ("prompt_tokens", "cached_tokens", "jumped_tokens")
    }
    thoughts = [each.reasoning for each in results if each.reasoning is not None]
    result = Result(
        text,
        finish_reason="stop",
        reasoning="\n\n".join(thoughts) if thoughts else None,
        notes=tuple(notes),
        fields=fields,
        statistics=RequestStatistics(**counts),
    )
    try:
        if (mismatch := grammar.mismatch(text)) is not None:
            raise ValueError(
                f"the pieces' answers together do not fit the constraint, {mismatch}\n"
                "Fix: if no piece had a required value, let it be None; if a list is too long, lift its bound"
            )
        return replace(result, value=grammar.parse(text))
    except Exception as error:  # the user's validators run only here, on the whole
        return replace(result, finish_reason="error", error=error)


def _read(node: Node | None, data: bytes, fields: dict[str, Field], piece: int, start: int) -> _Value:
    assert node is not None
    if node.kind in ("array", "object"):
        return _Value(
            node.kind,
            piece,
            members={it.path[-1]: _read(it, data, fields, piece, start) for it in node.children},
        )
    own = fields[node.pointer]
    span = own.span and (start + own.span[0], start + own.span[1])
    return _Value("scalar", piece, data[node.start : node.end].decode(), replace(own, span=span))


def _merge(values: list[_Value], path: tuple[str | int, ...], outline: Any, notes: list[Note]) -> _Value:
    best = max(values, key=lambda value: (value.text != "null", value.confidence))
    alike = [value for value in values if value.kind == best.kind]
    schemas = outline.at(path)
    if best.kind == "array" and not any(
        "prefixItems" in each or isinstance(each.get("items"), list) for each in schemas
    ):
        items = _joined(alike, notes)
        if any(each.get("uniqueItems") for each in schemas):
            items = _distinct(items)
        return _Value("array", best.piece, members=dict(enumerate(items)))
    if best.kind == "scalar":
        return best
    if sum("properties" in each for each in schemas) > 1:  # a union: only values of one arm go together
        tags = [key for key in best.members if any("const" in each for each in outline.at((*path, key)))]
        alike = [
            it
            for it in alike
            if it.members.keys() == best.members.keys()
            and all(it.members[key].text == best.members[key].text for key in tags)
        ]
    declared = [key for each in schemas for key in each.get("properties", ())]
    keys = dict.fromkeys(key for value in [best, *alike] for key in value.members)
    if any(key not in best.members for key in keys):
        keys = dict.fromkeys(
            sorted(keys, key=lambda key: declared.index(key) if key in declared else len(declared))
        )
    members = {
        key: _merge([it.members[key] for it in alike if key in it.members], (*path, key), outline, notes)
        for key in keys
    }
    return _Value(best.kind, best.piece, members=members)


def _joined(lists: list[_Value], notes: list[Note]) -> list[_Value]:
    """Of two items that neighbouring pieces gave for one place, the fuller or else the surer stays."""
    items: list[_Value] = []
    for each in lists:
        earlier = [at for at in range(len(items)) if items[at].piece == each.piece - 1]
        for item in each.members.values():
            same = next((at for at in earlier if _is_same(items[at], item)), None)
            if same is None:
                items.append(item)
                continue
            earlier.remove(same)
            kept, lost = sorted((items[same], item), key=_fullness, reverse=True)
            items[same] = replace(kept, piece=item.piece)
            if not all(any(_overlap(span, other) for other in kept.spans()) for span in lost.spans()):
                one, other = (it.written(", ", ": ") for it in (lost, kept))
                notes.append(Note("piece", f"{one:.200} was left out, as another reading of {other:.200}"))
    return _apart(items)


def _apart(items: list[_Value]) -> list[_Value]:
    """One piece's quote may cover several of its neighbour's. The fullest keeps the place."""
    quotes = sorted((it for it in items if it.scalar and it.scalar.span), key=_fullness, reverse=True)
    taken: set[int] = set()
    covered = set()
    for item in quotes:
        place = range(*next(item.spans()))
        if taken.isdisjoint(place):
            taken.update(place)
        else:
            covered.add(id(item))
    return [item for item in items if id(item) not in covered]


def _distinct(items: list[_Value]) -> list[_Value]:
    """For a set: the first of the items that are equal, as 7 and 7.0 are."""
    first: dict[str, _Value] = {}
    for item in items:
        value = json.loads(item.written(",", ":"), parse_float=_plain_number)
        first.setdefault(json.dumps(value, sort_keys=True), item)
    return list(first.values())


def _plain_number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number


def _fullness(item: _Value) -> tuple[int, float]:
    return sum(end - start for start, end in item.spans()), item.confidence


def _is_same(one: _Value, other: _Value) -> bool:
    """Quoted values tell by their places. Others can only be compared."""
    pairs = [
        pair for pair in zip(one.scalars(), other.scalars(), strict=False) if pair[0].span and pair[1].span
    ]
    if not pairs:
        return one.written("", "") == other.written("", "")
    # Two items may share the mention of a number or a date, so a string tells better.
    mine, theirs = max(pairs, key=lambda pair: (isinstance(pair[0].value, str), len(str(pair[0].value))))
    return _overlap(mine.span, theirs.span)  # type: ignore[arg-type]


def _overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return max(one[0], other[0]) < min(one[1], other[1])
