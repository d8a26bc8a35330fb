"""The value so far of JSON that arrives in pieces. What it shows is never taken back: it only grows.

Each character is read once. The parsers of Python and Pydantic cannot resume, nor hold back part of an enum.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from .outline import Outline, subschemas

_TOKEN = re.compile(r"""[\s,:]*(?:([\[\]{}"])|(true|false|null|-?\d[\d.eE+-]*(?=[\s,\]}])))""")
_INSIDE_STRING = re.compile(r'([^"\\]*(?:\\(?:u[0-9a-fA-F]{4}|[^u])[^"\\]*)*)(")?')
_decode = json.JSONDecoder(strict=False).decode
_HELD_BACK: Any = object()


@dataclass(slots=True)
class _Open:
    """An array or object that has not been closed. Only copies of it are handed out."""

    members: Any
    schemas: list[dict[str, Any]]
    key: str | None = None

    def add(self, members: Any, value: Any) -> Any:
        if isinstance(members, list):
            members.append(value)
        else:
            members[self.key] = value
        return members


class PartialJson:
    """Gives plain dicts and lists, or None while the text holds nothing.

    A free string shows as it grows. A number, a key, and a string that has a format, a pattern or a set
    of values are held back until they have ended: `12` may become `120`.
    """

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._open = [_Open([], [{"items": outline.root}])]  # the whole value is the item of a list
        self._unread = ""
        self._string: str | None = None  # the one being read
        self._shows_string = False

    def feed(self, delta: str) -> Any:
        text, offset = self._unread + delta, 0
        while (end := (self._token if self._string is None else self._characters)(text, offset)) > offset:
            offset = end
        self._unread = text[offset:]
        value = self._string if self._string is not None and self._shows_string else _HELD_BACK
        for each in reversed(self._open):
            value = each.members.copy() if value is _HELD_BACK else each.add(each.members.copy(), value)
        return value[0] if value else None

    def _token(self, text: str, offset: int) -> int:
        if not (token := _TOKEN.match(text, offset)):
            return offset
        if token[2]:
            self._finish(_decode(token[2]))
        elif token[1] == '"':
            self._string = ""
            self._shows_string = not self._awaits_key() and not any(map(_restricts_strings, self._schemas()))
        elif token[1] in "[{":
            self._open.append(_Open([] if token[1] == "[" else {}, self._schemas()))
        elif len(self._open) > 1:
            self._finish(self._open.pop().members)
        return token.end()

    def _characters(self, text: str, offset: int) -> int:
        found = _INSIDE_STRING.match(text, offset)
        assert found is not None and self._string is not None
        piece, end = _decode(f'"{found[1]}"'), found.end()
        if not found[2] and "\ud800" <= piece[-1:] <= "\udbff":  # half of a pair waits for the other
            piece, end = piece[:-1], end - (1 if text[end - 1] == piece[-1] else len(r"\ud800"))
        self._string += piece
        if found[2]:
            self._finish(self._string)
            self._string = None
        return end

    def _awaits_key(self) -> bool:
        return isinstance(self._open[-1].members, dict) and self._open[-1].key is None

    def _finish(self, value: Any) -> None:
        inside = self._open[-1]
        if self._awaits_key():
            inside.key = value
        else:
            inside.add(inside.members, value)
            inside.key = None

    def _schemas(self) -> list[dict[str, Any]]:
        """Every subschema that may apply to the value that comes next."""
        inside = self._open[-1]
        return self._outline.inside(inside.schemas, len(inside.members) if inside.key is None else inside.key)


def _restricts_strings(schema: dict[str, Any]) -> bool:
    if "enum" in schema or "const" in schema:
        return any(isinstance(value, str) for value in [*subschemas(schema, "enum"), schema.get("const")])
    return "format" in schema or "pattern" in schema
