"""The schemas inside a structural tag, and the slots that stand for a tool's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..errors import GrammarError
from ..grammar import Grammar, PartialReader, Rereader
from ..json_input import read_json
from ..limits import Limits
from ..schema import Document, JsonGrammar, describe_schema, enforceable_type, json_schema, snapshot, warn
from ..schema import Options as JsonOptions
from .custom import INPUT, PLACEHOLDER, Framing
from .elements import closing_marker
from .reading import to_json
from .schemas import Options, lower_schema
from .spec import Spec
from .styles import QWEN, QWEN_AS_TRAINED, STYLES
from .tool import CustomInput

_SLOT = "$maskahead-slot"
_WORK_FOR_A_SCHEMA = 16


def slot(index: int) -> dict[str, int]:
    """Stands for a schema or a Python type while XGrammar lays out a family's format around it."""
    return {_SLOT: index}


class SchemaPart(Grammar):
    """One schema or type in one style. Each slot has its own, so a derivation tells which tool was called."""

    def __init__(self, given: Any, options: Options, slot: int | None, strict: bool, limits: Limits) -> None:
        if isinstance(given, str):
            given = read_json(given, "the schema", limits)
        is_type = slot is not None and not isinstance(given, dict | bool | list | str | int | float)
        schema = enforceable_type(given).schema if is_type else given
        self._document = Document(snapshot(schema, limits), None, JsonOptions(limits=limits))
        root, spent = lower_schema(self.schema, options, is_type, strict, limits)
        super().__init__(root, locator=spent.locate)
        for note in spent.first_warnings():
            warn(note)
        self.slot = slot
        self.given_up = tuple(spent.relaxed)
        self.work = spent.work + _WORK_FOR_A_SCHEMA
        self._type = given if is_type else None
        self._style = options.style

    @property
    def schema(self) -> Any:
        return self._document.schema()

    @cached_property
    def _as_json(self) -> JsonGrammar:
        source, limits = self.schema if self._type is None else self._type, self._document.options.limits
        return json_schema(source, key_order="any", whitespace="flexible", strict=False, limits=limits)

    def parse(self, text: str) -> Any:
        if self._style is not None:
            text = to_json(text, self._style, self._as_json, is_type=self._type is not None)
        return self._as_json.parse(text)

    def partial_reader(self) -> PartialReader:
        return self._as_json.partial_reader() if self._style is None else Rereader(lambda text: None)

    def describe(self, version: int | None = None) -> str:
        document = self._document
        if version == 1 and self._type is not None:
            from ..types import first_schema

            document = document._replace(data=snapshot(first_schema(self._type), document.options.limits))
        return describe_schema(document, version)

    def xgrammar_schema(self) -> Any:
        return self.schema


class CustomPart(SchemaPart):
    """The arguments of a custom tool."""

    def __init__(self, given: CustomInput, options: Options, slot: int | None, limits: Limits) -> None:
        super().__init__(given.schema, options, slot, True, limits)
        fixed = {"properties": {INPUT: {"const": PLACEHOLDER}}, "required": [INPUT], "type": "object"}
        example = SchemaPart(fixed, options, None, True, limits).sample()
        avoid = [*options.excludes, *([closing_marker(options.style)] if options.style else [])]
        self._framing = Framing(given.grammar, options.style, example, avoid)
        self.root = self._framing.root

    def parse(self, text: str) -> Any:
        return self._framing.read(text)

    def xgrammar_schema(self) -> Any:
        raise GrammarError("XGrammar cannot hold a custom tool to its grammar", fix="use backend='native'")


class Contents:
    """`slots` holds what each `slot(i)` stands for, and the pointer to name in its errors."""

    def __init__(
        self, strict: bool, limits: Limits, slots: Sequence[tuple[Any, str]] = (), *, any_order: bool = False
    ) -> None:
        self.any_order = any_order
        self.limits = limits
        self.filled: dict[int, SchemaPart] = {}
        self.work = 0
        self._strict = strict
        self._slots = slots
        self._parts: dict[tuple[int | str, Options], SchemaPart] = {}

    def options(self, spec: Spec, style: str) -> Options:
        if style not in STYLES:
            raise spec.error("style", f"unknown style {style!r:.60}", f"use one of {', '.join(STYLES)}")
        any_order, max_whitespace = spec.get("any_order", bool, False), spec.count("max_whitespace_cnt")
        written = QWEN_AS_TRAINED if self._slots and STYLES[style] is QWEN else STYLES[style]
        return Options(written, any_order or self.any_order, max_whitespace, tuple(spec.markers("excludes")))

    def slot_of(self, schema: Any) -> int | None:
        return schema.get(_SLOT) if self._slots and isinstance(schema, dict) else None

    def pointer_of(self, schema: Any) -> str | None:
        index = self.slot_of(schema)
        return None if index is None else self._slots[index][1]

    def lower(self, schema: Any, options: Options) -> SchemaPart:
        """Some families repeat each schema several times, but it is lowered once."""
        index = self.slot_of(schema)
        if (key := (repr(schema) if index is None else index, options)) not in self._parts:
            given = schema if index is None else self._slots[index][0]
            part = self._parts[key] = (
                CustomPart(given, options, index, self.limits)
                if isinstance(given, CustomInput)
                else SchemaPart(given, options, index, self._strict, self.limits)
            )
            self.work += part.work
            if index is not None:
                self.filled[index] = part
        return self._parts[key]


def fill_slots(fields: Any, contents: Contents) -> Any:
    """A format with the schemas themselves in place of their slots."""
    if (index := contents.slot_of(fields)) is not None:
        return contents.filled[index].xgrammar_schema()
    if isinstance(fields, dict):
        filled = {name: fill_slots(value, contents) for name, value in fields.items()}
        return filled | {"any_order": True} if contents.any_order and "json_schema" in fields else filled
    return [fill_slots(item, contents) for item in fields] if isinstance(fields, list) else fields
