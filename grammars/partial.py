"""The value so far of a JSON prefix. What it shows is never taken back: it only grows."""

from __future__ import annotations

import json
import re
from typing import Any

from .outline import item_schemas, local_target, mapping, subschemas

_TOKEN = re.compile(
    r"""[\s,:]*(?:
        (?P<open>[\[{]) | (?P<close>[\]}])
      | (?P<string>"[^"\\]*(?:\\(?:u[0-9a-fA-F]{4}|[^u])[^"\\]*)*)(?P<quote>")?
      | (?P<scalar>true|false|null|-?\d[\d.eE+-]*(?=[\s,\]}]))
    )""",
    re.VERBOSE,
)


def parse_partial(text: str, schema: Any) -> Any:
    """Plain dicts and lists of what `text` holds so far, or None while it holds nothing.

    A free string shows as it grows. A number, a key, and a string that has a format, a pattern or a set
    of values are held back until they have ended: `12` may become `120`.
    """
    top: list[Any] = []
    containers: list[Any] = [top]
    path: list[str | int] = []  # to the innermost container, from `top`
    key: str | None = None
    position = 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        inside = containers[-1]
        if token["close"]:
            if not path:
                break
            del containers[-1], path[-1]
            continue
        is_unfinished = bool(token["string"]) and not token["quote"]
        if token["open"]:
            value: Any = {} if token["open"] == "{" else []
        else:
            value = json.loads(token["scalar"] or token["string"] + '"', strict=False)
        if isinstance(inside, dict) and key is None:
            key = value
            continue
        step = len(inside) if key is None else key
        if is_unfinished:
            if not _is_free_text(schema, [*path, step][1:]):
                break
            if "\ud800" <= value[-1:] <= "\udbff":  # half of a surrogate pair
                value = value[:-1]
        if key is None:
            inside.append(value)
        else:
            inside[key], key = value, None
        if token["open"]:
            containers.append(value)
            path.append(step)
    return top[0] if top else None


def _is_free_text(root: Any, path: list[str | int]) -> bool:
    schemas = _applicable([root], root)
    for step in path:
        schemas = _applicable([_child(schema, step) for schema in schemas], root)
    return not any(_restricts_strings(schema) for schema in schemas)


def _restricts_strings(schema: dict[str, Any]) -> bool:
    if "enum" in schema or "const" in schema:
        return any(isinstance(value, str) for value in [*subschemas(schema, "enum"), schema.get("const")])
    return "format" in schema or "pattern" in schema


def _applicable(pending: list[Any], root: Any) -> list[dict[str, Any]]:
    """Every subschema that may apply to the same value as one of `pending`."""
    found: dict[int, dict[str, Any]] = {}
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += subschemas(schema, "allOf", "anyOf", "oneOf")
            pending += [schema.get("then"), schema.get("else"), local_target(schema.get("$ref"), root)]
    return list(found.values())


def _child(schema: dict[str, Any], step: str | int) -> Any:
    if isinstance(step, int):
        leading, rest = item_schemas(schema)
        return leading[step] if step < len(leading) else rest
    if step in mapping(schema, "properties"):
        return schema["properties"][step]
    return {"anyOf": [schema.get("additionalProperties"), *mapping(schema, "patternProperties").values()]}
