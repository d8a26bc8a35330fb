"""A schema as one plain sentence, for a prompt.

A small model copies any sketch of JSON that it is shown, placeholders and all. It follows a sentence better.
"""

from __future__ import annotations

from typing import Any

from .describe import MAX_DEPTH, MAX_VALUES, Sketch, note_of
from .document import Document
from .outline import item_schemas, subschemas

_MAX_LABELS = 500  # where the whole answer is a choice, the model needs to know them all
_NOUNS = {"boolean": "true or false", "null": "null", "any": "any JSON value"}


def schema_sentence(document: Document) -> str:
    writer = _Sentence(document)
    note = note_of(writer.flatten(writer.root))
    return f"Answer with {writer.phrase(writer.root)}." + (f"\n{note}" if note else "")


class _Sentence(Sketch):
    def phrase(self, schema: Any, many: bool = False) -> str:
        self.nodes_left -= 1
        schema = self.flatten(schema)
        ref = schema.get("$ref")
        if ref is not None and ref in self.enclosing:
            return "more of the same form" if many else "the same form again"
        if self.nodes_left < 0 or len(self.enclosing) > 2 * MAX_DEPTH:
            return "..."
        self.enclosing.append(ref)
        phrases = self._phrases(schema, many)
        self.enclosing.pop()
        return " or ".join(dict.fromkeys(phrases))

    def _phrases(self, schema: dict[str, Any], many: bool) -> list[str]:
        values = [schema["const"]] if "const" in schema else subschemas(schema, "enum")
        if values and "x-spelling" not in schema:
            most = _MAX_LABELS if len(self.enclosing) == 1 else MAX_VALUES
            listed = " | ".join([*map(self.spell, values[:most]), *["..."] * (len(values) > most)])
            return [listed if len(values) == 1 else f"{'any' if many else 'one'} of {listed}"]
        if (arms := subschemas(schema, "anyOf", "oneOf")) and not schema["properties"]:
            # A Decimal may be a number or a string of one. Telling of both only makes the model waver.
            plain = [arm for arm in arms if self.flatten(arm).get("x-spelling") != "decimal number"]
            has_number = any(self.flatten(arm).get("type") == "number" for arm in plain)
            return [self.phrase(arm, many) for arm in (plain if has_number else arms)[:MAX_VALUES]]
        implied = "object" if schema["properties"] else "array" if "items" in schema else "any"
        kinds = subschemas(schema, "type") or [schema.get("type", "string" if values else implied)]
        return [self._kind(str(kind), schema, many) for kind in kinds]

    def _kind(self, kind: str, schema: dict[str, Any], many: bool) -> str:
        json = "JSON " * (len(self.enclosing) == 1)
        if kind == "object":
            return _noun(f"{json}object", many) + self._keys(schema)
        if kind == "array":
            return _noun(f"{json}list", many) + self._items(schema)
        if kind in _NOUNS:
            return _NOUNS[kind]
        _, space, remarks = self.typed(kind, schema, 0).partition(" ")
        return _noun(json * (kind == "string") + kind, many) + space + remarks

    def _items(self, schema: dict[str, Any]) -> str:
        leading, rest = item_schemas(schema)
        parts = [self.phrase(item) for item in leading[:MAX_VALUES]]
        if rest is False or len(leading) == schema.get("maxItems"):
            return f" of {', then '.join(parts) or 'nothing'}"
        return f" of {', then '.join([*parts, self.phrase(rest, True)])}" + self.remarks(schema, "Items")

    def _keys(self, schema: dict[str, Any]) -> str:
        fields = [(key, value) for key, value in schema["properties"].items() if value is not False]
        if not fields:
            if (rest := schema.get("additionalProperties", True)) is False:
                return " with no keys"
            keys = self.phrase(schema["propertyNames"], True) if "propertyNames" in schema else None
            values = f"whose values are {self.phrase(rest, True)}"
            return f" whose keys are {keys} and {values}" if keys else f" {values}" * (rest is not True)
        parts = []
        for key, value in fields:
            if self.nodes_left < 0:
                parts.append("more")
                break
            told = ("" if key in schema["required"] else "optional, ") + self.phrase(value)
            note = note_of(self.flatten(value))
            parts.append(f"{self.spell(key)} ({told}{f': {note}' if note else ''})")
        *first, last = parts
        return f" with the keys {', '.join(first)} and {last}" if first else f" with the key {last}"


def _noun(noun: str, many: bool) -> str:
    return f"{noun}s" if many else f"{'an' if noun[:1] in 'io' else 'a'} {noun}"
