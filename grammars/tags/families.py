"""How each model family writes a turn. The formats are XGrammar's; only the schemas in them are ours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import GrammarError
from .contents import slot
from .formats import is_thinking


def turn_format(
    model: str, names: Sequence[str], choice: str, parallel: bool, reasoning: str, response: bool
) -> dict[str, Any]:
    """The format of a turn, with `slot(i)` for the arguments of `names[i]` and one more for the response.

    `choice` is "auto", "required", "none" or "named"; the last is for the one tool in `names`.
    """
    if choice == "auto" and not response:
        return _ask_xgrammar(model, names, "auto", parallel, reasoning)
    ways = []
    if choice != "none":
        wanted = {"type": "function", "function": {"name": names[0]}} if choice == "named" else "required"
        ways.append(_with_an_answer(_ask_xgrammar(model, names, wanted, parallel, reasoning), parallel))
    if choice in ("auto", "none"):
        text = _ask_xgrammar(model, [], "none", parallel, reasoning)
        ways.append(_with_an_answer(_responding(text, len(names)), False) if response else text)
    return ways[0] if len(ways) == 1 else {"type": "or", "elements": ways}


def _ask_xgrammar(model: str, names: Sequence[str], choice: Any, parallel: bool, reasoning: str) -> dict[str, Any]:
    from xgrammar import get_model_structural_tag

    tools: list[Any] = [
        {"type": "function", "function": {"name": name, "parameters": slot(index)}}
        for index, name in enumerate(names)
    ]
    # Releases before the three reasoning modes and the parallel switch are asked only what they know.
    mode: Any = {"enabled": True, "disabled": False}.get(reasoning, reasoning)
    options: dict[str, Any] = {} if parallel else {"parallel_tool_calls": False}
    try:
        tag = get_model_structural_tag(model, tools, choice, reasoning=mode, **options)
    except (ValueError, TypeError) as error:
        fix = "name one of XGrammar's model families, or upgrade xgrammar"
        raise GrammarError(f"XGrammar has no such format for {model!r:.60}: {error}", fix=fix) from None
    fields: dict[str, Any] = tag.model_dump()["format"]
    return fields


def _responding(fields: Any, index: int) -> Any:
    """A turn of plain text, with the response in place of the text that is not reasoning."""
    if isinstance(fields, list):
        return [_responding(item, index) for item in fields]
    if not isinstance(fields, dict) or _thinks(fields):
        return fields
    if fields.get("type") == "any_text":
        return {"type": "json_schema", "json_schema": slot(index)}
    return {name: _responding(value, index) for name, value in fields.items()}


def _thinks(fields: dict[str, Any]) -> bool:
    if fields.get("type") != "tag":
        return False
    return is_thinking(fields["begin"], fields["end"] if isinstance(fields["end"], list) else [fields["end"]])


def _with_an_answer(fields: dict[str, Any], many: bool) -> dict[str, Any]:
    """Where a turn is any number of messages (Harmony), it might be none, or reasoning alone. Rule that out."""
    if fields["type"] != "tags_with_separator":
        return fields
    thoughts = [tag for tag in fields["tags"] if _thinks(tag)]
    answers = [tag for tag in fields["tags"] if not _thinks(tag)]
    answer = fields | {"tags": answers, "at_least_one": True, "stop_after_first": not many}
    if not thoughts:
        return answer
    thought = [{"type": "or", "elements": thoughts}, {"type": "const_string", "value": fields["separator"]}]
    before = {"type": "star", "content": {"type": "sequence", "elements": thought}}
    return {"type": "sequence", "elements": [before, answer]}
