"""Rewrites what a top-down engine would loop on: left recursion, and repeats of what may be empty.

Left recursion goes by the left-corner transform (Rosenkrantz and Lewis, 1970), applied to each cycle alone.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.walks import postorder
from .rules import Arm, Builder, Rule, Symbol, nullable, prune, reachable


def remove_loops(root: Rule, builder: Builder) -> None:
    """The rules must have been pruned, and none may refer to `root`."""
    rules = reachable(root)
    rewriter = _Rewriter(builder, nullable(rules))
    members = [rule for cycle in rewriter.cycles(rules) for rule in cycle]
    bodies = {rule: rule.arms[0][0] for rule in rules if rule.counts and rule.arms[0][0] in rewriter.nullable}
    changes = [
        (rule, [(rewriter.nonempty(body),)], (0, (rule.counts or (0, 0))[1])) for rule, body in bodies.items()
    ]
    if not members and not changes:
        return
    unfolded = [(rule, rewriter.unfolded(rule)) for rule in members]
    rewriter.finish()
    for rule, arms, counts in changes:
        rule.arms, rule.counts = list(arms), counts
    for rule, ways in unfolded:
        rule.arms, rule.counts = ways, None
    for cycle in rewriter.cycles(reachable(root)) if members else ():
        rewriter.turn_round(cycle)
    rewriter.finish()
    prune(root)


def left_depth(root: Rule) -> int:
    """The most rules that an engine enters between two characters."""
    rules = reachable(root)
    empty, depths = nullable(rules), dict[Rule, int]()
    for rule in postorder(rules, lambda rule: _corners(rule, empty)):
        depths[rule] = 1 + max((depths[corner] for corner in _corners(rule, empty)), default=0)
    return max(depths.values())


def _corners(rule: Rule, empty: set[Rule]) -> list[Rule]:
    """The rules that a text of `rule` may begin in."""
    corners = []
    for arm in rule.arms:
        for symbol in arm:
            if type(symbol) is Rule:
                corners.append(symbol)
            if symbol not in empty and symbol != "":
                break
    return corners


class _Rewriter:
    def __init__(self, builder: Builder, empty: set[Rule]) -> None:
        self.nullable = empty
        self._builder = builder
        self._nonempty: dict[Rule, Rule] = {}
        self._waiting: list[Rule] = []

    def cycles(self, rules: list[Rule]) -> list[list[Rule]]:
        """The sets of rules that may begin with each other, by Kosaraju's algorithm."""
        corners = {rule: _corners(rule, self.nullable) for rule in rules}
        users: dict[Rule, list[Rule]] = {rule: [] for rule in rules}
        for rule in rules:
            for corner in corners[rule]:
                users[corner].append(rule)
        cycles, placed = [], set()
        for rule in reversed(postorder(rules, corners.__getitem__)):
            if rule not in placed:
                members = [rule]
                placed.add(rule)
                for member in members:
                    new = [user for user in dict.fromkeys(users[member]) if user not in placed]
                    placed.update(new)
                    members += new
                if len(members) > 1 or rule in corners[rule]:
                    cycles.append(members)
        return cycles

    def nonempty(self, symbol: Symbol) -> Symbol:
        """`symbol` less the empty text. Its arms come with `finish`."""
        if type(symbol) is not Rule or symbol not in self.nullable:
            return symbol
        if symbol not in self._nonempty:
            self._nonempty[symbol] = self._builder.blank(symbol.name)
            self._waiting.append(symbol)
        return self._nonempty[symbol]

    def finish(self) -> None:
        while self._waiting:
            rule = self._waiting.pop()
            self._nonempty[rule].arms = self._begun(rule)

    def unfolded(self, rule: Rule) -> list[Arm]:
        """Arms for `rule` that are empty, or else begin with a symbol that never is."""
        return [(self.nonempty(rule),), ()] if rule in self.nullable else self._begun(rule)

    def _begun(self, rule: Rule) -> list[Arm]:
        if rule.counts is None:
            return [way for arm in rule.arms for way in self._ways_to_begin(arm)]
        (low, high), body = rule.counts, rule.arms[0][0]
        low = 0 if rule in self.nullable else low - 1
        rest = self._builder.repeat(self.nonempty(body), low, high and high - 1)
        if type(rest) is Rule and rest.may_be_skipped:
            self.nullable.add(rest)
        return [(self.nonempty(body), rest) if rest != "" else (self.nonempty(body),)]

    def _ways_to_begin(self, arm: Arm) -> Iterator[Arm]:
        for index, symbol in enumerate(arm):
            self._builder.spend()
            yield (self.nonempty(symbol), *arm[index + 1 :])
            if symbol not in self.nullable:
                return

    def turn_round(self, cycle: list[Rule]) -> None:
        """A text of a member is a start that needs no member, then the rest of each rule that it began."""
        starts: dict[Rule, list[Arm]] = {rule: [] for rule in cycle}
        # By the member that begins them: the rests of arms with their rules, and the rules that it is all of.
        rests: dict[Rule, list[tuple[Arm, Rule]]] = {rule: [] for rule in cycle}
        wholes: dict[Rule, list[Rule]] = {rule: [] for rule in cycle}
        for rule in cycle:
            for arm in rule.arms:
                if type(first := arm[0]) is not Rule or first not in starts:
                    starts[rule].append(arm)
                    continue
                rests[first] += [(way, rule) for way in self._ways_to_begin(arm[1:])]
                wholes[first] += [rule] * all(symbol in self.nullable for symbol in arm[1:])
        for goal in cycle:
            onward = {rule: self._builder.blank(f"{goal.name}-rest") for rule in cycle}
            for rule in cycle:
                same = postorder([rule], wholes.__getitem__)
                onward[rule].arms = [(*way, onward[to]) for each in same for way, to in rests[each]]
                onward[rule].arms += [()] * (goal in same)
            goal.arms = [(*arm, onward[rule]) for rule in cycle for arm in starts[rule]]
