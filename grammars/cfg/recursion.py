"""Leaves a reference only where a grammar truly recurses.

Other rules are replaced by their bodies, which are shared and not copied. Rules that are loops in disguise
are solved by Arden's lemma: `A = x A | y` means `x* y`, and `A = A x | y` means `y x*`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

from ..errors import GrammarError, UnsatisfiableError
from ..ir.walks import postorder
from .nodes import MAX_HEIGHT, Builder, Kind, Node, Rule
from .source import shorten

# The most rules solved together. Elimination is cubic, and its result seldom fits a terminal beyond this.
_MAX_SYSTEM = 16

Terms: TypeAlias = dict[Rule | None, Node]
"""A sum of coefficient times rule; None stands for no rule."""


def body_of(rule: Rule) -> Node:
    assert rule.body is not None
    return rule.body


def successors(node: Node) -> tuple[Node, ...]:
    return (body_of(node.value),) if node.kind is Kind.REF else node.children


def check_ends(root: Node) -> None:
    """Raise unless `root`, a reference, has a text. The engine prunes the dead branches of a live grammar."""
    nodes = postorder([root], successors)
    parents: dict[Node, list[Node]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for node in nodes:
        for child in successors(node):
            parents[child].append(node)
        if node.kind is Kind.REPEAT:
            missing[node] = min(node.value[0], 1)
        else:
            missing[node] = 1 if node.kind is Kind.CHOICE else len(successors(node))
    ending = [node for node in nodes if missing[node] == 0]
    for node in ending:
        for parent in parents[node]:
            missing[parent] -= 1
            if missing[parent] == 0:
                ending.append(parent)
    if missing[root] > 0:
        raise _endless(root, set(nodes).difference(ending))


def _endless(root: Node, stuck: set[Node]) -> GrammarError:
    """Follow what cannot end down to its cause: a rule that needs itself, or one with no text at all."""
    node: Node | None = root
    rule: Rule = root.value
    seen: set[Rule] = set()
    while node is not None and not (node.kind is Kind.REF and node.value in seen):
        if node.kind is Kind.REF:
            rule = node.value
            seen.add(rule)
        node = next((child for child in successors(node) if child in stuck), None)
    if node is None:
        fault, fix = "matches no text", "look for an empty character class or regex in it"
    else:
        rule, fault, fix = node.value, "cannot end", "give it an alternative that does not recurse"
    cause = f"the grammar is unsatisfiable: '{shorten(rule.name)}' {fault}"
    return rule.source.locate(rule.offset, UnsatisfiableError(cause, fix=fix))


def _components(root: Node) -> Iterator[list[Node]]:
    """The strongly connected components of all that has references, each after those it uses (Tarjan)."""
    index = {root: 0}
    lowest = {root: 0}
    pending = [root]
    path = [(root, iter(successors(root)))]
    while path:
        node, children = path[-1]
        for child in children:
            if child.has_refs and child not in index:
                index[child] = lowest[child] = len(index)
                pending.append(child)
                path.append((child, iter(successors(child))))
                break
            if child in lowest:
                lowest[node] = min(lowest[node], index[child])
        else:
            path.pop()
            if lowest[node] < index[node]:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                continue
            component = [pending.pop()]
            while component[-1] is not node:
                component.append(pending.pop())
            for member in component:
                del lowest[member]
            yield component


def on_cycles(root: Node) -> set[Node]:
    """What `root` reaches that is part of a recursion."""
    return {node for component in _components(root) if len(component) > 1 for node in component}


class Resolver:
    """Rewrites the bodies of the rules that stay, and notes in `named` what each other rule became."""

    def __init__(self, builder: Builder) -> None:
        self.named: dict[Node, Rule] = {}
        self._builder = builder
        self._resolved: dict[Node, Node] = {}

    def resolve(self, root: Node) -> Node:
        for component in list(_components(root)):
            node = component[0]
            if len(component) > 1 or node in successors(node):
                self._resolve_cycle(component)
            elif node.kind is Kind.REF:
                self._define(node, self._result(body_of(node.value)))
            else:
                self._resolved[node] = self._rebuild(node)
        return self._result(root)

    def _result(self, node: Node) -> Node:
        return self._resolved.get(node, node)

    def _rebuild(self, node: Node) -> Node:
        return self._builder.rebuild(node, [self._result(child) for child in node.children])

    def _define(self, ref: Node, body: Node) -> None:
        self._resolved[ref] = body
        self.named.setdefault(body, ref.value)

    def _resolve_cycle(self, component: list[Node]) -> None:
        members = set(component)
        inner = postorder(component, lambda node: [child for child in node.children if child in members])
        inner = [node for node in inner if node.kind is not Kind.REF]
        rules: list[Rule] = [node.value for node in component if node.kind is Kind.REF]
        for node in inner:
            self._resolved[node] = self._rebuild(node)
        for rule in rules:
            rule.body = self._unroll(rule, self._result(body_of(rule)))
        if len(rules) > _MAX_SYSTEM:
            return
        if solution := self._solve(rules, -1) or self._solve(rules, 0):
            for rule, body in solution.items():
                self._define(self._builder.ref(rule), body)
            for node in inner:
                self._resolved[node] = self._rebuild(node)

    def _unroll(self, rule: Rule, body: Node) -> Node:
        """`body`, with a loop for each end at which `rule` repeats something that fits a terminal."""
        for end in (-1, 0):
            terms = self._terms(body, (rule,), end)
            if rule in terms and terms[rule].liftable:
                body = self._sum(self._without_self(rule, terms, end), end)
        return body

    def _solve(self, rules: list[Rule], end: int) -> dict[Rule, Node] | None:
        """Each rule without references, where all of them recurse at the same end only."""
        system = {rule: self._terms(body_of(rule), rules, end) for rule in rules}
        if len(rules) == 1 and not body_of(rules[0]).has_refs:
            return {rules[0]: body_of(rules[0])}
        for rule in rules:
            if not all(factor.liftable for terms in system.values() for factor in terms.values()):
                return None
            solved = system[rule] = self._without_self(rule, system[rule], end)
            for terms in system.values():
                if (factor := terms.pop(rule, None)) is not None:
                    for other, rest in solved.items():
                        self._add(terms, other, self._product(factor, rest, end))
        solution = {rule: self._sum(terms, end) for rule, terms in system.items()}
        return solution if all(body.liftable for body in solution.values()) else None

    def _terms(self, node: Node, rules: Collection[Rule], end: int) -> Terms:
        """`node` split by which of `rules` stands at its `end`: 0 for the first, -1 for the last."""
        builder = self._builder
        visits = 4096  # sharing can make the tree far larger than the grammar

        def split(node: Node, depth: int) -> Terms:
            nonlocal visits
            visits -= 1
            terms: Terms = {}
            if node.kind is Kind.REF and node.value in rules:
                return {node.value: builder.empty}
            if not node.has_refs or depth > MAX_HEIGHT or visits < len(node.children):
                return {None: node}
            if node.kind is Kind.SEQUENCE:
                terms = split(node.children[end], depth + 1)
                if terms.keys() != {None}:
                    others = builder.sequence(node.children[:-1] if end else node.children[1:])
                    terms = {rule: self._product(others, factor, end) for rule, factor in terms.items()}
            elif node.kind is Kind.CHOICE or node.value == (0, 1):
                arms: dict[Rule | None, list[Node]] = defaultdict(list)
                for arm in node.children if node.kind is Kind.CHOICE else (*node.children, builder.empty):
                    for rule, factor in split(arm, depth + 1).items():
                        arms[rule].append(factor)
                if arms.keys() != {None}:
                    terms = {rule: builder.choice(factors) for rule, factors in arms.items()}
            return terms if terms.keys() - {None} else {None: node}

        terms = split(node, 0)
        builder.budget.spend((4096 - visits) // 8)
        return terms

    def _without_self(self, rule: Rule, terms: Terms, end: int) -> Terms:
        loop = self._builder.repeat(terms.get(rule, self._builder.empty), 0, None)
        return {other: self._product(loop, rest, end) for other, rest in terms.items() if other is not rule}

    def _product(self, outer: Node, inner: Node, end: int) -> Node:
        return self._builder.sequence((outer, inner) if end else (inner, outer))

    def _add(self, terms: Terms, rule: Rule | None, factor: Node) -> None:
        self._builder.budget.spend()
        terms[rule] = self._builder.choice((terms.get(rule, self._builder.nothing), factor))

    def _sum(self, terms: Terms, end: int) -> Node:
        builder = self._builder
        return builder.choice(
            self._product(factor, builder.ref(rule) if rule else builder.empty, end)
            for rule, factor in terms.items()
        )
