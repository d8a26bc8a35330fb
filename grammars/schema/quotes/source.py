"""A text that values are quoted from, and where in it a string may begin and end."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from ...ir import rx
from ..layout import MAX_WHITESPACE
from .mentions import Mentions, Span, dates_in, numbers_in

_BLANK, _IN_WORD, _CLINGS, _CLOSES = 1, 2, 4, 8
_JOINER = 0x200D
# Scripts that put no space between words, or, like Korean, none before their particles.
_UNSPACED = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "HANGUL SYLLABLE",
    "BOPOMOFO",
)
_UNSPACED_SOUTHERN = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_FLAG = re.compile("[\U0001f1e6-\U0001f1ff]{2}")


class Source:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def numbers(self) -> Mentions:
        return numbers_in(self.text)

    @cached_property
    def dates(self) -> Mentions:
        """By their ISO spelling."""
        return dates_in(self.text)

    @cached_property
    def spans(self) -> rx.Spans:
        """Where the source has white space, a span may have a space, or a run such as the source has."""
        marked, is_blank = self._marked
        follows_blank = np.concatenate(([True], is_blank[:-1]))[: len(marked)]
        collapsed = np.where(is_blank, np.uint32(ord(" ")), marked)[~(is_blank & follows_blank)]
        longest = int(np.diff(np.flatnonzero(~is_blank)).max(initial=1)) - 1
        blanks = "".join(sorted({" ", *filter(str.isspace, self._chars)}))
        return rx.Spans(collapsed.tobytes(), rx.one_of(blanks), min(longest, MAX_WHITESPACE))

    @cached_property
    def num_beginnings(self) -> int:
        return int(np.count_nonzero(self._marked[0] & rx.MAY_BEGIN))

    def places_of(self, value: str) -> Iterator[Span]:
        """Those that `spans` would allow, in order."""
        if not value or value != value.strip():
            return
        pattern, marked = re.compile(r"\s+".join(map(re.escape, value.split()))), self._marked[0]
        found = pattern.search(self.text)
        while found:
            if marked[found.start()] & rx.MAY_BEGIN and marked[found.end() - 1] & rx.MAY_END:
                yield found.span()
            found = pattern.search(self.text, found.start() + 1)

    @cached_property
    def _chars(self) -> set[str]:
        return set(self.text)

    @cached_property
    def _marked(self) -> tuple[np.ndarray, np.ndarray]:
        """Each character with `MAY_BEGIN` and `MAY_END`, and whether it is blank."""
        codes = np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), np.uint32)
        table = np.zeros(int(codes.max(initial=0)) + 1, np.uint8)
        table[list(map(ord, self._chars))] = list(map(_kind, self._chars))
        kinds = table[codes]
        is_blank, before, after = kinds & _BLANK > 0, kinds[:-1], kinds[1:]
        is_edge = (before & after & _IN_WORD == 0) & (after & _CLINGS == 0) & (codes[:-1] != _JOINER)
        is_edge[[flag.start() for flag in _FLAG.finditer(self.text)] if len(table) > 0x1F1E6 else []] = False
        is_edge |= (before | after) & _BLANK > 0
        begins, ends = ~is_blank, ~is_blank
        begins[1:] &= is_edge & ((after & _CLOSES == 0) | is_blank[:-1])
        ends[:-1] &= is_edge
        return codes | begins * np.uint32(rx.MAY_BEGIN) | ends * np.uint32(rx.MAY_END), is_blank


@lru_cache(maxsize=4096)
def _kind(char: str) -> int:
    category, name = unicodedata.category(char), unicodedata.name(char, "")
    if char.isspace():
        return _BLANK
    if ord(char) == _JOINER or name.startswith(("VARIATION", "EMOJI MODIFIER", "TAG ", "CANCEL TAG")):
        return _CLINGS
    is_spaced = not name.startswith(_UNSPACED + _UNSPACED_SOUTHERN)
    if category.startswith("M"):
        return _CLINGS | _IN_WORD * (is_spaced and category != "Me")
    if char.isalnum():
        return _IN_WORD * is_spaced
    return _CLOSES * (category == "Pe" or char in ",.;:!?，。；：！？、")
