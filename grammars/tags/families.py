"""How each model family writes a turn. Most formats are XGrammar's, with our schemas in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import GrammarError
from .contents import slot
from .formats import is_thinking
from .own_formats import OWN_FORMATS, Format, Turn, plain_mistral, with_qwens_xml

_QWENS_XML = ("qwen_3_5", "qwen_3_coder")


def turn_format(model: str, turn: Turn) -> Format:
    """The format of a turn, with `slot(i)` for the arguments of `names[i]` and one more for the response."""
    if model in OWN_FORMATS:
        return OWN_FORMATS[model](turn)

    def ask(names: Sequence[str], choice: Any, parallel: bool, reasoning: str) -> Format:
        fields = _ask_xgrammar(model, names, choice, parallel, reasoning)
        return with_qwens_xml(fields) if model in _QWENS_XML else fields

    if turn.choice == "auto" and not turn.response:
        return ask(turn.names, "auto", turn.parallel, turn.reasoning)
    ways = []
    if turn.choice != "none":
        wanted = _named(turn.names[0]) if turn.choice == "named" else "required"
        ways.append(ask(turn.names, wanted, turn.parallel, turn.reasoning))
    if turn.choice in ("auto", "none"):
        text = ask([], "none", turn.parallel, turn.reasoning)
        if turn.response:
            ways.append(
                _answering(text, lambda _: {"type": "json_schema", "json_schema": slot(len(turn.names))})
            )
        else:  # XGrammar's text could spell a call, which would look like one and not be checked
            triggers = _triggers(ask(["tool"], "auto", True, "disabled"))
            ways.append(_answering(text, lambda free: free | {"excludes": [*free["excludes"], *triggers]}))
    return ways[0] if len(ways) == 1 else {"type": "or", "elements": ways}


def plain_format(model: str, names: Sequence[str], *, is_named: bool = False) -> Format:
    """Calls in their usual form. Job files hold a named one's shortest text, so that must never change."""
    if model == "mistral":
        return plain_mistral(names)
    fields = _ask_xgrammar(model, names, _named(names[0]) if is_named else "required", True, "disabled")
    return fields | {"at_least_one": True} if fields["type"] == "tags_with_separator" else fields


def _named(name: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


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
        fix = "name 'mistral' or one of XGrammar's model families, or upgrade xgrammar"
        raise GrammarError(f"XGrammar has no such format for {model!r:.60}: {error}", fix=fix) from None
    fields: dict[str, Any] = tag.model_dump()["format"]
    return fields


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
