"""Anchors and lookarounds as nodes, and their removal from a pattern's edges.

What looks forward is an `rx.Ahead`. What looks back has no `rx` node: it is a `Behind`, which the parser
leaves in the tree and `behind.py` removes. Most anchors stand at an edge, where they only say that no
text comes before or after; dropping them there leaves a plain regex, the engine's fastest kind.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from ..ir import rx
from . import charsets

_MAX_EDGE_DEPTH = 24  # an anchor nested deeper stays where it is, which is slower but means the same


@dataclass(frozen=True, slots=True, eq=False)
class Behind(rx.Text):
    """No characters, where the text so far ends (or does not end) with one of `endings`.

    An ending is a sequence of character sets, and None in it stands for the start of the text.
    """

    endings: tuple[tuple[rx.Ranges | None, ...], ...]
    negated: bool = False


def _line_start(newline: rx.Ranges) -> Behind:
    return Behind("", ((None,), (newline,)))


def _line_end(newline: rx.Ranges) -> rx.Ahead:
    return rx.Ahead(rx.optional(rx.concat(rx.Chars(newline), rx.ANYTHING)))


START = Behind("", ((None,),))
END = rx.Ahead(rx.EMPTY)
END_OR_LAST_NEWLINE = rx.Ahead(rx.optional(rx.Text("\n")))
LINE_START, ECMA_LINE_START = _line_start(charsets.NEWLINE), _line_start(charsets.ECMA_NEWLINE)
LINE_END, ECMA_LINE_END = _line_end(charsets.NEWLINE), _line_end(charsets.ECMA_NEWLINE)
_ENDS = (END, END_OR_LAST_NEWLINE, LINE_END, ECMA_LINE_END)
_EMPTY_TEXT_HAS_NO_BOUNDARY = re.match(r"\B", "") is not None  # from Python 3.14


@cache
def boundary(word: rx.Ranges, *, negated: bool, ecma: bool) -> rx.Regex:
    """`\\b`, or `\\B` if negated."""
    other = charsets.inverted(word)
    other_next = rx.concat(rx.Chars(other), rx.ANYTHING)
    before_word = rx.Ahead(rx.concat(rx.Chars(word), rx.ANYTHING))
    before_other = rx.Ahead(rx.optional(other_next))
    after_word, after_other = Behind("", ((word,),)), Behind("", ((word,),), negated=True)
    if not negated:
        return rx.union(rx.concat(after_word, before_other), rx.concat(after_other, before_word))
    outside = rx.concat(after_other, before_other)
    if not ecma and not _EMPTY_TEXT_HAS_NO_BOUNDARY:
        outside = rx.concat(outside, rx.union(Behind("", START.endings, True), rx.Ahead(other_next)))
    return rx.union(rx.concat(after_word, before_word), outside)


def _beside(node: rx.Regex, margin: rx.Regex, at_end: bool) -> rx.Regex:
    if node is rx.EMPTY or margin is rx.EMPTY:
        return margin if node is rx.EMPTY else node
    return rx.Concat((node, margin) if at_end else (margin, node))


class Edges:
    """Puts a margin, `rx.EMPTY` or `rx.ANYTHING`, at an edge, and drops what that makes needless.

    An anchor rules the margin out. A margin of anything takes in a repeat's optional rounds, so that the
    search `[a-z]{1,64}` keeps no counter, and `.*` is `rx.ANYTHING` itself.
    """

    def __init__(self) -> None:
        self.num_starts_dropped = 0

    def before(self, node: rx.Regex, margin: rx.Regex) -> rx.Regex:
        return self._with_margin(node, margin, False, 0)

    def after(self, node: rx.Regex, margin: rx.Regex) -> rx.Regex:
        return self._with_margin(node, margin, True, 0)

    def _with_margin(self, node: rx.Regex, margin: rx.Regex, at_end: bool, depth: int) -> rx.Regex:
        return self._simpler(node, margin, at_end, depth) or _beside(node, margin, at_end)

    def _simpler(self, node: rx.Regex, margin: rx.Regex, at_end: bool, depth: int) -> rx.Regex | None:
        """`node` with its margin, or None if there is nothing to drop at that edge."""
        depth += 1
        if depth > _MAX_EDGE_DEPTH:
            return None
        if type(node) is rx.Concat:
            edge = self._simpler(node.parts[-1 if at_end else 0], margin, at_end, depth)
            if edge is None:
                return None
            rest = node.parts[:-1] if at_end else node.parts[1:]
            if edge is rx.EMPTY or edge is rx.ANYTHING:
                return self._with_margin(rx.concat(*rest), edge, at_end, depth)
            return rx.Concat((*rest, edge) if at_end else (edge, *rest))
        if type(node) is rx.Union:
            arms = [self._simpler(arm, margin, at_end, depth) for arm in node.arms]
            if not any(arms):
                return None
            done = [arm for arm in arms if arm]
            if others := [arm for arm, simpler in zip(node.arms, arms, strict=True) if not simpler]:
                done.append(_beside(rx.union(*others), margin, at_end))
            return rx.ANYTHING if rx.ANYTHING in done else rx.union(*done)
        if type(node) is rx.Repeat and margin is rx.ANYTHING and node.low != node.high:
            if node.low > 1:
                return _beside(rx.Repeat(node.body, node.low, node.low), margin, at_end)
            return self._with_margin(node.body, margin, at_end, depth) if node.low else margin
        if type(node) is rx.Repeat and (node.low, node.high) == (0, 1):
            body = self._simpler(node.body, margin, at_end, depth)
            return body and rx.union(body, margin)
        if at_end and type(node) is rx.Ahead:
            return node.rest if margin is rx.ANYTHING else rx.EMPTY if node in _ENDS else None
        if not at_end and node is START:
            self.num_starts_dropped += 1
            return rx.EMPTY
        return None
