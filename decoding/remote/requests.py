"""A prompt, a grammar and options, as each kind of server takes them. What it cannot take is refused."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

from ...grammars import Grammar, GrammarError
from ...grammars.export import Gbnf
from ...grammars.schema import JsonGrammar, QuotingGrammar
from ...grammars.tags import COMMON_FAMILY
from ..chat_template import Chat
from ..chats import Message, is_begun, text_of, with_instruction, with_tool_turns_as_text
from ..options import DEFAULTS, Options
from ..prompts import as_messages, last_user_text
from ..results import Note

ServerKind = Literal["vllm", "sglang", "llama.cpp", "other"]
SERVERS = get_args(ServerKind)

_STANDARD = ("max_tokens", "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed", "stop")
# Our names for the options beyond OpenAI's, and each server's. They are sent even at our defaults, because
# servers have others.
_COMMON = {"top_k": "top_k", "min_p": "min_p"}
_PYTHON_SERVERS = _COMMON | {name: name for name in ("repetition_penalty", "min_tokens", "cache_salt")}
_EXTENSIONS: dict[str, dict[str, str]] = {
    "vllm": _PYTHON_SERVERS,
    "sglang": _PYTHON_SERVERS,
    "llama.cpp": _COMMON | {"repetition_penalty": "repeat_penalty"},
    "other": {},
}
# The last two only ask for a better answer where the decoder is ours, and the decorator sets them by default.
_DONE_HERE = ("quoted", "source", "fields", "min_confidence", "retries", "tools", "leave_loops", "rank")
_KNOWN = {*_STANDARD, *_PYTHON_SERVERS, *_DONE_HERE, "chat_template_kwargs"}

_exported: WeakKeyDictionary[Grammar, Gbnf] = WeakKeyDictionary()


class Request(NamedTuple):
    body: dict[str, Any]
    """The client's arguments, but for the model."""
    grammar: Grammar | None
    """With its source, if it quotes."""
    notes: tuple[Note, ...]


def check_options(options: Options) -> None:
    for name, value in options.changed().items():
        if name not in _KNOWN:
            raise ValueError(f"{name}={value!r} needs the decoder itself: leave it out, or use a Generator")


def request_for(prompt: Any, grammar: Grammar | None, options: Options, server: ServerKind) -> Request:
    if (messages := as_messages(prompt)) is None:
        raise TypeError("a server's prompt is a string or chat messages, and not token ids")
    quotes = isinstance(grammar, QuotingGrammar)
    if grammar is not None and grammar.needs_source:
        source = last_user_text(prompt) if options.source is None else options.source
        grammar = grammar.with_source(source, "answer")
    chat = Chat.of(messages, options, grammar)
    body: dict[str, Any] = {name: getattr(options.sampling, name) for name in _STANDARD}
    body = {name: value for name, value in body.items() if value not in (None, ())}
    body |= {"messages": _messages(chat), **({"logprobs": True} if options.needs_confidence else {})}
    extra = _extensions(chat, options, server)
    constraint, narrowed = ({}, ()) if grammar is None else _constraint(grammar, quotes, server)
    notes = tuple(Note("narrowed", f"the server was sent a grammar that is narrowed {it}") for it in narrowed)
    return Request({**body, "extra_body": extra | constraint}, grammar, notes)


def _messages(chat: Chat) -> list[Message]:
    """The server's template is unknown, so tools are written as they are for one that knows none."""
    for message in chat.messages:
        if isinstance(parts := message["content"], list) and any(part["type"] != "text" for part in parts):
            raise TypeError("a Remote sends only text: for pictures, use a Generator")
    messages = with_tool_turns_as_text(chat.messages, chat.family or COMMON_FAMILY)
    return [
        {"role": "system" if it["role"] == "developer" else it["role"], "content": text_of(it["content"])}
        for it in with_instruction(messages, chat.tools and chat.tools.describe_tools())
    ]


def _extensions(chat: Chat, options: Options, server: ServerKind) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    for name in _PYTHON_SERVERS:
        value, own_name = getattr(options.sampling, name), _EXTENSIONS[server].get(name)
        if own_name is None and value != DEFAULTS[name]:
            raise _lacking(name, server)
        if own_name is not None and value is not None:
            extra[own_name] = -1 if (server, name, value) == ("sglang", "top_k", 0) else value
    variables = dict(chat.variables)
    goes_on = variables.pop("continue_final_message", True) and is_begun(chat.messages)
    if server == "other" and (variables or goes_on):
        raise _lacking("chat_template_kwargs" if variables else "a begun answer", server)
    if goes_on:
        extra |= {"continue_final_message": True, "add_generation_prompt": False}
    if variables:
        extra["chat_template_kwargs"] = variables
    if server == "vllm" and options.needs_confidence:
        extra["return_token_ids"] = True
    return extra


def _constraint(grammar: Grammar, quotes: bool, server: ServerKind) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The request's fields, and the valid texts that they leave out.

    llama.cpp drops parts of a schema without a word, so it gets GBNF wherever that says all of the schema.
    """
    if server == "other" and (quotes or not isinstance(grammar, JsonGrammar)):
        raise _lacking("quoted values" if quotes else "a constraint that is not a type or a schema", server)
    if not isinstance(grammar, JsonGrammar) or (quotes and server == "llama.cpp"):
        gbnf = _gbnf(grammar)
        if quotes and gbnf.narrowed:
            raise ValueError(
                f"GBNF cannot hold these quotes whole ({gbnf.narrowed[0]}): use a shorter source"
            )
        return _grammar_fields(gbnf, server), gbnf.narrowed
    with suppress(GrammarError):
        if server == "llama.cpp" and not _gbnf(grammar).narrowed:
            return _grammar_fields(_gbnf(grammar), server), ()
    named = {"name": "answer", "schema": {} if grammar.schema is True else grammar.schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}, ()


def _gbnf(grammar: Grammar) -> Gbnf:
    if grammar not in _exported:
        _exported[grammar] = grammar.to_gbnf()
    return _exported[grammar]


def _grammar_fields(gbnf: str, server: ServerKind) -> dict[str, Any]:
    if server == "llama.cpp":
        return {"grammar": gbnf}
    fields = {"structured_outputs": {"grammar": gbnf}} if server == "vllm" else {"ebnf": gbnf}
    return {**fields, "skip_special_tokens": False}


def _lacking(what: str, server: ServerKind) -> ValueError:
    if server != "other":
        return ValueError(f"{server} does not take {what}: leave it out")
    return ValueError(
        f"OpenAI's API has no way to ask for {what}, and this server is not known to have one. "
        "If it is vLLM, SGLang or llama-server behind a proxy, pass server= to Remote"
    )
