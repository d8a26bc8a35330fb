"""A prompt as token ids. Only the chat template writes special tokens: in a message, their names are text."""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int]


class PromptEncoder:
    def __init__(self, tokenizer: Any, num_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._num_tokens = num_tokens
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        names = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self._special = re.compile("|".join(re.escape(name) for name in names if len(name) > 1) or "(?!)")
        self._cut = f"\ue000{secrets.token_hex(8)}\ue000"

    def encode(self, prompt: Any) -> list[int]:
        if hasattr(prompt, "tolist"):
            prompt = prompt.tolist()
        if isinstance(prompt, str):
            tokens = self._chat([{"role": "user", "content": prompt}])
        elif not isinstance(prompt, list | tuple):
            raise TypeError(f"a prompt is a string, chat messages or token ids, not {type(prompt).__name__}")
        elif all(isinstance(token, Integral) for token in prompt):
            tokens = [int(token) for token in prompt]
        elif all(isinstance(message, Mapping) and "role" in message for message in prompt):
            tokens = self._chat(prompt)
        else:
            raise TypeError(
                "a prompt that is a list holds token ids, or messages with a 'role' and a 'content'"
            )
        if not tokens:
            raise ValueError("the prompt is empty: the model needs at least one token to start from")
        self._check(tokens)
        return tokens

    def encode_text(self, text: str) -> list[int]:
        tokens = self._encode_cut(self._mark(text), add_special_tokens=False)
        self._check(tokens)
        return tokens

    def _check(self, tokens: list[int]) -> None:
        for token in (min(tokens, default=0), max(tokens, default=0)):
            if not 0 <= token < self._num_tokens:
                raise ValueError(
                    f"token id {token} is out of range: the model has ids 0 to {self._num_tokens - 1}"
                )

    def _chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        marked = [self._mark(message) for message in messages]
        if getattr(self._tokenizer, "chat_template", None):
            return self._encode_cut(self._render(marked), add_special_tokens=False)
        contents = [message.get("content") for message in marked]
        if not all(isinstance(content, str) for content in contents):
            raise TypeError(
                "this tokenizer has no chat template, so each message's 'content' must be a string"
            )
        # A base model continues a lone text as it is, and answers several as it would in a document.
        text = contents[0] if len(contents) == 1 else "".join(f"{content}\n\n" for content in contents)
        return self._encode_cut(text, add_special_tokens=True)

    def _render(self, messages: list[dict[str, Any]]) -> str:
        """Where a template refuses a system message, as Gemma 2's does, it opens the first user turn."""
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            )
        except Exception:
            opening = [(message["role"], isinstance(message.get("content"), str)) for message in messages[:2]]
            if opening != [("system", True), ("user", True)]:
                raise
        system, user, *rest = messages
        return self._render([{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest])

    def _mark(self, value: Any) -> Any:
        """Mark a cut inside each special token's name. Encoding the two sides apart keeps it text."""
        if isinstance(value, str):
            return self._special.sub(lambda match: match[0][0] + self._cut + match[0][1:], value)
        if isinstance(value, Mapping):
            return {key: self._mark(item) for key, item in value.items()}
        return [self._mark(item) for item in value] if isinstance(value, list) else value

    def _encode_cut(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the prompt has a lone surrogate, {text[error.start]!r}: it is not text"
            ) from None
        tokens: list[int] = []
        for index, piece in enumerate(text.split(self._cut)):
            first = add_special_tokens and index == 0
            tokens += self._tokenizer.encode(piece, add_special_tokens=first, verbose=False)
        return tokens
