"""Lark's rules and templates, as nodes. Only what the start rule reaches is read.

Aliases, priorities and the `?`, `!` and `_` marks shape Lark's trees and leave the language alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from .. import ir
from ..errors import GrammarError
from ..grammar import Grammar
from ..ir import rx
from ..ir.markers import check_text
from ..ir.walks import Steps, postorder, trampoline
from .lark_ignore import Ignored
from .lark_reader import Definition, Module, Token, Tree, check_defined
from .lark_terminals import Pattern, Piece, Terminals, first_token, repeat_counts, unfilled
from .lifting import as_regex
from .nodes import Builder, Kind, Node, Rule, is_long_run
from .recursion import body_of
from .source import Source, shorten

Argument: TypeAlias = Node | Definition
"""A definition where a template is passed to a template."""
Scope: TypeAlias = Mapping[str, Argument]
Parts: TypeAlias = Mapping[str, Grammar | str] | None
"""None leaves blank every name that has no definition."""


def bind_parts(module: Module, parts: Parts) -> dict[Definition, Grammar | str]:
    """Give each part its definition, and check that every name in the grammar has one."""
    if parts is None:
        defined = {name for name, definition in module.definitions.items() if definition.bodies}
        parts = dict.fromkeys(sorted({*module.definitions, *module.mentions} - defined), "")
    bound = {}
    for name, part in parts.items():
        if not isinstance(part, Grammar | str):
            raise TypeError(
                f"{name} must be a Grammar or a str, not {type(part).__name__}: "
                "use ma.choice([...]), ma.regex(pattern) or ma.json_schema(schema) to say what it means"
            )
        if isinstance(part, str):
            check_text(part, name)
        if name not in module.definitions and name not in module.mentions:
            raise GrammarError(f"the grammar has no rule or terminal '{name}' to fill", fix="check the name")
        definition = module.definitions.setdefault(name, Definition(name, module.source, 0))
        if definition.parameters:
            raise module.source.error(definition.offset, f"'{name}' is a template, which cannot be filled")
        bound[definition] = part
    check_defined(module)
    return bound


class Lowering:
    _terminals_class = Terminals

    def __init__(self, module: Module, parts: Mapping[Definition, Grammar | str], builder: Builder) -> None:
        self.patterns: dict[str, tuple[Pattern, Node]] = {}
        """The terminals in use, by name or spelling."""
        self._module = module
        self._parts = parts
        self._builder = builder
        self._terminals = self._terminals_class(builder, parts)
        self._rules: dict[tuple[Definition, tuple[Argument, ...]], Rule] = {}
        self._unread: list[tuple[Rule, Definition, Scope]] = []
        self._tokens: dict[Definition | str, Node] = {}
        self._unspaced: list[Rule] = []  # one for each terminal or part, until its gap is added
        self._regexes: dict[Node, rx.Regex] = {}
        self._ignored = Ignored([self._ignored_regex(tree) for tree in module.ignored])

    def lower(self, start: str) -> Rule:
        builder, source = self._builder, self._module.source
        definition = self._module.definitions.get(start)
        if definition is None or definition.is_terminal or definition.parameters:
            raise source.error(0, f"rule '{start}' is not defined", "define it, or name another with start=")
        body = self._instance(definition, ())
        while self._unread:
            rule, unread, scope = self._unread.pop()
            try:
                rule.body = builder.choice([trampoline(self._node(*each, scope)) for each in unread.bodies])
            except GrammarError as error:
                raise error if error.line else rule.source.locate(rule.offset, error) from None
        if self._ignored:
            body = self._add_gaps(body)
        return Rule(start, definition.source, definition.offset, body)

    def _instance(self, definition: Definition, arguments: tuple[Argument, ...]) -> Node:
        if definition in self._parts:
            if definition not in self._tokens:
                part = self._terminals.part(self._parts[definition])
                self._tokens[definition] = self._spaced(
                    Rule(definition.name, definition.source, definition.offset, part), False
                )
            return self._tokens[definition]
        if not definition.bodies:
            raise unfilled(definition)
        if (definition, arguments) not in self._rules:
            self._builder.budget.spend(8 if arguments else 0)
            rule = self._rules[definition, arguments] = Rule(
                definition.name, definition.source, definition.offset
            )
            self._unread.append((rule, definition, dict(zip(definition.parameters, arguments, strict=True))))
        return self._builder.ref(self._rules[definition, arguments])

    def _node(self, tree: Tree, module: Module, scope: Scope) -> Steps[Node]:
        while tree.data == "alias" or (
            len(tree.children) == 1 and tree.data in ("value", "expansion", "expansions")
        ):
            tree = tree.children[0]
        builder = self._builder
        builder.budget.spend(bool(scope))  # outside templates, reading the text has paid for this
        if tree.data in ("terminal", "literal", "range"):
            return self._token(tree, module)
        if tree.data == "nonterminal":
            return self._call(tree.children[0], (), module, scope)
        if tree.data == "template_usage":
            arguments: list[Argument] = []
            for value in tree.children[1:]:
                (inner,) = value.children
                named = (
                    self._lookup(inner.children[0], module, scope) if inner.data == "nonterminal" else None
                )
                is_template = isinstance(named, Definition) and named.parameters
                arguments.append(named if named and is_template else (yield self._node(inner, module, scope)))
            return self._call(tree.children[0].children[0], tuple(arguments), module, scope)
        if tree.data == "expansions" and len(tree.children) > builder.budget.limits.max_choices:
            raise builder.budget.limits.exceeded("max_choices", "the number of alternatives")
        nodes = []
        for child in tree.children:
            if not isinstance(child, str):
                nodes.append((yield self._node(child, module, scope)))
        if tree.data in ("expr", "maybe"):
            return builder.repeat(nodes[0], *repeat_counts(tree, module, builder))
        return builder.sequence(nodes) if tree.data == "expansion" else builder.choice(nodes)

    def _lookup(self, name: Token, module: Module, scope: Scope) -> Argument:
        return scope.get(str(name)) or module.definitions[str(name)]

    def _call(self, name: Token, arguments: tuple[Argument, ...], module: Module, scope: Scope) -> Node:
        target = self._lookup(name, module, scope)
        expected = 0 if isinstance(target, Node) else len(target.parameters)
        if len(arguments) != expected:
            cause = f"'{shorten(name)}' takes {expected} template arguments, not {len(arguments)}"
            raise module.error(name, cause, "pass one for each parameter, in braces")
        return target if isinstance(target, Node) else self._instance(target, arguments)

    def _token(self, tree: Tree, module: Module) -> Node:
        """A terminal where a rule uses it: a rule of its own, so that an error can name it."""
        label = "..".join(tree.children)
        key = module.terminal(label) if tree.data == "terminal" else label
        if key not in self._tokens:
            source, offset = _defined_at(tree, module)
            if isinstance(key, Definition):
                piece = trampoline(self._terminals.named(key))
            else:
                piece = self._terminals.literal(tree, module)
            body = self._use(label, piece, source, offset)
            self._tokens[key] = self._spaced(
                Rule(label, source, offset, body), isinstance(key, Definition) or body.wide
            )
        return self._tokens[key]

    def _use(self, label: str, piece: Piece, source: Source, offset: int) -> Node:
        node = self._terminals.node(piece, source, offset)
        if isinstance(piece, Pattern):
            self.patterns.setdefault(label, (piece, node))
        return node

    def _ignored_regex(self, tree: Tree) -> rx.Regex:
        module = self._module
        while tree.data in ("value", "expansion", "expansions") and len(tree.children) == 1:
            tree = tree.children[0]
        source, offset = _defined_at(tree, module)
        label = (
            str(tree.children[0]) if tree.data in ("terminal", "literal") else f"%ignore {first_token(tree)}"
        )
        regex = self._regex(self._use(label, trampoline(self._terminals.piece(tree, module)), source, offset))
        if regex is None:
            raise source.error(
                offset, "only a regular part can be ignored", "pass a str, ma.regex or ma.choice"
            )
        return regex

    def _regex(self, node: Node) -> rx.Regex | None:
        if any(item.kind is Kind.EMBEDDED for item in postorder([node], lambda item: item.children)):
            return None
        return as_regex(node, self._regexes)

    def _spaced(self, rule: Rule, is_named: bool) -> Node:
        """A terminal or a part, with room for the gap that `_add_gaps` gives it."""
        body = body_of(rule)
        if self._ignored and body not in (self._builder.empty, self._builder.nothing):
            self._unspaced.append(rule)
        elif not is_named:
            return body
        return self._builder.ref(rule)

    def _add_gaps(self, start: Node) -> Node:
        builder, ignored = self._builder, self._ignored
        bodies = dict.fromkeys(map(body_of, self._unspaced))
        builder.budget.spend(len(ignored) * len(bodies))
        starts = [self._regex(body) or self._regex((*body.children, body)[0]) for body in bodies]
        if ignored.is_shared_by(starts):
            # It goes after each terminal. Before each, one blank would begin every one that can come.
            shared = builder.embedded(ir.Terminal(ignored.before(None)))
            before, at_end = ignored.rest_before, ignored.rest_at_end()
        else:
            shared, before, at_end = builder.empty, ignored.before, ignored.at_end()
        spaced = {body: builder.sequence((self._after_gap(body, before), shared)) for body in bodies}
        for rule in self._unspaced:
            rule.body = spaced[body_of(rule)]
        return builder.sequence((shared, start, builder.regex(at_end)))

    def _after_gap(self, node: Node, gap_before: Callable[[rx.Regex | None], rx.Regex]) -> Node:
        builder, regex = self._builder, self._regex(node)
        gap = gap_before(regex)
        head, *rest = node.children if node.kind is Kind.SEQUENCE else (node,)
        if gap is rx.EMPTY:
            return node
        if rest and head.kind in (Kind.TEXT, Kind.CHARS):
            return builder.sequence((self._after_gap(head, gap_before), *rest))
        if regex is None or (any(map(is_long_run, (head, *rest))) and builder.regex(gap).liftable):
            return builder.sequence((builder.regex(gap), node))
        return builder.prefixed(gap, regex)


def _defined_at(tree: Tree, module: Module) -> tuple[Source, int]:
    """Where a terminal is defined."""
    if tree.data == "terminal":
        definition = module.terminal(tree.children[0])
        return definition.source, definition.offset
    return module.source, getattr(first_token(tree), "start_pos", 0)
