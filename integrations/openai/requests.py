"""The body of a chat completion request, read into a prompt, a grammar and options.

Each parameter is honoured, is a label that cannot change the answer, or is refused.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from ...decoding.chats import Message, plain_messages, with_instruction
from ...decoding.generator import Generator
from ...decoding.options import Options
from ...decoding.sampling import check_whole
from ...grammars import Cache, Grammar, GrammarError, json_schema
from ...grammars.tags import tools

_SAMPLING = ("max_tokens", "temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty")
_EXTENSIONS = (
    *("top_k", "min_p", "repetition_penalty", "min_tokens"),
    *("think", "chat_template_kwargs", "cache_salt"),
)
_CONSTRAINT = ("response_format", "tools", "tool_choice", "parallel_tool_calls")
_OTHERS = ("model", "messages", "n", "stream", "stream_options", "logprobs", "top_logprobs")
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
_KNOWN = frozenset([*_SAMPLING, *_EXTENSIONS, *_CONSTRAINT, *_OTHERS, *_LABELS, "max_completion_tokens"])
# Parameters that we lack, with the values at which they ask for nothing.
_IDLE: dict[str, tuple[Any, ...]] = {
    "logit_bias": ({},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "service_tier": ("auto", "default"),
    "store": (False,),
    "verbosity": ("medium",),
}
_ROLES = ("system", "developer", "user", "assistant", "tool")
_MAX_CHOICES = 128
_BYTES_A_CHARACTER = 200  # an estimate of a grammar's size from its source's

_grammars: Cache[str, tuple[Grammar | None, str | None]] = Cache()


class ParameterError(ValueError):
    def __init__(self, param: str, message: str, code: str = "invalid_value") -> None:
        super().__init__(message)
        self.param, self.code = param, code


@dataclass(frozen=True, slots=True)
class Request:
    messages: list[Message]
    grammar: Grammar | None
    options: list[dict[str, Any]]
    """For each choice."""
    streams: bool
    streams_usage: bool
    custom_tools: list[str]
    """The names of those that take one text, and no JSON."""


def read_request(content: bytes, defaults: dict[str, Any], generator: Generator) -> Request:
    given = json.loads(content)
    if not isinstance(given, dict):
        raise ValueError("the request's body must be a JSON object")
    body = defaults | parameters(given)
    try:
        messages = _messages(body.get("messages"))
    except (TypeError, ValueError) as error:
        raise ParameterError("messages", str(error)) from None
    constraint = {name: body[name] for name in _CONSTRAINT if name in body}
    if body.get("tools"):
        constraint["family"] = generator.tool_family
    if (known := _grammars.get(key := json.dumps(constraint))) is None:
        known = _grammars.put(key, _constraint(constraint), _BYTES_A_CHARACTER * len(key))
    grammar, description = known
    options = options_of(body)
    seeds = [options["seed"] + index if "seed" in options else None for index in range(body.get("n", 1))]
    return Request(
        with_instruction(messages, description),  # the model never sees the mask
        grammar,
        [options | {"seed": seed} for seed in seeds],
        body.get("stream", False),
        bool(body.get("stream_options", {}).get("include_usage")),
        [each["custom"]["name"] for each in body.get("tools", ()) if "custom" in each],
    )


def _messages(given: Any) -> list[Message]:
    """A chat template would write any role or content as it comes, or drop it."""
    if not isinstance(given, list) or not given:
        raise ValueError("messages must be a list of one message or more")
    messages = plain_messages(given)
    for message in messages:
        if message["role"] not in _ROLES:
            raise ValueError(f"a message's role is one of {', '.join(_ROLES)}, not {message['role']!r:.80}")
        if not isinstance(message["content"], str | list):
            raise ValueError(f"a message's content is a text or a list of parts: {message['content']!r:.80}")
        if "audio" in message:
            raise ValueError("maskahead cannot honour a message's audio: leave it out")
    return messages


def parameters(given: dict[str, Any]) -> dict[str, Any]:
    """Those that ask for something."""
    body = {name: value for name, value in given.items() if value not in (None, *_IDLE.get(name, ()))}
    for name in body:
        if name not in _KNOWN:
            message = f"maskahead cannot honour {name}={body[name]!r:.80}: leave it out"
            raise ParameterError(name, message, "unsupported_parameter")
    for name, kind in (("stream", bool), ("logprobs", bool), ("stream_options", dict), ("tools", list)):
        if not isinstance(body.get(name, kind()), kind):
            raise ParameterError(name, f"{name} must be a {kind.__name__}, not {body[name]!r:.80}")
    for name, value in body.get("stream_options", {}).items():
        if value and name != "include_usage":
            message = f"maskahead cannot honour stream_options.{name}={value!r:.80}: leave it out"
            raise ParameterError("stream_options", message, "unsupported_parameter")
    if "max_completion_tokens" in body:
        limit = body.pop("max_completion_tokens")
        if body.setdefault("max_tokens", limit) != limit:
            raise ParameterError("max_tokens", "max_tokens and max_completion_tokens differ: give only one")
    return body


def options_of(body: dict[str, Any]) -> dict[str, Any]:
    options = {name: body[name] for name in (*_SAMPLING, *_EXTENSIONS) if name in body}
    if body.get("logprobs"):
        options["logprobs"] = body.get("top_logprobs", 0)
    elif body.get("top_logprobs"):
        raise ParameterError("top_logprobs", "top_logprobs needs logprobs=True")
    name = "n"
    try:
        check_whole(name, body.get(name, 1), 1, _MAX_CHOICES)
        for name in options:
            if name != "min_tokens":  # which is checked against max_tokens
                Options.of({name: options[name]})
        name = "min_tokens"
        Options.of(options)
    except (TypeError, ValueError) as error:
        raise ParameterError(name, str(error)) from None
    # In this API a last message from the assistant is a finished turn, unless the request says otherwise.
    variables = {"continue_final_message": False, **options.get("chat_template_kwargs", {})}
    return options | {"chat_template_kwargs": variables}


def _constraint(given: dict[str, Any]) -> tuple[Grammar | None, str | None]:
    schema, purpose = _response_schema(given.get("response_format", {"type": "text"}))
    choice, name = given.get("tool_choice", "auto"), "response_format"
    try:
        grammar: Grammar | None = None if schema is None else json_schema(schema)
        name = "tools"
        if not given.get("tools") and choice not in ("auto", "none"):
            raise ValueError("tool_choice asks for a call, and there are no tools")
        if given.get("tools") and not (choice == "none" and grammar):
            grammar = tools(
                given["tools"],
                tool_choice=choice,
                parallel=given.get("parallel_tool_calls", True),
                response=None if _must_call(choice) else schema,
                model=given["family"],
            )
    except (TypeError, ValueError) as error:
        code = "invalid_schema" if isinstance(error, GrammarError) else "invalid_value"
        raise ParameterError(name, str(error), code) from None
    return grammar, "\n".join(filter(None, [purpose, grammar.describe()])) if grammar else None


def _must_call(choice: Any) -> bool:
    match choice:
        case {"allowed_tools": {"tools": list()} as subset} | ({"tools": list()} as subset):
            return bool(subset.get("mode") == "required")
    return bool(choice != "auto")


def _response_schema(given: Any) -> tuple[Any, str | None]:
    """The schema, and what the request says that it is for."""
    match given:
        case {"type": "text"}:
            return None, None
        case {"type": "json_object"}:
            return {"type": "object"}, None
        case {"type": "json_schema", "json_schema": {"schema": dict() | bool() as schema} as named}:
            return schema, str(named.get("description") or "")
    message = "response_format has the type 'text', 'json_object', or 'json_schema' with a json_schema.schema"
    raise ParameterError("response_format", message)
