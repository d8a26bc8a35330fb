"""Blocking calls, awaited. The event loop's thread never compiles, tokenizes or validates.

A call runs on a thread of ours, with the task's context variables. Cancelling the task cancels the procedures
that the call has started, which frees their rows and so ends the call.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import TypeVar

from ..overlap.workers import Workers
from .procedures import Procedure, Scope, start, wait

T = TypeVar("T")

_workers = Workers("maskahead-await", max_per_key=1)  # a scope's calls run in order

AWAITING_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("maskahead_loop", default=None)
"""Inside a call, the event loop that awaits it."""


async def submitted(submit: Callable[[], Future[T]]) -> T:
    """For a call that gives a future. No thread is held while that is pending."""

    def procedure() -> Procedure[T]:
        return (yield from wait(context.run(submit)))

    context = _context()
    return await asyncio.wrap_future(start(procedure(), asyncio.get_running_loop(), here=False))


async def called(call: Callable[[], T], *, holds_a_file: bool = False) -> T:
    """With `holds_a_file`, a cancelled task waits until the call has let go of it."""
    scope = Scope()
    try:
        return await asyncio.wrap_future(_in_scope(scope, call))
    finally:
        scope.cancel()
        if holds_a_file:
            await asyncio.wrap_future(_in_scope(scope, lambda: None))


async def iterated(make: Callable[[], Iterator[T]]) -> AsyncGenerator[T, None]:
    def items() -> Generator[list[T], None, None]:
        for item in make():
            yield [item]
        yield []

    scope, iterator = Scope(), items()
    try:
        while found := await asyncio.wrap_future(_in_scope(scope, partial(next, iterator))):
            yield found[0]
    finally:
        scope.cancel()
        _in_scope(scope, iterator.close)


def _in_scope(scope: Scope, call: Callable[[], T]) -> Future[T]:
    return _workers.submit(partial(_context().run, scope.run, call), scope)


def _context() -> Context:
    context = copy_context()
    with suppress(RuntimeError):  # a stream may be closed after its loop has ended
        context.run(AWAITING_LOOP.set, asyncio.get_running_loop())
    return context
