"""A tokenizer's chat template, and what it can write.

Templates drop what they do not know without a word, so each ability is found by trying it on a sample chat.
What a template cannot write, we write into the messages' text ourselves.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ..grammars.tags import COMMON_FAMILY, ToolsGrammar, family_of
from .chats import (
    Message,
    has_tool_turns,
    is_begun,
    one_call_a_turn,
    text_of,
    with_ids,
    with_instruction,
    with_tool_turns_as_text,
    without_instruction,
)
from .options import Options
from .pictures import has_pictures

_QUESTION: Message = {"role": "user", "content": "sample_question"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_FUNCTION = {"name": "sample_tool", "description": "sample_purpose", "parameters": _PARAMETERS}
_TOOL = {"type": "function", "function": _FUNCTION}
_CALLED = {"name": "sample_tool", "arguments": {"key": "sample_argument"}}
_CALL = {"id": "sampleid1", "type": "function", "function": _CALLED}
_EXCHANGE: list[Message] = [
    _QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "sampleid1", "name": "sample_tool", "content": "sample_result"},
]


class Chat(NamedTuple):
    """All that a template is given."""

    messages: list[Message]
    variables: Mapping[str, Any]
    tools: ToolsGrammar | None
    """Those that the model is told of."""
    family: str | None
    """The format in which the answer's calls are enforced, if it may have any."""

    @classmethod
    def of(cls, messages: list[Message], options: Options, constraint: Any) -> Chat:
        variables = {
            **({"enable_thinking": True} if options.think else {}),
            **(options.chat_template_kwargs or {}),
        }
        if options.think and options.continues and is_begun(messages):
            raise ValueError(
                "the model cannot think before an answer that has begun: leave out one or the other"
            )
        parts = getattr(constraint, "parts", [constraint])
        enforced = next((part for part in parts if isinstance(part, ToolsGrammar)), None)
        tools = enforced if options.tools is None else options.tools or None
        return cls(messages, variables, tools, enforced.family if enforced else None)


