"""A type's schema for a model to read: with the defaults, and a `type` beside each list of values."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, PydanticUndefined, to_jsonable_python

from .reader import Reader
from .usage import Core, Schema, Usage

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class ExplainingReader(Reader):
    def read(self, core: Core, usage: Usage) -> Schema:
        schema = _typed(super().read(core, usage))
        if core["type"] == "default" and "default" in core:
            return schema | default_keyword(core["default"])
        return schema


def _typed(schema: Schema) -> Schema:
    """Chat templates print a parameter's `type`, and many fail without one."""
    if "anyOf" in schema:
        return schema | {"anyOf": list(map(_typed, schema["anyOf"]))}
    if "enum" not in schema or "type" in schema:
        return schema
    names = list(dict.fromkeys(_TYPES.get(type(value), "null") for value in schema["enum"]))
    return {"type": names[0] if len(names) == 1 else names} | schema


def default_keyword(default: Any) -> Schema:
    """Nothing for a default that has no JSON, that is secret, or that reading would use up."""
    if default is PydanticUndefined or isinstance(default, Secret | SecretStr | SecretBytes | Iterator):
        return {}
    try:
        value = to_jsonable_python(default)
        json.dumps(value, allow_nan=False)
    except (PydanticSerializationError, TypeError, ValueError):
        return {}
    return {"default": value}
