"""How each model family writes a turn. The formats are XGrammar's; only the schemas in them are ours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
        ways.append(_with_an_answer(_ask_for_messages(model, names, wanted, parallel, reasoning), parallel))
    if choice in ("auto", "none"):
        text = (_ask_for_messages if response else _ask_xgrammar)(model, [], "none", parallel, reasoning)
        if response:
            answer = {"type": "json_schema", "json_schema": slot(len(names))}
            ways.append(_with_an_answer(_answering(text, lambda _: answer), False))
        else:  # XGrammar's text could spell a call, which would look like one and not be checked
            triggers = _triggers(_ask_xgrammar(model, ["tool"], "auto", True, "disabled"))
            ways.append(_answering(text, lambda free: free | {"excludes": [*free["excludes"], *triggers]}))
    return ways[0] if len(ways) == 1 else {"type": "or", "elements": ways}


def _ask_xgrammar(
    model: str, names: Sequence[str], choice: Any, parallel: bool, reasoning: Any
) -> dict[str, Any]:
    from xgrammar import get_model_structural_tag

    tools: list[Any] = [
        {"type": "function", "function": {"name": name, "parameters": slot(index)}}
        for index, name in enumerate(names)
    ]
    try:
        tag = get_model_structural_tag(model, tools, choice, reasoning, parallel_tool_calls=parallel)
    except (ValueError, TypeError) as error:
        fix = "name one of XGrammar's model families, or upgrade xgrammar"
        raise GrammarError(f"XGrammar has no such format for {model!r:.60}: {error}", fix=fix) from None
    fields: dict[str, Any] = tag.model_dump()["format"]
    return fields


def _ask_for_messages(
    model: str, names: Sequence[str], choice: Any, parallel: bool, reasoning: str
) -> dict[str, Any]:
    """For `_with_an_answer`, which limits the count itself: XGrammar's one-call Harmony turn may be empty."""
    fields = _ask_xgrammar(model, names, choice, parallel, reasoning)
    if parallel or fields["type"] not in ("optional", "or"):
        return fields
    messages = _ask_xgrammar(model, names, choice, True, reasoning)
    return messages if messages["type"] == "tags_with_separator" else fields


def _answering(fields: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """A turn of plain text, with `change` made to the text that is not reasoning."""
    if isinstance(fields, list):
        return [_answering(item, change) for item in fields]
    if not isinstance(fields, dict) or _thinks(fields):
        return fields
    if fields.get("type") == "any_text":
        return change(fields)
    return {name: _answering(value, change) for name, value in fields.items()}


def _triggers(fields: dict[str, Any]) -> list[str]:
    return [*fields.get("triggers", []), *(t for part in fields.get("elements", []) for t in _triggers(part))]


def _thinks(fields: dict[str, Any]) -> bool:
    if fields.get("type") != "tag":
        return False
    return is_thinking(fields["begin"], fields["end"] if isinstance(fields["end"], list) else [fields["end"]])


def _with_an_answer(fields: dict[str, Any], many: bool) -> dict[str, Any]:
    """Where a turn is any number of messages (Harmony), rule out none at all, and reasoning alone."""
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
