"""A regex as a deterministic automaton, by Brzozowski's derivatives.

GBNF has no intersection, complement or lookahead, but it can spell any automaton as a rule for each state.
Characters that the regex treats alike share one bit of a mask, and a term is a number.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from typing_extensions import assert_never

from ..ir import rx
from ..ir.walks import postorder

_NOTHING, _EMPTY, _ANYTHING = range(3)
_CODE = rx.MAY_BEGIN - 1
_Moves: TypeAlias = dict[int, int]  # from a term to the mask of the characters that lead to it


class Automaton(NamedTuple):
    """It starts in state 0."""

    moves: list[list[tuple[rx.Ranges, int]]]
    finals: set[int]
    is_whole: bool


def automaton(regex: rx.Regex, max_states: int) -> Automaton:
    """Past `max_states`, the states that only longer texts reach have no moves."""
    terms = _Terms(regex)
    max_states += 3 * sum(map(len, terms.sources.values()))  # spans are linear in their source
    order, numbers = [terms.root], {terms.root: 0}
    moves, is_whole = [], True
    for term in order:
        row = []
        for target, mask in terms.moves(term).items():
            if target not in numbers and len(order) < max_states:
                numbers[target] = len(order)
                order.append(target)
            if target in numbers:
                row.append((terms.ranges(mask), numbers[target]))
            is_whole &= target in numbers
        moves.append(row)
    return Automaton(moves, {numbers[term] for term in order if terms.nullable[term]}, is_whole)


def _ranges_in(regex: rx.Regex) -> list[rx.Ranges]:
    match regex:
        case rx.Chars(ranges):
            return [ranges]
        case rx.Text(text):
            return [((ord(char), ord(char)),) for char in text]
        case rx.Multiple():
            return [((code, code),) for code in range(48, 58)]
        case rx.Automaton(moves):
            return [((first, last),) for row in moves for first, last, _ in row]
        case rx.Spans(text):
            return [((code, code),) for code in {word & _CODE for word in array("I", text)}]
    return []


class _Terms:
    def __init__(self, regex: rx.Regex) -> None:
        nodes = postorder([regex], rx.operands)
        sets = {ranges for node in nodes for ranges in _ranges_in(node)}
        self._cuts = sorted(
            {0, rx.MAX_CHAR + 1, *(at for each in sets for a, b in each for at in (a, b + 1))}
        )
        self._all = (1 << len(self._cuts) - 1) - 1
        self._terms: list[tuple[Any, ...]] = [("or", frozenset()), ("empty",), ("not", _NOTHING)]
        self._numbers = {term: number for number, term in enumerate(self._terms)}
        self.nullable = [False, True, True]
        """Whether a term matches where the text ends."""
        self._looks = [False] * 3  # whether it has a lookahead that sees past its own end
        self._moves: dict[int, _Moves] = {_NOTHING: {}, _EMPTY: {}, _ANYTHING: {_ANYTHING: self._all}}
        self._ranges: dict[int, rx.Ranges] = {}
        self.sources = {node: array("I", node.text) for node in nodes if isinstance(node, rx.Spans)}
        done: dict[rx.Regex, int] = {}
        for node in nodes:
            done[node] = self._read(node, [done[operand] for operand in rx.operands(node)])
        self.root = done[regex]

    def _mask(self, ranges: Iterable[tuple[int, int]]) -> int:
        mask = 0
        for first, last in ranges:
            mask |= (1 << bisect_left(self._cuts, last + 1)) - (1 << bisect_left(self._cuts, first))
        return mask

    def ranges(self, mask: int) -> rx.Ranges:
        if mask not in self._ranges:
            edges = mask ^ mask << 1
            cuts = [cut for index, cut in enumerate(self._cuts) if edges >> index & 1]
            self._ranges[mask] = tuple((a, b - 1) for a, b in zip(cuts[::2], cuts[1::2], strict=True))
        return self._ranges[mask]

    def _read(self, regex: rx.Regex, operands: list[int]) -> int:
        match regex:
            case rx.Chars(ranges):
                return self._make(False, "chars", self._mask(ranges))
            case rx.Text():
                return self._concat(*[self._make(False, "chars", self._mask(it)) for it in _ranges_in(regex)])
            case rx.Concat():
                return self._concat(*operands)
            case rx.Union():
                return self._or(*operands)
            case rx.Intersection():
                return self._and(*operands)
            case rx.Complement():
                return self._not(operands[0])
            case rx.Repeat(_, low, high):
                return self._repeat(operands[0], low, high)
            case rx.Shortest():
                return self._shortest(operands[0])
            case rx.Ahead():
                return self._ahead(operands[0])
            case rx.Multiple(modulus):
                return self._make(True, "multiple", modulus, 0)
            case rx.Automaton():
                return self._make(0 in regex.finals, "state", regex, 0)
            case rx.Spans():
                starts = tuple(at for at, word in enumerate(self.sources[regex]) if word & rx.MAY_BEGIN)
                return self._make(False, "spans", regex, operands[0], starts)
        assert_never(regex)

    def _make(self, nullable: bool, *term: Any, looks: bool = False) -> int:
        if (number := self._numbers.setdefault(term, len(self._terms))) == len(self._terms):
            self._terms.append(term)
            self.nullable.append(nullable)
            self._looks.append(looks)
        return number

    def _concat(self, *parts: int) -> int:
        if _NOTHING in parts:
            return _NOTHING
        heads = []
        for part in parts[:-1]:
            while self._terms[part][0] == "concat":
                _, head, part = self._terms[part]
                heads.append(head)
            heads.append(part)
        rest = parts[-1] if parts else _EMPTY
        for head in reversed(heads):
            rest = self._pair(head, rest)
        return rest

    def _pair(self, head: int, rest: int) -> int:
        if _NOTHING in (head, rest):
            return _NOTHING
        if _EMPTY in (head, rest) or head == rest == _ANYTHING:
            return rest if head == _EMPTY else head
        if self._terms[head][0] == "ahead":  # lookaheads at one place merge, or a loop would pile them up
            following, after = self._terms[rest][1:] if self._terms[rest][0] == "concat" else (rest, _EMPTY)
            if self._terms[following][0] == "ahead":
                both = self._and(self._terms[head][1], self._terms[following][1])
                return self._pair(self._ahead(both), after)
        nullable, looks = self.nullable[head] and self.nullable[rest], self._looks[head] or self._looks[rest]
        return self._make(nullable, "concat", head, rest, looks=looks)

    def _flat(self, kind: str, terms: Iterable[int]) -> frozenset[int]:
        return frozenset(
            each
            for term in terms
            for each in (self._terms[term][1] if self._terms[term][0] == kind else [term])
        )

    def _or(self, *terms: int) -> int:
        arms = self._flat("or", terms)
        if len(arms) == 1 or _ANYTHING in arms:
            return _ANYTHING if _ANYTHING in arms else min(arms)
        looks = any(self._looks[arm] for arm in arms)
        return self._make(any(self.nullable[arm] for arm in arms), "or", arms, looks=looks)

    def _and(self, *terms: int) -> int:
        parts = self._flat("and", terms) - {_ANYTHING}
        if len(parts) < 2 or _NOTHING in parts:
            return min(parts, default=_ANYTHING)
        return self._make(all(self.nullable[part] for part in parts), "and", parts)

    def _not(self, term: int) -> int:
        return _NOTHING if term == _ANYTHING else self._make(not self.nullable[term], "not", term)

    def _shortest(self, term: int) -> int:
        return _EMPTY if self.nullable[term] else term and self._make(False, "shortest", term)

    def _ahead(self, term: int) -> int:
        return (
            _EMPTY
            if term == _ANYTHING
            else term and self._make(self.nullable[term], "ahead", term, looks=True)
        )

    def _repeat(self, body: int, low: int, high: int | None) -> int:
        if high == 0 or body in (_NOTHING, _EMPTY):
            return _NOTHING if low and body == _NOTHING else _EMPTY
        if self.nullable[body] and not self._looks[body]:
            low = 0
        if (low, high) == (0, None) and self._terms[body] == ("chars", self._all):
            return _ANYTHING
        return self._make(not low or self.nullable[body], "repeat", body, low, high, looks=self._looks[body])

    def _skipped(self, term: int) -> int:
        """What the rest of the text must be, for `term` to match no characters."""
        match self._terms[term] if self._looks[term] else None:
            case ("ahead", rest):
                return int(rest)
            case ("concat", head, rest):
                return self._and(self._skipped(head), self._skipped(rest))
            case ("or", arms):
                return self._or(*map(self._skipped, arms))
            case ("repeat", body, low, _):
                return self._skipped(body) if low else _ANYTHING
        return _ANYTHING if self.nullable[term] else _NOTHING

    def moves(self, term: int) -> _Moves:
        if term not in self._moves:
            self._moves[term] = self._derive(term)
        return self._moves[term]

    def _derive(self, term: int) -> _Moves:
        match self._terms[term]:
            case ("chars", mask):
                return {_EMPTY: mask} if mask else {}
            case ("concat", head, rest):
                return self._derive_pair(head, rest)
            case ("or", arms):
                return self._combined(self._or, *map(self.moves, arms))
            case ("and", parts):
                return self._combined(self._and, *map(self.moves, parts))
            case ("not", body):
                return self._combined(self._not, self.moves(body))
            case ("shortest", body):
                return self._combined(self._shortest, self.moves(body))
            case ("repeat", body, low, high):
                rest = self._repeat(body, max(low - 1, 0), high and high - 1)
                return self._derive_pair(body, rest, may_skip=bool(low))
            case ("multiple", modulus, residue):
                moves = {term: self._all & ~self._mask([(48, 57)])}
                for digit in range(10):
                    after = (residue * 10 + digit) % modulus
                    target = self._make(after == 0, "multiple", modulus, after)
                    moves[target] = moves.get(target, 0) | self._mask([(48 + digit, 48 + digit)])
                return moves
            case ("state", machine, state):
                moves = {}
                for first, last, after in machine.moves[state]:
                    target = self._make(after in machine.finals, "state", machine, after)
                    moves[target] = moves.get(target, 0) | self._mask([(first, last)])
                return moves
            case ("spans", spans, blank, places):
                return self._derive_spans(spans, blank, places)
        return {}

    def _derive_spans(self, spans: rx.Spans, blank: int, places: tuple[int, ...]) -> _Moves:
        """`places` are where in the source the next character may be."""
        source, by_code = self.sources[spans], dict[int, list[int]]()
        for at in places:
            if at < len(source):
                by_code.setdefault(source[at] & _CODE, []).append(at + 1)
        moves: _Moves = {}
        for code, later in by_code.items():
            may_end = any(source[at - 1] & rx.MAY_END for at in later)
            rest = self._make(may_end, "spans", spans, blank, tuple(later))
            if code != ord(" "):
                moves[rest] = self._mask([(code, code)])
            elif spans.max_blanks:
                moves |= self.moves(self._concat(self._repeat(blank, 1, spans.max_blanks), rest))
        return moves

    def _derive_pair(self, head: int, rest: int, may_skip: bool = True) -> _Moves:
        within = self._combined(lambda target: self._concat(target, rest), self.moves(head))
        if not may_skip or (needed := self._skipped(head)) == _NOTHING:
            return within

        def either(inside: int, condition: int, past: int) -> int:
            return self._or(inside, self._concat(self._ahead(condition), past))

        return self._combined(either, within, self.moves(needed), self.moves(rest))

    def _combined(self, operator: Callable[..., int], *tables: _Moves) -> _Moves:
        cells: list[tuple[int, tuple[int, ...]]] = [(self._all, ())]
        for table in tables:
            others = self._all & ~sum(table.values())
            parts = [*table.items(), (_NOTHING, others)]
            cells = [
                (both, (*targets, to)) for mask, targets in cells for to, it in parts if (both := mask & it)
            ]
        moves: _Moves = {}
        for mask, targets in cells:
            if (target := operator(*targets)) != _NOTHING:
                moves[target] = moves.get(target, 0) | mask
        return moves
