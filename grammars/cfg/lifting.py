"""Cuts a grammar into terminals. The cut decides its speed, never its language.

Every stretch without recursion becomes one terminal, unless that multiplies the wide states: those that take
in words, each of which costs a walk over most of the vocabulary. Three things would, and so stand apart:

- a wide rule used in several places, such as `string`, which would get new states for each place;
- a long run of a wide class, `[^"]{1,900}`, whose length a terminal of its own keeps out of its states;
- a count around something wide, `line{1,50}`, which would get new states for each count.

A repeat with no seam, `([a-z]{1,20} " "?){1,50}`, stays whole: cut up, it could restart after every letter.
`python -m benchmarks.grammars shapes` has a grammar for each.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from .. import ir
from ..ir import rx
from ..ir.walks import postorder
from .facts import can_start_in, facts_of, is_wide
from .nodes import MAX_WEIGHT, Builder, Kind, Node, Rule, is_long_run
from .recursion import Resolver, body_of, check_ends, successors


def lift(start: Rule, builder: Builder) -> tuple[ir.Expr, dict[ir.Expr, Rule]]:
    """The IR of the grammar that begins at `start`, and the nodes of it that are whole rules."""
    root = builder.ref(start)
    check_ends(root)
    resolver = Resolver(builder)
    return _Lifter(builder).lift(resolver.resolve(root), resolver.named)


def as_regex(node: Node, made: dict[Node, rx.Regex]) -> rx.Regex:
    """The regex of a node without references or embedded parts. `made` remembers them."""
    for item in postorder([node], lambda item: () if item in made else item.children):
        if item in made:
            continue
        operands = [made[child] for child in item.children]
        match item.kind:
            case Kind.TEXT:
                made[item] = rx.Text(item.value)
            case Kind.CHARS:
                made[item] = rx.Chars(item.value)
            case Kind.SEQUENCE:
                made[item] = rx.concat(*operands)
            case Kind.CHOICE:
                made[item] = rx.union(*operands)
            case Kind.REPEAT:
                made[item] = rx.Repeat(operands[0], *item.value)
            case _:
                assert item.kind is Kind.REGEX
                made[item] = item.value
    return made[node]


def _words(node: Node) -> list[str] | None:
    """The texts of a literal, a run of literals or a choice of them."""
    if node.kind is Kind.TEXT:
        return [node.value]
    if node.kind is Kind.REPEAT or not node.children or any(c.kind is not Kind.TEXT for c in node.children):
        return None
    texts = [child.value for child in node.children]
    return texts if node.kind is Kind.CHOICE else ["".join(texts)]


def _as_run(arm: ir.Expr) -> ir.Expr:
    """In `([^()] | group)*` the class may as well repeat, or every token would be cut after every letter."""
    if not isinstance(arm, ir.Terminal) or arm.min_chars or (arm.max_chars, arm.max_tokens) != (None, None):
        return arm
    regexes = arm.regex.arms if isinstance(arm.regex, rx.Union) else (arm.regex,)
    if arm.spelling is not ir.Spelling.TEXT or not any(isinstance(each, rx.Chars) for each in regexes):
        return arm
    return arm if facts_of(arm.regex).looks_ahead else ir.Terminal(rx.Repeat(arm.regex, 1, None))


class _Edges(NamedTuple):
    """The letters that a node's texts may start and end with, as far as is known."""

    first: int
    last: int
    nullable: bool


def _edges(node: Node, known: dict[Node, _Edges]) -> _Edges:
    """For a liftable node, which is low enough to recurse into."""
    if node not in known:
        parts = [_edges(child, known) for child in node.children]
        if node.kind is Kind.SEQUENCE:
            first = last = 0
            for left, right in zip(parts, reversed(parts), strict=True):
                first = right.first | (first if right.nullable else 0)
                last = left.last | (last if left.nullable else 0)
            known[node] = _Edges(first, last, all(part.nullable for part in parts))
        elif parts:
            nullable = any(part.nullable for part in parts) or (
                node.kind is Kind.REPEAT and node.value[0] == 0
            )
            known[node] = _Edges(
                reduce(or_, [p.first for p in parts]), reduce(or_, [p.last for p in parts]), nullable
            )
        else:
            wordy = node.kind is not Kind.REGEX or can_start_in(node.value, ((ord("a"), ord("z")),))
            known[node] = _Edges(node.letters if wordy else 0, node.letters, node.value == "")
    return known[node]


