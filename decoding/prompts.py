"""A prompt as token ids. Only the chat template writes special tokens: in a message, their names are text."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from .chat_template import Chat, ChatTemplate
from .chats import Message, is_message, plain_messages, text_of
from .options import Options
from .pictures import has_pictures

Prompt: TypeAlias = str | Sequence[Any]
"""A text, chat messages, or token ids. A checker can infer nothing narrower for a list of messages."""

MAX_PROMPT_CHARS = 1 << 26
_PIECE_CHARS = 1 << 15
_DEFAULTS = Options()
_LEAD = "\ue000"  # a character that no vocabulary joins to the text after it


class PromptTooLongError(ValueError):
    """A prompt that leaves no room in the context for an answer."""


def as_messages(prompt: Any) -> list[Message] | None:
    """None for token ids."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    is_chat = isinstance(prompt, list | tuple) and prompt and all(map(is_message, prompt))
    return plain_messages(prompt) if is_chat else None


def last_user_text(prompt: Any) -> str:
    """What quoted values come from, when no source is given."""
    contents = [each["content"] for each in as_messages(prompt) or () if each["role"] == "user"]
    if contents and has_pictures(contents[-1]):
        raise ValueError("values are quoted from a text, not from a picture: pass source=, or do not quote")
    texts = list(map(text_of, contents))
    if not texts or not isinstance(texts[-1], str):
        raise ValueError("the constraint has quoted values, and the prompt has no user's text: pass source=")
    return texts[-1]


def check_batch(prompts: Iterable[Any]) -> Iterable[Any]:
    """Refuse one prompt where several belong. An iterator is left unread."""
    if hasattr(prompts, "columns"):  # a data frame, which would yield its columns' names
        raise TypeError("prompts is a table: pass its column of prompts, as in table['prompt']")
    is_listed = isinstance(prompts, list | tuple) and len(prompts) > 0
    if (
        isinstance(prompts, str | bytes | dict)
        or not isinstance(prompts, Iterable)
        or (is_listed and all(isinstance(item, int | dict) for item in prompts))
    ):
        raise TypeError("prompts is a batch: put a single prompt in a list, as in [prompt]")
    return prompts


