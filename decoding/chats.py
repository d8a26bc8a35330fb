"""Chat histories, as OpenAI's clients and `transformers` keep them, brought into one plain form.

In that form a message's content is never None, a call's arguments are a dict, and a result names its tool.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

from ..grammars.tags import call_id, write_calls
from .pictures import has_pictures, picture_part

Message: TypeAlias = dict[str, Any]


class WrittenCalls(str):
    """A turn's text in a family's format. Its markers may be special tokens, so a model gets `message`."""

    message: Message


def is_message(item: Any) -> bool:
    return isinstance(item, Mapping) or (hasattr(item, "model_dump") and hasattr(item, "role"))


def plain_messages(messages: Sequence[Any]) -> list[Message]:
    plain: list[Message] = []
    names: dict[Any, str] = {}  # of the tools that have been called, by the call's id
    for index, given in enumerate(messages):
        message, where = _as_dict(given), f"messages[{index}]"
        if isinstance(message.get("content"), WrittenCalls):
            message = dict(message["content"].message)
        if not isinstance(role := message.get("role"), str):
            raise TypeError(f"{where} has no 'role': a prompt that is a list holds token ids, or messages")
        if role == "user" and message.get("content") is None:  # a template would write nothing, or "None"
            raise TypeError(f"a user's message needs its text under 'content': got {message!r:.80}")
        message = {key: value for key, value in message.items() if value is not None}
        content = message.get("content", message.get("refusal", ""))
        if role in ("tool", "function"):
            message["role"] = "tool"
            if name := names.get(message.get("tool_call_id")):
                message.setdefault("name", name)
            if not isinstance(content, str) and not _is_parts(content):
                content = json.dumps(content, ensure_ascii=False, default=str)
        message["content"] = _parts(content, where) if isinstance(content, list | tuple) else content
        if role != "user" and has_pictures(message["content"]):
            raise TypeError(f"{where} has a picture, and its role is {role!r}: put it in a user's message")
        old = message.pop("function_call", None)
        if calls := message.pop("tool_calls", None) or ([old] if old else None):
            if not isinstance(calls, list | tuple):
                raise TypeError(f"{where}.tool_calls must be a list, not a {type(calls).__name__}")
            message["tool_calls"] = [_call(it, f"{where}.tool_calls[{at}]") for at, it in enumerate(calls)]
            names |= {call["id"]: call["function"]["name"] for call in message["tool_calls"] if "id" in call}
        plain.append(message)
    return _results_in_order(plain)


def text_of(content: Any) -> Any:
    """Content parts as one string. Any other content is for the template to make sense of."""
    if not isinstance(content, list):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def is_begun(messages: Sequence[Message]) -> bool:
    """Whether the last message is the beginning of the answer."""
    return len(messages) > 1 and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]


def has_tool_turns(messages: Sequence[Message]) -> bool:
    return any(message["role"] == "tool" or "tool_calls" in message for message in messages)


def with_instruction(messages: list[Message], text: str | None) -> list[Message]:
    """`text` at the end of the system message, unless that has it already."""
    if not text:
        return messages
    if not messages or messages[0]["role"] not in ("system", "developer"):
        return [{"role": "system", "content": text}, *messages]
    if text in (system := str(text_of(messages[0]["content"]))):
        return messages
    return [{**messages[0], "content": f"{system}\n\n{text}".lstrip("\n")}, *messages[1:]]


def without_instruction(messages: list[Message], text: str | None) -> list[Message]:
    system = messages[0]["content"] if messages and messages[0]["role"] == "system" else None
    if not text or not isinstance(system, str) or text not in system:
        return messages
    rest = "\n\n".join(filter(None, (part.strip("\n") for part in system.split(text))))
    return [{**messages[0], "content": rest}, *messages[1:]] if rest else messages[1:]


def with_tool_turns_as_text(messages: list[Message], family: str) -> list[Message]:
    """For a template that knows no tools. Results are the user's turn, so the two roles still alternate."""
    written: list[Message] = []
    follows_result = False
    for message in messages:
        role, content = message["role"], text_of(message["content"])
        if "tool_calls" in message:
            calls = [(it["function"]["name"], it["function"]["arguments"]) for it in message["tool_calls"]]
            message = {key: value for key, value in message.items() if key != "tool_calls"}
            message["content"] = write_calls(family, calls, content)
        elif role == "tool":
            message = {"role": "user", "content": f"<tool_response>\n{content}\n</tool_response>"}
        if follows_result and message["role"] == "user" and not has_pictures(message["content"]):
            written[-1]["content"] += f"\n{text_of(message['content'])}"
        else:
            written.append(message)
            follows_result = role == "tool"
    return written


