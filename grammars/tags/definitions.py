"""A tool as the user gives it: a Python function, a class, or an OpenAI-style definition."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typing_extensions import NotRequired, TypedDict

from ..errors import GrammarError

# A name is pasted into JSON, XML and bare text by the families' formats, none of which escapes it.
_NAME = re.compile(r"[\w.:/-]{1,256}")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Any  # a schema or a Python type
    function: Callable[..., Any] | None


def read_tool(given: Any, pointer: str) -> Tool:
    if hasattr(given, "model_dump") and not isinstance(given, type) and not callable(given):
        given = given.model_dump(by_alias=True, exclude_none=True)
    if isinstance(given, dict):
        tool = _read_definition(given, pointer)
    elif isinstance(given, type):
        tool = _read_class(given, pointer)
    elif callable(given):
        tool = _read_function(given, pointer)
    else:
        raise TypeError(f"a tool is a function, a class or an OpenAI-style definition, not {given!r:.80}")
    if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
        raise GrammarError(
            f"{tool.name!r:.80} cannot be a tool's name",
            fix="name it with letters, digits and _ . : / -",
            pointer=pointer,
        )
    return tool


def _read_class(cls: type, pointer: str) -> Tool:
    from ..types import read_type

    try:
        schema = read_type(cls).schema
    except GrammarError:
        schema = {}  # raised again, with its pointer, when the parameters are lowered
    if "enum" in schema or schema.get("type", "object") != "object":
        raise GrammarError(
            f"{cls.__name__} is not written as an object, and a tool's arguments go by name",
            fix="use a function, a Pydantic model, a dataclass or a TypedDict",
            pointer=pointer,
        )
    return Tool(cls.__name__, inspect.cleandoc(vars(cls).get("__doc__") or ""), cls, cls)


def _read_definition(given: dict[str, Any], pointer: str) -> Tool:
    fields = given.get("function", given)
    if given.get("type", "function") != "function" or not isinstance(fields, dict) or "name" not in fields:
        raise GrammarError(
            "this is not the definition of a function",
            fix='write {"type": "function", "function": {"name": ..., "parameters": {...}}}',
            pointer=pointer,
        )
    parameters = fields.get("parameters", fields.get("input_schema", fields.get("inputSchema")))
    if parameters is None or parameters == {}:
        parameters = {"additionalProperties": False}
    if not isinstance(parameters, dict) or parameters.get("type", "object") not in ("object", ["object"]):
        raise GrammarError(
            "parameters must be the schema of an object",
            fix='write {"type": "object", "properties": {...}}',
            pointer=f"{pointer}/parameters",
        )
    return Tool(fields["name"], str(fields.get("description") or ""), parameters | {"type": "object"}, None)


def _read_function(function: Callable[..., Any], pointer: str) -> Tool:
    from pydantic.fields import FieldInfo

    inner = function
    bound: set[str] = set()
    while isinstance(inner, functools.partial):
        bound.update(inner.keywords)
        inner = inner.func
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        signature = inspect.signature(function)
        annotated = inner if inspect.isroutine(inner) else type(inner).__call__
        hints = typing.get_type_hints(annotated, include_extras=True)
    except (NameError, TypeError, ValueError) as error:
        cause = f"cannot read the signature of {name}: {error}"
        raise GrammarError(cause, fix="define its types at the top of a module", pointer=pointer) from error
    fields: dict[str, Any] = {}
    for key, parameter in signature.parameters.items():
        if key in bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            cause = f"{name} takes {key} by position only, and a tool's arguments go by name"
            raise GrammarError(cause, fix="remove the / from its signature", pointer=pointer)
        hint = hints.get(key, Any)
        if isinstance(parameter.default, FieldInfo):  # its default is filled in, since the function lacks it
            fields[key] = Annotated[hint, parameter.default]
        else:
            fields[key] = hint if parameter.default is parameter.empty else NotRequired[hint]
    parameters = TypedDict(name, fields)  # type: ignore[misc]
    return Tool(name, inspect.getdoc(inner) or "", parameters, function)
