"""A schema's JSON texts, rewritten in a family's style or with strings kept clear of some markers.

It rewrites the IR that the schema lowers to, leaf by leaf, so every keyword that holds in JSON holds here.
A value is spelled by where it stands, and each node is copied once for each such role.
"""

from __future__ import annotations

import enum
import json
from dataclasses import replace

from .. import ir
from ..ir import markers, rx
from ..schema import Context, Layout
from .elements import Elements
from .styles import GEMMA, MINIMAX_M3, Style

_LETTERS = ((65, 90), (95, 95), (97, 122))
_IDENTIFIER = rx.concat(rx.Chars(_LETTERS), rx.Repeat(rx.Chars((*_LETTERS, (48, 57))), 0, None))
_PLAIN_KEY = rx.intersection(markers.avoiding(list('<>"&:,{}[]/ \t\r\n')), rx.Complement(rx.EMPTY))
_NEEDS_NO_ESCAPE = rx.Repeat(rx.Chars(((32, 33), (35, 91), (93, rx.MAX_CHAR))), 0, None)
_KINDS = {"t": "boolean", "f": "boolean", "n": "null", '"': "string"}


class _Role(enum.Enum):
    TOP = enum.auto()  # the arguments as a whole
    MEMBER = enum.auto()  # an element under a key
    ITEM = enum.auto()  # an element in a list
    JSON = enum.auto()  # among brackets and commas