def with_ids(messages: list[Message], *, renames: bool) -> list[Message]:
    """Each call gets an id, and a result without one answers the next call. Mistral takes only our ids."""
    paired = []
    waiting: list[Message] = []
    for index, message in enumerate(messages):
        if "tool_calls" in message:
            calls = [{"id": call_id(f"{index} {at}"), **it} for at, it in enumerate(message["tool_calls"])]
            waiting = [{**it, "id": call_id(f"{index} {it['id']}")} for it in calls] if renames else calls
            message = {**message, "tool_calls": list(waiting)}
        elif message["role"] == "tool" and waiting:
            given = message.get("tool_call_id")
            at = next((at for at, it in enumerate(calls) if it["id"] == given), 0)
            calls, call = calls[:at] + calls[at + 1 :], waiting.pop(at)
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        paired.append(message)
    return paired


def one_call_a_turn(messages: list[Message]) -> list[Message]:
    """For a template that would refuse, or drop, a second call. Each call is followed by its result."""
    split: list[Message] = []
    later: list[Message] = []
    for message in messages:
        if message["role"] != "tool":
            split += later
            first, *rest = message.get("tool_calls", [None])
            later = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in rest]
            split.append({**message, "tool_calls": [first]} if rest else message)
            continue
        while any(turn["tool_calls"][0]["id"] == message.get("tool_call_id") for turn in later):
            split.append(later.pop(0))
        split.append(message)
    return split + later


def _results_in_order(messages: list[Message]) -> list[Message]:
    """Most formats have no ids, so only its place tells the model which call a result answers."""
    ordered: list[Message] = []
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        calls = ordered[-1].get("tool_calls", ()) if is_result and ordered else ()
        places = {call.get("id"): at for at, call in enumerate(calls)}
        ordered += sorted(run, key=lambda message: places.get(message.get("tool_call_id"), len(places)))
    return ordered


def _as_dict(given: Any) -> dict[str, Any]:
    if hasattr(given, "model_dump"):  # such as the message that an OpenAI client returns
        return dict(given.model_dump(exclude_none=True, warnings=False))
    return dict(given) if isinstance(given, Mapping) else {}


def _is_parts(content: Any) -> bool:
    kinds = ("text", "image", "image_url")
    return isinstance(content, list | tuple) and (
        bool(content) and all(isinstance(part, Mapping) and part.get("type") in kinds for part in content)
    )


def _parts(content: Sequence[Any], where: str) -> list[dict[str, Any]]:
    parts = []
    for index, given in enumerate(content):
        if (picture := picture_part(given, f"{where}.content[{index}]")) is not None:
            parts.append(picture)
            continue
        part = {"type": "text", "text": given} if isinstance(given, str) else _as_dict(given)
        if part.get("type") in ("refusal", "input_text", "output_text"):
            part = {"type": "text", "text": part.get("text", part.get("refusal"))}
        if part.get("type", "text") != "text" or not isinstance(part.get("text"), str):
            raise TypeError(
                f"{where}.content[{index}] is not text or a picture: its type is "
                f"{part.get('type')!r:.40}. Write a part as {{'type': 'text', 'text': ...}}"
            )
        parts.append({"type": "text", **part})
    return parts


def _call(given: Any, where: str) -> dict[str, Any]:
    call = _as_dict(given)
    function = _as_dict(call.get("function", call))
    if "custom" in call:
        custom = _as_dict(call["custom"])
        function = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
    if not isinstance(name := function.get("name"), str):
        raise TypeError(f"{where} names no tool: write {{'function': {{'name': ..., 'arguments': ...}}}}")
    arguments = function.get("arguments", function.get("args")) or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{where} has arguments that are not JSON: {error}") from None
    if not isinstance(arguments, Mapping):
        raise TypeError(f"{where} has arguments that are not an object: {arguments!r:.80}")
    if not isinstance(call.get("id"), str | None):
        raise TypeError(f"{where} has an id that is not a string: {call['id']!r:.80}")
    named = {"id": call["id"]} if call.get("id") else {}
    return {**named, "type": "function", "function": {"name": name, "arguments": dict(arguments)}}


def correction_turns(answer: str, complaint: str) -> list[Message]:
    """Show the model an answer of its own that was refused, and ask for another."""
    return [
        {"role": "assistant", "content": answer},
        {"role": "user", "content": f"That answer is not valid: {complaint}\nCorrect it."},
    ]
