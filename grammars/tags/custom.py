"""A custom tool's call: a function's, with one string argument whose text is held to a grammar."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

from .. import ir
from ..errors import GrammarError
from ..grammar import Grammar
from ..ir import markers, rx
from ..ir.walks import postorder
from ..schema import LAYOUTS
from .styles import Style

INPUT = "input"
PLACEHOLDER = "0PLACEHOLDER0"

_ESCAPED = {code: json.dumps(chr(code))[1:-1] for code in (*range(32), ord('"'), ord("\\"))}
_UNESCAPED = ((32, 33), (35, 91), (93, rx.MAX_CHAR))


class Framing:
    """`example` is the arguments in `style`, with `PLACEHOLDER` for the input."""

    def __init__(self, grammar: Grammar, style: Style | None, example: str, avoid: list[str]) -> None:
        self._style = style
        layout, clear = LAYOUTS["flexible"], markers.avoiding(avoid)
        if style is None:
            text = _mapped(grammar.root, lambda regex: _in_json(rx.intersection(regex, clear)))
            key, quote = ir.literal(f'"{INPUT}"'), ir.literal('"')
            parts = (
                layout.open_object,
                key,
                layout.colon,
                quote,
                text,
                quote,
                layout.gap,
                layout.close_object,
            )
        else:
            before, _, after = example.partition(PLACEHOLDER)
            line = "\n" * style.own_lines
            self._before, self._after = before + line, line + after
            text = _mapped(grammar.root, lambda regex: rx.intersection(regex, clear))
            gap = layout.gap if style.open else ir.EMPTY
            parts = (gap, markers.marker(self._before), text, markers.marker(self._after), gap)  # type: ignore[assignment]
        self.root = ir.sequence(*parts)

    def read(self, text: str) -> dict[str, str]:
        if self._style is None:
            return dict(json.loads(text))
        return {INPUT: text.strip(" \t\r\n").removeprefix(self._before).removesuffix(self._after)}


def _mapped(root: ir.Expr, change: Callable[[rx.Regex], rx.Regex]) -> ir.Expr:
    """A copy of a grammar of plain text, with `change` made to each of its terminals."""
    copies: dict[ir.Expr, ir.Rule] = {}
    order: list[ir.Expr] = []

    def copy(node: ir.Expr) -> ir.Expr:
        if node not in copies:
            copies[node] = ir.Rule(INPUT)
            order.append(node)
        return copies[node]

    start = copy(root)
    for node in order:
        body: ir.Expr
        match node:
            case ir.Words(words) if all(map(ir.is_text, words)):
                body = ir.Terminal(change(rx.words(word.decode() for word in words)))
            case ir.Terminal(regex, ir.Spelling.TEXT, low, high):
                counted = rx.Repeat(rx.ANY_CHAR, low, high) if low or high is not None else rx.ANYTHING
                body = ir.Terminal(change(rx.intersection(regex, counted)))
            case ir.Sequence(parts):
                body = ir.Sequence(tuple(map(copy, parts)))
            case ir.Choice(arms):
                body = ir.Choice(tuple(map(copy, arms)))
            case ir.Repeat():
                body = replace(node, body=copy(node.body))
            case ir.Rule():
                body = copy(node.body)
            case _:
                cause = (
                    "a custom tool cannot have special tokens, or %json with objects, strings or uniqueItems"
                )
                raise GrammarError(cause, fix="write those parts as rules and terminals")
        copies[node].body = body
    return start


def _in_json(root: rx.Regex) -> rx.Regex:
    """The texts of `root` as `json.dumps` writes them between quotes.

    No escape begins another, so escaping commutes with every operator, once a complement is held to
    well-formed texts.
    """
    done: dict[rx.Regex, rx.Regex] = {}
    anything = rx.Repeat(_escaped_chars(rx.ANY_CHAR), 0, None)
    for regex in postorder([root], rx.operands):
        inner = tuple(done[operand] for operand in rx.operands(regex))
        match regex:
            case rx.Chars():
                done[regex] = _escaped_chars(regex)
            case rx.Text(text):
                done[regex] = rx.Text(text.translate(_ESCAPED))
            case rx.Concat() | rx.Union() | rx.Intersection():
                done[regex] = type(regex)(inner)
            case rx.Repeat():
                done[regex] = replace(regex, body=inner[0])
            case rx.Shortest() | rx.Ahead():
                done[regex] = type(regex)(inner[0])
            case rx.Complement():
                done[regex] = rx.intersection(anything, rx.Complement(inner[0]))
            case _:
                raise GrammarError("this terminal cannot be written inside a string", fix="use a regex")
    return done[root]


def _escaped_chars(chars: rx.Chars) -> rx.Regex:
    plain = [(max(a, c), min(b, d)) for a, b in chars.ranges for c, d in _UNESCAPED if a <= d and c <= b]
    escapes = [text for code, text in _ESCAPED.items() if any(a <= code <= b for a, b in chars.ranges)]
    return rx.union(*[rx.Chars(tuple(plain))] * bool(plain), *map(rx.Text, escapes))
