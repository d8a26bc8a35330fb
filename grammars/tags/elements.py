"""The IR of one style's punctuation: strings, elements, and lists of them.

A frame's comma and close may not be empty, but elements have nothing between or after them. So an element's
value stops short of its closing tag's last character (or token), and that serves as both.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .. import ir
from ..ir import markers, rx
from .styles import GEMMA, MINIMAX_M3, MINIMAX_SPACE, Style

_NEWLINE = rx.Text("\n")
_FLUSH = rx.Complement(rx.union(rx.concat(_NEWLINE, rx.ANYTHING), rx.concat(rx.ANYTHING, _NEWLINE)))


def closing_marker(style: Style) -> str:
    """What ends a string, which therefore cannot hold it."""
    return MINIMAX_SPACE if style is MINIMAX_M3 else style.close


class Elements:
    def __init__(self, style: Style, space: ir.Expr, excludes: Sequence[str]) -> None:
        self.style = style
        self.avoid = [closing_marker(style), *excludes]
        self._space = space
        self._avoiding = markers.avoiding(self.avoid)
        self._open = markers.marker(style.open)
        # Padding is allowed where XGrammar allows it, and so where the families' parsers strip it.
        self._padding = ir.EMPTY if style in (GEMMA, MINIMAX_M3) else space
        self._word_padding = ir.EMPTY if "DSML" in style.open else self._padding
        self._labels = {
            kind: ir.choice(*map(markers.marker, labels)) for kind, labels in style.labels.items()
        }
        self._closing = ir.Deferred(lambda vocabulary: markers.marker(self._cut(vocabulary)[0]))
        self._last = ir.Deferred(lambda vocabulary: markers.marker(self._cut(vocabulary)[1]))
        self._any_string = ir.Deferred(
            lambda vocabulary: markers.free_text(self.avoid, [markers.Arm(self._cut(vocabulary)[0])])
        )
        value_open = ir.sequence(space, markers.marker(style.value_open)) if style.value_open else ir.EMPTY
        self.colon = ir.sequence(markers.marker(style.key_end), value_open)

    def _cut(self, vocabulary: ir.TokenNames | None) -> tuple[str, str]:
        """The closing tag, less and only its last character or special token."""
        close = self.style.close
        if self.style in (GEMMA, MINIMAX_M3):  # what comes after it is added by `named`
            return close, ">"
        pieces = [close] if vocabulary is None else vocabulary.split_special(close)
        size = 1 if pieces[-1] else len(pieces[-2])
        return close[:-size], close[-size:]

    def labelled(self, kind: str, content: ir.Expr) -> ir.Expr:
        return ir.sequence(self._labels.get(kind, ir.EMPTY), content)

    def value(self, kind: str, content: ir.Expr) -> ir.Expr:
        """Anything but a string. Elements in `content` bring their own padding."""
        padding = ir.EMPTY if self.style.nested and kind == "object" else self._padding
        return self.labelled(kind, ir.sequence(padding, content, padding, self._closing))

    def words(self, texts: Sequence[str]) -> ir.Expr:
        kept = tuple(text.encode() for text in texts if not any(marker in text for marker in self.avoid))
        if not kept:
            return ir.NOTHING
        words = ir.choice(
            ir.Words(tuple(filter(None, kept))) if any(kept) else ir.NOTHING,
            ir.EMPTY if b"" in kept else ir.NOTHING,
        )
        return self.labelled(
            "string", ir.sequence(self._word_padding, words, self._word_padding, self._closing)
        )

    def string(self, terminal: ir.Terminal) -> ir.Expr:
        if terminal.regex is rx.ANYTHING and not terminal.min_chars and terminal.max_chars is None:
            return self.labelled("string", self._any_string)

        def bare(*more: rx.Regex) -> ir.Expr:
            regex = rx.intersection(terminal.regex, self._avoiding, *more)
            return ir.Terminal(regex, min_chars=terminal.min_chars, max_chars=terminal.max_chars)

        newline = ir.literal("\n")
        text = (
            ir.choice(ir.sequence(newline, bare(), newline), bare(_FLUSH)) if self.style.own_lines else bare()
        )
        return self.labelled("string", ir.sequence(text, self._closing))

    def named(self, key: str, value: ir.Expr) -> ir.Expr:
        return ir.sequence(value, ir.literal(key)) if self.style is MINIMAX_M3 else value

    def item(self, value: ir.Expr) -> ir.Expr:
        if self.style is MINIMAX_M3:
            return ir.sequence(self._open, ir.literal("item>"), self.named("item", value), self._last)
        return ir.sequence(markers.marker(self.style.item_open), value, self._last)

    def members(self, frame: ir.Frame, may_be_empty: bool) -> ir.Expr:
        """`frame`, whose keys and values are in this style already, with the style's punctuation."""
        comma = ir.sequence(self._last, self._space, self._open)
        some = replace(
            frame, colon=self.colon, gap=ir.EMPTY, comma=comma, close=self._last, low=max(frame.low, 1)
        )
        body = ir.NOTHING if frame.high == 0 else ir.sequence(self._open, some, self._space)
        return ir.sequence(self._space, ir.choice(body, ir.EMPTY if may_be_empty else ir.NOTHING))
