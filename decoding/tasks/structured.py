"""`@structured`: a function's docstring is the prompt, and its return type is the constraint."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
import warnings
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import replace
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from ...grammars.tags import ToolsGrammar
from ..awaiting import called, iterated, submitted
from ..options import Options
from ..progress import progress_bar
from ..results import Chunk, GenerationError, GenerationWarning, Result
from .arguments import Binder, rows_of
from .calling import Toolbox
from .jobs.files import read_job
from .jobs.lines import restore
from .jobs.resuming import Job, spellings_of
from .jobs.running import finishing, listed_ids, run
from .prompting import RETURN_TYPE, Example, Messages, Prompter
from .task import Model, Question, Task, grammar_of

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
R = TypeVar("R")

_MAX_NOTES_SHOWN = 3
_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__")


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> StructuredFunction[P, T, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> StructuredFunction[P, T, T]: ...


def structured(
    generator: Model,
    constraint: Any = RETURN_TYPE,
    *,
    system: str | None = None,
    examples: Iterable[tuple[Any, Any] | tuple[Any, str, Any]] = (),
    prompt: str | Callable[..., str | Messages] | None = None,
    describe: bool = True,
    source: str | None = None,
    labels: Mapping[Any, str] | None = None,
    chunk_tokens: int | None = None,
    tools: Iterable[Any] | None = None,
    max_turns: int = 8,
    **sampling: Any,
) -> Decorator:
    """Have `generator` answer a function's calls. The function's body never runs.

    `prompt` replaces the docstring: a template, or a function of the same arguments. `examples` are (input,
    answer) pairs, or with `think` (input, reasoning, answer). `describe` adds the form of the answer to
    `system`, and `labels` says what each label means. `source` names the argument that is quoted from, and
    that `chunk_tokens` cuts into pieces. `tools` are functions that the model may have run before it answers,
    in at most `max_turns` turns. The other options are as for `generate`, except that loops are left and
    labels are ranked.
    """
    if not hasattr(generator, "submit"):
        raise TypeError(
            f"write @structured(llm), where llm is a Generator or a Remote, not a {type(generator).__name__}"
        )
    checked = Options.of(sampling)
    options = {"leave_loops": True, "rank": checked.sampling.may_rank, **sampling}
    shown = _examples(examples, checked.think > 0)
    toolbox = Toolbox(tools, generator.tool_family, max_turns) if tools else None

    def decorate(function: Callable[P, Any], /) -> StructuredFunction[P, Any, Any]:
        thinking = generator.thinking if checked.think else None
        prompter = Prompter(
            function,
            constraint,
            system,
            shown,
            prompt,
            source,
            labels or {},
            thinking,
            None if toolbox is None else toolbox.calls,
        )

        @functools.cache
        def task(*, fields: bool = False) -> Task:
            own = {**options, "fields": True} if fields else options
            grammar = grammar_of(prompter.resolve({})[0], own)
            if toolbox is not None:
                own = {**own, "tools": toolbox.calls}
                return Task(generator, grammar, own, describe, chunk_tokens, toolbox.loop(grammar, own))
            if isinstance(grammar, ToolsGrammar) and not describe:
                own = {**own, "tools": ()}
            return Task(generator, grammar, own, describe, chunk_tokens)

        with suppress(NameError):  # a return type that is defined further down is read at the first call
            prompter.resolve(sys._getframe(1).f_locals)
            task()
        return StructuredFunction(function, prompter, task)

    return decorate


def _examples(given: Iterable[Any], may_reason: bool) -> list[Example]:
    listed = list(given)
    if not all(isinstance(each, tuple | list) and len(each) in (2, 2 + may_reason) for each in listed):
        raise TypeError(
            "examples is a list of (input, answer) pairs, or with think= of (input, reasoning, answer)"
        )
    return [Example(each[0], each[1] if len(each) == 3 else None, each[-1]) for each in listed]


class StructuredFunction(Generic[P, T, R]):
    """A decorated function. Calling it gives the value, or raises `GenerationError`.

    `T` is the value's type. `R` is the call's: the same, or for an `async def` a coroutine that gives it.
    """

    __name__: str

    def __init__(self, function: Callable[P, R], prompter: Prompter, task: Callable[..., Task]) -> None:
        functools.update_wrapper(self, function)
        self._is_async = inspect.iscoroutinefunction(function)
        if self._is_async:  # with these, `inspect` takes an object for a function, and reads the code's flags
            vars(self).update({name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES})
        self._prompter = prompter
        self._task = task
        self._instance: tuple[Any, ...] = ()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> StructuredFunction[P, T, R]: ...
    @overload
    def __get__(
        self: StructuredFunction[Concatenate[Any, Q], T, R], instance: object, owner: type | None = None
    ) -> StructuredFunction[Q, T, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> StructuredFunction[..., T, R]:
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._instance = (instance,)
        vars(bound)["__signature__"] = inspect.signature(MethodType(self._prompter.function, instance))
        return bound

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._is_async:
            return self.acall(*args, **kwargs)  # type: ignore[return-value]
        return _value(_awaited(self._task(), self._question(args, kwargs)))  # type: ignore[no-any-return]

    def result(self, /, *args: P.args, **kwargs: P.kwargs) -> Result[T]:
        """The whole result, with its fields. A failure is its `error`, and is not raised."""
        return _checked_whole(_awaited(self._task(fields=True), self._question(args, kwargs)))

    async def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _value(await self._asked(args, kwargs))  # type: ignore[no-any-return]

    async def aresult(self, /, *args: P.args, **kwargs: P.kwargs) -> Result[T]:
        return _checked_whole(await self._asked(args, kwargs, fields=True))

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Chunk]:
        """Chunks whose `.value` is the answer so far, and in the last one the whole value."""
        return _checked(self._task().stream(self._question(args, kwargs)))

    async def astream(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[Chunk, None]:
        async with aclosing(iterated(lambda: self._task().stream(self._question(args, kwargs)))) as chunks:
            async for chunk in chunks:
                if chunk.result is not None:
                    _value(chunk.result)
                yield chunk

    def messages(self, /, *args: P.args, **kwargs: P.kwargs) -> Messages:
        """What the model is sent for these arguments."""
        return list(self._question(args, kwargs).prompt(self._task().form))

    def batch(
        self,
        inputs: Iterable[Any],
        /,
        *,
        output: str | os.PathLike[str] | None = None,
        progress: bool = True,
        **shared: Any,
    ) -> list[T | GenerationError]:
        """The values in order, with a `GenerationError` in a failed row's place.

        An input is the first argument or, for several, a tuple or dict of them; a table's columns are
        arguments. `shared` go to every call. With `output`, rows are kept in that JSON Lines file as they
        finish, and a later run skips them. `ids` and `retry_failed` are then as for `run_job`.
        """
        results = self._results(self._task(), inputs, output, progress, shared)
        _warn_of_notes(results, is_batch=True)
        return [result.value if _is_whole(result) else GenerationError(result) for result in results]

    async def abatch(
        self,
        inputs: Iterable[Any],
        /,
        *,
        output: str | os.PathLike[str] | None = None,
        progress: bool = False,
        **shared: Any,
    ) -> list[T | GenerationError]:
        """`batch`, awaited. If the task is cancelled, `output` keeps the rows that have finished."""
        results = await called(
            lambda: self._results(self._task(), inputs, output, progress, shared),
            holds_a_file=output is not None,
        )
        _warn_of_notes(results, is_batch=True)
        return [result.value if _is_whole(result) else GenerationError(result) for result in results]

    def results(
        self,
        inputs: Iterable[Any],
        /,
        *,
        output: str | os.PathLike[str] | None = None,
        progress: bool = True,
        **shared: Any,
    ) -> list[Result[T]]:
        """As `batch`, but each row's whole result, with its fields."""
        return list(
            map(_checked_whole, self._results(self._task(fields=True), inputs, output, progress, shared))
        )

    async def _asked(self, args: tuple[Any, ...], kwargs: dict[str, Any], **asked: bool) -> Result:
        return await submitted(
            lambda: self._task(**asked).submit(self._question(args, kwargs), caller=object())
        )

    def _question(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], examples: Messages | None = None
    ) -> Question:
        examples = self._prompter.example_turns(self._instance) if examples is None else examples
        return self._prompter.question(
            examples, self._prompter.signature.bind(*self._instance, *args, **kwargs)
        )

    def _questions(self, inputs: Iterable[Any], shared: dict[str, Any]) -> list[Question | Exception]:
        prompter, instance = self._prompter, self._instance
        prompter.signature.bind_partial(**shared)
        binder, examples = Binder(prompter.signature, len(instance), shared), prompter.example_turns(instance)
        questions: list[Question | Exception] = []
        for row in rows_of(inputs):
            try:
                questions.append(self._question(*binder.call(row), examples))
            except (
                Exception
            ) as error:  # the user's row or prompt function: that row's error, with its traceback
                questions.append(error)
        for doubt in binder.doubts():
            warnings.warn(doubt, GenerationWarning, stacklevel=4)
        return questions

    def _results(
        self,
        task: Task,
        inputs: Iterable[Any],
        output: str | os.PathLike[str] | None,
        progress: bool,
        shared: dict[str, Any],
    ) -> list[Result]:
        parameters = self._prompter.signature.parameters
        own = {
            name: shared.pop(name)
            for name in ("ids", "retry_failed")
            if name in shared and name not in parameters
        }
        questions = self._questions(inputs, shared)
        if output is not None:
            name = str(getattr(getattr(task.model, "model", None), "name_or_path", ""))
            job = Job(task, questions, listed_ids(own.get("ids"), len(questions)), "", spellings_of(name))
            fresh: dict[int, Result] = {}
            run(job, output, progress=progress, retry_failed=own.get("retry_failed", False), fresh=fresh)
            return [fresh.get(line["index"]) or restore(line, task.grammar) for line in read_job(output)]
        results = [Result()] * len(questions)
        with (
            progress_bar(len(questions), 0, progress) as advance,
            closing(finishing(task, enumerate(questions))) as rows,
        ):
            for index, result in rows:
                results[index] = result
                advance()
        return results


