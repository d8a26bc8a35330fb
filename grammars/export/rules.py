"""A grammar in the terms of GBNF: rules over literal text, classes of characters and counted repeats."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ..ir import rx
from ..ir.walks import postorder


@dataclass(frozen=True, slots=True)
class Class:
    """One character. The ranges are sorted, apart, and not empty."""

    ranges: rx.Ranges


@dataclass(slots=True, eq=False)
class Rule:
    """A choice among `arms`. With `counts` it is a repeat of the one symbol in its one arm."""

    name: str
    arms: list[Arm]
    counts: tuple[int, int | None] | None = None

    @property
    def may_be_skipped(self) -> bool:
        return self.counts is not None and self.counts[0] == 0


Symbol: TypeAlias = str | Class | Rule
Arm: TypeAlias = tuple[Symbol, ...]


class TooLargeError(Exception):
    """There are more rules than the engine, or the time allowed, has room for."""


class Builder:
    """Makes rules, and the same one for the same content."""

    def __init__(self, max_size: int) -> None:
        self._room = max_size
        self._known: dict[object, Rule] = {}

    def spend(self, size: int = 1) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLargeError

    def blank(self, name: str = "") -> Rule:
        """A rule whose arms are yet to be given, so that they can refer to it."""
        self.spend()
        return Rule(name, [])

    def choice(
        self, arms: Iterable[Arm], name: str = "", counts: tuple[int, int | None] | None = None
    ) -> Rule:
        key = (tuple(dict.fromkeys(arms)), counts)
        if key not in self._known:
            self.spend()
            self._known[key] = Rule(name, list(key[0]), counts)
        return self._known[key]

    def repeat(self, body: Symbol, low: int, high: int | None) -> Symbol:
        if high is not None and high < low:
            return self.choice([])
        if high == 0 or body == "":
            return ""
        return body if low == high == 1 else self.choice([(body,)], counts=(low, high))


def used_by(rule: Rule) -> list[Rule]:
    return [symbol for arm in rule.arms for symbol in arm if type(symbol) is Rule]


def reachable(root: Rule) -> list[Rule]:
    return postorder([root], used_by)


def _closure(rules: list[Rule], holds: Callable[[Symbol], bool]) -> set[Rule]:
    """The rules with an arm of only such rules, and of other symbols for which `holds`."""
    found = [rule for rule in rules if rule.may_be_skipped]
    waiting: dict[Rule, list[tuple[Rule, set[Rule]]]] = {}
    for rule in rules:
        for arm in rule.arms:
            if all(type(symbol) is Rule or holds(symbol) for symbol in arm):
                needs = {symbol for symbol in arm if type(symbol) is Rule}
                for other in needs:
                    waiting.setdefault(other, []).append((rule, needs))
                if not needs:
                    found.append(rule)
    for rule in found:
        for user, needs in waiting.pop(rule, ()):
            needs.remove(rule)
            if not needs:
                found.append(user)
    return set(found)


def nullable(rules: list[Rule]) -> set[Rule]:
    return _closure(rules, lambda symbol: symbol == "")


def prune(root: Rule) -> bool:
    """Takes out what has no text, which an engine would follow into a dead end. False if nothing is left."""
    rules = reachable(root)
    alive = _closure(rules, lambda symbol: True)
    for rule in rules:
        arms = [arm for arm in rule.arms if all(type(each) is not Rule or each in alive for each in arm)]
        if not arms and rule.may_be_skipped:
            arms, rule.counts = [()], None
        rule.arms = arms
    simplify(root)
    return root in alive


def simplify(root: Rule) -> None:
    for rule in reachable(root):  # mostly after the rules that it uses
        rule.arms = list(dict.fromkeys(map(_resolved, rule.arms)))
        if rule.arms == [()]:
            rule.counts = None


def _resolved(arm: Arm) -> Arm:
    """With each rule that is only another name for one symbol, or for none, replaced by that."""
    symbols: list[Symbol] = []
    for symbol in arm:
        while (
            type(symbol) is Rule and not symbol.counts and len(symbol.arms) == 1 and len(symbol.arms[0]) < 2
        ):
            name, symbol = symbol.name, symbol.arms[0][0] if symbol.arms[0] else ""
            if type(symbol) is Rule:
                symbol.name = symbol.name or name
        if type(symbol) is str and symbols and type(symbols[-1]) is str:
            symbols[-1] += symbol
        elif symbol != "":
            symbols.append(symbol)
    return tuple(symbols)
