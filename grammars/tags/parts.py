"""The leaves that a structural tag adds to composed grammars. They are never pickled: the whole tag is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import ir
from ..grammar import Fixed, Grammar
from ..ir import markers
from ..runtime.derivation import UNFINISHED, Piece
from ..text import Token, without_partial_marker


class Marker(Fixed):
    def __init__(self, spelling: str) -> None:
        super().__init__(markers.marker(spelling), spelling)


class FreeText(Grammar, Piece):
    """Text that avoids some markers. `before` lists those that can follow it, where that is known."""

    def __init__(
        self,
        avoid: Sequence[str],
        *,
        before: Sequence[str] = (),
        thinking: bool = False,
        max_chars: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        def build(vocabulary: ir.TokenNames | None) -> ir.Expr:
            budget = markers.budget(max_tokens, vocabulary)
            return ir.Terminal(markers.avoiding(avoid), max_chars=max_chars, max_tokens=budget)

        super().__init__(ir.Deferred(build))
        self._avoid = avoid
        self._before = before
        self.thinking = thinking

    def ends(self, text: str, start: int) -> Iterator[int]:
        found = [at + len(marker) - 1 for marker in self._avoid if (at := text.find(marker, start)) >= 0]
        last = min(found, default=len(text))
        if self._before:
            for marker in self._before:
                at = text.find(marker, start)
                while 0 <= at <= last:
                    yield at
                    at = text.find(marker, at + 1)
            at = start + len(without_partial_marker(text[start:], self._before))
            if at <= min(last, len(text) - 1):
                yield at
        if not found:
            yield UNFINISHED
        if not self._before:
            yield from range(last, start - 1, -1)


def other_tokens(excluded: Sequence[Token], low: int, high: int | None) -> ir.Expr:
    """`low` to `high` tokens with text, none of them in `excluded`."""

    def build(vocabulary: ir.TokenNames | None) -> ir.Expr:
        if vocabulary is None:  # some text: only a vocabulary could cut it into tokens
            names = [token.spelling for token in excluded if token.spelling]
            return ir.Terminal(markers.avoiding(names), min_chars=low, max_chars=0 if high == 0 else None)
        ids = {token.id_in(vocabulary) for token in excluded}
        return ir.Repeat(ir.Tokens(tuple(sorted(ids)), negated=True), low, high)

    return ir.Deferred(build)
