"""What counts as a prompt, in any format."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..text_files import UNDECODED_CAUSE, is_undecoded

_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True, slots=True)
class PromptRow:
    line: int
    prompt: str | list[dict[str, Any]] = ""
    id: Any = None
    error: str | None = None
    cells: dict[str, Any] = field(default_factory=dict)
    """Of the other columns that were asked for."""


def checked_row(line: int, prompt: Any, id: Any = None, error: str | None = None) -> PromptRow:
    """The row for a prompt, or for what is wrong with it. Either way it keeps its id."""
    if is_undecoded(json.dumps(id, ensure_ascii=False)):
        return PromptRow(line, error=UNDECODED_CAUSE)
    if is_chat(prompt):
        prompt = [_plain(message) for message in prompt]
    error = error or _fault(prompt)
    return PromptRow(line, id=id, error=error) if error else PromptRow(line, prompt, id)


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def find_name(names: Sequence[str], present: Sequence[str]) -> int | None:
    """The index of the first of `names` that is present, exactly or else whatever its case and padding."""
    folded = [name.strip().casefold() for name in present]
    for name in names:
        if name in present:
            return present.index(name)
        if name.strip().casefold() in folded:
            return folded.index(name.strip().casefold())
    return None


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which also cuts at characters that a prompt may hold, such as U+2028.
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def role_of(message: dict[str, Any]) -> Any:
    """A usual role as chat templates spell it, however it was typed. Any other stays as it is."""
    role = unicodedata.normalize("NFKC", str(message["role"])).strip(" .").casefold()
    return role if role in _ROLES else message["role"]


def _plain(message: dict[str, Any]) -> dict[str, Any]:
    """A message that any chat template can write. OpenAI's content parts become one string."""
    message = {**message, "role": role_of(message)}
    if isinstance(parts := message.get("content"), list):
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if all(isinstance(text, str) for text in texts):
            message["content"] = "\n".join(texts)
    return message


def _fault(prompt: Any) -> str | None:
    if is_undecoded(json.dumps(prompt, ensure_ascii=False)):
        return UNDECODED_CAUSE
    if is_chat(prompt):
        for number, message in enumerate(prompt, 1):
            content = message.get("content")
            only_calls_tools = content is None and message["role"] == "assistant"
            if not isinstance(content, str) and not only_calls_tools:
                return f"the 'content' of message {number} must be text, or parts that are all text"
        return None
    if prompt is not None and not isinstance(prompt, str):
        return f"a prompt is a string or a list of messages, not {str(prompt)[:40]}"
    return None if prompt and prompt.strip() else "the prompt is empty"
