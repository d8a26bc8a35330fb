"""`tools()`: a turn in which the model may call functions, and the calls read back out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, Literal

from ..errors import GrammarError, UnsatisfiableError
from ..grammar import Derived, Grammar
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from ..runtime.derivation import Chart, Derivation
from ..schema import Document, Options, describe_schema, enforceable_type, snapshot
from ..turns import gives_way
from .contents import Contents, SchemaPart
from .definitions import read_tool
from .families import plain_format, turn_format
from .formats import Lowering
from .own_formats import Turn
from .parts import FreeText
from .replies import Reply, ToolCall, call_id
from .spec import Spec
from .structural import TagGrammar
from .tool import CustomInput, Tool


@public
@gives_way
def tools(
    tools: Iterable[Any],
    *,
    tool_choice: str | dict[str, Any] | Callable[..., Any] = "auto",
    parallel: bool = True,
    response: Any = None,
    model: str = "qwen_3",
    reasoning: bool | Literal["auto"] = False,
    key_order: Literal["schema", "any"] = "schema",
    strict: bool = True,
    limits: Limits = DEFAULT_LIMITS,
) -> ToolsGrammar:
    """A turn that calls `tools` (functions, classes or OpenAI-style definitions). Its value is a `Reply`.

    `tool_choice` is "auto", "required", "none", or the one tool to call. `response` is a type or schema for
    an answer that calls none. `model` is "mistral" or a family of `xgrammar.get_model_structural_tag`; the
    default is the common `<tool_call>` form. `reasoning=True` is for a prompt that has opened the model's
    thinking; "auto" lets the model open it. `key_order="any"` lets the arguments come in any order.
    """
    if isinstance(tools, str | bytes | dict) or not isinstance(tools, Iterable):
        raise TypeError(f"tools() takes a list of tools, not a {type(tools).__name__}: write tools([...])")
    if not isinstance(parallel, bool) or reasoning not in (True, False, "auto") or not isinstance(model, str):
        raise TypeError(
            "parallel is True or False, reasoning is True, False or 'auto', and model is a string"
        )
    if isinstance(response, Grammar):
        raise TypeError("response is a type or a schema, not a grammar: pass what it was made from")
    if key_order not in ("schema", "any"):
        raise ValueError(f"key_order must be 'schema' or 'any', not {key_order!r}")
    given = list(tools)
    if len(given) > limits.max_choices:
        raise limits.exceeded("max_choices", "the number of tools")
    known: dict[str, Tool] = {}
    for index, entry in enumerate(given):
        tool = read_tool(entry, f"/{index}", limits)
        if known.setdefault(tool.name, tool) is not tool:
            raise GrammarError(f"two tools are called {tool.name!r}", fix="rename one", pointer=f"/{index}")
    choice, offered = _read_choice(tool_choice, known, given)
    if response is not None and choice in ("required", "named"):
        raise GrammarError("a tool must be called, so there can be no response", fix="use tool_choice='auto'")
    recipe = partial(
        _tools,
        given,
        tool_choice=tool_choice,
        parallel=parallel,
        response=response,
        model=model,
        reasoning=reasoning,
        key_order=key_order,
        strict=strict,
        limits=limits,
    )
    mode = "auto" if reasoning == "auto" else "enabled" if reasoning else "disabled"
    fields = turn_format(
        model, Turn([tool.name for tool in offered], choice, parallel, mode, response is not None)
    )
    indices = {name: index for index, name in enumerate(known)}
    slots = [(tool.parameters, f"/{indices[tool.name]}/parameters") for tool in offered]
    contents = Contents(strict, limits, [*slots, (response, "/response")], any_order=key_order == "any")
    return ToolsGrammar(fields, contents, offered, model, recipe)


_tools = tools  # under a name that its own argument does not hide


def _read_choice(choice: Any, known: dict[str, Tool], given: list[Any]) -> tuple[str, list[Tool]]:
    """The mode, and the tools that it leaves."""
    names = list(known)
    same = [name for name, entry in zip(known, given, strict=True) if entry is choice or entry == choice]
    if hasattr(choice, "model_dump") and not callable(choice) and not same:
        choice = choice.model_dump()
    subset = choice.get("allowed_tools", choice) if isinstance(choice, dict) else None
    if choice is None or choice in ("auto", "required", "none"):
        mode = choice or "auto"
    elif isinstance(subset, dict) and isinstance(subset.get("tools"), list):
        mode, names = subset.get("mode", "auto"), list(map(_name_of, subset["tools"]))
    else:
        mode, names = "named", same or [_name_of(choice)]
    for name in names:
        if (
            not isinstance(name, str)
            or name not in known
            or mode not in ("auto", "required", "none", "named")
        ):
            raise GrammarError(
                f"tool_choice names no tool: {choice!r:.100}",
                fix=f"use 'auto', 'required', 'none' or one of {', '.join(list(known)[:20])}",
            )
    if mode == "required" and not names:
        raise UnsatisfiableError(
            "unsatisfiable: a call is required, and there are no tools", fix="give at least one"
        )
    return (
        (mode, [known[name] for name in dict.fromkeys(names)]) if names and mode != "none" else ("none", [])
    )


def _name_of(reference: Any) -> Any:
    inner = reference
    if isinstance(reference, dict):
        inner = reference.get("function") or reference.get("custom") or reference
    return inner.get("name") if isinstance(inner, dict) else inner


class ToolsGrammar(TagGrammar, Derived):
    def __init__(
        self, fields: Any, contents: Contents, offered: Sequence[Tool], model: str, recipe: partial[Any]
    ) -> None:
        super().__init__(fields, "", contents, recipe)
        self._offered, self._model = offered, model

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's form, for `tokenizer.apply_chat_template(tools=...)`."""
        return [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": self._shown(index),
                },
            }
            for index, tool in enumerate(self._offered)
        ]

    @property
    def family(self) -> str:
        return self._model

    def _shown(self, index: int) -> Any:
        """A tool's parameters, with all that helps a model to fill them in."""
        tool, schema = self._offered[index], self._contents.filled[index].schema
        if isinstance(tool.parameters, dict | CustomInput):
            return schema
        from ..types import explain_type

        schema = explain_type(tool.parameters, enforceable_type(tool.parameters).unconstrained)
        schema.pop("description", None)  # the tool's own
        for key in tool.notes.keys() & schema.get("properties", {}).keys():
            if isinstance(known := schema["properties"][key], dict):
                schema["properties"][key] = {**known, **tool.notes[key]}
        return schema

    def derive(self, chart: Chart, text: str, partial: bool) -> Derivation | None:
        return chart.derive(self._parts, text, partial=partial)

    def reasoning_of(self, node: Derivation) -> str | None:
        thoughts = [
            leaf.text for leaf in node.leaves() if isinstance(leaf.part, FreeText) and leaf.part.thinking
        ]
        return "".join(thoughts) if thoughts else None

    def value_of(self, node: Derivation, chart: Chart) -> Reply:
        calls: list[ToolCall] = []
        content, response = [], None
        for leaf in node.leaves():
            part = leaf.part
            if isinstance(part, FreeText) and not part.thinking:
                content.append(leaf.text)
            elif isinstance(part, SchemaPart) and part.slot == len(self._offered):
                response = chart.value(leaf)
            elif isinstance(part, SchemaPart) and part.slot is not None and leaf.finished:
                so_far = f"{len(calls)} {self._offered[part.slot].name} {leaf.text} {calls and calls[-1].id}"
                calls.append(_call(self._offered[part.slot], chart.value(leaf), call_id(so_far)))
        return Reply(calls, "".join(content).strip(), response)

    def describe(self, version: int | None = None) -> str | None:
        lines = [told] if (told := self.describe_tools(version)) else []
        if answer := self._contents.filled.get(len(self._offered)):
            lines.append(("To answer without a tool: " if self._offered else "") + answer.describe(version))
        return "\n\n".join(lines) or None

    def describe_tools(self, version: int | None = None) -> str | None:
        """What a chat template that knows tools would say in its own words."""
        lines = ["You can call these tools:"] if self._offered else []
        for index, tool in enumerate(self._offered):
            if version == 1:
                text, shape = tool.text, self._contents.filled[index].describe(version)
            else:
                limits = self._contents.limits
                shown = Document(snapshot(self._shown(index), limits), None, Options(limits=limits))
                text, shape = tool.description, describe_schema(shown)
            shape = shape.partition("\n")[2]
            summary = " ".join(text.partition("\n\n")[0].split())
            lines.append(f"{tool.name}: {summary}".removesuffix(": ") + f"\n{shape}")
        if self._offered:
            lines.append(self.describe_calls())
        return "\n\n".join(lines) or None

    def describe_calls(self) -> str:
        return f"Write a call like this:\n{_example_call(self._model)}"


def _call(tool: Tool, value: Any, id: str) -> ToolCall:
    if isinstance(value, dict):
        return ToolCall(tool.name, value, tool.function, id)
    # A class's instance is made already, and its fields' names need not be its constructor's.
    names = getattr(type(value), "model_fields", None) or getattr(value, "__dataclass_fields__", ())
    arguments = (getattr(value, "model_extra", None) or {}) | {name: getattr(value, name) for name in names}
    if tool.function is tool.parameters:
        return ToolCall(tool.name, arguments, partial(_the_instance, value), id)
    written = getattr(value, "model_fields_set", arguments)  # a framework's tool fills in its own defaults
    arguments = {name: each for name, each in arguments.items() if name in written}
    return ToolCall(tool.name, arguments, tool.function, id)


def _the_instance(instance: Any, /, **arguments: Any) -> Any:
    return instance


@cache
def _example_call(model: str) -> str:
    parameters = {"properties": {"parameter": {"const": "value"}}, "required": ["parameter"]}
    contents = Contents(True, DEFAULT_LIMITS, [(parameters | {"type": "object"}, "")])
    spec = Spec(plain_format(model, ["tool_name"], is_named=True), "", DEFAULT_LIMITS)
    return Lowering(contents).lower(spec).sample().strip()
