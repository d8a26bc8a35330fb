"""A definition's parameters, less the mistakes that are common and whose meaning is beyond doubt."""

from __future__ import annotations

from typing import Any

from ..errors import GrammarError
from ..limits import Limits

_HOLD_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "allOf", "anyOf", "oneOf"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
_NULL_IS_MEANT = frozenset({"const", "default", "type"})
_SAY_WHAT_KEYS_HOLD = frozenset(
    {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "dependentSchemas"}
    | {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "enum", "const"}
)
_MAY_BE_OBJECTS = frozenset(
    {"$defs", "definitions", "default", "example", "propertyNames", "dependencies", "dependentRequired"}
)
_MAY_BE_TEXT = frozenset(
    {"type", "title", "description", "required", "examples", "$schema", "$id", "id", "$comment", "$anchor"}
)


def read_parameters(schema: Any, pointer: str, limits: Limits) -> dict[str, Any]:
    """A definition's `parameters` as the schema of an object."""
    if schema is None or schema == {}:
        return {"additionalProperties": False, "type": "object"}
    fix = 'write {"type": "object", "properties": {...}}'
    if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", ["object"]):
        raise GrammarError("parameters must be the schema of an object", fix=fix, pointer=pointer)
    if schema.get("properties", {}) in (None, []):
        schema = schema | {"properties": {}}
    mended = _without_flag(_mended(schema, 0, limits, {}))
    if (stray := _stray_key(mended)) is not None:
        cause = f"{stray!r:.60} is not a keyword of an object, so nothing here would constrain the arguments"
        raise GrammarError(cause, fix=fix, pointer=pointer)
    return mended | {"type": "object"}


def _stray_key(schema: dict[str, Any]) -> str | None:
    """A table of fields, or a wrapper around a schema, is itself a schema: of any arguments."""
    if any(schema[name] and schema[name] is not True for name in _SAY_WHAT_KEYS_HOLD.intersection(schema)):
        return None
    for name, value in schema.items():
        expected = _MAY_BE_OBJECTS if isinstance(value, dict) else _MAY_BE_OBJECTS | _MAY_BE_TEXT
        is_known = name in expected or name in _SAY_WHAT_KEYS_HOLD or str(name).startswith(("x-", "_"))
        if isinstance(value, dict | list | str | type) and not is_known:
            return name
    return None


def _mended(schema: Any, depth: int, limits: Limits, known: dict[int, Any]) -> Any:
    """Without keywords that are null, and with each property's `required: true` in its object's list."""
    if not isinstance(schema, dict | list):
        return schema
    if id(schema) in known:
        return known[id(schema)]
    if depth > 2 * limits.max_depth:
        raise limits.exceeded("max_depth", "the schema's nesting")
    if isinstance(schema, list):
        return known.setdefault(id(schema), [_mended(item, depth + 1, limits, known) for item in schema])
    mended = {}
    for name, value in schema.items():
        if (value is None and name not in _NULL_IS_MEANT) or (name == "properties" and value == []):
            continue
        if name in _HOLD_NAMED and isinstance(value, dict):
            value = {key: _mended(each, depth + 1, limits, known) for key, each in value.items()}
        mended[name] = _mended(value, depth + 1, limits, known) if name in _HOLD_SCHEMAS else value
    if isinstance(mended.get("properties"), dict):
        _gather_required(mended, schema["properties"])
    return known.setdefault(id(schema), mended)


def _gather_required(schema: dict[str, Any], given: dict[str, Any]) -> None:
    """`given` has the properties as they were written, and `schema` has them mended."""
    flags = {key: field.get("required") for key, field in given.items() if isinstance(field, dict)}
    for key in flags:
        schema["properties"][key] = _without_flag(schema["properties"][key])
    listed = _without_flag(schema).get("required", [])
    if isinstance(listed, list) and (
        more := [key for key in flags if flags[key] is True and key not in listed]
    ):
        schema["required"] = [*listed, *more]


def _without_flag(schema: dict[str, Any]) -> dict[str, Any]:
    is_flag = isinstance(schema.get("required"), bool)
    return {name: value for name, value in schema.items() if name != "required"} if is_flag else schema
