"""`@structured`: a function's docstring is the prompt, and its return type is the constraint."""

from __future__ import annotations

import copy
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from typing_extensions import get_type_hints

from ...grammars import Grammar, as_grammar
from ..progress import progress_bar
from ..results import Chunk, GenerationError, Result
from ..sampling import Sampling
from .bulk import as_finished, read_job, run_job
from .templates import Template

if TYPE_CHECKING:
    from ..generator import Generator

P = ParamSpec("P")
T = TypeVar("T")
Messages = list[dict[str, Any]]

_RETURN_TYPE: Any = object()


def structured(
    generator: Generator,
    constraint: Any = _RETURN_TYPE,
    *,
    system: str | None = None,
    examples: Iterable[tuple[Any, Any]] = (),
    prompt: str | Callable[..., str | Messages] | None = None,
    describe: bool = True,
    **sampling: Any,
) -> Callable[[Callable[P, T]], StructuredFunction[P, T]]:
    """Have `generator` answer a function's calls. The function's body never runs.

    `prompt` replaces the docstring: a template, or a function of the same arguments. `examples` are (input,
    answer) pairs. `describe` adds the form of the answer to `system`. `sampling` is as for `generate`.
    """
    if not hasattr(generator, "submit"):
        raise TypeError(f"write @structured(llm), where llm is a Generator, not a {type(generator).__name__}")
    Sampling.of(sampling)
    pairs = list(examples)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("examples is a list of (input, answer) pairs")

    def decorate(function: Callable[P, T]) -> StructuredFunction[P, T]:
        task = _Task(function, constraint, system, pairs, prompt, describe)
        with suppress(NameError):  # a return type that is defined further down is read at the first call
            task.resolve(sys._getframe(1).f_locals)
        return StructuredFunction(function, generator, task, sampling)

    return decorate


