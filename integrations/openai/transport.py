"""The HTTP client's transport: it hands each request to a generator, where another would open a socket.

A request that is cancelled or times out, and a stream that is closed, free their rows.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from concurrent.futures import wait
from contextlib import aclosing, closing
from functools import partial
from typing import Any

import httpx2

from ...decoding import generator as generators
from ...decoding.awaiting import called
from .requests import Request, options_of, parameters, read_request
from .responses import Completion, Json, event, failure, refusal

_EVENTS = {"content-type": "text/event-stream"}
_TOO_SLOW = "the model did not answer within the client's timeout"


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, generator: generators.Generator, defaults: dict[str, Any]) -> None:
        if not isinstance(generator, generators.Generator):
            raise TypeError(f"pass a maskahead Generator, not a {type(generator).__name__}")
        self._generator = generator
        self._defaults = parameters(defaults)
        options_of(self._defaults)
        self._name = str(getattr(generator.model, "name_or_path", "")) or "maskahead"

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not _is_a_chat(request):
            return self._other(request)
        try:
            chat, completion = self._read(request.read())
            if not chat.streams:
                return _response(200, completion.whole(self._results(chat, _timeout(request))))
            events = self._events(chat, completion, _timeout(request))
            # What fails before the first token is an error of the request, and not of the stream.
            return httpx2.Response(200, headers=_EVENTS, stream=_Stream(next(events), events))
        except httpx2.ReadTimeout:
            raise
        except Exception as error:  # the client raises it as the API's error of that status
            return _response(*failure(error))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not _is_a_chat(request):
            return self._other(request)
        try:
            chat, completion = await called(partial(self._read, await request.aread()))
            if not chat.streams:
                calls = [self._generator.acall(chat.messages, chat.grammar, **own) for own in chat.options]
                results = await _in_time(asyncio.gather(*calls), _timeout(request))
                return _response(200, completion.whole(results))
            events = self._async_events(chat, completion, _timeout(request))
            return httpx2.Response(200, headers=_EVENTS, stream=_AsyncStream(await anext(events), events))
        except httpx2.ReadTimeout:
            raise
        except Exception as error:  # as above
            return _response(*failure(error))

    def _read(self, content: bytes) -> tuple[Request, Completion]:
        chat = read_request(content, self._defaults, self._generator)
        return chat, Completion(chat, self._name, self._generator.vocabulary)

    def _results(self, chat: Request, timeout: float | None) -> list[Any]:
        caller, futures = object(), []
        try:
            for own in chat.options:
                futures.append(self._generator.submit(chat.messages, chat.grammar, caller=caller, **own))
            if wait(futures, timeout).not_done:
                raise httpx2.ReadTimeout(_TOO_SLOW)
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def _events(
        self, chat: Request, completion: Completion, timeout: float | None
    ) -> Generator[bytes, None, None]:
        for index, own in enumerate(chat.options):
            chunks: Any = self._generator.stream(chat.messages, chat.grammar, **own)
            with closing(chunks):
                asked = time.monotonic()
                for chunk in chunks:
                    if timeout is not None and time.monotonic() - asked > timeout:
                        raise httpx2.ReadTimeout(_TOO_SLOW)
                    yield from completion.events(index, chunk)
                    asked = time.monotonic()
        yield from completion.last_events()

    async def _async_events(
        self, chat: Request, completion: Completion, timeout: float | None
    ) -> AsyncGenerator[bytes, None]:
        for index, own in enumerate(chat.options):
            async with aclosing(self._generator.astream(chat.messages, chat.grammar, **own)) as chunks:
                while chunk := await _in_time(anext(chunks, None), timeout):
                    for data in completion.events(index, chunk):
                        yield data
        for data in completion.last_events():
            yield data

    def _other(self, request: httpx2.Request) -> httpx2.Response:
        if (request.method, request.url.path) == ("GET", "/v1/models"):
            model = {"id": self._name, "object": "model", "created": 0, "owned_by": "maskahead"}
            return _response(200, {"object": "list", "data": [model]})
        message = f"maskahead has no {request.method} {request.url.path}: use chat completions"
        return _response(404, refusal(message, 404, code="unknown_url"))


class _Stream(httpx2.SyncByteStream):
    def __init__(self, first: bytes, rest: Generator[bytes, None, None]) -> None:
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        yield self._first
        try:
            yield from self._rest
        except httpx2.ReadTimeout:
            raise
        except Exception as error:  # the client raises it where the stream is read
            yield event(failure(error)[1])

    def close(self) -> None:
        self._rest.close()


class _AsyncStream(httpx2.AsyncByteStream):
    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        self._first, self._rest = first, rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        try:
            async for data in self._rest:
                yield data
        except httpx2.ReadTimeout:
            raise
        except Exception as error:  # as above
            yield event(failure(error)[1])

    async def aclose(self) -> None:
        await self._rest.aclose()


def _is_a_chat(request: httpx2.Request) -> bool:
    return (request.method, request.url.path) == ("POST", "/v1/chat/completions")


def _timeout(request: httpx2.Request) -> float | None:
    return request.extensions.get("timeout", {}).get("read")  # type: ignore[no-any-return]


async def _in_time(awaitable: Any, timeout: float | None) -> Any:
    try:
        return await asyncio.wait_for(awaitable, timeout)
    except asyncio.TimeoutError:
        raise httpx2.ReadTimeout(_TOO_SLOW) from None


def _response(status: int, body: Json) -> httpx2.Response:
    return httpx2.Response(
        status, content=json.dumps(body).encode(), headers={"content-type": "application/json"}
    )