def _awaited(task: Task, question: Question) -> Result:
    future = task.submit(question, caller=object())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, the row is freed


def _checked_whole(result: Result) -> Result:
    """A generator calls it no error when free text runs out of tokens. A function's value must be whole."""
    if result.error is not None or _is_whole(result):
        return result
    cause = "the answer was cut off, with finish_reason='length': raise max_tokens"
    return replace(result, value=None, error=ValueError(cause))


def _is_whole(result: Result) -> bool:
    return result.error is None and result.finish_reason in ("stop", "closed")


def _value(result: Result) -> Any:
    if not _is_whole(result):
        raise GenerationError(result)
    _warn_of_notes([result], is_batch=False)
    return result.value


def _warn_of_notes(results: Sequence[Result], *, is_batch: bool) -> None:
    """A bare value cannot show that it was changed."""
    notes = [
        f"row {index}: {note.message}" if is_batch else note.message
        for index, result in enumerate(results)
        if _is_whole(result)
        for note in result.notes
        if note.kind != "case"  # the value is the one that the model meant
    ]
    if len(notes) > _MAX_NOTES_SHOWN:
        notes[_MAX_NOTES_SHOWN:] = [
            f"and {len(notes) - _MAX_NOTES_SHOWN:,} more, which are in each result's notes"
        ]
    if notes:
        caller = sys._getframe(2 if is_batch else 3)
        # With no registry it shows each time, and not once for each line of the caller's.
        place = (caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__", ""))
        warnings.warn_explicit("; ".join(notes), GenerationWarning, *place)


def _checked(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with closing(chunks):  # type: ignore[type-var]
        for chunk in chunks:
            if chunk.result is not None:
                _value(chunk.result)
            yield chunk