class StructuredFunction(Generic[P, T]):
    """A decorated function. Calling it gives the value, or raises `GenerationError`."""

    def __init__(
        self, function: Callable[P, T], generator: Generator, task: _Task, sampling: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self._is_async = inspect.iscoroutinefunction(function)
        self._generator = generator
        self._task = task
        self._sampling = sampling
        self._instance: tuple[Any, ...] = ()

    def __get__(self, instance: Any, owner: type | None = None) -> StructuredFunction[..., T]:
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._instance = (instance,)
        return bound

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._is_async:
            return self.acall(*args, **kwargs)  # type: ignore[return-value]
        future = self._generator.submit(self.messages(*args, **kwargs), self._task.grammar, **self._sampling)
        try:
            return _value(future.result())  # type: ignore[no-any-return]
        finally:
            future.cancel()  # after Ctrl-C, the row is freed

    async def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        messages = self.messages(*args, **kwargs)
        return _value(await self._generator.acall(messages, self._task.grammar, **self._sampling))  # type: ignore[no-any-return]

    def stream(self, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Chunk]:
        """Chunks whose `.value` is the answer so far, and in the last one the whole value."""
        return _checked(
            self._generator.stream(self.messages(*args, **kwargs), self._task.grammar, **self._sampling)
        )

    def messages(self, /, *args: P.args, **kwargs: P.kwargs) -> Messages:
        """What the model is sent for these arguments."""
        return self._task.messages(self._instance, args, kwargs)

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

        An input is the first argument or, for several, a tuple or dict of them; `shared` go to every call.
        With `output`, rows are kept in that JSON Lines file as they finish, and a later run skips them.
        """
        if isinstance(inputs, str | bytes | Mapping):
            raise TypeError("batch takes a list of inputs: for a single one, call the function")
        self._task.signature.bind_partial(**shared)
        grammar = self._task.grammar
        prompts: list[Messages | Exception] = []
        for row in inputs:
            try:
                args, kwargs = self._task.arguments(row, len(self._instance), shared)
                prompts.append(self._task.messages(self._instance, args, kwargs))
            except Exception as error:
                prompts.append(error)
        if output is not None:
            label = str(getattr(self._generator.model, "name_or_path", ""))
            run_job(
                self._generator,
                prompts,
                grammar,
                output=output,
                label=label,
                progress=progress,
                **self._sampling,
            )
            return [_value_or_error(_restored(record, grammar)) for record in read_job(output)]
        values: list[Any] = [None] * len(prompts)
        with (
            progress_bar(len(prompts), 0, progress) as advance,
            closing(as_finished(self._generator, prompts, grammar, **self._sampling)) as results,
        ):
            for index, result in results:
                values[index] = _value_or_error(result)
                advance()
        return values


class _Task:
    """What a decorated function asks of the model: a grammar, and the messages for a call."""

    def __init__(
        self,
        function: Callable[..., Any],
        constraint: Any,
        system: str | None,
        examples: list[tuple[Any, Any]],
        prompt: str | Callable[..., str | Messages] | None,
        describe: bool,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError("@structured decorates a plain function: put it below @staticmethod or any other")
        self.signature = inspect.signature(function)
        self._function = function
        self._constraint = constraint
        self._system = system
        self._examples = examples
        self._describe = describe
        text = inspect.getdoc(function) if prompt is None else prompt
        if not text and not self.signature.parameters:
            raise ValueError(f"{function.__name__} has no prompt: give it a docstring, or pass prompt=")
        self._prompt = text if callable(text) else Template(text or "", list(self.signature.parameters))
        self._resolved: tuple[Grammar | None, list[str]] | None = None

    @property
    def grammar(self) -> Grammar | None:
        return self.resolve({})[0]

    def resolve(self, local_names: Mapping[str, Any]) -> tuple[Grammar | None, list[str]]:
        """The grammar, and the examples' answers as it spells them."""
        if self._resolved is None:
            constraint = (
                self._return_type(local_names) if self._constraint is _RETURN_TYPE else self._constraint
            )
            grammar = None if constraint in (None, str) else as_grammar(constraint)
            is_method = next(iter(self.signature.parameters), None) in ("self", "cls")
            for given, _ in self._examples:
                args, kwargs = self.arguments(given, is_method, {})
                self.signature.bind(*[None] * is_method, *args, **kwargs)
            self._resolved = grammar, [_spelled(answer, grammar) for _, answer in self._examples]
        return self._resolved

    def arguments(
        self, row: Any, num_bound: int, shared: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call that one input of a batch, or of an example, stands for."""
        free = [
            each for each in list(self.signature.parameters.values())[num_bound:] if each.name not in shared
        ]
        if len(free) > 1 and isinstance(row, Mapping) and row and row.keys() <= {each.name for each in free}:
            return (), {**shared, **row}
        if len(free) > 1 and isinstance(row, tuple):
            return row, shared
        if free and free[0].kind in (free[0].POSITIONAL_OR_KEYWORD, free[0].KEYWORD_ONLY):
            return (), {**shared, free[0].name: row}
        return (row,), shared

    def messages(self, instance: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Messages:
        grammar, answers = self.resolve({})
        form = grammar.describe() if grammar is not None and self._describe else None
        system = "\n\n".join(filter(None, [self._system, form]))
        messages: Messages = [{"role": "system", "content": system}] if system else []
        for (given, _), answer in zip(self._examples, answers, strict=True):
            messages += self._question(instance, *self.arguments(given, len(instance), {}))
            messages.append({"role": "assistant", "content": answer})
        return messages + self._question(instance, args, kwargs)

    def _question(self, instance: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Messages:
        call = self.signature.bind(*instance, *args, **kwargs)
        call.apply_defaults()
        if isinstance(self._prompt, Template):
            return [{"role": "user", "content": self._prompt.fill(call.arguments)}]
        question = self._prompt(*call.args, **call.kwargs)
        if not isinstance(question, str | list):
            raise TypeError(
                f"prompt= must return a string or a list of messages, not {type(question).__name__}"
            )
        return [{"role": "user", "content": question}] if isinstance(question, str) else question

    def _return_type(self, local_names: Mapping[str, Any]) -> Any:
        annotation = self.signature.return_annotation
        if annotation in (inspect.Signature.empty, None, "None"):
            raise TypeError(
                f"{self._function.__name__} has no return type: annotate one (`-> str` for free text), "
                "or pass a constraint, as in @structured(llm, Ticket)"
            )
        # Only this annotation: the parameters' may name what is imported for type checkers alone.
        holder = SimpleNamespace(__annotations__={"return": annotation})
        names = inspect.unwrap(self._function).__globals__
        return get_type_hints(holder, names, dict(local_names), include_extras=True)["return"]


def _spelled(answer: Any, grammar: Grammar | None) -> str:
    """An example's answer as the model would have to write it."""
    if grammar is None:
        return str(answer)
    for text in _spellings(answer, grammar):
        if grammar.matches(text):
            return text
    text = answer if isinstance(answer, str) else json.dumps(_plain(answer), ensure_ascii=False)
    raise ValueError(f"an example's answer does not fit the constraint: {grammar.mismatch(text)}")


def _spellings(answer: Any, grammar: Grammar) -> Iterator[str]:
    if isinstance(as_given := getattr(answer, "value", answer), str):
        yield as_given
    values = [answer]
    with suppress(Exception):  # loading a dict as the type puts its keys in order
        values.append(grammar.parse(json.dumps(_plain(answer))))
    for value in values:
        for by_alias in (True, False):
            for separators in ((", ", ": "), (",", ":")):
                yield json.dumps(_plain(value, by_alias), ensure_ascii=False, separators=separators)


def _plain(value: Any, by_alias: bool = True) -> Any:
    """`round_trip` leaves out computed fields, which a model is not asked to write."""
    try:
        return TypeAdapter(Any).dump_python(value, mode="json", by_alias=by_alias, round_trip=True)
    except ValueError:
        return to_jsonable_python(value, serialize_unknown=True)


def _value_or_error(result: Result) -> Any:
    is_whole = result.error is None and result.finish_reason in ("stop", "closed")
    return result.value if is_whole else GenerationError(result)


def _value(result: Result) -> Any:
    value = _value_or_error(result)
    if isinstance(value, GenerationError):
        raise value
    return value


def _checked(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with closing(chunks):  # type: ignore[type-var]
        for chunk in chunks:
            if chunk.result is not None:
                _value(chunk.result)
            yield chunk


def _restored(record: dict[str, Any], grammar: Grammar | None) -> Result:
    text, ending = record["text"], record["finish_reason"]
    if record["error"] is not None:
        return Result(text, finish_reason=ending, error=ValueError(record["error"]))
    try:
        return Result(text, text if grammar is None else grammar.parse(text), ending)
    except Exception as error:
        return Result(text, error=error)
