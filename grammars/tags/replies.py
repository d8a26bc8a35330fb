"""What a turn with tools is read into, and the chat messages that carry it into the next turn."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    """Of the types in the function's signature; plain JSON values for a tool given as a definition."""
    function: Callable[..., Any] | None = field(default=None, repr=False, compare=False)
    id: str = field(default="", repr=False, compare=False)
    """Pairs the call with its result. A text always gives the same ids, in each chunk of a stream too."""

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", call_id(f"{self.name}{self.arguments!r}"))

    def run(self) -> Any:
        """Call the Python function. Nothing else does, but a decorated function that is given `tools`."""
        if self.function is None:
            raise TypeError(f"{self.name} was given as a definition, so there is no function to run")
        return self.function(**self.arguments)

    def message(self, result: Any) -> dict[str, Any]:
        """The chat message that gives the model this call's result, which may be an exception."""
        if isinstance(result, BaseException):
            result = f"{type(result).__name__}: {result}"
        content = result if isinstance(result, str) else as_json(result)
        return {"role": "tool", "tool_call_id": self.id, "name": self.name, "content": content}


@dataclass(frozen=True, slots=True)
class Reply:
    calls: list[ToolCall]
    content: str = ""
    """The free text around the calls, without the reasoning."""
    response: Any = None
    """The value of `response=`, where the model answered instead of calling."""

    def message(self) -> dict[str, Any]:
        """This turn as an assistant's message, in OpenAI's form."""
        content = self.content if self.response is None else as_json(self.response)
        if not self.calls:
            return {"role": "assistant", "content": content}
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": as_json(call.arguments)},
            }
            for call in self.calls
        ]
        return {"role": "assistant", "content": content or None, "tool_calls": calls}


def call_id(text: str) -> str:
    """Nine letters and digits, which is all that Mistral's templates take."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=5).hexdigest()[:9]


def as_json(value: Any) -> str:
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(value, round_trip=True, fallback=_unknown), ensure_ascii=False)


def _unknown(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
