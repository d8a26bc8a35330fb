"""`%ignore`: what may stand before each terminal, and after the last.

It is joined to the terminal that follows, because that is how tokens are cut: " name" is one token.
Lark skips all that an ignored regex matches, so a comment runs to the end of its line.
Here that holds for every ignored pattern that ends in a run of one character class.
"""

from __future__ import annotations

from collections.abc import Iterable

from .. import rx
from ..regex.charsets import inverted, merged
from .facts import can_start_in


def _as_class(regex: rx.Regex) -> rx.Ranges | None:
    ranges: list[tuple[int, int]] = []
    for arm in regex.arms if isinstance(regex, rx.Union) else (regex,):
        match arm:
            case rx.Chars(own):
                ranges += own
            case rx.Text(text) if len(text) == 1:
                ranges.append((ord(text), ord(text)))
            case _:
                return None
    return merged(ranges)


def _final_run(regex: rx.Regex) -> rx.Ranges | None:
    """The class of which `regex` ends in any number."""
    while isinstance(regex, rx.Concat) and regex.parts:
        regex = regex.parts[-1]
    return _as_class(regex.body) if isinstance(regex, rx.Repeat) and regex.high is None else None


def _not_before(ranges: rx.Ranges, *, at_end: bool) -> rx.Regex:
    other = rx.concat(rx.Chars(inverted(ranges)), rx.ANYTHING)
    return rx.Ahead(rx.optional(other) if at_end else other)


class Ignored:
    def __init__(self, regexes: Iterable[rx.Regex]) -> None:
        self._blanks: list[rx.Ranges] = []  # the patterns that are only a run, such as whitespace
        self._others: list[tuple[rx.Regex, rx.Ranges | None]] = []
        self._gaps: dict[tuple[tuple[bool, ...], bool], rx.Regex] = {}
        stack = list(regexes)
        while stack:
            match regex := stack.pop():
                case rx.Repeat(body, 0 | 1, None) if (ranges := _as_class(body)) is not None:
                    self._blanks.append(ranges)
                case rx.Repeat(body, 0 | 1, None):
                    stack.append(body)
                case rx.Union(arms):
                    stack += arms
                case _:
                    self._others.append((regex, _final_run(regex)))

    def __len__(self) -> int:
        return len(self._blanks) + len(self._others)

    def before(self, following: rx.Regex | None) -> rx.Regex:
        """The gap before a terminal, to be joined to it; before anything else (None), a terminal itself."""
        # Most terminals cannot start with a blank, and then the run needs no check that it is over.
        clashes = [following is not None and can_start_in(following, ranges) for ranges in self._blanks]
        return self._gap(tuple(clashes), at_end=False)

    def at_end(self) -> rx.Regex:
        return self._gap((False,) * len(self._blanks), at_end=True)

    def _gap(self, clashes: tuple[bool, ...], *, at_end: bool) -> rx.Regex:
        if (clashes, at_end) not in self._gaps:
            arms: list[rx.Regex] = []
            for ranges, clash in zip(self._blanks, clashes, strict=True):
                run = rx.concat(rx.Repeat(rx.Chars(ranges), 1, None), _not_before(ranges, at_end=False))
                arms.append(run if clash else rx.Chars(ranges))
            for regex, final in self._others:
                arms.append(regex if final is None else rx.concat(regex, _not_before(final, at_end=at_end)))
            self._gaps[clashes, at_end] = rx.Repeat(rx.union(*arms), 0, None)
        return self._gaps[clashes, at_end]