class ChatTemplate:
    def __init__(self, tokenizer: Any, mark: Callable[[Any], Any]) -> None:
        """`mark` is applied to whatever comes from the user, to keep it from becoming special tokens."""
        self._tokenizer = tokenizer
        self._mark = mark
        # mistral-common writes a chat as ids, with no template, and finds no special token in a text.
        self.writes_ids = hasattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer")

    @property
    def exists(self) -> bool:
        return self.writes_ids or bool(getattr(self._tokenizer, "chat_template", None))

    @cached_property
    def family(self) -> str | None:
        """The family whose calls the template writes, if it writes any that we know."""
        turn = self._sample(_EXCHANGE, tools=[_TOOL]).rpartition(_QUESTION["content"])[2]
        return family_of(turn, _TOOL) if self._writes_calls else None

    def write(self, chat: Chat) -> str | list[int]:
        messages = [self._adapted(message) for message in self._mark(chat.messages)]
        variables = self._mark(chat.variables)
        goes_on = variables.pop("continue_final_message", True) and is_begun(messages)
        if goes_on and not messages[-1]["content"]:
            messages, goes_on = messages[:-1], False
        if goes_on:
            variables |= {"continue_final_message": True, "add_generation_prompt": False}
        told = self._mark(chat.tools and chat.tools.describe_tools())
        if not told and not has_tool_turns(messages):
            return self._apply(messages, variables)
        family = chat.family or self.family or COMMON_FAMILY
        # The default format is no choice of the user's. The model must be taught the one that is enforced.
        if chat.family == COMMON_FAMILY != self.family and self._writes_calls:
            return self._apply(with_instruction(with_tool_turns_as_text(messages, family), told), variables)
        if chat.tools and told and self._writes_definitions:
            variables["tools"] = self._mark(chat.tools.definitions)
            messages = without_instruction(messages, told)
            told = None if self._writes_calls or not chat.family else chat.tools.describe_calls()
        messages = with_instruction(messages, told)
        if not self._writes_calls:
            return self._apply(with_tool_turns_as_text(messages, family), variables)
        messages = with_ids(messages, renames=self.writes_ids or self.family == "mistral")
        return self._apply(messages if self._writes_two_calls else one_call_a_turn(messages), variables)

    @cached_property
    def _writes_definitions(self) -> bool:
        return "sample_tool" in self._sample([_QUESTION], tools=[_TOOL])

    @cached_property
    def _writes_calls(self) -> bool:
        text = self._sample(_EXCHANGE, tools=[_TOOL])
        return "sample_argument" in text and "sample_result" in text

    @cached_property
    def _writes_two_calls(self) -> bool:
        question, turn, result = _EXCHANGE
        turn = {**turn, "tool_calls": [_CALL, {**_CALL, "id": "sampleid2"}]}
        exchange = [question, turn, result, {**result, "tool_call_id": "sampleid2"}]
        return self._sample(exchange, tools=[_TOOL]).count("sample_argument") > 1

    @cached_property
    def _takes_text(self) -> bool:
        return not self.exists or self._shows([_QUESTION])

    @cached_property
    def _takes_only_parts(self) -> bool:
        return not self._takes_text and self._shows([_in_parts(_QUESTION)])

    def _adapted(self, message: Message) -> Message:
        role, template = message["role"], getattr(self._tokenizer, "chat_template", None)
        if role == "developer" and "developer" not in str(template):
            role = "system"
        is_text = self._takes_text and not has_pictures(message["content"])
        content = text_of(message["content"]) if is_text else message["content"]
        return {**message, "role": role, "content": content}

    def _shows(self, messages: list[Message]) -> bool:
        try:
            return self.writes_ids or _QUESTION["content"] in self._render(messages, {})
        except ValueError:
            return False

    def _sample(self, messages: list[Message], **variables: Any) -> str:
        try:
            written = self._apply(messages, variables)
        except ValueError:
            return ""
        return written if isinstance(written, str) else str(self._tokenizer.decode(written))

    def _apply(self, messages: list[Message], variables: dict[str, Any]) -> str | list[int]:
        """Where a template refuses a system message, as Gemma 2's does, it opens the first user turn."""
        if not self.exists:
            return _as_document(messages, variables)
        try:
            return self._render(
                [*map(_in_parts, messages)] if self._takes_only_parts else messages, variables
            )
        except ValueError:
            opening = [(message["role"], isinstance(message["content"], str)) for message in messages[:2]]
            if opening != [("system", True), ("user", True)]:
                raise
        system, user, *rest = messages
        return self._apply(
            [{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest], variables
        )

    def _render(self, messages: list[Message], variables: dict[str, Any]) -> str | list[int]:
        form = (
            {"return_dict": False} if self.writes_ids else {"tokenize": False, "add_generation_prompt": True}
        )
        if self.writes_ids:
            variables = {name: value for name, value in variables.items() if name != "enable_thinking"}
        try:
            written = self._tokenizer.apply_chat_template(messages, **form | variables)
        except Exception as error:  # a template is a program, and may raise anything
            roles = ", ".join(message["role"] for message in messages[:12])
            raise ValueError(
                f"the model's chat template refused these messages ({roles}): {error}. "
                "Change them, or set another as tokenizer.chat_template"
            ) from error
        return list(written) if self.writes_ids else str(written)


def _as_document(messages: list[Message], variables: dict[str, Any]) -> str:
    """A base model continues a lone text as it is, and answers several as it would in a document."""
    contents = [message["content"] for message in messages]
    if not all(isinstance(content, str) for content in contents):
        raise TypeError("this tokenizer has no chat template, so each message's 'content' must be a string")
    is_open = len(contents) == 1 or variables.get("continue_final_message")
    return "\n\n".join(contents) + ("" if is_open else "\n\n")


def _in_parts(message: Message) -> Message:
    content = message["content"]
    return (
        {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message
    )
