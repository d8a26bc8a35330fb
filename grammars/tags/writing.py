"""Calls, written as a family's models write them. The text follows the same format that the mask enforces."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import GrammarError
from .calls import ToolsGrammar, tools
from .contents import slot
from .families import plain_format
from .replies import Reply, as_json
from .structural import structural_tag

COMMON_FAMILY = "qwen_3"
"""The `<tool_call>` form, which is the default of `tools()`."""

# One name for each format that a chat template may be found to write.
_FAMILIES = (
    *("llama", "mistral", "harmony", "qwen_3_5", "mimo", "glm_4_7", "gemma_4", "exaone", "cohere", "kimi_k3"),
    *("deepseek_r1", "deepseek_v3_1", "deepseek_v3_2", "deepseek_v4", "deepseek_v4_1", "minimax_m3"),
)
_REPEATS = ("triggered_tags", "tags_with_separator", "plus", "star", "repeat")


class _Call(NamedTuple):
    number: int
    slot: dict[str, int]
    arguments: dict[str, Any]


def write_calls(model: str, calls: Sequence[tuple[str, dict[str, Any]]], content: str = "") -> str:
    """A turn that says `content` and makes `calls`, each a name and its arguments as JSON values."""
    if not calls:
        return content
    names = list(dict.fromkeys(name for name, _ in calls))
    own = [_Call(at, slot(names.index(name)), arguments) for at, (name, arguments) in enumerate(calls)]
    written = _write(plain_format(model, names), own)
    return f"{content}\n{written}" if content else written


def write_reply(reply: Reply, grammar: ToolsGrammar) -> str:
    """The text that `grammar` would read as `reply`, if it has such a text."""
    known = {it["function"]["name"]: it["function"]["parameters"] for it in grammar.definitions}
    calls = []
    for call in reply.calls:
        arguments, order = json.loads(as_json(call.arguments)), known.get(call.name, {}).get("properties", ())
        calls.append((call.name, {key: arguments[key] for key in [*order, *arguments] if key in arguments}))
    return write_calls(grammar.family, calls, reply.message()["content"] or "")


def family_of(text: str, tool: dict[str, Any]) -> str | None:
    """The family in whose format `text` has a call of `tool`. Of several, the one that explains the most."""
    data = text.encode()
    sizes: dict[str, int] = {}
    first_name = data.find(tool["function"]["name"].encode())
    for family in (COMMON_FAMILY, *_FAMILIES):
        with suppress(GrammarError):  # an older XGrammar has fewer
            matcher = tools([tool], tool_choice="required", parallel=False, model=family).text_matcher()
            for start in range(first_name):
                matcher.reset()
                for end in range(start, len(data)):
                    if not matcher.accept(data[end]):
                        break
                    if matcher.is_complete:
                        sizes[family] = max(sizes.get(family, 0), end - start)
        if COMMON_FAMILY in sizes:
            break
    return max(sizes, key=sizes.__getitem__, default=None)


def _write(fields: dict[str, Any], calls: Sequence[_Call]) -> str:
    kind, ways = fields["type"], fields.get("tags") or fields.get("elements") or [fields.get("content")]
    if kind == "const_string":
        return str(fields["value"])
    if kind == "regex" and re.fullmatch(fields["pattern"], number := str(calls[0].number)):
        return number
    if not _holds(fields, calls[0]):
        return structural_tag(fields).sample()
    if kind == "json_schema":
        return _arguments(fields, calls[0].arguments)
    if kind == "tag":
        end = fields["end"] if isinstance(fields["end"], str) else fields["end"][0]
        return f"{fields['begin']}{_write(fields['content'], calls)}{end}"
    if kind == "sequence":
        return "".join(_write(element, calls) for element in ways)
    if kind in _REPEATS and not any(part.get("type") in _REPEATS for part in _within(ways)):
        separator: str = fields.get("separator", "\n" if kind == "triggered_tags" else "")
        return separator.join(_write(_way_for(call, ways), [call]) for call in calls)
    return _write(_way_for(calls[0], ways), calls)


def _arguments(fields: dict[str, Any], arguments: dict[str, Any]) -> str:
    if fields.get("style", "json") == "json":
        return json.dumps(arguments, ensure_ascii=False)
    properties = {key: {"const": value} for key, value in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return structural_tag(fields | {"json_schema": schema}).sample()


def _way_for(call: _Call, ways: list[Any]) -> Any:
    return next(way for way in ways if _holds(way, call))


def _holds(fields: Any, call: _Call) -> bool:
    return call.slot in _within(fields)


def _within(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _within(item)
