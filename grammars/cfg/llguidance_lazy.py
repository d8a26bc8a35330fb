"""A lazy terminal wins: once it has matched, no other terminal that began at the same place goes on.

That is what makes `(head call)* TEXT` a constraint, where `head` is lazy and `TEXT` is anything. llguidance
gets it from its lexer. Here the grammar is rewritten, with two rules that both follow from that lexer's:

- a terminal loses the texts that begin with a text of a lazy one that is surely on offer beside it;
- free text does not end inside the opening run of such a one (`.*` in `/.*<call>/`), or the marker could be
  written in two halves.

Both depend on what came before, so a state is threaded through the grammar, as in its product with an
automaton. That follows one derivation: where two reach a place by different rules, each has its own rivals.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from ..errors import TooManyStatesError
from ..ir import rx
from ..ir.walks import Steps, postorder, trampoline
from ..runtime.explain import accepts, is_empty
from .facts import facts_of
from .lark_ignore import _as_class
from .nodes import Builder, Kind, Node, Rule
from .recursion import body_of

Offer: TypeAlias = frozenset[rx.Regex]
Run: TypeAlias = rx.Ranges | None
"""The characters that cannot come next."""

_NONE: Offer = frozenset()


class _State(NamedTuple):
    offer: Offer = _NONE  # the lazy terminals that could have begun here, by what came before
    run: Run = None


_FREE = _State()
Ways: TypeAlias = dict[_State, Node]
"""A node's texts, by the state that they end in."""


@dataclass(frozen=True, slots=True)
class Lexeme:
    """A terminal where a rule uses it. Tokens, JSON and inner grammars have no regex."""

    regex: rx.Regex | None
    is_lazy: bool = False
    max_tokens: int | None = None
    stop: str = ""


@dataclass(frozen=True, slots=True)
class _Edges:
    nullable: bool = False
    first: Offer = _NONE  # the lazy terminals that it may begin with
    has_lazy: bool = False


