"""Python types as JSON Schemas that are tight: whatever fits the schema loads as the type.

The schema that Pydantic prints is looser than its validator, so this reads the validator's own
description, the core schema, instead. Only the user's validators can still reject a text.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic_core import SchemaError

from ..cache import Cache
from ..errors import GrammarError
from ..limits import DEFAULT_LIMITS
from .annotations import check_no_v1_inside, check_not_v1, class_constraints, is_generated_docstring
from .explained import ExplainingReader, default_keyword
from .quoted import Quoted
from .reader import Reader
from .typed_dicts import with_portable_typed_dicts

__all__ = [
    "Quoted",
    "TypeReading",
    "check_not_v1",
    "class_constraints",
    "default_keyword",
    "explain_type",
    "first_schema",
    "is_generated_docstring",
    "read_type",
]


@dataclass(frozen=True, slots=True)
class TypeReading:
    schema: dict[str, Any]
    """Draft 2020-12, where "integer" means digits only. Shared: do not change it."""
    adapter: TypeAdapter[Any]
    constrained: dict[type, dict[str, Any]]
    """The schemas of the classes that their own `json_schema_extra` narrows, inner ones first."""
    unconstrained: tuple[type, ...]
    """The classes that were read without it."""

    def parse(self, text: str) -> Any:
        return self.adapter.validate_json(text)


# A reading refers to its type, so weak keys would never let go: the limit in bytes is what frees a class.
_readings: Cache[Any, TypeReading] = Cache()


def read_type(tp: Any, extra_keys: bool | None = None, unconstrained: tuple[type, ...] = ()) -> TypeReading:
    """Read a type. `extra_keys` opens or closes every object whose validator would take either."""
    try:
        # Unions that differ only in order are equal, but load differently.
        key = (tp, repr(tp), extra_keys, unconstrained)
        try:
            cached = _readings.get(key)
        except TypeError:  # unhashable metadata in an Annotated
            return _read(tp, Reader(extra_keys, unconstrained))
        if cached is not None:
            return cached
        reader = Reader(extra_keys, unconstrained)
        reading = _read(tp, reader)
    except RecursionError:
        raise DEFAULT_LIMITS.exceeded("max_depth", "the type's nesting") from None
    if not reader.reads_clock:
        _readings.put(key, reading, 16_384 + 32 * len(repr(reading.schema)))
    return reading


def first_schema(tp: Any, extra_keys: bool | None = None) -> dict[str, Any]:
    """Without any class's own `json_schema_extra`, which is how version 1 job files saw the type."""
    return read_type(tp, extra_keys, tuple(read_type(tp, extra_keys).constrained)).schema


def explain_type(tp: Any, unconstrained: tuple[type, ...] = ()) -> dict[str, Any]:
    """The schema of a type that `read_type` takes, as a chat template wants it. The caller owns it."""
    schema = copy.deepcopy(_read(tp, ExplainingReader(None, unconstrained)).schema)
    if "$ref" in schema:  # a recursive class, whose properties a template looks for at the top
        schema = copy.deepcopy(schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})) | {
            name: value for name, value in schema.items() if name != "$ref"
        }
    return schema


def _read(tp: Any, reader: Reader) -> TypeReading:
    name = getattr(tp, "__name__", None) if isinstance(tp, type) else None
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(with_portable_typed_dicts(tp))
        if not adapter.pydantic_complete:
            adapter.rebuild()
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError, NameError) as error:
        cause = str(getattr(error, "message", error)).split("\n\n")[0].split(" Set `arbitrary_types")[0]
        raise GrammarError(
            f"{name or repr(tp)[:80]} is not a type that Pydantic can load: {cause}",
            fix="use a Pydantic model, dataclass, TypedDict, Enum or built-in type, with every name defined",
        ) from error
    check_no_v1_inside(tp, name or "the value")
    return TypeReading(
        reader.read_root(adapter.core_schema, name), adapter, reader.constrained, reader.unconstrained
    )
