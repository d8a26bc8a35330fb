"""Functions, classes and frameworks' tool objects as tools."""

from __future__ import annotations

import dataclasses
import inspect
import re
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import AfterValidator
from typing_extensions import is_typeddict

from ..errors import GrammarError
from ..limits import Limits
from ..schema import enforceable_type
from ..types import is_generated_docstring
from .docstrings import read_docstring
from .generics import class_of, lineage, unwrapped
from .parameters import read_parameters
from .signatures import layers_of, read_signature
from .tool import Tool

_KINDS = "a function, a Pydantic model, a dataclass or a TypedDict"


def read_python_tool(given: Any) -> Tool:
    if isinstance(given, type) or get_origin(given) is not None or unwrapped(given) is not given:
        return _read_class(given)
    if not callable(given):
        raise TypeError(f"a tool is a function, a class or an OpenAI-style definition, not {given!r:.80}")
    *wrappers, inner = layers_of(given)
    # A wrapper's name and docstring count where it was given its own.
    name = next((each.__name__ for each in (*wrappers, inner) if hasattr(each, "__name__")), None)
    cls = class_of(inner)
    if isinstance(cls, type) and name in (None, getattr(inner, "__name__", None)):
        name = _class_name(unwrapped(inner))
    own = [each for each in wrappers if inspect.isroutine(each) or "__doc__" in vars(each)]
    text = next(filter(None, map(inspect.getdoc, own)), None) or _docstring(cls)
    name = name or type(inner).__name__
    parameters, function, notes = read_signature(given, name)
    method = cls.__init__ if isinstance(cls, type) else type(cls).__call__  # type: ignore[misc]
    is_the_users = inspect.isfunction(method) and not hasattr(cls, "__pydantic_fields__")
    more = inspect.cleandoc(method.__doc__ or "") if is_the_users else ""
    return _without_generated_text(_documented(name, text, parameters, function, notes, more), cls)


def read_framework_tool(given: Any, limits: Limits) -> Tool:
    """LangChain's tools, and others that keep their arguments' type or schema in `args_schema`."""
    schema = getattr(given, "tool_call_schema", given.args_schema)  # without what the framework injects
    if given.args_schema is None or not isinstance(schema, type | dict) or not hasattr(given, "name"):
        cause = f"this {type(given).__name__} has no name, or no schema of its arguments"
        raise GrammarError(cause, fix="pass the function that it wraps")
    text = str(getattr(given, "description", None) or "")
    parameters = read_parameters(schema, "/parameters", limits) if isinstance(schema, dict) else schema
    function = partial(_invoke, given) if hasattr(given, "invoke") else None
    return _documented(given.name, text, parameters, function, {})


def _invoke(tool: Any, /, **arguments: Any) -> Any:
    return tool.invoke(arguments)


def _read_class(tp: Any) -> Tool:
    named, cls = unwrapped(tp), class_of(tp)
    if cls in (Union, types.UnionType):
        raise GrammarError(f"{tp!r:.80} is a union, and a call names one tool", fix="list each as a tool")
    try:
        schema = enforceable_type(tp).schema
    except GrammarError:
        schema = {"type": "object"}  # raised again, with its pointer, when the parameters are lowered
    if not isinstance(cls, type) or not _is_object(schema, schema.get("$defs", {})):
        cause = f"{_class_name(named)} is not written as an object, and a tool's arguments go by name"
        raise GrammarError(cause, fix=f"use {_KINDS}")
    # `Page[int]` is a class of Pydantic's making, without the docstring of `Page`.
    origin = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    fields = getattr(cls, "__pydantic_fields__", {}).items()
    notes = {key: {"description": field.description} for key, field in fields if field.description}
    name, has_generic_base = _class_name(named), any(list(lineage(named).values())[1:])
    if has_generic_base and (dataclasses.is_dataclass(cls) or is_typeddict(cls)):
        arguments, _, notes = read_signature(tp, name)  # to Pydantic, a base's `T` is `Any`
        tp = Annotated[arguments, AfterValidator(partial(_construct, cls))]
    return _without_generated_text(_documented(name, _docstring(origin), tp, tp, notes), cls)


def _construct(cls: type, arguments: dict[str, Any]) -> Any:
    return cls(**arguments)


def _without_generated_text(tool: Tool, cls: Any) -> Tool:
    return dataclasses.replace(tool, description="") if is_generated_docstring(tool.text, cls) else tool


def _is_object(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> bool:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        others = {key: value for key, value in definitions.items() if key != name}
        return name not in definitions or _is_object(definitions[name], others)
    if "type" in schema:
        return bool(schema["type"] == "object")
    if "anyOf" in schema:
        return all(_is_object(arm, definitions) for arm in schema["anyOf"])
    return any(_is_object(part, definitions) for part in schema.get("allOf", ()))


def _class_name(tp: Any) -> str:
    """`Page[int]` is `Page_int`."""
    name = getattr(get_origin(tp) or tp, "__name__", None) or str(tp)
    if not get_args(tp) and "[" not in name:
        return name
    return "_".join(re.findall(r"\w+", " ".join([name, *map(_class_name, get_args(tp))])))


def _docstring(owner: Any) -> str:
    """A class's own: what it inherits describes `BaseModel`."""
    if isinstance(owner, type):
        return inspect.cleandoc(vars(owner).get("__doc__") or "")
    return inspect.getdoc(owner) or ""


def _documented(
    name: str,
    text: str,
    parameters: Any,
    function: Callable[..., Any] | None,
    notes: dict[str, Any],
    more: str = "",
) -> Tool:
    """With the arguments' descriptions from `text`, and from `more`, the docstring of the method called."""
    (description, described), (fallback, others) = read_docstring(text), read_docstring(more)
    for key, said in (others | described).items():
        notes[key] = {"description": said} | notes.get(key, {})
    return Tool(name, text, parameters, function, description or fallback, notes)
