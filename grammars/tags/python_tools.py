"""Functions, classes and frameworks' tool objects as tools."""

from __future__ import annotations

import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
from typing_extensions import TypeAliasType

from ..errors import GrammarError
from ..limits import Limits
from ..types import read_type
from .parameters import read_parameters
from .signatures import layers_of, read_signature
from .tool import Tool

_KINDS = "a function, a Pydantic model, a dataclass or a TypedDict"
_ALIASES = (TypeAliasType, getattr(typing, "TypeAliasType", TypeAliasType))
# The sections of a docstring that are for the programmer, or that go to the arguments. All else is kept.
_TITLE = (
    "(?:Args|Arguments|Params|(?:Other )?Parameters|Attributes|Returns?|Yields?|Raises|Exceptions|Except)"
)
_INDENTED = r"(?:\n+[ \t]+.*)*\n*"
_SECTIONS = re.compile(
    rf"^(?:{_TITLE}:[ \t]*${_INDENTED}"
    rf"|{_TITLE}[ \t]*\n-{{3,}}.*(?:\n(?!.+\n-{{3,}}).*)*\n*"
    rf"|[:@](?:param|arg|key|attribute|type|return|rtype|yield|raise|except).*{_INDENTED})",
    re.MULTILINE,
)


def read_python_tool(given: Any) -> Tool:
    if isinstance(given, type) or get_origin(given) is not None or _unwrapped(given) is not given:
        return _read_class(given)
    if not callable(given):
        raise TypeError(f"a tool is a function, a class or an OpenAI-style definition, not {given!r:.80}")
    *wrappers, inner = layers_of(given)
    # A wrapper's name and docstring count where it was given its own.
    name = next((each.__name__ for each in (*wrappers, inner) if hasattr(each, "__name__")), None)
    name = _class_name(inner) if isinstance(inner, type) and name == inner.__name__ else name
    own = [each for each in wrappers if inspect.isroutine(each) or "__doc__" in vars(each)]
    text = next(filter(None, map(inspect.getdoc, own)), None) or _docstring(inner)
    name = name or type(inner).__name__
    parameters, function, notes = read_signature(given, name)
    return _without_generated_text(_documented(name, text, parameters, function, notes), inner)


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


def _unwrapped(tp: Any) -> Any:
    """The type inside `Annotated`, `NewType` and `type Name = ...`."""
    seen: list[Any] = []
    while tp not in seen:
        seen.append(tp)
        if get_origin(tp) is Annotated:
            tp = tp.__origin__
        elif isinstance(tp, _ALIASES):
            tp = tp.__value__
        else:
            tp = getattr(tp, "__supertype__", tp)
    return tp


def _read_class(tp: Any) -> Tool:
    named = _unwrapped(tp)
    cls = get_origin(named) or named
    if cls in (Union, types.UnionType):
        raise GrammarError(f"{tp!r:.80} is a union, and a call names one tool", fix="list each as a tool")
    try:
        schema = read_type(tp).schema
    except GrammarError:
        schema = {"type": "object"}  # raised again, with its pointer, when the parameters are lowered
    if not isinstance(cls, type) or not _is_object(schema, schema.get("$defs", {})):
        cause = f"{_class_name(named)} is not written as an object, and a tool's arguments go by name"
        raise GrammarError(cause, fix=f"use {_KINDS}")
    # `Page[int]` is a class of Pydantic's making, without the docstring of `Page`.
    origin = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    fields = getattr(cls, "__pydantic_fields__", {}).items()
    notes = {key: {"description": field.description} for key, field in fields if field.description}
    return _without_generated_text(_documented(_class_name(named), _docstring(origin), tp, tp, notes), cls)


def _without_generated_text(tool: Tool, cls: Any) -> Tool:
    """A dataclass with no docstring is given its signature as one."""
    is_dataclass = isinstance(cls, type) and dataclasses.is_dataclass(cls)
    is_generated = is_dataclass and tool.text.startswith(f"{cls.__name__}(")
    return dataclasses.replace(tool, description="") if is_generated else tool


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
    name: str, text: str, parameters: Any, function: Callable[..., Any] | None, notes: dict[str, Any]
) -> Tool:
    """With each argument's description taken out of a Google, NumPy or Sphinx docstring."""
    try:
        docstring = docstring_parser.parse(f"\n{text}")  # it dedents all but the first line
    except docstring_parser.ParseError:
        docstring = docstring_parser.Docstring()
    if not docstring.params:
        return Tool(name, text, parameters, function, text, notes)
    for entry in docstring.params:
        for key in re.findall(r"\w+", entry.arg_name) if entry.description else ():
            notes[key] = {"description": " ".join(str(entry.description).split())} | notes.get(key, {})
    return Tool(name, text, parameters, function, _SECTIONS.sub("", text).strip(), notes)
