"""Enums and literals. Which members load from JSON varies with Pydantic's version, so each is tried."""

from __future__ import annotations

import enum
import json
import operator
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import SchemaValidator

from .usage import Core, Schema, Usage, any_of

_CHECKS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "multiple_of": lambda value, step: value % step == 0,
    "min_length": lambda value, length: len(value) >= length,
    "max_length": lambda value, length: len(value) <= length,
}


def constants(core: Core, members: Iterable[Any], usage: Usage) -> Schema:
    checks = usage.constraints(core, *_CHECKS)
    bare: Any = {
        name: value for name, value in core.items() if name not in ("ref", "metadata", "serialization")
    }
    config: Any = usage.config
    validator = SchemaValidator({"type": "dict", "keys_schema": bare} if usage.is_key else bare, config)
    values = []
    for member in members:
        value = member.value if isinstance(member, enum.Enum) else member
        try:
            text = json.dumps(value, allow_nan=False)
            if usage.is_key and not isinstance(value, str):
                text = json.dumps(text)
            validator.validate_json(f"{{{text}: 0}}" if usage.is_key else text)
            if all(_CHECKS[name](member, limit) for name, limit in checks):
                values.append(json.loads(text))
        except (TypeError, ValueError):
            continue
    if not values:
        raise usage.unloadable(
            "Pydantic loads none of these values from JSON" + " keys" * usage.is_key,
            "use strings, or an Enum that derives from str or int",
        )
    if values.count(True) > 1 or values.count(False) > 1:  # 1 == True
        usage.require_repeatable("booleans and numbers")
    if values == [None]:
        return {"type": "null"}
    whole = [value for value in values if type(value) is int]
    others = [value for value in values if type(value) is not int]
    # "integer" keeps a whole number from being spelled 1.0, which a strict IntEnum does not take.
    return any_of([{"type": "integer", "enum": whole}] * bool(whole) + [{"enum": others}] * bool(others))
