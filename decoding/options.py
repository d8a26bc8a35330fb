"""Every option of one request: how it is sampled, and what is done to get its answer right."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..grammars.tags import ToolsGrammar, tools
from .sampling import Sampling, check_real, check_whole

# Parameters of `apply_chat_template` that are not variables of the template, and that we set ourselves.
_NOT_VARIABLES = {
    *("add_generation_prompt", "chat_template", "conversation", "max_length", "messages", "padding", "tools"),
    *("return_assistant_tokens_mask", "return_dict", "return_tensors", "sanitize_control_tokens", "tokenize"),
    *("tokenizer_kwargs", "truncation"),
}


@dataclass(frozen=True, slots=True)
class Options:
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    quoted: bool = False
    source: str | None = None
    """The text that quoted values come from. By default it is the prompt, or its last user message."""
    fields: bool = False
    min_confidence: float = 0.0
    retries: int = 0
    leave_loops: bool = False
    think: int = 0
    rank: bool = False
    """Weigh a choice's labels as whole answers, and give the likeliest."""
    is_piece: bool = False
    """The source is one piece of a document, so a value may be missing and nothing is validated yet."""
    tools: Any = None
    """Those that the prompt tells of, as a list or from `tools()`. By default they are the constraint's."""
    chat_template_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("quoted", "fields", "leave_loops", "rank"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r:.80}")
        if not isinstance(self.source, str | None):
            raise TypeError(f"source must be the text to quote from, not a {type(self.source).__name__}")
        check_real("min_confidence", self.min_confidence, 0, 1)
        check_whole("retries", self.retries, 0, 100)
        check_whole("think", self.think, 0)
        if self.tools is not None and not isinstance(self.tools, ToolsGrammar):
            object.__setattr__(self, "tools", () if self.tools in ([], ()) else tools(self.tools))
        variables = {} if self.chat_template_kwargs is None else self.chat_template_kwargs
        if not isinstance(variables, Mapping) or not all(isinstance(name, str) for name in variables):
            raise TypeError(f"chat_template_kwargs must be a dict of variables, not {variables!r:.80}")
        if taken := _NOT_VARIABLES.intersection(variables):
            raise ValueError(
                f"chat_template_kwargs cannot set {min(taken)!r}, which is set for you: leave it out"
            )

    @property
    def continues(self) -> bool:
        """Whether an assistant's turn at the end of a chat is the beginning of the answer."""
        return bool((self.chat_template_kwargs or {}).get("continue_final_message", True))

    @classmethod
    def of(cls, options: dict[str, Any]) -> Options:
        for name in options:
            if name not in DEFAULTS:
                known = ", ".join(name for name in DEFAULTS if name != "is_piece")
                raise TypeError(f"unknown option {name!r} for one request: use {known}")
        own = {name: value for name, value in options.items() if name in _OWN and value is not None}
        return cls(Sampling(**{name: value for name, value in options.items() if name not in _OWN}), **own)

    @classmethod
    def for_each(cls, options: dict[str, Any], num_prompts: int) -> list[Options]:
        """For a batch, whose `source` may be a list with a text for each prompt."""
        sources = options.get("source")
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            return [cls.of(options)] * num_prompts
        shared, listed = cls.of({**options, "source": None}), list(sources)
        if len(listed) != num_prompts:
            raise ValueError(f"{len(listed)} sources for {num_prompts} prompts: give one each, or one")
        return [dataclasses.replace(shared, source=source) for source in listed]

    def changed(self) -> dict[str, Any]:
        """Those that could change an answer, and are not at their defaults."""
        given = {**dataclasses.asdict(self.sampling), **{name: getattr(self, name) for name in _OWN}}
        if self.tools:
            given["tools"] = self.tools.definitions
        del given["cache_salt"]
        return {name: value for name, value in given.items() if value != DEFAULTS[name]}

    @property
    def needs_confidence(self) -> bool:
        return self.fields or self.min_confidence > 0 or self.is_piece


_OWN = {field.name: field.default for field in dataclasses.fields(Options)[1:]}
DEFAULTS: dict[str, Any] = {**dataclasses.asdict(Sampling()), **_OWN}
