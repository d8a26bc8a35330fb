"""`%ignore`: what may stand before each terminal, and after the last.

It is joined to the terminal that follows, because that is how tokens are cut: " name" is one token.
Lark skips all that an ignored regex matches, so a comment runs to the end of its line.
Here that holds as far as one more character can tell that the regex would go on.
"""

from __future__ import annotations

from collections.abc import Iterable

from ..ir import rx
from ..ir.walks import postorder
from ..regex import inverted, merged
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


def _greedy(root: rx.Regex, *, at_end: bool) -> rx.Regex:
    """`root`, where no repeat at its end stops before a character that is a whole match of the body."""
    greedy: dict[rx.Regex, rx.Regex] = {}
    whole: dict[rx.Regex, rx.Ranges] = {}  # some of the characters that are texts of a regex
    for regex in postorder([root], rx.operands):
        greedy[regex], whole[regex] = regex, ()
        match regex:
            case rx.Chars() | rx.Text():
                whole[regex] = _as_class(regex) or ()
            case rx.Union(arms):
                greedy[regex] = rx.union(*[greedy[arm] for arm in arms])
                whole[regex] = merged([pair for arm in arms for pair in whole[arm]])
            case rx.Concat(parts) if parts:
                last = max((index for index, part in enumerate(parts) if not _is_optional(part)), default=0)
                greedy[regex] = rx.concat(*parts[:last], *[greedy[part] for part in parts[last:]])
                whole[regex] = () if last else whole[parts[0]]
            case rx.Repeat(body, low, high) if high is None or (low, high) == (0, 1):
                stop = _not_before(whole[body], at_end=at_end) if whole[body] else rx.EMPTY
                if high is None:
                    greedy[regex] = rx.concat(rx.Repeat(body if low > 1 else greedy[body], low, None), stop)
                else:
                    greedy[regex] = rx.union(greedy[body], stop)
                whole[regex] = () if low > 1 else whole[body]
    return greedy[root]


def _is_optional(regex: rx.Regex) -> bool:
    return isinstance(regex, rx.Repeat) and regex.low == 0


def _not_before(ranges: rx.Ranges, *, at_end: bool) -> rx.Regex:
    other = rx.concat(rx.Chars(inverted(ranges)), rx.ANYTHING)
    return rx.Ahead(rx.optional(other) if at_end else other)


class Ignored:
    def __init__(self, regexes: Iterable[rx.Regex]) -> None:
        self._blanks: list[rx.Ranges] = []  # the patterns that are only a run, such as whitespace
        self._gaps: dict[tuple[tuple[bool, ...], bool], rx.Regex] = {}
        stack, others = list(regexes), []
        while stack:
            match regex := stack.pop():
                case rx.Repeat(body, 0 | 1, None) if (ranges := _as_class(body)) is not None:
                    self._blanks.append(ranges)
                case rx.Repeat(body, 0 | 1, None):
                    stack.append(body)
                case rx.Union(arms):
                    stack += arms
                case _:
                    others.append(regex)
        self._greedy = {end: [_greedy(regex, at_end=end) for regex in others] for end in (False, True)}

    def __len__(self) -> int:
        return len(self._blanks) + len(self._greedy[False])

    def before(self, terminal: rx.Regex | None) -> rx.Regex:
        """The gap before a terminal, to be joined to it; before anything else (None), a terminal itself."""
        # Most terminals cannot start with a blank, and then the run needs no check that it is over.
        clashes = [terminal is not None and can_start_in(terminal, ranges) for ranges in self._blanks]
        return self._gap(tuple(clashes), at_end=False)

    def at_end(self) -> rx.Regex:
        return self._gap((False,) * len(self._blanks), at_end=True)

    def _gap(self, clashes: tuple[bool, ...], *, at_end: bool) -> rx.Regex:
        if (clashes, at_end) not in self._gaps:
            arms: list[rx.Regex] = []
            for ranges, clash in zip(self._blanks, clashes, strict=True):
                run = rx.concat(rx.Repeat(rx.Chars(ranges), 1, None), _not_before(ranges, at_end=False))
                arms.append(run if clash else rx.Chars(ranges))
            arms += self._greedy[at_end]
            self._gaps[clashes, at_end] = rx.Repeat(rx.union(*arms), 0, None)
        return self._gaps[clashes, at_end]
