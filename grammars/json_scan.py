"""Where each value of a JSON text is. The text may arrive in pieces, and must be the start of valid JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from json import loads
from typing import Literal

_TOKEN = re.compile(rb'[\s,:]*(?:([\[{])|([\]}])|(")|([^\s,:\]}]))')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]+|\\.)*(")?', re.DOTALL)
_REST_OF_LITERAL = re.compile(rb"[^\s,\]}]*(?=([\s,\]}])?)")

Kind = Literal["object", "array", "string", "literal"]


@dataclass(slots=True, eq=False)
class Node:
    """A value. Offsets count bytes, and a literal is a number, a boolean or null."""

    kind: Kind
    path: tuple[str | int, ...]
    start: int
    end: int | None = None
    """None while the value is open."""
    children: list[Node] = field(default_factory=list)

    @property
    def pointer(self) -> str:
        return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in self.path)


class JsonScan:
    def __init__(self, text: bytes = b"") -> None:
        self.text = bytearray()
        self.root: Node | None = None
        self.scalars: list[Node] = []
        """In the order of the text. Keys are not among them."""
        self.open: list[Node] = []
        """The values that have begun and not ended, outermost first."""
        self._offset = 0
        self._key: str | None = None
        self._key_start: int | None = None
        self.feed(text)

    @classmethod
    def of_whole(cls, text: bytes) -> JsonScan:
        """For a text that is known to end here, so that a last number has ended too."""
        scan = cls(text + b" ")
        del scan.text[-1]
        return scan

    @property
    def is_in_a_key(self) -> bool:
        return self._key_start is not None

    def feed(self, more: bytes) -> None:
        self.text += more
        while self._offset < len(self.text) and self._advance():
            pass

    def _advance(self) -> bool:
        inside = self.open[-1] if self.open else None
        if self._key_start is not None or (inside is not None and inside.kind in ("string", "literal")):
            return self._read_scalar(inside is not None and inside.kind == "literal")
        if (self.root is not None and inside is None) or not (token := _TOKEN.match(self.text, self._offset)):
            return False
        self._offset = token.end()
        start = self._offset - 1
        if token[2] and inside is not None:
            self.open.pop().end = self._offset
        elif inside is not None and inside.kind == "object" and self._key is None:
            self._key_start = start
        else:
            kind: Kind = (
                "string" if token[3] else "object" if token[1] == b"{" else "array" if token[1] else "literal"
            )
            self._begin(kind, start, inside)
        return True

    def _begin(self, kind: Kind, start: int, parent: Node | None) -> None:
        if parent is None:
            node = self.root = Node(kind, (), start)
        else:
            node = Node(kind, (*parent.path, len(parent.children) if self._key is None else self._key), start)
            parent.children.append(node)
        self._key = None
        self.open.append(node)
        if kind in ("string", "literal"):
            self.scalars.append(node)

    def _read_scalar(self, is_literal: bool) -> bool:
        rest = (_REST_OF_LITERAL if is_literal else _REST_OF_STRING).match(self.text, self._offset)
        assert rest is not None
        self._offset = rest.end()
        if not rest[1]:
            return False
        if self._key_start is None:
            self.open.pop().end = self._offset
        else:
            self._key, self._key_start = loads(self.text[self._key_start : self._offset], strict=False), None
        return True
