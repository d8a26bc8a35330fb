"""A quote that the mask turned aside, because the model wanted its words in another case.

Where the source has "bananas", a model often writes `Ban`. The mask allows only `ban`, which the model thinks
unlikely, so some other capital of the source wins, and with it a whole sentence.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ...grammars.json_scan import Node
from ..compiling import Compiled
from ..procedures import Procedure, wait
from ..results import Note
from .attempts import Asker
from .reading import raw_result, whole_characters
from .written import Beginning, Written

_MAX_ASKED = 8  # values of one answer
_MAX_TOKENS = 16  # of what the model meant
_MAX_ENDING = 2  # letters that the source's last word may have beyond the model's, as a plural does


class Casing:
    """For one greedy answer. The model writes such a value without the mask, and the source is searched."""

    def __init__(self, source: str, compiled: Compiled) -> None:
        self._source, self._compiled = source, compiled
        self._asked: set[tuple[int, ...]] = set()

    def recased(self, asker: Asker, written: Written, first: int) -> Procedure[Beginning | None]:
        """The answer up to the first such value from position `first` on, and the source's words for it."""
        for node, position, wanted in self._turned_aside(written, first):
            if (given := (*written.tokens[:position], wanted)) in self._asked:
                continue
            if len(self._asked) == _MAX_ASKED:
                break
            self._asked.add(given)
            meant = yield from _meant(asker, written, node, list(given))
            if not meant or (found := self._found(meant)) in (None, meant, written.value(node)):
                continue
            way = written.respelled(node.start, json.dumps(found, ensure_ascii=False)[:-1].encode())
            if written.allows(*way):
                told = f"became {found!r:.200}, as the source has it: the model wanted {meant!r:.200}"
                note = Note("case", f"{node.pointer or 'the answer'} {told}", node.pointer)
                return written.going_back(*way, note)
        return None

    def _turned_aside(self, written: Written, first: int) -> Iterator[tuple[Node, int, int]]:
        """Each quoted string's first token that is not the model's likeliest, if the source has that one."""
        vocabulary, quoted = self._compiled.grammar.vocabulary, None
        for node in written.scan.scalars:
            if node.kind != "string" or node.end is None or written.position_of(node.start) < first:
                continue
            for position in written.positions(node):
                score, own = written.scores.get(position), written.tokens[position]
                wanted = own if score is None else next(iter(score.top), own)
                word = whole_characters(vocabulary.token_bytes(wanted)).strip()
                if wanted == own or not word.isalpha() or written.offset_of(position) <= node.start:
                    continue
                quoted = self._compiled.reader.spans(written.text) if quoted is None else quoted
                if node.pointer in quoted and re.search(re.escape(word), self._source, re.IGNORECASE):
                    yield node, position, wanted
                break

    def _found(self, meant: str) -> str | None:
        words = r"\s+".join(map(re.escape, meant.split()))
        for ending in range(_MAX_ENDING + 1):
            if found := re.search(rf"(?<!\w){words}[^\W\d]{{{ending}}}(?!\w)", self._source, re.IGNORECASE):
                return found[0]
        return None


def _meant(asker: Asker, written: Written, node: Node, given: list[int]) -> Procedure[str]:
    """The string as the model ends it after `given`, or "" if it does not end soon."""
    vocabulary = asker.attempts.vocabulary
    if len(asker.prompt) + len(given) + _MAX_TOKENS > asker.attempts.max_context:
        return ""
    sampling = replace(asker.sampling, max_tokens=_MAX_TOKENS, min_tokens=0, stop=('"',), logprobs=None)
    sequence = yield from wait(replace(asker, prompt=asker.prompt + given, sampling=sampling).write())
    if sequence.text.stop_offset is None:
        return ""
    begun = written.data[node.start + 1 : written.offset_of(len(given) - 1)] + vocabulary.decode(given[-1:])
    return (whole_characters(begun) + raw_result(sequence, vocabulary).text).strip()
