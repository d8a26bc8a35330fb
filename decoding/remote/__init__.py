"""`Remote`: a model behind an OpenAI-compatible server, wherever a `Generator` is asked for.

The server is not trusted to enforce anything: an answer has a value only if it fits the grammar here.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ...grammars import Grammar, as_grammar
from ...grammars.tags import COMMON_FAMILY
from ..awaiting import iterated, submitted
from ..options import Options
from ..procedures import Procedure, start, wait
from ..prompts import Prompt, check_batch
from ..results import Chunk, Note, Result
from ..sampling import check_whole
from ..thinking import PLAIN
from .line import Line
from .reading import Answer, Preview, checked, with_confidence
from .requests import SERVERS, Request, ServerKind, asking_again, check_options, request_for, with_gbnf

T = TypeVar("T")

_SENT_GBNF = "the server did not keep to the schema, so it was asked again with GBNF: it may lack our plugin"


class Remote:
    """`url` ends in `/v1`. Without `model`, the server must have only one. Safe to share.

    `server` is "vllm", "sglang", "llama.cpp" or "other"; by default the server's list of models tells. Up
    to `max_requests` are in flight, shared evenly between callers. `client_options`, such as `api_key`,
    `timeout` and `max_retries`, go to the `openai` client.
    """

    vocabulary = None
    thinking = PLAIN
    tool_family = COMMON_FAMILY

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        server: ServerKind | None = None,
        max_requests: int = 32,
        **client_options: Any,
    ) -> None:
        from .connection import Connection

        if server not in (None, *SERVERS):
            raise ValueError(f"server must be one of {', '.join(map(repr, SERVERS))}, not {server!r}")
        check_whole("max_requests", max_requests, 1, 1024)
        self._connection = Connection(url, model, server, client_options)
        self._line = Line(max_requests)

    def generate(self, prompts: Iterable[Prompt], constraint: Any = None, **options: Any) -> list[Result]:
        """A result for each prompt, in order, under one constraint."""
        batch, caller = list(check_batch(prompts)), object()
        each = Options.for_each(options, len(batch))
        grammar = self._grammar(constraint, Options.of({**options, "source": None}))
        futures = [self._start(prompt, grammar, own, caller) for prompt, own in zip(batch, each, strict=True)]
        try:
            return [future.result() for future in futures]
        finally:
            for future in reversed(futures):  # after Ctrl-C, no more are sent
                future.cancel()

    def submit(
        self, prompt: Prompt, constraint: Any = None, *, caller: Hashable = None, **options: Any
    ) -> Future[Result]:
        """Cancelling the future keeps the request from being sent, if it has not been."""
        own = Options.of(options)
        caller = threading.current_thread() if caller is None else caller
        return self._start(prompt, self._grammar(constraint, own), own, caller)

    async def acall(self, prompt: Prompt, constraint: Any = None, **options: Any) -> Result:
        return await submitted(lambda: self.submit(prompt, constraint, **{"caller": object(), **options}))

    def stream(self, prompt: Prompt, constraint: Any = None, **options: Any) -> Iterator[Chunk]:
        """With confidence or retries, the answer comes as one chunk."""
        own = Options.of(options)
        return self._chunks(prompt, self._grammar(constraint, own), own)

    def astream(self, prompt: Prompt, constraint: Any = None, **options: Any) -> AsyncGenerator[Chunk, None]:
        return iterated(lambda: self.stream(prompt, constraint, **options))

    def identity(self) -> dict[str, Any]:
        """The model's name is all that a server tells of its weights. Its address may change freely."""
        return {"model": self._connection.model, "weights": self._connection.model}

    def close(self) -> None:
        self._connection.close()

    def check_open(self) -> None:
        self._connection.check_open()

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _grammar(self, constraint: Any, options: Options) -> Grammar | None:
        self.check_open()
        check_options(options)
        if constraint is None and options.quoted:
            raise ValueError("quoted=True needs a type or a schema, whose values are then quoted")
        grammar = None if constraint is None else as_grammar(constraint)
        return grammar.quoting() if grammar is not None and options.quoted else grammar

    def _start(
        self, prompt: Any, grammar: Grammar | None, options: Options, caller: Hashable
    ) -> Future[Result]:
        return start(self._answer(prompt, grammar, options, caller), caller)

    def _answer(
        self, prompt: Any, grammar: Grammar | None, options: Options, caller: Hashable
    ) -> Procedure[Result]:
        """Validators run outside the line, so that one may itself ask the server."""
        connection = self._connection

        def ask() -> tuple[Request, Answer]:
            request = request_for(prompt, grammar, options, connection.server)
            return request, connection.complete(request.body)

        def follow_up(send: Callable[..., T], *arguments: Any) -> Procedure[T]:
            return wait(self._line.submit(partial(send, *arguments), caller, first=True))

        try:
            request, answer = yield from wait(self._line.submit(ask, caller))
            result, fault = checked(answer, request)
            notes: list[Note] = []
            if fault == "server" and (stricter := with_gbnf(request, connection.server)):
                with suppress(ValueError):  # it takes no GBNF either, and the first error stands
                    answer = yield from follow_up(connection.complete, stricter.body)
                    notes.append(Note("retry", _SENT_GBNF, ""))
                    result, fault = checked(answer, request := stricter)
            for _ in range(options.retries):
                if fault != "validator":
                    break
                told = f"after {result.text!r:.200} was refused: {result.error}"
                notes.append(Note("retry", f"the answer was asked for again, {told}", ""))
                request = asking_again(request, result)
                answer = yield from follow_up(connection.complete, request.body)
                result, fault = checked(answer, request)
            result = replace(result, notes=(*notes, *result.notes))
            if result.error is None and options.needs_confidence:
                scores = yield from follow_up(connection.scores, answer, options.sampling.cache_salt)
                return with_confidence(result, scores, request, options)
            return result
        except Exception as error:  # that request's own, with its traceback
            return Result(error=error)

    def _chunks(self, prompt: Any, grammar: Grammar | None, options: Options) -> Iterator[Chunk]:
        preview = Preview(None)
        if options.needs_confidence or options.retries:
            future = self._start(prompt, grammar, options, object())
            try:
                result = future.result()
            finally:
                future.cancel()
        else:
            try:
                request = request_for(prompt, grammar, options, self._connection.server)
                preview = Preview(request.grammar)
                for answer in self._connection.stream(request.body):
                    if answer.finish_reason is None and (chunk := preview.after(answer.text)):
                        yield chunk
                result, _ = checked(answer, request)
            except Exception as error:  # as above
                result = Result(preview.text, error=error)
        yield Chunk(result.text, result.text[len(preview.text) :], result.value, result)