class PromptEncoder:
    def __init__(self, tokenizer: Any, num_tokens: int, max_context: int, fix: str = "shorten it") -> None:
        self._tokenizer = tokenizer
        self._max_context = max_context
        self._fix = fix
        self._num_tokens = num_tokens
        self.template = ChatTemplate(tokenizer, self._mark)
        names: set[str] = set()
        if not self.template.writes_ids:
            added = getattr(tokenizer, "added_tokens_decoder", {}).values()
            names = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self._special = re.compile("|".join(re.escape(name) for name in names if len(name) > 1) or "(?!)")
        self._cut = str(secrets.randbits(128))  # digits, which a template's filters leave as they are

    def encode(self, prompt: Any, options: Options = _DEFAULTS, constraint: Any = None) -> list[int]:
        """`constraint` is the answer's grammar, whose tools the model is told of."""
        if hasattr(prompt, "tolist"):
            prompt = prompt.tolist()
        if isinstance(prompt, list | tuple) and len(prompt) > self._max_context:
            raise self._too_long(
                f"{len(prompt):,} {'tokens' if isinstance(prompt[0], Integral) else 'messages'}"
            )
        if (messages := as_messages(prompt)) is not None:
            tokens = self._chat(Chat.of(messages, options, constraint))
        elif not isinstance(prompt, list | tuple):
            raise TypeError(f"a prompt is a string, chat messages or token ids, not {type(prompt).__name__}")
        elif all(isinstance(token, Integral) for token in prompt):
            if options.tools or options.chat_template_kwargs:
                raise ValueError(
                    "token ids go through no chat template: leave out tools and chat_template_kwargs"
                )
            tokens = [int(token) for token in prompt]
        else:
            raise TypeError(
                "a prompt that is a list holds token ids, or messages with a 'role' and a 'content'"
            )
        if not tokens:
            raise ValueError("the prompt is empty: the model needs at least one token to start from")
        if len(tokens) >= self._max_context:
            raise self._too_long(f"{len(tokens):,} tokens")
        _check(tokens, self._num_tokens)
        return tokens

    def encode_answer(self, text: str, num_logits: int) -> list[int]:
        tokens = self._encode_cut(self._mark(text), add_special_tokens=False)
        _check(tokens, min(self._num_tokens, num_logits))
        return tokens

    def encode_markup(self, text: str) -> list[int]:
        """Our own text for the middle of a prompt, in which a special token's name is that token."""
        return self._continue(text) if text else []

    def _too_long(self, size: str) -> PromptTooLongError:
        return PromptTooLongError(
            f"the prompt has {size}, which leaves no room for an answer in the context of "
            f"{self._max_context:,}: {self._fix}. The decorator's chunk_tokens reads a long text in pieces"
        )

    def _refuse_early(self, text: str) -> None:
        """A tokenizer takes over 100 bytes for each character, so a long text is first counted in pieces."""
        if len(text) <= max(_PIECE_CHARS, 4 * self._max_context):
            return
        count = 0
        for start in range(0, len(text), _PIECE_CHARS):
            piece = text[start : start + _PIECE_CHARS].encode(errors="replace").decode()
            count += len(self._encode(piece)) - 16  # a cut may cost some tokens
            if count > self._max_context:
                raise self._too_long(f"{len(text):,} characters, and more than {count:,} tokens")

    def _chat(self, chat: Chat) -> list[int]:
        if (size := sum(map(len, _strings(chat.messages)))) > MAX_PROMPT_CHARS:
            raise PromptTooLongError(
                f"the prompt has {size:,} characters, and the limit is {MAX_PROMPT_CHARS:,}"
            )
        if self.template.writes_ids:
            self._refuse_early("\n".join(_strings(chat.messages)))
        written = self.template.write(chat)
        if not isinstance(written, str):
            return written
        return self._encode_cut(written, add_special_tokens=not self.template.exists)

    def _mark(self, value: Any) -> Any:
        """Mark a cut inside each special token's name. Encoding the two sides apart keeps it text."""
        if isinstance(value, str):
            return self._special.sub(lambda match: match[0][0] + self._cut + match[0][1:], value)
        if isinstance(value, Mapping):
            return {self._mark(key): self._mark(item) for key, item in value.items()}
        return [self._mark(item) for item in value] if isinstance(value, list | tuple) else value

    def _encode_cut(self, text: str, *, add_special_tokens: bool) -> list[int]:
        self._refuse_early(text.replace(self._cut, ""))
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"the prompt has a lone surrogate, {text[error.start]!r}: it is not text"
            ) from None
        first, *rest = text.split(self._cut)
        tokens = self._encode(first, add_special_tokens=add_special_tokens)
        if not rest:
            return tokens
        # The rest goes before any token that the tokenizer has put at the end.
        bare = self._encode(first)
        end = next(at for at in range(len(bare), len(tokens) + 1) if tokens[at - len(bare) : at] == bare)
        return [*tokens[:end], *(token for piece in rest for token in self._continue(piece)), *tokens[end:]]

    def _continue(self, text: str) -> list[int]:
        """Without the space that SentencePiece puts before a text."""
        lead, tokens = self._encode(_LEAD), self._encode(_LEAD + text)
        return tokens[len(lead) :] if tokens[: len(lead)] == lead else self._encode(text)

    def _encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        # A tokenizer that is set to split special tokens would split the template's.
        options = {} if self.template.writes_ids else {"split_special_tokens": False}
        return list(
            self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False, **options)
        )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _check(tokens: list[int], num_tokens: int) -> None:
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < num_tokens:
            raise ValueError(f"token id {token} is out of range: the model has ids 0 to {num_tokens - 1}")
