"""A decorated function's grammar, and the chat messages for a call of it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from typing_extensions import get_type_hints

from ...grammars import Grammar, as_grammar
from .arguments import Binder
from .task import Question
from .templates import Template

Messages = list[dict[str, Any]]

RETURN_TYPE: Any = object()
"""In place of a constraint: the function's own."""


class Prompter:
    def __init__(
        self,
        function: Callable[..., Any],
        constraint: Any,
        system: str | None,
        examples: list[tuple[Any, Any]],
        prompt: str | Callable[..., str | Messages] | None,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError("@structured decorates a plain function: put it below @staticmethod or any other")
        self.signature = inspect.signature(function)
        self._function = function
        self._constraint = constraint
        self._system = system
        self._examples = examples
        text = inspect.getdoc(function) if prompt is None else prompt
        if not text and not self.signature.parameters:
            raise ValueError(f"{function.__name__} has no prompt: give it a docstring, or pass prompt=")
        self._prompt = text if callable(text) else Template(text or "", list(self.signature.parameters))
        self._resolved: tuple[Grammar | None, list[str]] | None = None

    def resolve(self, local_names: Mapping[str, Any]) -> tuple[Grammar | None, list[str]]:
        """The grammar, and the examples' answers as it spells them."""
        if self._resolved is None:
            constraint = (
                self._return_type(local_names) if self._constraint is RETURN_TYPE else self._constraint
            )
            grammar = None if constraint in (None, str) else as_grammar(constraint)
            is_method = next(iter(self.signature.parameters), None) in ("self", "cls")
            for given, _ in self._examples:
                args, kwargs = Binder(self.signature, is_method, {}).call(given)
                self.signature.bind(*[None] * is_method, *args, **kwargs)
            self._resolved = grammar, [_spelled(answer, grammar) for _, answer in self._examples]
        return self._resolved

    def example_turns(self, instance: tuple[Any, ...]) -> Messages:
        turns: Messages = []
        binder = Binder(self.signature, len(instance), {})
        for (given, _), answer in zip(self._examples, self.resolve({})[1], strict=True):
            turns += self._turns(instance, *binder.call(given))
            turns.append({"role": "assistant", "content": answer})
        return turns

    def question(
        self, examples: Messages, instance: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Question:
        return Question(partial(self._messages, examples, self._turns(instance, args, kwargs)))

    def _messages(self, examples: Messages, turns: Messages, form: str | None) -> Messages:
        system = "\n\n".join(filter(None, [self._system, form]))
        return [*([{"role": "system", "content": system}] if system else []), *examples, *turns]

    def _turns(self, instance: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Messages:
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
    # Loading a dict as the type puts its keys in order. If it does not load, the mismatch says why.
    with suppress(ValueError, TypeError):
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
