"""A schema as the caller gave it, taken down as bytes: a cache key, and a copy that nobody can change."""

from __future__ import annotations

import enum
import json
import marshal
import pickle
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from ..errors import GrammarError
from ..limits import Limits

_PICKLED = b"P"  # no marshalled schema begins so


def parse_schema(text: str | bytes, limits: Limits) -> Any:
    if len(text) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the schema's size")
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, parse_float=_number)
    except json.JSONDecodeError as error:
        cause = f"the schema is not valid JSON: {error.msg}"
        raise GrammarError.at(
            error.doc, error.pos, cause, fix="pass JSON text, a dict or a Python type"
        ) from None
    except RecursionError:
        raise limits.exceeded("max_depth", "the schema's nesting") from None
    except (ValueError, ArithmeticError) as error:
        raise GrammarError(f"the schema cannot be read: {error}") from None


def _number(text: str) -> float | Decimal:
    value = float(text)
    return (
        value
        if (len(text) < 16 and "e" not in text.lower()) or Decimal(repr(value)) == Decimal(text)
        else Decimal(text)
    )


def snapshot(schema: Any, limits: Limits) -> bytes:
    try:
        data = marshal.dumps(schema)  # five times as fast as json.dumps
    except ValueError:
        data = _PICKLED + pickle.dumps(_plain(schema, 4 * limits.max_depth, limits, {}))
    if len(data) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the schema's size")
    return data


def restore(data: bytes) -> Any:
    return pickle.loads(data[1:]) if data.startswith(_PICKLED) else marshal.loads(data)


def is_plain(data: bytes) -> bool:
    """Whether the schema held only built-in types, so that the caller's own object can be read."""
    return not data.startswith(_PICKLED)


def in_plain_types(schema: Any, limits: Limits) -> Any:
    """The schema with lists for its tuples and built-in scalars for NumPy's, or None if it has none."""
    stack, seen = [schema], set()
    while stack:
        value = stack.pop()
        if isinstance(value, tuple | np.generic):
            return _plain(schema, 4 * limits.max_depth, limits, {})
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            stack += value.values() if isinstance(value, dict) else value
    return None


def _plain(value: Any, depth: int, limits: Limits, known: dict[int, Any]) -> Any:
    """The same value in built-in types. Anything foreign becomes an Ellipsis, which no keyword accepts."""
    if depth == 0:
        raise limits.exceeded("max_depth", "the schema's nesting")
    if id(value) in known:
        return known[id(value)]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, enum.Enum):
        return _plain(value.value, depth - 1, limits, known)
    if isinstance(value, Mapping):
        members = known[id(value)] = {}
        for key, item in value.items():
            members[_plain(key, 2, limits, {}) if isinstance(key, str) else key] = _plain(
                item, depth - 1, limits, known
            )
        return members
    if isinstance(value, list | tuple):
        items = known[id(value)] = []
        for item in value:
            items.append(_plain(item, depth - 1, limits, known))
        return items
    if value is None or isinstance(value, bool | Decimal):
        return value
    return next((kind(value) for kind in (str, int, float) if isinstance(value, kind)), ...)