class Rivalry:
    def __init__(
        self,
        builder: Builder,
        lexemes: dict[Rule, Lexeme],
        narrowed: Callable[[Rule, rx.Regex], Node],
        *,
        has_gaps: bool,
    ) -> None:
        """`narrowed` makes a terminal like the rule's, with fewer texts."""
        self._builder, self._lexemes, self._narrowed, self._has_gaps = builder, lexemes, narrowed, has_gaps
        self._bodies: dict[Node, Node] = {}
        self._edges: dict[Node, _Edges] = defaultdict(_Edges)
        self._ways: dict[tuple[Node, _State, Offer], Ways] = {}
        self._reading: dict[tuple[Node, _State, Offer], Rule] = {}
        self._rivals: dict[Offer, tuple[rx.Regex, Run]] = {}

    def rewrite(self, start: Node) -> Node:
        nodes = postorder([start], self._inside)
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for child in self._inside(node):
                users[child].append(node)
        pending = dict.fromkeys(reversed(nodes))
        while pending:
            node, _ = pending.popitem()
            self._builder.budget.spend(1 + len(node.children) // 8)
            if (edges := self._edges_of(node)) != self._edges[node]:
                self._edges[node] = edges
                pending.update(dict.fromkeys(users[node]))
        return self._builder.choice(trampoline(self._visit(start, _FREE, _NONE)).values())

    def _inside(self, node: Node) -> tuple[Node, ...]:
        if node.kind is not Kind.REF or node.value in self._lexemes:
            return node.children
        if node not in self._bodies:  # with a loop for left recursion, which shows what can come next
            builder, body = self._builder, body_of(node.value)
            arms = body.children if body.kind is Kind.CHOICE else (body,)
            loops = [arm for arm in arms if arm.kind is Kind.SEQUENCE and arm.children[0] is node]
            more = builder.repeat(
                builder.choice(builder.sequence(arm.children[1:]) for arm in loops), 0, None
            )
            self._bodies[node] = builder.sequence((builder.choice(a for a in arms if a not in loops), more))
        return (self._bodies[node],)

    def _edges_of(self, node: Node) -> _Edges:
        if node.kind is Kind.REF and (lexeme := self._lexemes.get(node.value)):
            if lexeme.regex and accepts(lexeme.regex, ""):
                return _Edges(nullable=True)
            if lexeme.regex and lexeme.is_lazy and not facts_of(lexeme.regex).looks_ahead:
                return _Edges(first=frozenset([lexeme.regex]), has_lazy=True)
            return _Edges()
        parts = [self._edges[child] for child in self._inside(node)]
        has_lazy = any(part.has_lazy for part in parts)
        if node.kind is Kind.CHOICE:
            first = _NONE.union(*[part.first for part in parts])
            return _Edges(any(part.nullable for part in parts), first, has_lazy)
        first, nullable = _NONE, True
        for part in parts:
            first |= part.first if nullable else _NONE
            nullable &= part.nullable
        return _Edges(nullable or (node.kind is Kind.REPEAT and node.value[0] == 0), first, has_lazy)

    def _visit(self, node: Node, state: _State, follow: Offer) -> Steps[Ways]:
        """`follow` is on offer wherever `node` ends, so the states that it ends in leave that out."""
        edges, builder = self._edges[node], self._builder
        if state == _FREE and not follow and not edges.has_lazy:
            return {_FREE: node}
        state = _State(state.offer | edges.first | (follow if edges.nullable else _NONE), state.run)
        if (key := (node, state, follow)) in self._ways:
            return self._ways[key]
        if key in self._reading:  # a recursion, after which nothing is taken to be known
            return {_FREE: builder.ref(self._reading[key])}
        builder.budget.spend(2 + len(node.children) + len(state.offer) // 16)
        arms: list[tuple[_State, Node]] = []
        if node.kind is Kind.REF and node.value in self._lexemes:
            arms = self._lexeme(node, state)
        elif node.kind is Kind.REF:
            whole = self._reading[key] = replace(node.value)
            ways: Ways = yield self._visit(self._bodies[node], state, follow)
            whole.body = builder.choice(ways.values())
            arms = [(end, builder.ref(whole) if len(ways) == 1 else way) for end, way in ways.items()]
        elif node.kind is Kind.CHOICE:
            for arm in node.children:
                arms += (yield self._visit(arm, state, follow)).items()
        elif node.kind is Kind.REPEAT:
            arms = yield self._repeat(node, state, follow)
        else:
            arms = yield self._sequence(node.children, state, follow)
        self._ways[key] = self._joined((_State(end.offer - follow, end.run), arm) for end, arm in arms)
        return self._ways[key]

    def _joined(self, arms: Iterable[tuple[_State, Node]]) -> Ways:
        by_state: dict[_State, list[Node]] = defaultdict(list)
        for state, arm in arms:
            if arm is not self._builder.nothing:
                by_state[state].append(arm)
        return {state: self._builder.choice(each) for state, each in by_state.items()}

    def _sequence(self, parts: Sequence[Node], start: _State, follow: Offer) -> Steps[list[Any]]:
        follows = [follow]
        for part in reversed(parts):
            edges = self._edges[part]
            follows.append(edges.first | (follows[-1] if edges.nullable else _NONE))
        so_far: dict[_State, list[Node]] = {start: []}
        for part, next_offer in zip(parts, follows[-2::-1], strict=True):
            steps = []
            for state, written in so_far.items():
                ways = yield self._visit(part, state, next_offer)
                self._builder.budget.spend(len(written) // 64)
                steps += [(end, [*written, way]) for end, way in ways.items()]
            if len(so_far := dict(steps)) < len(steps):
                joined = self._joined((end, self._builder.sequence(written)) for end, written in steps)
                so_far = {end: [written] for end, written in joined.items()}
        return [(end, self._builder.sequence(written)) for end, written in so_far.items()]

    def _repeat(self, node: Node, start: _State, follow: Offer) -> Steps[list[Any]]:
        builder, (body,), (low, high) = self._builder, node.children, node.value
        again = self._edges[body].first
        between = (follow if low <= 1 else _NONE) | (again if high is None else _NONE)
        first: Ways = yield self._visit(body, start, between)
        arms = [] if low else [(start, builder.empty)]
        if high == 1:
            return [*first.items(), *arms]
        states = list(first) if high is None and low <= 1 else [_FREE]  # a count forgets the state
        later: dict[_State, Ways] = {}
        for state in states:
            later[state] = yield self._visit(body, _State(state.offer | between, state.run), between)
            states += [end for end in later[state] if end not in states and high is None and low <= 1]
        if len(states) == 1:
            head, item = builder.choice(first.values()), builder.choice(later[states[0]].values())

            def count(least: int, most: int | None) -> Node:
                if head is item:
                    return builder.repeat(item, least, most)
                return builder.sequence((head, builder.repeat(item, least - 1, most and most - 1)))

            going_on, least = _State(states[0].offer | again, states[0].run), max(low, 1)
            if high is None or not again:
                return [(going_on, count(least, high)), *arms]
            return [
                *([(going_on, count(least, high - 1))] * (least < high)),
                (_FREE, count(high, high)),
                *arms,
            ]
        # Kleene's algorithm: `paths[a, b]` is one or more items, from state a to state b.
        paths = {(a, b): later[a].get(b, builder.nothing) for a in states for b in states}
        for via in states:
            builder.budget.spend(len(paths))
            loop = builder.repeat(paths[via, via], 0, None)
            around = {(a, b): builder.sequence((paths[a, via], loop, paths[via, b])) for a, b in paths}
            paths = {ends: builder.choice((paths[ends], around[ends])) for ends in paths}
        more = [(b, builder.sequence((head, paths[a, b]))) for a, head in first.items() for b in states]
        return [*[(_State(end.offer | again, end.run), arm) for end, arm in (*first.items(), *more)], *arms]

    def _lexeme(self, node: Node, state: _State) -> list[tuple[_State, Node]]:
        rule, lexeme, (offer, run) = node.value, self._lexemes[node.value], state
        if (regex := lexeme.regex) is None or state == _FREE:
            return [(_FREE, node)]
        barred = [rx.concat(rx.Chars(run), rx.ANYTHING)] if run else []
        own_run = None
        if offer and not (lexeme.is_lazy and offer == {regex}):
            rivals, opening = self._rivals_in(offer)
            barred.append(rx.concat(rivals, rx.Repeat(rx.ANY_CHAR, int(lexeme.is_lazy), None)))
            is_free_text = body_of(rule).wide and not lexeme.is_lazy and lexeme.max_tokens is None
            own_run = opening if is_free_text and not self._has_gaps else None
        kept = [regex, *[rx.Complement(each) for each in barred if self._meet(regex, each)]]
        arms = []
        if self._edges[node].nullable:
            arms.append((state, self._builder.empty))
            kept.append(rx.Repeat(rx.ANY_CHAR, 1, None))
        if own_run:
            inside = rx.Repeat(rx.Chars(own_run), 0, None)
            arms.append((_State(run=own_run), self._narrowed(rule, rx.intersection(*kept, inside))))
            kept.append(rx.Complement(inside))
        return [*arms, (_FREE, self._narrowed(rule, rx.intersection(*kept)) if kept[1:] else node)]

    def _rivals_in(self, offer: Offer) -> tuple[rx.Regex, Run]:
        """Their texts, and the largest class that one of them opens with a run of."""
        if offer not in self._rivals:
            regexes = [each.regex for each in self._lexemes.values() if each.regex in offer]
            ordered = [each for each in dict.fromkeys(regexes) if each]  # the same program every time
            self._builder.budget.spend(len(regexes) // 16)
            runs = list(filter(None, map(_opening_run, ordered)))
            largest = max(runs, key=lambda run: sum(last - first + 1 for first, last in run), default=None)
            self._rivals[offer] = rx.union(*ordered), largest
        return self._rivals[offer]

    def _meet(self, left: rx.Regex, right: rx.Regex) -> bool:
        self._builder.budget.spend(20)
        try:
            return not is_empty(rx.intersection(left, right))
        except TooManyStatesError:
            return True


def _opening_run(regex: rx.Regex) -> Run:
    while isinstance(regex, rx.Shortest) or (isinstance(regex, rx.Concat) and regex.parts):
        regex = rx.operands(regex)[0]
    return _as_class(regex.body) if isinstance(regex, rx.Repeat) and regex.high is None else None
