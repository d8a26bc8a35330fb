"""A schema as a sketch of its JSON: for a tool's arguments, and for the keys of version 1 job files."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from ..json_input import write_json
from .document import Document
from .outline import item_schemas, mapping, subschemas

_MAX_NODES = 200  # a prompt has no room for more; the rest is written as "..."
MAX_DEPTH = 12
MAX_VALUES = 40
_MAX_NOTE = 300  # characters
_FORMATS = {"date": "YYYY-MM-DD", "time": "HH:MM:SSZ", "date-time": "YYYY-MM-DDTHH:MM:SSZ"}
_LIMITS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "maxLength": "at most {} characters",
    "minItems": "at least {}",
    "maxItems": "at most {}",
}


def describe_schema(document: Document, version: int | None = None) -> str:
    """The shape in the style of TypeScript, with each field's description as a comment."""
    writer = _Version1(document) if version == 1 else Sketch(document)
    note = note_of(writer.flatten(writer.root))
    return "Answer in JSON of this form:\n" + (f"// {note}\n" if note else "") + writer.value(writer.root, 0)


class Sketch:
    """`_Version1` inherits this wording and must keep it: before you change a method, copy it there."""

    number_types: tuple[type, ...] = (int, float, Decimal)

    def __init__(self, document: Document) -> None:
        self.outline = document.outline()
        self.root: Any = self.outline.root
        self.nodes_left = _MAX_NODES
        self.enclosing: list[Any] = []  # the references being written, so that recursion ends

    def read(self, schema: Any) -> tuple[dict[str, Any], Any] | None:
        """A subschema's keywords and the target of its reference. None for one that has no keywords."""
        return (keywords, keywords.get("$ref")) if (keywords := self.outline.read(schema)) else None

    def spell(self, value: Any) -> str:
        try:
            return write_json(value, ensure_ascii=False)
        except TypeError:  # a keyword that no value reaches may hold anything
            return "..."

    def flatten(self, schema: Any) -> dict[str, Any]:
        """A schema with its `$ref` and `allOf` folded in. The nearest keyword wins."""
        merged: dict[str, Any] = {}
        properties: dict[str, Any] = {}
        required: list[Any] = []
        parts = [schema]
        for index, schema in enumerate(parts):
            if index < 32 and (found := self.read(schema)):
                part, target = found
                merged = part | merged
                properties |= {
                    key: value for key, value in mapping(part, "properties").items() if key not in properties
                }
                required += subschemas(part, "required")
                parts += [target, *subschemas(part, "allOf")[:32]]
        return merged | {"properties": properties, "required": required}

    def value(self, schema: Any, indent: int) -> str:
        self.nodes_left -= 1
        schema = self.flatten(schema)
        ref = schema.get("$ref")
        if ref is not None and ref in self.enclosing:
            return "the same form again"
        if self.nodes_left < 0 or len(self.enclosing) > 2 * MAX_DEPTH:
            return "..."
        self.enclosing.append(ref)
        written = self._alternatives(schema, indent)
        self.enclosing.pop()
        return " | ".join(dict.fromkeys(written))

    def _alternatives(self, schema: dict[str, Any], indent: int) -> list[str]:
        values = [schema["const"]] if "const" in schema else subschemas(schema, "enum")
        if values and "x-spelling" not in schema:
            return [self.spell(value) for value in values[:MAX_VALUES]] + ["..."] * (len(values) > MAX_VALUES)
        if (arms := subschemas(schema, "anyOf", "oneOf")) and not schema["properties"]:
            return [self.value(arm, indent) for arm in arms[:MAX_VALUES]]
        implied = "object" if schema["properties"] else "array" if "items" in schema else "any"
        kinds = subschemas(schema, "type") or [schema.get("type", "string" if values else implied)]
        return [self.typed(str(kind), schema, indent) for kind in kinds]

    def typed(self, kind: str, schema: dict[str, Any], indent: int) -> str:
        if kind == "object":
            return self._object(schema, indent)
        if kind == "array":
            leading, rest = item_schemas(schema)
            items = [self.value(item, indent) for item in leading[:MAX_VALUES]]
            if rest is False or len(leading) == schema.get("maxItems"):
                return f"[{', '.join(items)}]"
            return f"[{', '.join([*items, self.value(rest, indent), '...'])}]" + self.remarks(schema, "Items")
        if kind == "string":
            form = schema.get("format")
            spelling = schema.get("x-spelling") or _FORMATS.get(str(form), form)
            if not spelling and "pattern" in schema:
                spelling = f"text matching {schema['pattern']}"
            if spelling and spelling != "string":
                return f"string ({str(spelling)[:_MAX_NOTE]})"
            return kind + self.remarks(schema, "Length")
        return kind + (self.remarks(schema, "imum") if kind in ("integer", "number") else "")

    def _object(self, schema: dict[str, Any], indent: int) -> str:
        fields = [(key, value) for key, value in schema["properties"].items() if value is not False]
        if not fields:
            rest = schema.get("additionalProperties", True)
            if rest is False:
                return "{}"
            key = self.value(schema["propertyNames"], indent) if "propertyNames" in schema else "string"
            return f"{{{key}: {self.value(rest, indent)}, ...}}"
        margin = "  " * indent
        lines = []
        for index, (key, value) in enumerate(fields):
            if self.nodes_left < 0:
                lines.append(f"{margin}  ...")
                break
            optional = "" if key in schema["required"] else "?"
            line = f"{margin}  {self.spell(key)}{optional}: {self.value(value, indent + 1)}" + "," * (
                index + 1 < len(fields)
            )
            if note := note_of(self.flatten(value)):
                first, newline, others = line.partition("\n")
                line = f"{first} // {note}{newline}{others}"
            lines.append(line)
        return "\n".join(["{", *lines, margin + "}"])

    def remarks(self, schema: dict[str, Any], ending: str) -> str:
        """The limits whose keywords have this ending."""
        remarks = [
            form.format(limit)
            for name, form in _LIMITS.items()
            if name.endswith(ending) and isinstance(limit := schema.get(name), self.number_types)
            if not isinstance(limit, bool)
            and -(10**6) < schema[name] < 10**6  # a far bound tells the model nothing
        ]
        return f" ({', '.join(remarks)})" if remarks else ""


class _Version1(Sketch):
    """Follows only `#/...` references, always from the top, and takes a `Decimal` for a string."""

    number_types = (int, float)

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.root = self.outline.root.raw

    def read(self, schema: Any) -> tuple[dict[str, Any], Any] | None:
        if not isinstance(schema, dict):
            return None
        ref, target = schema.get("$ref"), self.root
        if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
            return schema, None
        for step in unquote(ref).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(step) if isinstance(target, list) else step]
            except (LookupError, TypeError, ValueError):
                return schema, None
        return schema, target

    def spell(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, default=str)


def note_of(schema: dict[str, Any]) -> str:
    description = schema.get("description")
    note = " ".join(description.split()) if isinstance(description, str) else ""
    return note if len(note) <= _MAX_NOTE else note[:_MAX_NOTE] + "..."
