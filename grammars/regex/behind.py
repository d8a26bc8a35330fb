"""Removes what looks back (`^` inside a pattern, `\\b`, lookbehinds), without changing the language.

A small automaton reads the text so far; its state, the *context*, decides every `Behind`. A regex then
becomes a matrix: entry (s, t) holds its texts that lead from context s to context t. Concatenation is
the matrix product and a star is Kleene's closure. A part that does not look back, and after which
nothing does, is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..ir import rx
from ..ir.walks import Steps, postorder, trampoline
from . import charsets
from .anchors import START, Behind

_Row: TypeAlias = dict[int, rx.Regex]
_Matrix: TypeAlias = list[_Row]
_Ending: TypeAlias = tuple[rx.Ranges | None, ...]
_Context: TypeAlias = frozenset[tuple[int, int]]  # (ending, how much of it the text so far ends with)

MAX_ENDINGS = 64
MAX_WIDTH = 64


def endings_of(body: rx.Regex, spend: Callable[[int], None]) -> tuple[_Ending, ...] | None:
    """The body of a lookbehind written out, or None if it is too long, too varied or holds assertions."""
    found: dict[rx.Regex, list[_Ending]] = {}

    def product(factors: Iterable[list[_Ending]]) -> list[_Ending]:
        out: list[_Ending] = [()]
        for factor in factors:
            spend(len(out) * len(factor))
            out = [left + right for left in out for right in factor]
            if len(out) > MAX_ENDINGS or any(len(ending) > MAX_WIDTH for ending in out):
                break
        return out

    for node in postorder([body], rx.operands):
        endings: list[_Ending]
        match node:
            case Behind() if node is not START:
                return None
            case Behind():
                endings = [(None,)]
            case rx.Text(text) if len(text) <= MAX_WIDTH:
                endings = [tuple(((ord(char), ord(char)),) for char in text)]
            case rx.Chars(ranges):
                endings = [(ranges,)]
            case rx.Union(arms):
                endings = [ending for arm in arms for ending in found[arm]]
            case rx.Concat(parts):
                endings = product(found[part] for part in parts)
            case rx.Repeat(part, low, high) if high is not None and high <= MAX_WIDTH:
                endings = [each for count in range(low, high + 1) for each in product([found[part]] * count)]
            case _:
                return None
        spend(len(endings))
        if len(endings) > MAX_ENDINGS or any(len(each) > MAX_WIDTH or None in each[1:] for each in endings):
            return None
        found[node] = endings
    spend(sum(len(ranges or ()) for ending in found[body] for ranges in ending) // 8)
    return tuple(found[body])


def without_behinds(root: rx.Regex, spend: Callable[[int], None]) -> rx.Regex:
    """`root`, matched from the start of the text. `spend` is told of the work done, and may raise."""
    lowering = _Lowering(root, spend)
    return trampoline(lowering.steps(root, lowering.finish))[0].get(0, rx.NOTHING)


class _Lowering:
    def __init__(self, root: rx.Regex, spend: Callable[[int], None]) -> None:
        self.spend = spend
        self.looks_back: set[rx.Regex] = set()
        self.never_empty: set[rx.Regex] = set()
        self.endings: dict[_Ending, int] = {}
        self.completed: dict[rx.Regex, _Context] = {}  # for each `Behind`, its endings read in full
        for node in postorder([root], rx.operands):
            self._survey(node)
        self.width = max([1, *map(len, self.endings)])  # this many characters decide the context
        self.contexts: list[_Context] = []
        self.moves: list[dict[int, rx.Ranges]] = []  # by context: the characters that lead to each target
        self._explore()
        self.identity: _Matrix = [{context: rx.EMPTY} for context in range(len(self.contexts))]
        self.finish: _Matrix = [{0: rx.EMPTY}] * len(self.contexts)

    def _survey(self, node: rx.Regex) -> None:
        operands = rx.operands(node)
        if isinstance(node, Behind):
            known = self.endings
            self.completed[node] = frozenset(
                (known.setdefault(each, len(known)), len(each)) for each in node.endings
            )
        if isinstance(node, Behind) or not self.looks_back.isdisjoint(operands):
            self.looks_back.add(node)
        match node:
            case rx.Chars():
                never_empty = True
            case rx.Text(text):
                never_empty = bool(text)
            case rx.Concat():
                never_empty = not self.never_empty.isdisjoint(operands)
            case rx.Union():
                never_empty = self.never_empty.issuperset(operands)
            case rx.Repeat(body, low):
                never_empty = low > 0 and body in self.never_empty
            case _:
                never_empty = False
        if never_empty:
            self.never_empty.add(node)

    def _explore(self) -> None:
        """The subset construction over all endings. Context 0 is the start of the text."""
        endings = list(self.endings)
        first = frozenset((index, 1) for index, ending in enumerate(endings) if ending[:1] == (None,))
        numbers = {first: 0}
        self.contexts.append(first)
        for context in self.contexts:
            cells: dict[_Context, rx.Ranges] = {frozenset(): rx.ANY_CHAR.ranges}
            for index, length in [*sorted(context), *((index, 0) for index in range(len(endings)))]:
                if length == len(endings[index]) or (wanted := endings[index][length]) is None:
                    continue
                self.spend(sum(2 + (len(ranges) + len(wanted)) // 2 for ranges in cells.values()))
                sides: tuple[tuple[list[tuple[int, int]], rx.Ranges], ...]
                sides = (([(index, length + 1)], wanted), ([], charsets.inverted(wanted)))
                cells = {
                    cell.union(gained): part
                    for cell, ranges in cells.items()
                    for gained, side in sides
                    if (part := charsets.common(ranges, side))
                }
            for cell in cells:
                if numbers.setdefault(cell, len(numbers)) == len(self.contexts):
                    self.contexts.append(cell)
            self.moves.append({numbers[cell]: ranges for cell, ranges in cells.items()})

    def steps(self, node: rx.Regex, rest: _Matrix) -> Steps[_Matrix]:
        """The matrix of `node` followed by `rest`."""
        self.spend(len(rest))
        if node not in self.looks_back and all(row == rest[0] for row in rest):
            return [self._row([(node, rest[0])])] * len(rest)
        match node:
            case Behind(_, endings, negated):
                whole = self.completed[node]
                holds = [() in endings or not whole.isdisjoint(context) for context in self.contexts]
                return [row if held != negated else {} for row, held in zip(rest, holds, strict=True)]
            case rx.Text(text):
                self.spend(len(rest) * self.width)
                return [self._row([(node, rest[self._after(start, text)])]) for start in range(len(rest))]
            case rx.Chars():
                return self._chars(node, rest)
            case rx.Concat(parts):
                for part in reversed(parts):
                    rest = yield self.steps(part, rest)
                return rest
            case rx.Union(arms):
                matrices = []
                for arm in arms:
                    matrices.append((yield self.steps(arm, rest)))
                return self._sum(matrices)
            case rx.Repeat():
                return (yield from self._repeat(node, rest))
            case rx.Ahead(body):
                rows = yield self.steps(body, self.finish)
                tests = {row[0]: rx.Ahead(row[0]) for row in rows if row}
                pairs = zip(rows, rest, strict=True)
                return [self._row([(tests[row[0]], after)]) if row else {} for row, after in pairs]
            case rx.Complement(body):  # only ever the last thing in the text or in a lookahead
                rows = yield self.steps(body, self.finish)
                return [{0: rx.Complement(row[0]) if row else rx.ANYTHING} for row in rows]
            case _:
                raise AssertionError(f"the parser makes no {type(node).__name__}")

    def _after(self, context: int, text: str) -> int:
        for code in map(ord, text[-self.width :]):
            moves = self.moves[context].items()
            context = next(to for to, ranges in moves if charsets.holds(ranges, code))
        return context

    def _chars(self, node: rx.Chars, rest: _Matrix) -> _Matrix:
        parts: dict[rx.Ranges, rx.Chars] = {node.ranges: node}
        rows = []
        for moves in self.moves:
            terms: list[tuple[rx.Regex, _Row]] = []
            for target, ranges in moves.items():
                self.spend(2 + (len(ranges) + len(node.ranges)) // 2)
                if part := charsets.common(ranges, node.ranges):
                    terms.append((parts.setdefault(part, rx.Chars(part)), rest[target]))
            rows.append(terms)
        return self._rows(rows)

    def _repeat(self, node: rx.Repeat, rest: _Matrix) -> Steps[_Matrix]:
        body, low, high, width = node.body, node.low, node.high, self.width
        once = yield self.steps(body, self.identity)
        if body in self.looks_back or body not in self.never_empty or (high is not None and high <= width):
            return self._power(once, low, high, rest)
        # Only the last `width` rounds bear on the context, so those before them keep their counter.
        early = rx.Repeat(body, max(low - width, 0), None if high is None else high - width)
        many = [self._row([(early, self._power(once, width, width, rest)[0])])] * len(rest)
        return many if low >= width else self._sum([many, self._power(once, low, width - 1, rest)])

    def _power(self, once: _Matrix, low: int, high: int | None, rest: _Matrix) -> _Matrix:
        if high is None:
            result = self._product(self._closure(once), rest)
        else:
            result = rest
            for _ in range(high - low):
                result = self._sum([rest, self._product(once, result)])
        for _ in range(low):
            result = self._product(once, result)
        return result

    def _closure(self, once: _Matrix) -> _Matrix:
        paths = once
        for via in range(len(once)):
            loop = paths[via].get(via)
            onward = self._row([(rx.Repeat(loop, 0, None), paths[via])]) if loop else paths[via]
            detours = self._rows([[(row[via], onward)] if via in row else [] for row in paths])
            paths = self._sum([paths, detours])
        return self._sum([self.identity, paths])

    def _product(self, left: _Matrix, right: _Matrix) -> _Matrix:
        return self._rows([[(head, right[via]) for via, head in row.items()] for row in left])

    def _sum(self, matrices: list[_Matrix]) -> _Matrix:
        return self._rows([[(rx.EMPTY, each[row]) for each in matrices] for row in range(len(self.contexts))])

    def _rows(self, sums: list[list[tuple[rx.Regex, _Row]]]) -> _Matrix:
        """One row for each sum. Equal sums share theirs: so `steps` sees where no context matters."""
        made: dict[tuple[object, ...], _Row] = {}
        rows = []
        for terms in sums:
            self.spend(1 + len(terms))
            key = tuple([(head, *tails.items()) for head, tails in terms])
            if key not in made:
                made[key] = self._row(terms)
            rows.append(made[key])
        return rows

    def _row(self, terms: list[tuple[rx.Regex, _Row]]) -> _Row:
        """The sum of each head followed by its row."""
        arms: dict[int, dict[rx.Regex, None]] = {}
        for head, tails in terms:
            self.spend(len(tails))
            for target, tail in tails.items():
                joined = tail if head is rx.EMPTY else head if tail is rx.EMPTY else rx.Concat((head, tail))
                arms.setdefault(target, {})[joined] = None
        return {target: rx.union(*each) for target, each in arms.items()}
