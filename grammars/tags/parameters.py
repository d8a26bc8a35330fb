"""A definition's parameters, less the mistakes that are common and whose meaning is beyond doubt."""

from __future__ import annotations

from typing import Any

from ..errors import GrammarError
from ..limits import Limits
from ..schema import KEYWORDS, warn

_HOLD_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "allOf", "anyOf", "oneOf"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
# Under these, `"required": true` may be meant for the property around them, so it is not passed over.
_HOLD_THE_SAME_VALUE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})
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
_TYPE_NAMES = frozenset(
    {
        "string",
        "integer",
        "number",
        "boolean",
        "array",
        "object",
        "str",
        "int",
        "float",
        "bool",
        "list",
        "dict",
    }
)
_FIX = 'write {"type": "object", "properties": {...}}'


def read_parameters(schema: Any, pointer: str, limits: Limits) -> dict[str, Any]:
    """A definition's `parameters` as the schema of an object."""
    if schema is None or schema == {}:
        return {"additionalProperties": False, "type": "object"}
    if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", ["object"]):
        raise GrammarError("parameters must be the schema of an object", fix=_FIX, pointer=pointer)
    if schema.get("properties", {}) in (None, []):
        schema = schema | {"properties": {}}
    mended: dict[str, Any] = _without_flag(_Mender(schema, limits).mended(schema, pointer, 0))
    if (stray := _stray_key(mended)) is not None:
        cause = f"{stray!r:.60} is not a keyword of an object, so nothing here would constrain the arguments"
        raise GrammarError(cause, fix=_FIX, pointer=pointer)
    if KEYWORDS.isdisjoint(mended):
        warn(f"at {pointer}: nothing here constrains the arguments; {_FIX}")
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
        if _names_a_type(value) and name in _MAY_BE_TEXT and schema.keys().isdisjoint({"type", "properties"}):
            return name  # a field that is called like an annotation, such as `"title": "string"`
    return None


def _names_a_type(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in _TYPE_NAMES


def _warn_of_a_table(schema: dict[str, Any], pointer: str) -> None:
    """Below the top, any value may be what is meant, and a stray key only an annotation."""
    if KEYWORDS.intersection(schema) <= {"type"} and schema.get("type", "object") == "object":
        fields = {
            name: value
            for name, value in schema.items()
            if name not in ("type", "default", "example")
            and (isinstance(value, dict | type) or _names_a_type(value))
        }
        if (stray := _stray_key(fields)) is not None:
            warn(f"at {pointer}: {stray!r:.60} is not a keyword here, so it constrains nothing; {_FIX}")


class _Mender:
    def __init__(self, root: dict[str, Any], limits: Limits) -> None:
        self._root, self._limits = root, limits
        self._known: dict[int, Any] = {}

    def mended(self, schema: Any, pointer: str, depth: int) -> Any:
        """Without keywords that are null, and with each property's `required: true` in its object's list."""
        if not isinstance(schema, dict | list):
            return schema
        if id(schema) in self._known:
            return self._known[id(schema)]
        if depth > 2 * self._limits.max_depth:
            raise self._limits.exceeded("max_depth", "the schema's nesting")
        if isinstance(schema, list):
            items = [self.mended(item, f"{pointer}/{at}", depth + 1) for at, item in enumerate(schema)]
            return self._known.setdefault(id(schema), items)
        mended = {}
        for name, value in schema.items():
            if (value is None and name not in _NULL_IS_MEANT) or (name == "properties" and value == []):
                continue
            if name in _HOLD_NAMED and isinstance(value, dict):
                value = {
                    key: self._under(name, each, f"{pointer}/{name}/{key}", depth)
                    for key, each in value.items()
                }
            mended[name] = (
                self._under(name, value, f"{pointer}/{name}", depth) if name in _HOLD_SCHEMAS else value
            )
        if isinstance(mended.get("properties"), dict):
            _require(mended, [key for key, each in schema["properties"].items() if self._is_flagged(each)])
        if depth:
            _warn_of_a_table(mended, pointer)
        return self._known.setdefault(id(schema), mended)

    def _under(self, keyword: str, schema: Any, pointer: str, depth: int) -> Any:
        mended = self.mended(schema, pointer, depth + 1)
        if keyword in _HOLD_THE_SAME_VALUE:
            return mended
        return list(map(_without_flag, mended)) if isinstance(mended, list) else _without_flag(mended)

    def _is_flagged(self, schema: Any) -> bool:
        """Whether a property, or the definition that it refers to, says `"required": true`."""
        for _step in range(self._limits.max_depth):
            if not isinstance(schema, dict):
                break
            if isinstance(schema.get("required"), bool):
                return bool(schema["required"])
            holder, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
            definitions = self._root.get(holder)
            schema = definitions.get(name) if isinstance(definitions, dict) else None
        return False


def _require(schema: dict[str, Any], keys: list[str]) -> None:
    listed = _without_flag(schema).get("required", [])
    if isinstance(listed, list) and (more := [key for key in keys if key not in listed]):
        schema["required"] = [*listed, *more]


def _without_flag(schema: Any) -> Any:
    is_flag = isinstance(schema, dict) and isinstance(schema.get("required"), bool)
    return {name: value for name, value in schema.items() if name != "required"} if is_flag else schema
