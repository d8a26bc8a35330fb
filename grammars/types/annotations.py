"""What a type says of itself beyond its validator: descriptions, and schemas that the user wrote."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any, get_origin, get_type_hints

from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_jsonable_python

from ..errors import GrammarError
from .quoted import FromTheSource
from .usage import Core, Schema

_CONSTRAINTS = frozenset(
    {"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"}
    | {"required", "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems", "uniqueItems"}
    | {"contains", "minContains", "maxContains", "minLength", "maxLength", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)


def notes(core: Core, kind: Any) -> list[Any]:
    """The `Annotated` markers of one class on a node."""
    functions = core.get("metadata", {}).get("pydantic_js_annotation_functions", ())
    return [
        function.__self__ for function in functions if isinstance(getattr(function, "__self__", None), kind)
    ]


def check_not_v1(things: Iterable[Any], place: str) -> None:
    """Pydantic 2 takes a class or a `Field` of `pydantic.v1` without seeing the constraints in it."""
    for thing in things:
        owner = thing if isinstance(thing, type) or inspect.isroutine(thing) else type(thing)
        if (getattr(owner, "__module__", None) or "").startswith("pydantic.v1"):
            raise GrammarError(
                f"{place}: the constraints of pydantic.v1 cannot be read",
                fix="import from pydantic itself, or pass the JSON Schema that the model's .schema() gives",
            )


def check_no_v1_inside(tp: Any, place: str) -> None:
    """A `Field` of `pydantic.v1` in an `Annotated` leaves no trace in the core schema, at any depth."""
    pending, seen = [tp] * ("pydantic.v1" in sys.modules), set()
    for each in pending:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if get_origin(each) is not None:
            check_not_v1(getattr(each, "__metadata__", ()), place)
            pending += (get_origin(each), *getattr(each, "__args__", ()))
        elif isinstance(each, type) and hasattr(each, "__pydantic_fields__"):
            for field in each.__pydantic_fields__.values():
                check_not_v1(field.metadata, place)
                pending.append(field.annotation)
        elif isinstance(each, type) and (dataclasses.is_dataclass(each) or issubclass(each, dict | tuple)):
            with contextlib.suppress(NameError, TypeError):  # Pydantic knows of more local names
                pending += get_type_hints(each, include_extras=True).values()
        else:
            pending += [getattr(each, name) for name in ("__value__", "__supertype__") if hasattr(each, name)]


def is_skipped(core: Core) -> bool:
    return bool(notes(core, SkipJsonSchema)) or (
        "schema" in core and "cls" not in core and is_skipped(core["schema"])
    )


def annotated(schema: Schema, core: Core) -> Schema:
    """With a field's description, whatever its `json_schema_extra` adds, and the mark of `Quoted`."""
    metadata = core.get("metadata", {})
    if isinstance(extra := metadata.get("pydantic_js_extra"), dict):
        extra = to_jsonable_python(extra, serialize_unknown=True)
        clashes = any(name in schema for name in extra.keys() - {"title", "description"})
        schema = {"allOf": [schema, extra]} if clashes else schema | extra
    if notes(core, FromTheSource):
        schema = schema | {"x-quoted": True}
    description = metadata.get("pydantic_js_updates", {}).get("description")
    return schema | {"description": description} if description else schema


def class_constraints(config: Mapping[str, Any]) -> Schema:
    """The keywords of a class's own `json_schema_extra` that say more than examples and titles do."""
    extra = config.get("json_schema_extra")
    found = {name: extra[name] for name in extra if name in _CONSTRAINTS} if isinstance(extra, dict) else {}
    return dict(to_jsonable_python(found, serialize_unknown=True))


def narrowed(schema: Schema, constraints: Schema) -> Schema:
    """`schema`, still with its properties at the top. Pydantic would let `constraints` replace keywords."""
    rest = {name: value for name, value in constraints.items() if name not in schema or schema[name] != value}
    if "properties" in schema:
        if isinstance(rest.get("required"), list):
            own = schema.get("required", [])
            schema = schema | {"required": [*own, *(key for key in rest.pop("required") if key not in own)]}
        others, own = rest.pop("additionalProperties", True), schema.get("additionalProperties", True)
        if others is not True and own is not False:
            schema = schema | {"additionalProperties": others is not False and {"allOf": [own, others]}}
    return schema | {"allOf": [*schema.get("allOf", ()), rest]} if rest else schema


def is_generated_docstring(text: str, cls: Any) -> bool:
    """A dataclass with no docstring is given its signature as one."""
    return isinstance(cls, type) and dataclasses.is_dataclass(cls) and text.startswith(f"{cls.__name__}(")


def described(schema: Schema, cls: type | None) -> Schema:
    doc = vars(cls).get("__doc__") if cls else None
    if not doc or is_generated_docstring(doc, cls) or doc == "An enumeration.":
        return schema
    return {"description": inspect.cleandoc(doc)} | schema
