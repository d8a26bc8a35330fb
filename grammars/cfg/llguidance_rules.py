"""Rules in llguidance's dialect: attributes, parameters, inner grammars, and its way with `%ignore`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from .. import ir
from ..errors import GrammarError
from ..grammar import Grammar
from ..ir import rx
from ..ir.markers import budget as token_budget
from ..ir.walks import Steps, postorder, trampoline
from ..runtime.explain import accepts
from ..schema import warn
from .lark_reader import Definition, Module, Token, Tree
from .lark_rules import Argument, Lowering, Scope
from .lark_terminals import first_token
from .llguidance_lazy import Lexeme, Rivalry
from .llguidance_lexer import Word
from .llguidance_parser import PARAMETER
from .llguidance_parts import special_tokens
from .llguidance_terminals import DialectTerminals, innermost
from .nodes import MAX_HEIGHT, Builder, Kind, Node, Rule
from .recursion import body_of, on_cycles
from .source import shorten


class Inner(Protocol):
    def __call__(self, part: Word, module: Module) -> Node:
        """The grammar of `%json`, `%lark` or `@name`."""


class DialectLowering(Lowering):
    """Every terminal is a rule here, a lexeme, until the passes that need to know them are over."""

    _terminals: DialectTerminals
    _terminals_class = DialectTerminals

    def __init__(
        self,
        module: Module,
        parts: Mapping[Definition, Grammar | str],
        builder: Builder,
        settings: Mapping[str, bool],
        inner: Inner,
    ) -> None:
        super().__init__(module, parts, builder)
        self._settings, self._inner = settings, inner
        self._lexemes: dict[Rule, Lexeme] = {}
        self._lazy: dict[tuple[Node, Node], Node] = {}
        self._parts_read: dict[Tree, Node] = {}

    def lower(self, start: str) -> Rule:
        rule = super().lower(start)
        body, builder = body_of(rule), self._builder
        if not self._ignored and any(lexeme.stop for lexeme in self._lexemes.values()):
            self._share_stops()
        if any(lexeme.is_lazy for lexeme in self._lexemes.values()):
            body = Rivalry(builder, self._lexemes, self._narrowed, has_gaps=bool(self._ignored)).rewrite(body)
        for each, lexeme in self._lexemes.items():
            if lexeme.regex and lexeme.max_tokens is not None:
                each.body = builder.embedded(_within(lexeme.regex, lexeme.max_tokens))
        rule.body = self._with_gaps(body) if self._ignored else body
        return rule

    def _node(self, tree: Tree, module: Module, scope: Scope) -> Steps[Node]:
        tree, builder = innermost(tree), self._builder
        node: Node
        if tree.data in ("condition", "call"):
            builder.budget.spend()
            own = scope.get(PARAMETER)
            value = tree.value(int(own.value) if isinstance(own, Node) else 0)
            if tree.data == "call":  # a parameter is passed as a template's argument is: its digits
                name = tree.children[0].children[0]
                target = self._lookup(name, module, scope)
                if isinstance(target, Node) or target.parameters != (PARAMETER,):
                    raise module.error(name, f"'{shorten(name)}' has no parameter", "define it as name::_")
                return self._instance(target, (builder.text(str(value)),))
            node = (yield self._node(tree.children[1], module, scope)) if value else builder.nothing
        elif tree.data == "and":
            raise module.error(tree.children[0], "& joins terminals only", "name this rule in upper case")
        elif tree.data in ("part", "not"):
            if tree not in self._parts_read:
                self._parts_read[tree] = self._lexeme(tree.children[0], module, self._part(tree, module))
            node = self._parts_read[tree]
        elif tree.data == "attributes":
            node = yield self._with_attributes(tree, module, scope)
        else:
            node = yield super()._node(tree, module, scope)
        return node

    def _call(self, name: Token, arguments: tuple[Argument, ...], module: Module, scope: Scope) -> Node:
        if getattr(self._lookup(name, module, scope), "parameters", ()) == (PARAMETER,):
            raise module.error(name, f"'{shorten(name)}' needs its parameter", f"write {shorten(name)}::0")
        return super()._call(name, arguments, module, scope)

    def _part(self, tree: Tree, module: Module) -> Node:
        part = tree.children[0]
        if part.type in ("~", "%regex"):
            return self._terminal(tree, part, module)
        try:
            if part.type == "token":
                return special_tokens(part, module.source, self._builder)
            return self._inner(part, module)
        except GrammarError as error:
            raise module.source.locate(part.start_pos, error) from None

    def _terminal(self, tree: Tree, at: Token, module: Module) -> Node:
        piece = trampoline(self._terminals.piece(tree, module))
        return self._terminals.node(
            piece, module.source, getattr(first_token(tree), "start_pos", at.start_pos)
        )

    def _with_attributes(self, tree: Tree, module: Module, scope: Scope) -> Steps[Node]:
        (name, body, *endings), builder = tree.children, self._builder
        attributes: dict[str, Any] = tree.value
        if "temperature" in attributes:
            warn(f"the temperature of rule '{shorten(name)}' is not used: set it for the whole request")
        if not attributes.keys() & {"lazy", "stop", "suffix", "max_tokens"}:
            node: Node = yield self._node(body, module, scope)
            return node
        max_tokens = None
        if count := attributes.get("max_tokens"):
            if not count.isdigit():
                raise module.error(count, "max_tokens is a whole number from 0")
            if innermost(body).data == "part" and innermost(body).children[0].type != "%regex":
                cause = "max_tokens cannot be enforced on a whole grammar, which it would cut short"
                raise module.error(count, cause, "remove it, and limit the tokens of the whole request")
            max_tokens = module.source.count(count.start_pos, count, builder.budget.limits)
        node = self._terminal(body, name, module)
        ending = self._terminal(endings[0], name, module) if endings else builder.empty
        is_lazy = "lazy" in attributes or ending is not builder.empty
        regex = self._terminals.regex(builder.sequence((node, ending)), name, module)
        if is_lazy:
            if (node, ending) not in self._lazy:
                shortest = rx.EMPTY if accepts(regex, "") else rx.Shortest(regex)
                self._lazy[node, ending] = self._terminals.whole(shortest, name, module)
            node = self._lazy[node, ending]
        stop = ending.value if "stop" in attributes and ending.kind is Kind.TEXT else ""
        return self._lexeme(name, module, node, Lexeme(None, is_lazy, max_tokens, stop))

    def _lexeme(self, name: Token, module: Module, body: Node, like: Lexeme | None = None) -> Node:
        return self._spaced(Rule(shorten(name), module.source, name.start_pos, body), True, like)

    def _spaced(self, rule: Rule, is_named: bool, like: Lexeme | None = None) -> Node:
        body = body_of(rule)
        if body is self._builder.empty:
            return body
        self._lexemes[rule] = replace(
            like or Lexeme(None), regex=None if body.has_refs else self._regex(body)
        )
        return self._builder.ref(rule)

    def _narrowed(self, rule: Rule, regex: rx.Regex) -> Node:
        try:
            body = self._builder.regex(regex)
        except GrammarError as error:
            raise rule.source.locate(rule.offset, error) from None
        return (
            body
            if body is self._builder.nothing
            else self._spaced(replace(rule, body=body), True, self._lexemes[rule])
        )

    def _share_stops(self) -> None:
        """llguidance takes a stop back for the literal after it to write. Here it is written once."""
        builder = self._builder
        made: dict[Node, Node] = {}
        rules = list(self._rules.values())
        for node in postorder(map(body_of, rules), lambda node: node.children):
            children = [made[child] for child in node.children]
            if node.kind is Kind.SEQUENCE:
                for index in range(1, len(children)):
                    if stop := self._stop_of(node.children[index - 1]):
                        children[index] = self._after(children[index], stop, 0) or children[index]
            made[node] = builder.rebuild(node, children) if children else node
        for rule in rules:
            rule.body = made[body_of(rule)]

    def _stop_of(self, node: Node) -> str:
        for _ in range(MAX_HEIGHT):
            if node.kind is Kind.REF and node.value in self._lexemes:
                return self._lexemes[node.value].stop
            if node.kind not in (Kind.REF, Kind.SEQUENCE):
                break
            node = body_of(node.value) if node.kind is Kind.REF else node.children[-1]
        return ""

    def _after(self, node: Node, text: str, depth: int) -> Node | None:
        """`node` without `text`, if every text of it surely starts with a literal that starts with that."""
        builder = self._builder
        builder.budget.spend()
        if depth > MAX_HEIGHT or node.kind is Kind.REPEAT:
            return None
        if node.kind is Kind.REF and node.value in self._lexemes:
            body = body_of(node.value)
            if body.kind is not Kind.TEXT or not body.value.startswith(text):
                return None
            return self._spaced(replace(node.value, body=builder.text(body.value[len(text) :])), True)
        if node.kind is Kind.REF:
            return self._after(body_of(node.value), text, depth + 1)
        heads = node.children[:1] if node.kind is Kind.SEQUENCE else node.children
        cut = [each for head in heads if (each := self._after(head, text, depth + 1))]
        return (
            builder.rebuild(node, [*cut, *node.children[len(cut) :]]) if 0 < len(cut) == len(heads) else None
        )

    def _add_gaps(self, start: Node) -> Node:
        return start  # `lower` adds them, after its own passes

    def _with_gaps(self, start: Node) -> Node:
        """Ignored text follows each terminal, but for a last one that nothing can follow."""
        builder, ignored = self._builder, self._ignored
        builder.budget.spend(len(ignored) * len(self._lexemes))
        is_once = self._settings.get("ignore_once")
        whole = rx.optional(rx.union(*map(self._ignored_regex, self._module.ignored)))
        gap = builder.embedded(ir.Terminal(whole if is_once else ignored.before(None)))
        end = builder.empty if is_once else builder.regex(ignored.rest_at_end())
        recursive, bare = on_cycles(start), {}
        for rule in self._lexemes:
            body = body_of(rule)
            bare[rule] = body if is_once or body.has_refs else self._after_gap(body, ignored.rest_before)
            rule.body = builder.sequence((bare[rule], gap))
        closed: dict[Node, Node] = {}

        def close(node: Node) -> Steps[Node]:
            if node not in closed:
                closed[node] = builder.sequence((node, end))  # so it stays, if it loops or recurses
                if node.kind is Kind.REF and node.value in bare:
                    regex = self._lexemes[node.value].regex
                    if regex is None or not accepts(regex, ""):
                        closed[node] = builder.ref(replace(node.value, body=bare[node.value]))
                elif node.kind is Kind.REF and node not in recursive:
                    closed[node] = builder.ref(replace(node.value, body=(yield close(body_of(node.value)))))
                elif node.kind is Kind.SEQUENCE:
                    closed[node] = builder.sequence((*node.children[:-1], (yield close(node.children[-1]))))
                elif node.kind is Kind.CHOICE:
                    arms, extended = [], _extended(node.children)
                    for arm in node.children:
                        arms.append(builder.sequence((arm, end)) if arm in extended else (yield close(arm)))
                    closed[node] = builder.choice(arms)
                elif node.kind is Kind.REPEAT and node.value[1] is not None:
                    (item,), (low, high) = node.children, node.value
                    full = builder.sequence((builder.repeat(item, high - 1, high - 1), (yield close(item))))
                    fewer = builder.repeat(item, low, high - 1) if low < high else builder.nothing
                    closed[node] = builder.choice((builder.sequence((fewer, end)), full))
            return closed[node]

        opening = gap if self._settings.get("allow_initial_skip") else builder.empty
        return builder.sequence((opening, trampoline(close(start))))


def _extended(arms: tuple[Node, ...]) -> set[Node]:
    """The alternatives that another one begins with."""
    by_parts = {arm.children if arm.kind is Kind.SEQUENCE else (arm,): arm for arm in arms}
    lengths = set(map(len, by_parts))
    starts = (parts[:length] for parts in by_parts for length in lengths if length < len(parts))
    return {by_parts[start] for start in starts if start in by_parts}


def _within(regex: rx.Regex, max_tokens: int) -> ir.Expr:
    return ir.Deferred(lambda vocabulary: ir.Terminal(regex, max_tokens=token_budget(max_tokens, vocabulary)))