class Restyling:
    def __init__(
        self, layout: Layout, style: Style | None, space: ir.Expr, excludes: tuple[str, ...], context: Context
    ) -> None:
        self._layout = layout
        self._style = style
        self._space = space
        self._excludes = excludes
        self._context = context
        self._elements = Elements(style or GEMMA, space, excludes)
        self._copies: dict[tuple[ir.Expr, _Role], ir.Rule] = {}
        self._waiting: list[tuple[ir.Expr, _Role]] = []
        # Where an escape such as \n could help to spell an excluded string, there are to be no escapes.
        self._no_escapes = any(
            "\\" in text or text[0] in '"/bfnrtu0123456789abcdefABCDEF' for text in excludes
        )

    def rewrite(self, root: ir.Expr) -> ir.Expr:
        copy = self._copy(root, _Role.JSON if self._style in (None, GEMMA) else _Role.TOP)
        while self._waiting:
            self._context.spend()
            key = self._waiting.pop()
            self._copies[key].body = self._rewritten(*key)
        return copy

    def _copy(self, node: ir.Expr, role: _Role) -> ir.Expr:
        layout = self._layout
        if node is ir.EMPTY or node is ir.NOTHING:
            return node
        if role is _Role.ITEM and node in (layout.comma, layout.gap, layout.close_array):
            return self._space if node is layout.comma and self._style is MINIMAX_M3 else ir.EMPTY
        if node is layout.gap:
            return self._space
        if (node, role) not in self._copies:
            self._copies[node, role] = ir.Rule(role.name)
            self._waiting.append((node, role))
            self._context.sources[self._copies[node, role]] = self._context.sources.get(node)
        return self._copies[node, role]

    def _rewritten(self, node: ir.Expr, role: _Role) -> ir.Expr:
        openers = (self._layout.open_array, self._layout.open_object)
        match node:
            case ir.Unique():
                return node
            case ir.Sequence((ir.Sequence((ir.Unique(is_comma=False), _)), *_)) if role is _Role.MEMBER:
                return self._elements.value("array", self._copy(node, _Role.JSON))
            case ir.Sequence((ir.Sequence((ir.Unique(), _)), *_)) if role is _Role.TOP:
                return ir.NOTHING
            case ir.Rule(_, body):
                return self._copy(body, role)
            case ir.Choice(arms):
                return ir.choice(*[self._copy(arm, role) for arm in arms])
            case ir.Repeat(body, low, high):
                return ir.Repeat(self._copy(body, role), low, high)
            case ir.Sequence(parts) if role is _Role.JSON or parts[0] not in openers:
                return ir.sequence(*[self._copy(part, role) for part in parts])
            case ir.Frame() if node.close is self._layout.close_array:
                return self._distinct_items(node, role)
            case _ if role is _Role.JSON:
                return self._json(node)
            case ir.Sequence((_, ir.Frame() as frame)) if role is _Role.TOP:
                return self._members(frame) if frame.close is self._layout.close_object else ir.NOTHING
            case _ if role is _Role.TOP:
                return ir.NOTHING
            case _:
                value = self._element(node)
                return self._elements.item(value) if role is _Role.ITEM else value

    def _element(self, node: ir.Expr) -> ir.Expr:
        elements = self._elements
        match node:
            case ir.Words(words):
                by_kind: dict[str, list[bytes]] = {}
                for word in words:
                    spellings = by_kind.setdefault(_KINDS.get(chr(word[0]), "number"), [])
                    synonym = elements.style.synonyms.get(word.decode())
                    spellings += [word, synonym.encode()] if synonym else [word]
                strings = elements.words(_texts(by_kind.pop("string", [])))
                return ir.choice(
                    strings, *[elements.value(k, ir.Words(tuple(v))) for k, v in by_kind.items()]
                )
            case ir.Terminal(_, ir.Spelling.TEXT):
                return elements.value("number", node)
            case ir.Terminal():
                return elements.string(node)
            case ir.Sequence((opener, *_)) if not elements.style.nested:
                kind = "array" if opener is self._layout.open_array else "object"
                return elements.value(kind, self._copy(node, _Role.JSON))
            case ir.Sequence((opener, ir.Frame() as frame)) if opener is self._layout.open_object:
                return elements.value("object", self._members(frame))
            case ir.Sequence((_, *parts)):
                return elements.value("array", ir.sequence(*[self._copy(part, _Role.ITEM) for part in parts]))
        raise AssertionError(f"not a JSON value: {node!r}")

    def _members(self, frame: ir.Frame) -> ir.Expr:
        none_required = not frame.low and not any(required for _, required, _ in frame.fields)
        may_be_empty = none_required and _holds_when_empty(frame.condition)
        return self._elements.members(self._with_bare_keys(frame, _Role.MEMBER), may_be_empty)

    def _with_bare_keys(self, frame: ir.Frame, role: _Role) -> ir.Frame:
        """A member that the style cannot spell keeps its number, for the condition, and loses its values."""
        elements, style = self._elements, self._elements.style
        banned = [*elements.avoid, style.key_end, *("{}[],") * (style is GEMMA)]
        fields = []
        for quoted, required, values in frame.fields:
            key = style.escape("".join(_texts([quoted])))
            spelled = key and key == key.strip() and key[0] != "/" and not any(text in key for text in banned)
            copies = [
                elements.named(key, self._copy(value, role)) if spelled else ir.NOTHING for value in values
            ]
            fields.append(
                (key.encode() if spelled else style.key_end.encode() + quoted, required, tuple(copies))
            )
        extras = []
        for terminal, value in frame.extras:
            shape = _IDENTIFIER if terminal.regex is rx.ANYTHING else _PLAIN_KEY
            keys = ir.Terminal(rx.intersection(terminal.regex, shape, markers.avoiding(self._excludes)))
            extras.append((keys, ir.NOTHING if style is MINIMAX_M3 else self._copy(value, role)))
        return replace(frame, fields=tuple(fields), extras=tuple(extras))

    def _json(self, node: ir.Expr) -> ir.Expr:
        gemma, quote = self._style is GEMMA, markers.marker(GEMMA.close)
        match node:
            case ir.Words(words) if gemma:
                others = tuple(word for word in words if not word.startswith(b'"'))
                strings = self._elements.words(_texts([word for word in words if word.startswith(b'"')]))
                return ir.choice(ir.Words(others) if others else ir.NOTHING, ir.sequence(quote, strings))
            case ir.Words(words):
                kept = tuple(filter(self._is_clear, words))
                return ir.Words(kept) if kept else ir.NOTHING
            case ir.Terminal(_, spelling) if gemma and spelling is not ir.Spelling.TEXT:
                return ir.sequence(quote, self._elements.string(node))
            case ir.Terminal():
                return self._cleared(node)
            case ir.Frame():
                return self._punctuated(
                    self._with_bare_keys(node, _Role.JSON) if gemma else self._quoted(node)
                )
        raise AssertionError(f"not a part of JSON: {node!r}")

    def _is_clear(self, word: bytes) -> bool:
        return not word.startswith(b'"') or not any(text.encode() in word[1:-1] for text in self._excludes)

    def _cleared(self, terminal: ir.Terminal) -> ir.Terminal:
        if terminal.spelling is ir.Spelling.TEXT or not self._excludes:
            return terminal
        regex, spelling = rx.intersection(terminal.regex, markers.avoiding(self._excludes)), terminal.spelling
        if self._no_escapes:
            regex, spelling = rx.intersection(regex, _NEEDS_NO_ESCAPE), ir.Spelling.JSON_PLAIN
        return ir.Terminal(regex, spelling, terminal.min_chars, terminal.max_chars)

    def _quoted(self, frame: ir.Frame) -> ir.Frame:
        fields = tuple(
            (
                key,
                required,
                tuple(self._copy(v, _Role.JSON) if self._is_clear(key) else ir.NOTHING for v in values),
            )
            for key, required, values in frame.fields
        )
        extras = tuple((self._cleared(keys), self._copy(value, _Role.JSON)) for keys, value in frame.extras)
        return replace(frame, fields=fields, extras=extras)

    def _punctuated(self, frame: ir.Frame) -> ir.Frame:
        colon, comma = self._copy(frame.colon, _Role.JSON), self._copy(frame.comma, _Role.JSON)
        return replace(frame, colon=colon, comma=comma, gap=self._space)

    def _distinct_items(self, frame: ir.Frame, role: _Role) -> ir.Expr:
        """An array under `uniqueItems`, whose items are a frame's keys."""
        layout = self._layout
        words = tuple(word for word, _, _ in frame.fields)
        kinds = [terminal for terminal, _ in frame.extras]
        strings = any(word.startswith(b'"') for word in words) or any(kind.spelling for kind in kinds)
        if role is _Role.JSON and not (self._style is GEMMA and strings):
            return self._punctuated(self._quoted(frame))
        self._context.give_up("", "uniqueItems cannot be enforced in this style", "remove it")
        item = ir.choice(ir.Words(words) if words else ir.NOTHING, *kinds)
        return self._copy(
            ir.sequence(layout.items(item, frame.low, frame.high, first=True), frame.close), role
        )


def _texts(words: list[bytes]) -> list[str]:
    """The strings that JSON words stand for, less any that only an escape can spell."""
    texts = (json.loads(word) for word in words)
    return [text for text in texts if text.encode(errors="ignore").decode() == text]


def _holds_when_empty(condition: ir.Condition) -> bool:
    truths: list[bool] = []
    for operator, *operands in condition:
        given = [] if operator == ir.HAS else [truths[operand] for operand in operands]
        truths.append(
            all(given) if operator == ir.ALL else not given[0] if operator == ir.NOT else any(given)
        )
    return not truths or truths[-1]
