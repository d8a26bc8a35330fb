"""A frame as rules: one for each state of what may still come, how many have come, and what must yet hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import ir
from .rules import Arm, Builder, Rule, Symbol

_MAX_UNORDERED = 5  # there is a rule for each subset
_STRIDE = 16  # every so many optional keys are listed together, since engines limit a chain of rules

IN_ORDER = "members come in the order of the schema"
ONE_OTHER = "GBNF cannot compare two values, so at most one item or key that the schema does not list is kept"
NO_OTHERS = "keys that the schema does not name are left out, since they would take too many rules"


class _State(NamedTuple):
    passed: int
    """How many fields, from the first, can no longer come."""
    taken: frozenset[int]
    """The later fields that have come."""
    num_members: int
    formula: int


class _Formulas:
    """What is left of a condition as its members are settled. 0 is false and 1 is true."""

    def __init__(self, condition: ir.Condition) -> None:
        self._nodes: list[tuple[Any, ...]] = [(ir.ANY, frozenset()), (ir.ALL, frozenset())]
        self._numbers = {node: number for number, node in enumerate(self._nodes)}
        self._members: list[frozenset[int]] = [frozenset()] * 2
        self._settled: dict[tuple[int, int, int | None], int] = {}
        done: list[int] = []
        for operator, *operands in condition:
            is_atom = operator == ir.HAS
            done.append(self._make(operator, operands if is_atom else [done[each] for each in operands]))
        self.root = done[-1] if done else 1

    def _make(self, operator: int, operands: list[int]) -> int:
        node: tuple[Any, ...] = (operator, tuple(operands))
        if operator == ir.NOT and operands[0] < 2:
            return 1 - operands[0]
        if operator in (ir.ALL, ir.ANY):
            neutral = int(operator == ir.ALL)
            kept = frozenset(operands) - {neutral}
            if 1 - neutral in kept or len(kept) == 1:
                return min(kept)
            node = (operator, kept)
        if (number := self._numbers.setdefault(node, len(self._nodes))) == len(self._nodes):
            self._nodes.append(node)
            inner = [operands[:1]] if operator == ir.HAS else [self._members[each] for each in node[1]]
            self._members.append(frozenset().union(*inner))
        return number

    def mentions(self, member: int) -> bool:
        return member in self._members[self.root]

    def settle(self, formula: int, member: int, option: int | None) -> int:
        """`option` is None where the member does not come."""
        if member not in self._members[formula]:
            return formula
        if (key := (formula, member, option)) not in self._settled:
            operator, operands = self._nodes[formula]
            self._settled[key] = (
                int(operands[1] == option)
                if operator == ir.HAS
                else self._make(operator, [self.settle(each, member, option) for each in operands])
            )
        return self._settled[key]

    def holds(self, formula: int) -> bool:
        """Whether it holds if no further member comes."""
        while formula > 1:
            formula = self.settle(formula, min(self._members[formula]), None)
        return formula == 1


class FrameRules:
    """`keys` has the key of each extra, or None for one that is left out."""

    def __init__(
        self,
        frame: ir.Frame,
        keys: list[Arm | None],
        builder: Builder,
        lower: Callable[[ir.Expr], Symbol],
        narrow: Callable[[str], None],
    ) -> None:
        self._frame, self._builder, self._formulas = frame, builder, _Formulas(frame.condition)
        colon, gap, self._comma, self._close = map(lower, (frame.colon, frame.gap, frame.comma, frame.close))
        self._fields = [
            [(lower(ir.Words((key,))), colon, lower(value), gap) for value in values]
            for key, _, values in frame.fields
        ]
        self._required = [index for index, (_, is_required, _) in enumerate(frame.fields) if is_required]
        self._singles: dict[int, Arm] = {}
        others = []
        for member, (key, (_, value)) in enumerate(zip(keys, frame.extras, strict=True), len(frame.fields)):
            if key is not None and (frame.distinct or self._formulas.mentions(member)):
                self._singles[member] = (*key, colon, lower(value), gap)
            elif key is not None:
                others.append((*key, colon, lower(value), gap))
        self._other = builder.choice(others, "member") if others else None
        has_extras = bool(others or self._singles)
        self._high = frame.high if has_extras or (frame.high or 0) < len(frame.fields) else None
        self._low = frame.low if frame.low > len(self._required) else 0
        unordered = len(frame.fields) - frame.num_ordered
        self._num_ordered = frame.num_ordered if unordered <= _MAX_UNORDERED else len(frame.fields)
        if frame.high != 1 and (unordered > _MAX_UNORDERED or (unordered and has_extras)):
            narrow(IN_ORDER)
        if frame.high != 1 and self._singles:
            narrow(ONE_OTHER)
        self._rules: dict[_State, Rule] = {}
        self._waiting: list[_State] = []

    def arms(self) -> list[Arm]:
        start = _State(0, frozenset(), 0, self._formulas.root)
        arms: list[Arm] = [(self._members(start),), *[(self._close,)] * self._may_close(start)]
        while self._waiting:
            state = self._waiting.pop()
            self._rules[state].arms = self._next_members(state)
        return arms

    def _members(self, state: _State) -> Rule:
        """One or more members, and the close."""
        if state not in self._rules:
            self._rules[state] = self._builder.blank("members")
            self._waiting.append(state)
        return self._rules[state]

    def _lacks_required(self, state: _State) -> bool:
        return any(at >= state.passed and at not in state.taken for at in reversed(self._required))

    def _may_close(self, state: _State) -> bool:
        is_enough = state.num_members >= self._low and not self._lacks_required(state)
        return is_enough and self._formulas.holds(state.formula)

    def _with(self, state: _State, member: int, option: int) -> _State:
        count = state.num_members + 1 if self._high is not None else min(state.num_members + 1, self._low)
        formula = self._formulas.settle(state.formula, member, option)
        if member < self._num_ordered:
            return _State(member + 1, state.taken, count, formula)
        return _State(state.passed, state.taken | {member}, count, formula)

    def _field(self, state: _State, member: int) -> list[Arm]:
        arms: list[Arm] = []
        for option, written in enumerate(self._fields[member]):
            if (after := self._with(state, member, option)).formula:
                ways = [(self._comma, self._members(after)), *[(self._close,)] * self._may_close(after)]
                arms.append((*written, self._builder.choice(ways, "more")))
        return arms

    def _next_members(self, state: _State) -> list[Arm]:
        if state.num_members == self._high:
            return []
        arms: list[Arm] = []
        for _ in range(1 if state.passed % _STRIDE else _STRIDE):
            if (member := state.passed) >= self._num_ordered:
                return arms + self._last_members(state)
            arms += self._field(state, member)
            state = state._replace(
                passed=member + 1, formula=self._formulas.settle(state.formula, member, None)
            )
            if self._frame.fields[member][1] or not state.formula:
                return arms
        return [*arms, (self._members(state),)]

    def _last_members(self, state: _State) -> list[Arm]:
        """Past the ordered fields: another field, or the extras."""
        left = [member for member in range(state.passed, len(self._fields)) if member not in state.taken]
        arms = [arm for member in left for arm in self._field(state, member)]
        for member, written in self._singles.items():
            if self._may_close(self._with(state, member, 0)):
                arms.append((*written, self._close))
        if self._other and not self._lacks_required(state) and self._formulas.holds(state.formula):
            count, later = state.num_members + 1, self._builder.choice([(self._comma, self._other)])
            high = None if self._high is None else self._high - count
            arms.append(
                (self._other, self._builder.repeat(later, max(self._low - count, 0), high), self._close)
            )
        return arms
