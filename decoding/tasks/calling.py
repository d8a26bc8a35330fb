"""The tool loop: in each turn the model either calls functions, which are run, or gives its answer."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable
from concurrent.futures import Future
from contextvars import Context, copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from ...grammars import Grammar
from ...grammars.tags import Reply, ToolCall, ToolsGrammar, tools
from ...overlap.workers import Workers
from ..awaiting import AWAITING_LOOP
from ..chats import Message
from ..procedures import Procedure, wait
from ..results import Note, Result
from ..sampling import check_whole

Ask = Callable[[list[Message], Grammar], "Future[Result]"]
"""Submits the question followed by some messages, under a grammar."""

_workers = Workers("maskahead-tool", max_per_key=32)


class Toolbox:
    def __init__(self, functions: Iterable[Any], family: str, max_turns: int) -> None:
        check_whole("max_turns", max_turns, 1, 1000)
        if isinstance(functions, Iterable) and not isinstance(functions, str | dict):
            functions = list(functions)
            if definitions := [each for each in functions if isinstance(each, dict)]:
                raise TypeError(
                    f"tools= runs its tools, and this is only a definition: {definitions[0]!r:.80}. "
                    "Pass a function, or use ma.tools(...) as the constraint and run the calls yourself"
                )
        self._max_turns = max_turns
        self._offer = partial(tools, functions, model=family)
        self.calls = self._offer(tool_choice="required")

    def loop(self, answer: Grammar | None, options: dict[str, Any]) -> ToolLoop:
        if isinstance(answer, ToolsGrammar):
            raise TypeError("give the tools either as tools=, to have them run, or as the constraint")
        if answer is None:
            return ToolLoop(self._max_turns, self._offer(), self._offer(tool_choice="none"), False, options)
        # Labels are ranked, and a place is quoted once, only where the answer's grammar stands alone.
        asks_alone = answer.needs_source or bool(options.get("rank") and answer.labels())
        return ToolLoop(self._max_turns, self.calls | answer, answer, asks_alone, options)


class ToolLoop:
    def __init__(
        self, max_turns: int, either: Grammar, answer: Grammar, asks_alone: bool, options: dict[str, Any]
    ) -> None:
        self.max_turns = max_turns
        self._either, self._answer, self._asks_alone = either, answer, asks_alone
        self._leaves_loops = options.get("leave_loops")

    def result(self, ask: Ask, caller: Hashable) -> Procedure[Result]:
        context, turns = copy_context(), list[Message]()
        notes: list[Note] = []
        done: list[ToolCall] = []  # the last turn's calls, if none of them failed
        result = None
        for _ in range(self.max_turns):
            turn = yield from wait(ask(turns, self._either))
            if not isinstance(reply := turn.value, Reply) or not reply.calls:
                result = None if self._asks_alone and turn.error is None else turn
                break
            if turn.steered:
                cause = "a call ran out of tokens, and is not run with a made-up end: raise max_tokens"
                result = replace(turn, value=None, error=ValueError(cause))
                break
            if self._leaves_loops and reply.calls == done:
                notes.append(Note("loop", "the model only repeated its last calls, so it was made to answer"))
                break
            notes += [note for note in turn.notes if note.kind not in ("unsure", "confidence")]
            turns.append(reply.message())
            done = reply.calls
            for call in reply.calls:  # in order, since one may rely on what another has done
                try:
                    turns.append(call.message((yield from _value_of(call, context, caller))))
                except Exception as error:  # the model may mend its call, or answer without it
                    turns.append(call.message(error))
                    notes.append(Note("tool", f"{call.name} raised {error!r:.200}, which the model was told"))
                    done = []
        else:
            told = f"the model was still calling tools after max_turns={self.max_turns}, and had to answer"
            notes.append(Note("turns", told))
        if result is None:
            result = yield from wait(ask(turns, self._answer))
        if isinstance(result.value, Reply):  # free text
            result = replace(result, text=result.value.content, value=result.value.content)
        return replace(result, notes=(*notes, *result.notes), turns=turns)


def _value_of(call: ToolCall, context: Context, caller: Hashable) -> Procedure[Any]:
    """A coroutine runs on the loop that awaits the answer, since what it uses may belong to that loop."""
    loop, own = context.get(AWAITING_LOOP), context.copy()
    own.run(AWAITING_LOOP.set, None)  # a blocking call that the tool makes must not wait for that loop
    value = yield from wait(_workers.submit(partial(own.run, call.run), caller))
    if not inspect.isawaitable(value):
        return value
    if loop is None:
        return (yield from wait(_workers.submit(partial(own.run, asyncio.run, _awaited(value)), caller)))
    return (yield from wait(own.copy().run(asyncio.run_coroutine_threadsafe, _awaited(value), loop)))


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
