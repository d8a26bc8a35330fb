"""`%ignore`: what may stand before each terminal, and after the last.

Lark skips all that an ignored regex matches, so a comment runs to the end of its line.
Here that holds as far as one more character can tell that the regex would go on.

In a small grammar the gap is joined to the terminal that follows, so that whole stretches stay one terminal.
In a large one, that would give each terminal its own copy of every comment's states. There the gap is one
terminal that all share, and only a last piece that has to see the next character is still joined.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from ..errors import TooManyStatesError
from ..ir import rx
from ..ir.walks import postorder
from ..regex import inverted, merged
from ..runtime.explain import is_empty
from .facts import can_start_in, facts_of

_MANY_TERMINALS = 12  # from here on, sharing the gap is quicker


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


def _greedy(root: rx.Regex, stops: list[rx.Ranges], *, at_end: bool) -> rx.Regex:
    """`root`, where no repeat at its end stops before a character that is a whole match of the body.

    Adds to `stops` the characters before which each such repeat does stop.
    """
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
                stops += [inverted(whole[body])] if whole[body] else []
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


def _takes_more_blanks(terminal: rx.Regex, blanks: rx.Ranges) -> bool:
    """Whether each text of `terminal` that starts with a blank is surely still one after another blank."""
    if facts_of(terminal).looks_ahead:
        return False
    blank = rx.Chars(blanks)
    longer = rx.concat(blank, rx.intersection(terminal, rx.concat(blank, rx.ANYTHING)))
    try:
        return is_empty(rx.intersection(longer, rx.Complement(terminal)))
    except TooManyStatesError:
        return False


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
        self._others = others
        self._stops: list[rx.Ranges] = []
        self._greedy = {
            end: [_greedy(regex, self._stops, at_end=end) for regex in others] for end in (False, True)
        }

    def __len__(self) -> int:
        return len(self._blanks) + len(self._greedy[False])

    def before(self, terminal: rx.Regex | None) -> rx.Regex:
        """The gap before a terminal, to be joined to it; before anything else (None), a terminal itself."""
        # Most terminals cannot start with a blank, and then the run needs no check that it is over.
        clashes = [terminal is not None and can_start_in(terminal, ranges) for ranges in self._blanks]
        return self._gap(tuple(clashes), at_end=False)

    def at_end(self) -> rx.Regex:
        return self._gap((False,) * len(self._blanks), at_end=True)

    def is_shared_by(self, terminals: list[rx.Regex | None]) -> bool:
        """Whether `before(None)` and then `rest_before` is quicker than `before`, and the same language."""
        if len(terminals) < _MANY_TERMINALS or any(facts_of(regex).looks_ahead for regex in self._others):
            return False
        # A shared gap cannot keep a terminal from starting in the middle of a run. That must add no text.
        patterns = [*map(rx.Chars, self._blanks), *self._others]
        for blanks in self._blanks:
            clashing = [each for each in terminals if each is not None and can_start_in(each, blanks)]
            if clashing and sum(can_start_in(pattern, blanks) for pattern in patterns) > 1:
                return False
            if not all(_takes_more_blanks(each, blanks) for each in clashing):
                return False
        return True

    def rest_before(self, terminal: rx.Regex | None) -> rx.Regex:
        """What a shared gap leaves to be joined to a terminal: the last pieces, if they look ahead."""
        can_stop = terminal is not None and can_start_in(terminal, self._stopping_chars)
        return self._rests[False] if can_stop else rx.EMPTY

    def rest_at_end(self) -> rx.Regex:
        return self._rests[True]

    @cached_property
    def _stopping_chars(self) -> rx.Ranges:
        return merged([pair for ranges in self._stops for pair in ranges])

    @cached_property
    def _rests(self) -> dict[bool, rx.Regex]:
        arms = {end: [arm for arm in own if facts_of(arm).looks_ahead] for end, own in self._greedy.items()}
        return {end: rx.Repeat(rx.union(*own), 0, None) if own else rx.EMPTY for end, own in arms.items()}

    def _gap(self, clashes: tuple[bool, ...], *, at_end: bool) -> rx.Regex:
        if (clashes, at_end) not in self._gaps:
            arms: list[rx.Regex] = []
            for ranges, clash in zip(self._blanks, clashes, strict=True):
                run = rx.concat(rx.Repeat(rx.Chars(ranges), 1, None), _not_before(ranges, at_end=False))
                arms.append(run if clash else rx.Chars(ranges))
            arms += self._greedy[at_end]
            self._gaps[clashes, at_end] = rx.Repeat(rx.union(*arms), 0, None)
        return self._gaps[clashes, at_end]
