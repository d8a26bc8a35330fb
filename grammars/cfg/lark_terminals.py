"""Lark's terminals. Each is joined into one Python pattern, as Lark joins it, before it is read.

Its pieces mean nothing apart: in `ESCAPED_STRING`, one piece looks behind into another and a third ends both.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

from .. import ir
from ..errors import GrammarError
from ..grammar import Grammar
from ..ir import rx
from ..ir.walks import Steps
from ..regex import parse_terminal
from .lark_reader import Definition, Module, Token, Tree, literal_pattern
from .nodes import MAX_WEIGHT, Builder, Node
from .source import Source, shorten

# Comments may hold any syntax, and a flag for the whole pattern cannot be cut off: those are `unclear`.
_SYNTAX = re.compile(
    r"""\\. | \[\^?\]?(?:\\.|[^]\\])*\]
    | (?P<unclear>\(\?(?:\#|[a-z]*x|[a-z]+\))) | (?P<open>\() | (?P<close>\)) | (?P<bar>\|)""",
    re.VERBOSE | re.DOTALL,
)
_GROUP = re.compile(r"\((?:\?[a-z-]*:|(?!\?))")


@dataclass(frozen=True, slots=True)
class Pattern:
    """Alternatives in Python's syntax. They are read apart, so a lazy one does not cut the others short."""

    arms: tuple[str, ...]
    literal: str | None = None  # its only text, where that is known

    def __str__(self) -> str:
        return self.arms[0] if len(self.arms) == 1 else f"(?:{'|'.join(self.arms)})"


Piece: TypeAlias = Pattern | Node
"""A node where the caller's own grammar is part of the terminal."""


def repeat_counts(tree: Tree, module: Module, builder: Builder) -> tuple[int, int | None]:
    """The bounds of `[x]`, `x?`, `x*`, `x+`, `x~3`, `x~3..5`, `x{3,5}` or `x{3,}`."""
    operator, *numbers = tree.children[1:] or ["?"]
    if not numbers:
        return {"?": (0, 1), "*": (0, None), "+": (1, None)}[str(operator)]
    if any(number.startswith("-") for number in numbers):
        raise module.error(operator, "a count cannot be negative", "count from 0")
    counts = [module.source.count(number.start_pos, number, builder.budget.limits) for number in numbers]
    if counts[-1] < counts[0]:
        raise module.error(operator, f"the count runs from {counts[0]} down to {counts[-1]}", "swap the two")
    return counts[0], None if operator == "{" and len(counts) == 1 else counts[-1]


def first_token(tree: Tree) -> Token | None:
    stack = [tree]
    while stack:
        if isinstance(item := stack.pop(), str):
            return item
        stack += reversed(item.children)
    return None


def unfilled(definition: Definition) -> GrammarError:
    name = shorten(definition.name)
    if "INDENT" in name or "DEDENT" in name:
        cause = f"'{name}' comes from an indentation post-lexer, which cannot be enforced"
        return definition.source.error(definition.offset, cause, "mark blocks with brackets or keywords")
    cause = f"'{name}' is declared but not defined, and a post-lexer cannot be enforced"
    return definition.source.error(definition.offset, cause, f"define it, or pass {name}=...")


class Terminals:
    def __init__(self, builder: Builder, parts: Mapping[Definition, Grammar | str]) -> None:
        self._builder = builder
        self._parts = parts
        self._pieces: dict[Definition, Piece | None] = {}
        self._regexes: dict[str, rx.Regex] = {}

    def named(self, definition: Definition) -> Steps[Piece]:
        if definition in self._pieces:
            if (piece := self._pieces[definition]) is None:
                cause = f"terminal '{shorten(definition.name)}' contains itself"
                raise definition.source.error(definition.offset, cause, "make it a rule, in lower case")
            return piece
        self._pieces[definition] = None
        pieces: list[Piece] = []
        if definition in self._parts:
            pieces.append(self.part(self._parts[definition]))
        elif not definition.bodies:
            raise unfilled(definition)
        else:
            for tree, module in definition.bodies:
                pieces.append((yield self.piece(tree, module)))
        piece = self._pieces[definition] = self._choice(pieces, definition.source, definition.offset)
        return piece

    def piece(self, tree: Tree, module: Module) -> Steps[Piece]:
        while tree.data in ("value", "expansion", "expansions") and len(tree.children) == 1:
            tree = tree.children[0]
        if tree.data in ("literal", "range"):
            return self.literal(tree, module)
        if tree.data == "terminal":
            named: Piece = yield self.named(module.definitions[str(tree.children[0])])
            return named
        if tree.data in ("alias", "nonterminal", "template_usage"):
            name = first_token(tree.children[-1] if tree.data == "alias" else tree)
            fix = "use a terminal, in upper case, or make this one a rule"
            raise module.error(name, f"a terminal cannot contain the rule '{shorten(str(name))}'", fix)
        pieces = []
        for child in tree.children:
            if not isinstance(child, str):
                pieces.append((yield self.piece(child, module)))
        offset = 0 if _all_patterns(pieces) else getattr(first_token(tree), "start_pos", 0)
        if tree.data == "expansions":
            return self._choice(pieces, module.source, offset)
        if tree.data == "expansion":
            if _all_patterns(pieces):
                self._charge(pieces)
                return Pattern(("".join(map(str, pieces)),))
            return self._builder.sequence([self.node(piece, module.source, offset) for piece in pieces])
        low, high = repeat_counts(tree, module, self._builder)
        if isinstance(pieces[0], Node):
            return self._builder.repeat(pieces[0], low, high)
        self._charge(pieces)
        return Pattern((f"(?:{pieces[0]}){{{low},{'' if high is None else high}}}",))

    def literal(self, tree: Tree, module: Module) -> Pattern:
        """A string, a regex or a range."""
        first, *rest = [self._read_literal(token, module) for token in tree.children]
        if not rest:
            plain = first.type == "str" and not first.flags
            return Pattern((first.to_regexp(),), first.value if plain else None)
        low, high = first.value, rest[0].value
        if len(low) != 1 or len(high) != 1 or low > high:
            raise module.error(
                tree.children[0], "malformed range", 'write single characters in order: "a".."z"'
            )
        return Pattern((f"[{re.escape(low)}-{re.escape(high)}]",))

    def _read_literal(self, token: Token, module: Module) -> Any:
        return literal_pattern(token, module)

    def part(self, part: Grammar | str) -> Node:
        """What the caller passed for a name. It is never read as grammar or as a pattern."""
        builder = self._builder
        match part if isinstance(part, str) else part.root:
            case str(text):
                return builder.text(text)
            case ir.Words(words) if len(words) < MAX_WEIGHT and all(map(ir.is_text, words)):
                return builder.choice([builder.text(word.decode()) for word in words])
            case ir.Terminal(regex, ir.Spelling.TEXT, 0, None, None):
                return builder.regex(regex)
            case ir.Terminal(rx.Repeat(rx.Chars(ranges), 0, None), ir.Spelling.TEXT, low, high, None):
                return builder.repeat(builder.chars(ranges), low, high)
            case root:
                return builder.embedded(root)

    def node(self, piece: Piece, source: Source, offset: int) -> Node:
        if isinstance(piece, Node):
            return piece
        if piece.literal is not None:
            return self._builder.text(piece.literal)
        try:
            self._builder.budget.spend(len(piece.arms) // 2)
            return self._builder.choice([self._builder.regex(self._regex(arm)) for arm in piece.arms])
        except GrammarError as error:
            raise source.locate(offset, error) from None

    def _regex(self, pattern: str) -> rx.Regex:
        if pattern not in self._regexes:
            self._builder.budget.spend(1 + len(pattern) // 4)
            regex = parse_terminal(pattern, re.UNICODE, self._builder.budget.limits)
            if isinstance(regex, rx.Shortest) and len(arms := _alternatives(pattern)) > 1:
                self._builder.budget.spend(sum(map(len, arms)) // 4)
                regex = rx.union(
                    *[parse_terminal(arm, re.UNICODE, self._builder.budget.limits) for arm in arms]
                )
            self._regexes[pattern] = regex
        return self._regexes[pattern]

    def _choice(self, pieces: list[Piece], source: Source, offset: int) -> Piece:
        if len(pieces) == 1:
            return pieces[0]
        if _all_patterns(pieces):
            self._charge(pieces)
            return Pattern(tuple(dict.fromkeys(a for p in pieces if isinstance(p, Pattern) for a in p.arms)))
        return self._builder.choice([self.node(piece, source, offset) for piece in pieces])

    def _charge(self, pieces: Sequence[Piece]) -> None:
        """Pay for a pattern before it is made: references that double would fill the memory."""
        for piece in pieces:
            if isinstance(piece, Pattern):
                self._builder.budget.spend((len(piece.arms) * 8 + sum(map(len, piece.arms))) // 64)


def _alternatives(pattern: str) -> list[str]:
    """The arms of a well-formed pattern's outermost `|`, each inside the groups that hold all of it."""
    marks = [found for found in _SYNTAX.finditer(pattern) if found.lastgroup]
    if any(mark.lastgroup == "unclear" for mark in marks):
        return [pattern]
    closers: dict[int, int] = {}
    opened: list[int] = []
    bars: list[tuple[int, int]] = []  # the offset of each, and its depth
    for mark in marks:
        if mark.lastgroup == "bar":
            bars.append((mark.start(), len(opened)))
        elif mark.lastgroup == "open":
            opened.append(mark.start())
        else:
            closers[opened.pop()] = mark.end()
    start, end, depth = 0, len(pattern), 0
    while (group := _GROUP.match(pattern, start)) and closers[start] == end:
        start, end, depth = group.end(), end - 1, depth + 1
    cuts = [start - 1, *[offset for offset, level in bars if level == depth], end]
    return [pattern[:start] + pattern[left + 1 : right] + pattern[end:] for left, right in pairwise(cuts)]


def _all_patterns(pieces: Sequence[Piece]) -> bool:
    return all(isinstance(piece, Pattern) for piece in pieces)
