"""Cuts a grammar into terminals. The cut decides its speed, never its language.

Every stretch without recursion becomes one terminal, with one exception. A terminal state that takes in words
costs a walk over most of the vocabulary, and merging it with what follows makes a new such state. So a rule
like `identifier` that is used in several places stays a terminal of its own, walked once for all of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .. import ir, rx
from .facts import postorder
from .nodes import MAX_WEIGHT, Builder, Kind, Node, Rule, is_long_run
from .recursion import Resolver, body_of, check_ends, successors


def lift(start: Rule, builder: Builder) -> ir.Expr:
    """The IR of the grammar that begins at `start`."""
    root = builder.ref(start)
    check_ends(root)
    resolver = Resolver(builder)
    return _Lifter(builder).lift(resolver.resolve(root), resolver.named)


def as_regex(node: Node, made: dict[Node, rx.Regex]) -> rx.Regex:
    """The regex of a node without references or foreign parts. `made` remembers them."""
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


class _Lifter:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._regexes: dict[Node, rx.Regex] = {}
        self._exprs: dict[Node, ir.Expr] = {builder.empty: ir.EMPTY, builder.nothing: ir.NOTHING}
        self._mergeable: set[Node] = set()

    def lift(self, root: Node, named: set[Node]) -> ir.Expr:
        reached = postorder([root], successors)
        uses = Counter([child for node in reached for child in successors(node)])
        rules = {node: ir.Rule(node.value.name) for node in reached if node.kind is Kind.REF}
        self._exprs.update(rules)
        for node in postorder(reached, lambda node: node.children):
            if node.liftable and self._mergeable.issuperset(node.children):
                if not (node.wide and node in named and uses[node] > 1):
                    self._mergeable.add(node)
            elif node.children and not is_long_run(node):
                self._exprs[node] = self._structure(node)
        for node, rule in rules.items():
            rule.body = self._expr(body_of(node.value))
        return self._expr(root)

    def _structure(self, node: Node) -> ir.Expr:
        if node.kind is Kind.REPEAT:
            return ir.Repeat(self._expr(node.children[0]), *node.value)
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
            self._exprs[node] = node.value if node.kind is Kind.FOREIGN else self._terminal(node)
        return self._exprs[node]

    def _terminal(self, node: Node) -> ir.Expr:
        if (texts := _words(node)) is not None:
            words = ir.Words(tuple([text.encode() for text in texts if text]))
            return ir.optional(words) if "" in texts else words
        if is_long_run(node):
            any_length = rx.Repeat(as_regex(node.children[0], self._regexes), 0, None)
            return ir.Terminal(any_length, min_chars=node.value[0], max_chars=node.value[1])
        return ir.Terminal(as_regex(node, self._regexes))
