"""The schemas inside a structural tag."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import ir
from ..grammar import Grammar
from ..limits import Limits
from .spec import Spec
from .styles import STYLES, Style

if TYPE_CHECKING:
    from ..json_grammar import JsonGrammar

_SLOT = "$maskahead-slot"


def slot(index: int) -> dict[str, int]:
    """Stands for a schema or a Python type while XGrammar lays out a family's format around it."""
    return {_SLOT: index}


@dataclass(frozen=True, slots=True)
class Options:
    style: str
    any_order: bool
    max_whitespace: int | None
    excludes: tuple[str, ...]


class SchemaPart(Grammar):
    """One schema in one style. It has its own identity, so a derivation tells which tool was called."""

    def __init__(self, root: ir.Expr, as_json: JsonGrammar, style: Style | None, slot: int | None) -> None:
        self._root = root
        self._as_json = as_json
        self._style = style
        self.given_up = as_json.relaxed
        self.slot = slot

    def parse(self, text: str) -> Any:
        if self._style is not None:
            from .reading import to_json

            text = to_json(text, self._style, self._as_json)
        return self._as_json.parse(text)

    def _parse_partial(self, text: str) -> Any:
        return self._as_json._parse_partial(text) if self._style is None else None


class Contents:
    """`slots` holds what each `slot(i)` stands for, and the place to name in its errors."""

    def __init__(self, strict: bool, limits: Limits, slots: Sequence[tuple[Any, str]] = ()) -> None:
        self.limits = limits
        self.filled: dict[int, JsonGrammar] = {}
        self._strict = strict
        self._slots = slots
        self._parts: dict[tuple[int | str, Options], SchemaPart] = {}

    def options(self, spec: Spec, style: str) -> Options:
        if style not in STYLES:
            raise spec.error("style", f"unknown style {style!r:.60}", f"use one of {', '.join(STYLES)}")
        any_order, max_whitespace = spec.get("any_order", bool, False), spec.count("max_whitespace_cnt")
        return Options(style, any_order, max_whitespace, tuple(spec.markers("excludes")))

    def slot_of(self, schema: Any) -> int | None:
        return schema.get(_SLOT) if self._slots and isinstance(schema, dict) else None

    def place(self, schema: Any) -> str | None:
        index = self.slot_of(schema)
        return None if index is None else self._slots[index][1]

    def lower(self, schema: Any, options: Options) -> tuple[SchemaPart, int]:
        """The part, and the steps of work that it cost."""
        from ..json_grammar import json_schema

        index = self.slot_of(schema)
        key = (json.dumps(schema) if index is None else index, options)
        if key in self._parts:
            return self._parts[key], 0
        as_json = json_schema(schema if index is None else self._slots[index][0], whitespace="flexible", extra_keys=False, strict=self._strict, limits=self.limits)
        if index is not None:
            self.filled[index] = as_json
        self._parts[key] = SchemaPart(as_json._root, as_json, STYLES[options.style], index)
        return self._parts[key], 30


def fill_slots(fields: Any, contents: Contents) -> Any:
    """A format with the schemas themselves in place of their slots."""
    if (index := contents.slot_of(fields)) is not None:
        return contents.filled[index].schema
    if isinstance(fields, dict):
        return {name: fill_slots(value, contents) for name, value in fields.items()}
    return [fill_slots(item, contents) for item in fields] if isinstance(fields, list) else fields
