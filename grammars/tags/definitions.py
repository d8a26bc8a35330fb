"""A tool as the user gives it. Whatever might hold a constraint is either read or refused."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..cfg import lark, respell_rust_regex
from ..errors import GrammarError
from ..limits import Limits
from ..regex import regex
from .custom import INPUT
from .parameters import read_parameters
from .tool import CustomInput, Tool

# A name is pasted into JSON, XML and bare text by the families' formats, none of which escapes it.
_NAME = re.compile(r"[\w.:/-]{1,256}")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
# What OpenAI, Anthropic, Gemini and MCP put in a definition that says nothing of its arguments.
_OTHER_KEYS = frozenset(
    {"name", "description", "annotations", "icons", "execution", "meta", "_meta", "metadata", "tags"}
    | {"outputSchema", "output_schema", "response", "responses", "returns", "response_json_schema"}
    | {"cache_control", "examples", "input_examples", "allowed_callers"}
)


def read_tool(given: Any, pointer: str, limits: Limits) -> Tool:
    is_framework_tool = hasattr(given, "args_schema") and not isinstance(given, type)
    if hasattr(given, "model_dump") and not is_framework_tool and not callable(given):
        given = given.model_dump(by_alias=True, exclude_none=True)
    if isinstance(given, Mapping):
        tool = _read_definition(given, pointer, limits)
    else:
        from .python_tools import read_framework_tool, read_python_tool

        try:
            tool = read_framework_tool(given, limits) if is_framework_tool else read_python_tool(given)
        except GrammarError as error:
            raise error.under(pointer) from error.__cause__
    if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
        raise GrammarError(
            f"{tool.name!r:.80} cannot be a tool's name",
            fix="name it with letters, digits and _ . : / -",
            pointer=pointer,
        )
    return tool


def _read_definition(given: Mapping[str, Any], pointer: str, limits: Limits) -> Tool:
    kind = given.get("type") or "function"
    inner = given.get(kind, given) if kind in ("function", "custom") else None
    if not isinstance(inner, Mapping) or "name" not in inner:
        raise GrammarError(
            "this is not the definition of a function",
            fix='write {"type": "function", "function": {"name": ..., "parameters": {...}}}',
            pointer=pointer,
        )
    # Some clients put the parameters beside "function", and not inside it.
    fields = [(key, value) for each in (given, inner) for key, value in each.items() if value is not None]
    schemas = [value for key, value in fields if key in _SCHEMA_KEYS]
    forms = [value for key, value in fields if key == "format" and kind == "custom"]
    filled = [each for each in (*schemas, *forms) if each != {}]
    if any(each is not filled[0] and each != filled[0] for each in filled):
        raise GrammarError("this definition has two different schemas", fix="keep one", pointer=pointer)
    read = (kind, *_SCHEMA_KEYS, *["format"] * (kind == "custom"))
    for key, value in () if filled else fields:
        if key not in _OTHER_KEYS and key not in read and _may_be_a_schema(value):
            cause = f"this definition has no parameters, and {key!r:.60} is not one of its known keys"
            raise GrammarError(cause, fix='give the arguments\' schema as "parameters"', pointer=pointer)
    parameters: Any
    if kind == "custom" and not schemas:  # Anthropic's "custom" tools are functions
        parameters = _read_format(forms[0] if forms else {}, f"{pointer}/format", limits)
    else:
        parameters = read_parameters(filled[0] if filled else None, f"{pointer}/parameters", limits)
    description = str(inner.get("description") or "")
    return Tool(inner["name"], description, parameters, description=description)


def _may_be_a_schema(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith("{")
    return bool(value) and not isinstance(value, int | float)


def _read_format(form: Any, pointer: str, limits: Limits) -> CustomInput | dict[str, Any]:
    """The input of one of OpenAI's custom tools, as the Responses API or Chat Completions describes it."""
    if form in ({}, {"type": "text"}):
        return _with_input({})
    fields = (
        form.get("grammar", form) if isinstance(form, Mapping) and form.get("type") == "grammar" else None
    )
    syntax, source = (
        map(fields.get, ("syntax", "definition")) if isinstance(fields, Mapping) else (None, None)
    )
    if syntax not in ("regex", "lark") or not isinstance(source, str):
        raise GrammarError(
            "this is not the format of a custom tool",
            fix='write {"type": "grammar", "syntax": "regex" or "lark", "definition": "..."}',
            pointer=pointer,
        )
    try:  # both are written for llguidance, in whose regexes `[[:alpha:]]` is a letter
        if syntax == "regex":
            grammar = regex(respell_rust_regex(source, limits), limits=limits)
        else:
            grammar = lark(f"{source}\n%llguidance {{}}", limits=limits)
    except GrammarError as error:
        raise error.under(f"{pointer}/definition") from None
    what = "regular expression" if syntax == "regex" else "Lark grammar"
    return CustomInput(grammar, _with_input({"description": f"Text that matches this {what}: {source}"}))


def _with_input(keywords: dict[str, str]) -> dict[str, Any]:
    return {"type": "object", "properties": {INPUT: {"type": "string", **keywords}}, "required": [INPUT]}
