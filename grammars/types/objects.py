"""The fields of a model, dataclass or TypedDict, under the keys where Pydantic looks for them."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from .usage import Core, Schema, Usage

Path = tuple[str | int, ...]


def named_fields(core: Core) -> list[tuple[str, Core]]:
    fields = core["fields"]
    return list(fields.items()) if isinstance(fields, dict) else [(entry["name"], entry) for entry in fields]


def lookup_paths(name: str, entry: Core, config: Core) -> list[Path]:
    """Every place where Pydantic looks for a field, in the order in which it looks."""
    alias = entry.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [(name,)]
    if isinstance(alias, str):
        paths: list[Path] = [(alias,)]
    else:
        paths = [tuple(path) for path in alias] if isinstance(alias[0], list) else [tuple(alias)]
    if config.get("validate_by_name") or config.get("populate_by_name"):
        paths.append((name,))
    return paths


def plainest(paths: list[Path]) -> Path:
    return min(paths, key=lambda path: len(path) > 1)


def written_path(paths: list[Path], keys: Container[str | int]) -> tuple[Path, bool]:
    """Where to write a field among an object's `keys`, and whether it would read another value if left out.

    Pydantic takes the first of `paths` that is there, whichever field it was written for.
    """
    first, *later = [path for path in dict.fromkeys(paths) if path[0] in keys]
    return first, bool(later)


@dataclass(slots=True)
class Slot:
    """A position in an object. An `AliasPath` puts a field in a slot below another."""

    schemas: list[Schema] = field(default_factory=list)
    children: dict[str | int, Slot] = field(default_factory=dict)
    required: bool = False

    def add(self, path: Path, schema: Schema, required: bool) -> None:
        slot = self
        for step in path:
            slot = slot.children.setdefault(step, Slot())
            slot.required |= required
        slot.schemas.append(schema)

    def schema(self, usage: Usage, *, is_root: bool = False) -> Schema:
        parts = list(self.schemas)
        indices = [step for step in self.children if isinstance(step, int)]
        if indices and (len(indices) < len(self.children) or min(indices) < 0):
            raise usage.refusal("an AliasPath with a negative or ambiguous index", "use a plain alias")
        if indices:
            items = [self.children.get(index) for index in range(max(indices) + 1)]
            prefix = [item.schema(usage) if item else {"type": "null"} for item in items]
            parts.append({"type": "array", "prefixItems": prefix, "items": False, "minItems": len(prefix)})
        elif self.children or not parts:
            required = [key for key, slot in self.children.items() if slot.required]
            parts.append(
                {
                    "type": "object",
                    "properties": {key: slot.schema(usage) for key, slot in self.children.items()},
                    "required": required,
                    "additionalProperties": False,
                    # Pydantic takes a key under which it finds no field for an extra.
                    **({} if is_root or required or parts else {"minProperties": 1}),
                }
            )
        return parts[0] if len(parts) == 1 else {"allOf": parts}
