"""Results, chunks and errors in the shapes of OpenAI's chat completions."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

from ...decoding.prompts import PromptTooLongError
from ...decoding.results import Chunk, Result, UnavailableError
from ...grammars import Vocabulary
from ...grammars.tags import Reply, ToolsGrammar
from .requests import ParameterError, Request

Json = dict[str, Any]

_LOWEST_LOGPROB = -9999.0  # as in the API, since JSON has no infinity


class Completion:
    """The response to one request, whole or as events."""

    def __init__(self, request: Request, model: str, vocabulary: Vocabulary) -> None:
        self._request, self._vocabulary = request, vocabulary
        self._nonce = secrets.token_hex(12)
        self._head = {"id": f"chatcmpl-{self._nonce}", "created": int(time.time()), "model": model}
        self._results: list[Result] = []
        self._sent: tuple[str, int] | None = None  # of the choice being streamed: its content, and its calls

    def whole(self, results: list[Result]) -> Json:
        choices = []
        for index, result in enumerate(results):
            message = {"refusal": None, **self._message(index, self._reply(result))}
            choices.append({"index": index, "message": message | _reasoning(result), **self._ending(result)})
        return {**self._head, "object": "chat.completion", "choices": choices, "usage": _usage(results)}

    def events(self, index: int, chunk: Chunk) -> Iterator[bytes]:
        """For the chunks of each choice in turn. A call is sent once it is whole."""
        result = chunk.result
        if result is not None:
            reply = self._reply(result)
        elif isinstance(self._request.grammar, ToolsGrammar):
            reply = Reply(chunk.value.calls, chunk.value.content) if chunk.value else Reply([])
        else:
            reply = Reply([], chunk.text)
        if self._sent is None:
            yield self._event(index, {"role": "assistant", "content": ""})
        content, num_calls = self._sent or ("", 0)
        message = self._message(index, reply)
        if new := (message["content"] or "")[len(content) :]:
            yield self._event(index, {"content": new})
        for at, call in enumerate(message.get("tool_calls", [])[num_calls:], num_calls):
            yield self._event(index, {"tool_calls": [{"index": at, **call}]})
        self._sent = content + new, max(num_calls, len(reply.calls))
        if result is not None:
            self._results.append(result)
            self._sent = None
            yield self._event(index, _reasoning(result), **self._ending(result))

    def last_events(self) -> Iterator[bytes]:
        if self._request.streams_usage:
            usage = _usage(self._results)
            yield event({**self._head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
        yield b"data: [DONE]\n\n"

    def _event(self, index: int, delta: Json, **ending: Any) -> bytes:
        choice = {"index": index, "delta": delta, "finish_reason": None, **ending}
        return event({**self._head, "object": "chat.completion.chunk", "choices": [choice]})

    def _reply(self, result: Result) -> Reply:
        """An answer that ran out of tokens is no error in this API: its finish reason tells."""
        if result.error is not None and result.finish_reason != "length":
            raise result.error
        if not isinstance(grammar := self._request.grammar, ToolsGrammar):
            return Reply([], result.text)
        if result.value == Reply([]):  # a response of null
            return Reply([], result.text)
        if result.error is None:
            return result.value  # type: ignore[no-any-return]
        so_far = grammar.partial_reader().feed(result.text) or Reply([])
        return Reply(so_far.calls, so_far.content if so_far.response is None else result.text)

    def _message(self, index: int, reply: Reply) -> Json:
        message = reply.message()
        for at, call in enumerate(message.get("tool_calls", ())):
            call["id"] = f"call_{self._nonce}{index:02x}{at:x}"  # frameworks expect no id twice in a chat
            if (name := call["function"]["name"]) in self._request.custom_tools:
                del call["function"]
                call |= {"type": "custom", "custom": {"name": name, **reply.calls[at].arguments}}
        return message

    def _ending(self, result: Result) -> Json:
        has_calls = isinstance(result.value, Reply) and result.value.calls
        logprobs = None
        if result.logprobs is not None:
            entries = [
                self._scored(it.token, it.logprob)
                | {"top_logprobs": [self._scored(*top) for top in it.top.items()]}
                for it in result.logprobs
                if it.token not in self._vocabulary.stop_tokens
            ]
            logprobs = {"content": entries, "refusal": None}
        return {"finish_reason": "tool_calls" if has_calls else result.finish_reason, "logprobs": logprobs}

    def _scored(self, token: int, logprob: float) -> Json:
        data = self._vocabulary.decode([token])
        return {
            "token": data.decode(errors="replace"),
            "bytes": list(data),
            "logprob": max(logprob, _LOWEST_LOGPROB),
        }


def event(value: Json) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def failure(error: Exception) -> tuple[int, Json]:
    """The status and the body."""
    status, param, code = 500, None, None
    if isinstance(error, ParameterError):
        status, param, code = 400, error.param, error.code
    elif isinstance(error, PromptTooLongError):
        status, param, code = 400, "messages", "context_length_exceeded"
    elif isinstance(error, ValueError | TypeError):
        status = 400
    elif isinstance(error, UnavailableError):
        status = 503
    return status, refusal(str(error) or repr(error), status, param, code)


def refusal(message: str, status: int, param: str | None = None, code: str | None = None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def _reasoning(result: Result) -> Json:
    return {"reasoning_content": result.reasoning} if result.reasoning else {}


def _usage(results: list[Result]) -> Json:
    prompt, written = results[0].statistics, sum(len(result.tokens) for result in results)
    return {
        "prompt_tokens": prompt.prompt_tokens,
        "completion_tokens": written,
        "total_tokens": prompt.prompt_tokens + written,
        "prompt_tokens_details": {"cached_tokens": prompt.cached_tokens},
    }
