"""Numbering subschemas so that equal ones, annotations aside, get equal numbers.

Real schemas repeat themselves in the branches of a `oneOf`. Knowing that two parts are the same spares
negating one against the other, which is most of the work there. Unequal numbers prove nothing.
"""

from __future__ import annotations

from typing import Any

from .context import Context

HOLDS_NAMED = frozenset(
    {"properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"}
)
_HOLDS_DATA = frozenset({"enum", "const", "dependentRequired"})
_ANNOTATIONS = frozenset({"title", "description", "$comment", "default", "examples"})
_MAX_DEPTH = 32


class ContentNumbering:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_id: dict[int, int] = {}
        self._by_content: dict[tuple[Any, ...], int] = {}

    def number(self, raw: dict[Any, Any], depth: int = _MAX_DEPTH) -> int:
        """`raw` must outlive this object."""
        if (known := self._by_id.get(id(raw))) is not None:
            return known
        self._by_id[id(raw)] = -id(raw)  # like no other: for a dict that holds itself, or lies too deep
        if depth == 0:
            return -id(raw)
        self._context.spend(1 + len(raw) // 16)
        content: list[Any] = []
        for keyword, value in raw.items():
            if keyword in _ANNOTATIONS:
                continue
            if type(value) is str:
                content += (keyword, value)
            elif keyword in HOLDS_NAMED and type(value) is dict:
                self._context.spend(len(value) // 16)
                content += (keyword, (dict, *value, *[self._key(each, depth) for each in value.values()]))
            else:
                content += (keyword, self._key(value, 0 if keyword in _HOLDS_DATA else depth))
        number = self._by_id[id(raw)] = self._by_content.setdefault(tuple(content), len(self._by_content))
        return number

    def _key(self, value: Any, depth: int, in_list: bool = False) -> Any:
        """With no depth, a dict is data and not a subschema."""
        kind = type(value)
        if kind is dict and depth:
            return self.number(value, depth - 1)
        if kind is list and not in_list:
            self._context.spend(len(value) // 32)
            return (list, *[each if type(each) is str else self._key(each, depth, True) for each in value])
        return kind, value if kind in (str, int, float, bool) else id(value)
