"""A forgiving look at a schema, for prompts and partial values. Nothing is enforced from here."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote


def local_target(ref: Any, root: Any) -> Any:
    """What a `#/...` reference points at, or True (any value) for every other kind."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return True
    target = root
    for step in unquote(ref).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, TypeError, ValueError):
            return True
    return target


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
