"""A forgiving look at a schema, for prompts and partial values. Nothing is enforced from here.

References lead where they do for the mask, since both ask the `Resolver`.
A malformed part stands for any value.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from ..errors import GrammarError
from .context import Context, Options
from .drafts import KEYWORDS, SCALAR_KEYWORDS
from .resolver import REFERENCES, Resolver, Subschema

_HOLDS_SCHEMAS = {"allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems", "additionalItems"}
_HOLDS_SCHEMAS |= {"additionalProperties", "propertyNames"}
# Beside a `$ref` that hides them, these would mislead. A format or a bound there still says what is wanted.
_STRUCTURE = KEYWORDS - SCALAR_KEYWORDS | {"type"}


class Outline:
    """For one thread at a time."""

    def __init__(self, schema: Any, registry: Mapping[str, Any] | None, options: Options) -> None:
        self._resolver = Resolver(schema, registry, True, Context(options))
        self._read: dict[Subschema, dict[str, Any]] = {}
        self.root = self._resolver.root

    def read(self, schema: Any) -> dict[str, Any]:
        """A subschema's keywords, with each child ready to be read, and a reference's target as `$ref`."""
        if not isinstance(schema, Subschema) or not isinstance(schema.raw, dict):
            return {}
        if schema not in self._read:
            self._read[schema] = self._keywords(schema)
        return self._read[schema]

    def inside(self, schemas: list[dict[str, Any]], step: str | int) -> list[dict[str, Any]]:
        """Every subschema that may apply to one member of a value that `schemas` may apply to."""
        pending = []
        for schema in schemas:
            if isinstance(step, int):
                leading, rest = item_schemas(schema)
                pending += leading[step:][:1] or [rest]
            elif step in mapping(schema, "properties"):
                pending.append(schema["properties"][step])
            else:
                pending += [
                    schema.get("additionalProperties"),
                    *mapping(schema, "patternProperties").values(),
                ]
        found: dict[int, dict[str, Any]] = {}
        for each in pending:  # it grows meanwhile
            if (schema := self.read(each)) and id(schema) not in found:
                found[id(schema)] = schema
                pending += [
                    *subschemas(schema, "allOf", "anyOf", "oneOf"),
                    *map(schema.get, ("then", "else", "$ref")),
                ]
        return list(found.values())

    def at(self, path: Iterable[str | int]) -> list[dict[str, Any]]:
        return reduce(self.inside, (0, *path), [{"items": self.root}])

    def named_values(self, path: Iterable[str | int]) -> list[Any]:
        """The scalars that the schema names there: an enum's, the booleans and null. Some may not fit."""
        values: list[Any] = []
        for schema in self.at(path):
            kinds = subschemas(schema, "type") or [schema.get("type")]
            values += [*subschemas(schema, "enum"), *([schema["const"]] if "const" in schema else [])]
            values += [True, False] * ("boolean" in kinds) + [None] * ("null" in kinds)
        return [value for value in values if not isinstance(value, dict | list)]

    def _keywords(self, schema: Subschema) -> dict[str, Any]:
        hidden = _STRUCTURE if schema.scope.draft.ref_hides_siblings and "$ref" in schema.raw else REFERENCES
        keywords = {name: value for name, value in schema.raw.items() if name not in hidden}
        for name, value in keywords.items():
            if name in ("properties", "patternProperties") and isinstance(value, dict):
                keywords[name] = {key: self._child(schema, each) for key, each in value.items()}
            elif name in _HOLDS_SCHEMAS and isinstance(value, list):
                keywords[name] = [self._child(schema, each) for each in value]
            elif name in _HOLDS_SCHEMAS:
                keywords[name] = self._child(schema, value)
        if targets := [self._child(schema, None, name) for name in REFERENCES if name in schema.keywords]:
            keywords |= {"$ref": targets[0], "allOf": targets[1:] + subschemas(keywords, "allOf")}
        return keywords

    def _child(self, parent: Subschema, raw: Any, reference: str | None = None) -> Subschema | bool:
        try:
            if reference:
                return self._resolver.target(parent, reference)
            return self._resolver.child(parent, raw) if isinstance(raw, dict) else raw is not False
        except GrammarError:  # in a part that no value reaches
            return True


def subschemas(schema: dict[str, Any], *keywords: str) -> list[Any]:
    """The members of those keywords whose value is a list."""
    return [member for name in keywords if isinstance(schema.get(name), list) for member in schema[name]]


def mapping(schema: dict[str, Any], keyword: str) -> dict[str, Any]:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def item_schemas(schema: dict[str, Any]) -> tuple[list[Any], Any]:
    """An array's leading items, and the schema of the rest, in either spelling of a tuple."""
    if isinstance(schema.get("items"), list):
        return schema["items"], schema.get("additionalItems", True)
    return subschemas(schema, "prefixItems"), schema.get("items", True)
