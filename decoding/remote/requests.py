"""A prompt, a grammar and options, as each kind of server takes them. What it cannot take is refused."""

from __future__ import annotations

import json
import threading
import zlib
from contextlib import suppress
from copy import copy
from typing import Any, Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

from ...grammars import Grammar, GrammarError
from ...grammars.export import Gbnf
from ...grammars.schema import JsonGrammar, QuotingGrammar
from ...grammars.tags import COMMON_FAMILY
from ..chat_template import Chat
from ..chats import Message, correction_turns, is_begun, text_of, with_instruction, with_tool_turns_as_text
from ..options import DEFAULTS, Options
from ..prompts import as_messages, last_user_text
from ..results import Note, Result, UnavailableError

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
# The spans of about 10,000 characters. Prose of that length is narrowed, after seconds of exporting.
_MAX_QUOTING_BYTES = 40_000
_GOES_ON = {"continue_final_message": True, "add_generation_prompt": False}


class _Export:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.outcome: Gbnf | GrammarError | None = None


_exports: WeakKeyDictionary[Grammar, _Export] = WeakKeyDictionary()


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
    if "seed" in body:  # a server would give every prompt with one seed the same luck
        body["seed"] = zlib.crc32(json.dumps([body["seed"], body["messages"]]).encode()) >> 1
    extra = _extensions(chat, options, server)
    constraint, narrowed = ({}, ()) if grammar is None else _constraint(grammar, quotes, server)
    notes = tuple(Note("narrowed", f"the server was sent a grammar that is narrowed {it}") for it in narrowed)
    return Request({**body, "extra_body": extra | constraint}, grammar, notes)


def with_gbnf(request: Request, server: ServerKind) -> Request | None:
    """With GBNF in the schema's place, if the server takes that and it says all of the schema."""
    extra = dict(request.body["extra_body"])
    if server not in ("vllm", "sglang") or request.grammar is None or not extra.pop("response_format", None):
        return None
    if (gbnf := _whole_gbnf(request.grammar)) is None:
        return None
    return request._replace(body={**request.body, "extra_body": extra | _grammar_fields(gbnf, server)})


def asking_again(request: Request, refused: Result) -> Request:
    messages, extra, said = request.body["messages"], request.body["extra_body"], refused.text
    if "continue_final_message" in extra:
        messages, said = messages[:-1], messages[-1]["content"] + said
    messages = [*messages, *correction_turns(said, str(refused.error))]
    extra = {name: value for name, value in extra.items() if name not in _GOES_ON}
    return request._replace(body={**request.body, "messages": messages, "extra_body": extra})


def _messages(chat: Chat) -> list[Message]:
    """The server's template is unknown, so tools are written as they are for one that knows none."""
    for message in chat.messages:
        if isinstance(parts := message["content"], list) and any(part["type"] != "text" for part in parts):
            raise TypeError("a Remote sends only text: for pictures, use a Generator")
    messages = with_tool_turns_as_text(chat.messages, chat.family or COMMON_FAMILY)
    return [
        {"role": "system" if it["role"] == "developer" else it["role"], "content": text_of(it["content"])}
        for it in with_instruction(messages, chat.tools.describe_tools() if chat.tools else None)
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
    if server == "other" and variables:
        raise _lacking("chat_template_kwargs", server)
    if server == "other" and goes_on:
        raise _lacking("a begun answer", server, ValueError)
    if server == "llama.cpp" and not goes_on and chat.messages[-1]["role"] == "assistant":
        raise _lacking("a finished turn of the assistant as the last message", server, ValueError)
    if goes_on:
        extra |= _GOES_ON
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
    if not isinstance(grammar, JsonGrammar):
        gbnf = _gbnf(grammar)
        return _grammar_fields(gbnf, server), gbnf.narrowed
    wants_gbnf = server == "llama.cpp" or (server != "other" and not _is_all_in_its_schema(grammar))
    if wants_gbnf and (whole := _whole_gbnf(grammar)):
        return _grammar_fields(whole, server), ()
    if server == "llama.cpp" and quotes:
        loss = "there are too many" if _quotes_too_much(grammar) else _gbnf(grammar).narrowed[0]
        raise ValueError(
            f"GBNF cannot hold these quotes whole ({loss}): use a shorter source, or a simpler type"
        )
    named = {"name": "answer", "schema": {} if grammar.schema is True else grammar.schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}, ()


def _is_all_in_its_schema(grammar: JsonGrammar) -> bool:
    """A server is not told of `strict=False`, of `registry`, or of `extra_keys=False` on a raw schema."""
    closes_objects = grammar.options.extra_keys is False and grammar.origin.type is None
    return not (grammar.relaxed or grammar.document.registry or closes_objects)


def _gbnf(grammar: Grammar) -> Gbnf:
    """All the rows of a batch ask at once, and a refusal may take as long as an export."""
    export = _exports.setdefault(grammar, _Export())
    with export.lock:
        if export.outcome is None:
            try:
                export.outcome = grammar.to_gbnf()
            except GrammarError as error:
                export.outcome = copy(error)  # without its traceback, which would keep the grammar
    if isinstance(export.outcome, GrammarError):
        raise copy(export.outcome)
    return export.outcome


def _quotes_too_much(grammar: Grammar) -> bool:
    return isinstance(grammar, QuotingGrammar) and len(grammar.program()) > _MAX_QUOTING_BYTES


def _whole_gbnf(grammar: Grammar) -> Gbnf | None:
    with suppress(GrammarError):
        if not _quotes_too_much(grammar) and not (gbnf := _gbnf(grammar)).narrowed:
            return gbnf
    return None


def _grammar_fields(gbnf: str, server: ServerKind) -> dict[str, Any]:
    if server == "llama.cpp":
        return {"grammar": gbnf}
    fields = {"structured_outputs": {"grammar": gbnf}} if server == "vllm" else {"ebnf": gbnf}
    return {**fields, "skip_special_tokens": False}


def _lacking(what: str, server: ServerKind, kind: type[Exception] = UnavailableError) -> Exception:
    """What all rows lack is no row's fault. A job must not record them as failed, and skip them for good."""
    if server != "other":
        return kind(f"{server} does not take {what}: leave it out")
    return kind(
        f"OpenAI's API has no way to ask for {what}, and this server is not known to have one. If it is "
        "vLLM, SGLang or llama-server behind a proxy, pass server= to Remote, or --server-kind to the command"
    )
