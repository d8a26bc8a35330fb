"""Arguments in a family's style, rewritten as JSON.

Several styles do not say whether `12` is a number or a string. The schema does: the JSON is written under
its own matcher, and each value takes the first reading that the matcher allows.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

from ..grammar import Grammar
from ..runtime.matcher import Matcher
from .styles import GEMMA, MINIMAX_M3, MINIMAX_SPACE, Style

_SPACE = re.compile(r"[ \t\r\n]*")
_BLANKS = " \t\r\n"
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
_SCALAR = re.compile(r"true|false|null|-?\d[\d.eE+-]*")
_GAPS = re.compile(r'("(?:[^"\\]|\\.)*")|[ \t\r\n]+')
_MAX_RETRIES = 10_000


@dataclass(slots=True)
class _Element:
    key: str | None
    kinds: frozenset[str] | None = None  # the JSON types that its label leaves; None without a label
    text: str = ""
    children: list[_Element] = field(default_factory=list)

    def may_be(self, *kinds: str) -> bool:
        return self.kinds is None or not self.kinds.isdisjoint(kinds)


def to_json(text: str, style: Style, schema: Grammar, *, is_type: bool) -> str:
    """`text` is in the style's language, and `schema` is the same schema or type as JSON."""
    if style is GEMMA:
        return _gemma(text)
    root = _minimax_elements(text) if style is MINIMAX_M3 else _elements(text, style)
    return _write(root, style, schema, is_type)


def _gemma(text: str) -> str:
    pieces = text.split(GEMMA.close)
    pieces[1::2] = map(_string, pieces[1::2])
    bare_key = re.compile(r"(?<=[{,])[ \t\r\n]*([^:{}\[\],]+?)[ \t\r\n]*:")
    pieces[::2] = (bare_key.sub(lambda key: _string(key[1]) + ":", piece) for piece in pieces[::2])
    return "".join(pieces)


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _elements(text: str, style: Style) -> _Element:
    labels: dict[str, set[str]] = {}
    for kind, spellings in style.labels.items():
        for label in spellings:
            labels.setdefault(label, set()).add(kind)
    keyed = f"{re.escape(style.open)}(.*?){re.escape(style.key_end)}"
    head = re.compile(
        f"(?:{keyed}|{re.escape(style.item_open) or '(?!)'})({'|'.join(map(re.escape, labels))})"
        + (f"{_SPACE.pattern}{re.escape(style.value_open)}" if style.value_open else ""),
        re.DOTALL,
    )
    path = [_Element("", frozenset(["object"]))]
    offset = 0
    while (offset := _skip_space(text, offset)) < len(text):
        if len(path) > 1 and text.startswith(style.close, offset):
            path.pop()
            offset += len(style.close)
            continue
        found = head.match(text, offset)
        if found is None:
            raise ValueError(f"expected an argument at {text[offset : offset + 40]!r}")
        key = None if found[1] is None else style.unescape(found[1])
        element = _Element(key, frozenset(labels[found[2]]) if labels else None)
        path[-1].children.append(element)
        offset = found.end()
        if style.nested and element.may_be("array", "object"):
            path.append(element)
        else:
            end = _value_end(text, offset, style.close, element)
            element.text, offset = text[offset:end], end + len(style.close)
    return path[0]


def _skip_space(text: str, offset: int) -> int:
    found = _SPACE.match(text, offset)
    return found.end() if found else offset


def _value_end(text: str, start: int, close: str, element: _Element) -> int:
    first = _skip_space(text, start)
    if element.may_be("array", "object") and text.startswith(
        ("[", "{"), first
    ):  # its strings may hold `close`
        try:
            end = _skip_space(text, _JSON.raw_decode(text, first)[1])
        except (ValueError, RecursionError):
            end = -1
        if end >= 0 and text.startswith(close, end):
            return end
    return text.index(close, start)


def _minimax_elements(text: str) -> _Element:
    path = [_Element("")]
    path[0].text, *pieces = text.split(MINIMAX_SPACE)
    for piece in pieces:
        name, _, after = piece[1:].partition(">")
        if name.startswith("/"):
            path.pop()
        else:
            path[-1].children.append(_Element(name, text=after))
            path.append(path[-1].children[-1])
    return path[0]


_Work: TypeAlias = "tuple[str | _Element, _Work] | None"  # what is still to write


def _readings(element: _Element, style: Style) -> Iterator[list[str | _Element]]:
    text, bare, children = element.text, element.text.strip(_BLANKS), element.children
    if not children:
        if _SCALAR.fullmatch(bare) and element.may_be("number", "boolean", "null"):
            yield [bare]
        for word, synonym in style.synonyms.items():
            if synonym == bare:
                yield [word]
        if bare.startswith(("[", "{")) and not style.nested and element.may_be("array", "object"):
            yield [_GAPS.sub(lambda found: found[1] or "", bare)]
        if element.may_be("string"):
            inner = text.removeprefix("\n").removesuffix("\n") if style.own_lines else text
            for reading in dict.fromkeys([inner, text, bare]):
                yield [_string(reading)]
        if bare or not (style.nested or element.kinds == frozenset(["object"])):
            return
    if element.may_be("array") and all(child.key in (None, "item") for child in children):
        items = [piece for child in children for piece in (",", child)]
        yield ["[", *items[1:], "]"]
    if element.may_be("object"):
        members = [piece for child in children for piece in (",", f"{_string(child.key or '')}:", child)]
        yield ["{", *members[1:], "}"]


def _is_decimal(element: _Element, matcher: Matcher) -> bool:
    """Whether a string here can only be a numeral. As a JSON number, Pydantic would round it to a float."""
    is_numeral = "." in element.text and _SCALAR.fullmatch(element.text.strip(_BLANKS))
    return bool(is_numeral) and element.may_be("string") and matcher.validate(b'"x') < 2


def _write(root: _Element, style: Style, schema: Grammar, is_type: bool) -> str:
    matcher = schema.text_matcher()
    written = bytearray()
    # Each open choice: the readings not yet tried, what follows the element, and the length before it.
    choices: list[tuple[Iterator[list[str | _Element]], _Work, int]] = [(_readings(root, style), None, 0)]
    retries = 0
    while choices and retries < _MAX_RETRIES:
        readings, work, length = choices[-1]
        reading = next(readings, None)
        if reading is None:
            choices.pop()
            retries += 1
            continue
        matcher.rollback(len(written) - length)
        del written[length:]
        for piece in reversed(reading):
            work = (piece, work)
        while work is not None:
            piece, work = work
            if isinstance(piece, _Element):
                readings = _readings(piece, style)
                if is_type and _is_decimal(piece, matcher):
                    readings = chain([[_string(piece.text.strip(_BLANKS))]], readings)
                choices.append((readings, work, len(written)))
                break
            if not matcher.accept_all(piece.encode()):
                break
            written += piece.encode()
        else:
            if matcher.is_complete:
                return written.decode()
    raise ValueError("these arguments do not fit the tool's parameters")