class _Lifter:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._regexes: dict[Node, rx.Regex] = {}
        self._exprs: dict[Node, ir.Expr] = {builder.empty: ir.EMPTY, builder.nothing: ir.NOTHING}
        self._edges: dict[Node, _Edges] = {}
        self._mergeable: set[Node] = set()

    def lift(self, root: Node, named: dict[Node, Rule]) -> tuple[ir.Expr, dict[ir.Expr, Rule]]:
        reached = postorder([root], successors)
        uses = Counter([child for node in reached for child in successors(node)])
        rules = {node: ir.Rule(node.value.name) for node in reached if node.kind is Kind.REF}
        self._exprs.update(rules)
        for node in postorder(reached, lambda node: node.children):
            if node.liftable and self._is_one_terminal(node):
                if not is_long_run(node) and not (node.wide and node in named and uses[node] > 1):
                    self._mergeable.add(node)
            elif node.children:
                self._exprs[node] = self._structure(node)
        for node, rule in rules.items():
            rule.body = self._expr(body_of(node.value))
        expr, whole = self._expr(root), named | {node: node.value for node in rules}
        return expr, {self._exprs[node]: rule for node, rule in whole.items() if node in self._exprs}

    def _is_one_terminal(self, node: Node) -> bool:
        if node.kind is Kind.REPEAT and node.children[0].wide and node.value[1] != 1:
            first, last, _ = _edges(node.children[0], self._edges)
            if is_wide(first & last):
                return True
            if max(node.value[0], node.value[1] or 0) > 2:
                return False
        return self._mergeable.issuperset(node.children)

    def _structure(self, node: Node) -> ir.Expr:
        if node.kind is Kind.REPEAT:
            body = self._expr(node.children[0])
            if isinstance(body, ir.Choice) and node.value in ((0, None), (1, None)):
                body = ir.Choice(tuple(map(_as_run, body.arms)))
            return ir.Repeat(body, *node.value)
        if node.kind is Kind.SEQUENCE:
            return ir.sequence(*map(self._expr, self._merge(node, list(node.children))))
        literals = [arm for arm in node.children if arm.kind is Kind.TEXT]
        if len(literals) > MAX_WEIGHT // 2:
            others = [arm for arm in node.children if arm.kind is not Kind.TEXT]
            arms = [self._terminal(self._builder.choice(literals))]
        else:
            others, arms = list(node.children), []
        others.sort(key=self._mergeable.__contains__)
        return ir.choice(*arms, *map(self._expr, self._merge(node, others)))

    def _merge(self, parent: Node, children: list[Node]) -> Iterator[Node]:
        """`children`, with each run that fits one terminal joined as `parent` joins them."""
        run: list[Node] = []
        weight = 0
        for child in children:
            mergeable = child in self._mergeable
            if run and not (mergeable and weight + child.weight < MAX_WEIGHT):
                yield self._builder.rebuild(parent, run)
                run, weight = [], 0
            if mergeable:
                run.append(child)
                weight += child.weight
            else:
                yield child
        if run:
            yield self._builder.rebuild(parent, run)

    def _expr(self, node: Node) -> ir.Expr:
        if node not in self._exprs:
            self._exprs[node] = node.value if node.kind is Kind.EMBEDDED else self._terminal(node)
        return self._exprs[node]

    def _terminal(self, node: Node) -> ir.Expr:
        if (texts := _words(node)) is not None:
            words = ir.Words(tuple([text.encode() for text in texts if text]))
            return ir.optional(words) if "" in texts else words
        if is_long_run(node):
            any_length = rx.Repeat(as_regex(node.children[0], self._regexes), 0, None)
            return ir.Terminal(any_length, min_chars=node.value[0], max_chars=node.value[1])
        return ir.Terminal(as_regex(node, self._regexes))
