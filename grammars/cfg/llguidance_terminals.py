"""Terminals in llguidance's dialect: JSON's strings, Rust's regexes, `&`, `~` and `%regex`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..errors import GrammarError
from ..grammar import Grammar
from ..ir import rx
from ..ir.walks import Steps, postorder
from .facts import facts_of
from .lark_reader import Definition, Module, Token, Tree
from .lark_terminals import Pattern, Piece, Terminals, first_token
from .lifting import as_regex
from .llguidance_lexer import Word
from .llguidance_parser import Branch
from .llguidance_parts import substring
from .llguidance_regex import respelled
from .nodes import Builder, Kind, Node
from .source import SURROGATE, shorten


def innermost(tree: Tree) -> Tree:
    while tree.data in ("value", "expansion", "expansions") and len(tree.children) == 1:
        tree = tree.children[0]
    return tree


class DialectTerminals(Terminals):
    def __init__(self, builder: Builder, parts: Mapping[Definition, Grammar | str]) -> None:
        super().__init__(builder, parts)
        self._made: dict[Node, rx.Regex] = {}

    def piece(self, tree: Tree, module: Module) -> Steps[Piece]:
        tree = innermost(tree)
        if tree.data in ("and", "not"):
            mark, *operands = tree.children
            regexes = []
            for operand in operands:
                regexes.append(self.regex((yield self.piece(operand, module)), mark, module))
            regex = rx.Complement(regexes[0]) if tree.data == "not" else rx.intersection(*regexes)
            return self.whole(regex, mark, module)
        if tree.data == "part" and tree.children[0].type == "%regex":
            try:
                return self._builder.regex(substring(tree.children[0].value, self._builder.budget))
            except GrammarError as error:
                raise module.source.locate(tree.children[0].start_pos, error) from None
        if tree.data in ("part", "call", "condition"):
            first = first_token(tree)
            cause = f"a terminal cannot contain {shorten(str(first))}"
            raise module.error(
                first, cause, "put it in a rule, in lower case and without lazy, stop or suffix"
            )
        piece: Piece = yield super().piece(tree, module)
        if tree.data == "terminal" and isinstance(tree, Branch):
            definition = module.definitions[str(tree.children[0])]
            if definition.source is not module.source:  # it is Lark's, and a lazy end in it must stay its own
                return self.node(piece, definition.source, definition.offset)
        return piece

    def regex(self, piece: Piece, at: Token, module: Module) -> rx.Regex:
        """`piece`, as an operand of what stands `at` this word."""
        node = self.node(piece, module.source, at.start_pos)
        for item in postorder([node], lambda item: () if item in self._made else item.children):
            if item.kind is Kind.EMBEDDED:
                cause = f"only a regular part can stand under {shorten(at)}"
                raise module.error(at, cause, "pass a str, ma.regex or ma.choice")
            if item.kind is Kind.REGEX and item is not node and facts_of(item.value).looks_ahead:
                cause = f"under {shorten(at)}, a lookahead cannot be enforced in one piece among several"
                raise module.error(at, cause, "write the pieces as one regex")
        return as_regex(node, self._made)

    def whole(self, regex: rx.Regex, at: Token, module: Module) -> Node:
        try:
            self._builder.budget.spend(20 + facts_of(regex).weight // 4)
            return self._builder.regex(regex)
        except GrammarError as error:
            raise module.source.locate(at.start_pos, error) from None

    def literal(self, tree: Tree, module: Module) -> Pattern:
        first = tree.children[0]
        if not isinstance(first, Word) or first.type != "regex":
            return super().literal(tree, module)
        pattern, _, flags = first[1:].rpartition("/")
        try:
            if "l" in flags:
                raise GrammarError("the flag l makes a regex depend on the locale", fix="remove it")
            return Pattern((respelled(pattern, flags, self._builder.budget),))
        except GrammarError as error:
            raise module.source.locate(first.start_pos, error) from None

    def _read_literal(self, token: Token, module: Module) -> Any:
        from lark.lexer import PatternStr
        from lark.lexer import Token as LarkToken

        if not isinstance(token, Word):
            return super()._read_literal(token, module)
        try:
            text = json.loads(token.removesuffix("i"), strict=False)
        except json.JSONDecodeError:  # it has an escape that only Lark knows, such as \x41
            return super()._read_literal(LarkToken("STRING", str(token), token.start_pos), module)
        if SURROGATE.search(text):
            raise module.error(token, "a lone surrogate is not a character", "write both halves of the pair")
        return PatternStr(text, "i" if token.endswith("i") else "")
