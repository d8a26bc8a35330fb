"""A decorated function's grammar, and the chat messages for a call of it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from typing_extensions import get_type_hints

from ...grammars import Grammar, as_grammar
from ...grammars.tags import Reply, ToolsGrammar, write_reply
from ..chats import WrittenCalls
from ..thinking import Markers
from .arguments import Binder, may_be_text
from .task import Question
from .templates import Template

Messages = list[dict[str, Any]]

RETURN_TYPE: Any = object()
"""In place of a constraint: the function's own."""


class Example(NamedTuple):
    given: Any
    reasoning: str | None
    answer: Any


@dataclass
class Prompter:
    function: Callable[..., Any]
    constraint: Any
    system: str | None
    examples: list[Example]
    prompt: str | Callable[..., str | Messages] | None
    source: str | None
    """The name of the parameter that holds the text. By default it is the first argument that is one."""
    labels: Mapping[Any, str]
    thinking: Markers | None
    calls: Grammar | None = None
    """Of a tool loop, for the examples whose answer is a `Reply`."""

    def __post_init__(self) -> None:
        function = self.function
        if not inspect.isfunction(function):
            raise TypeError("@structured decorates a plain function: put it below @staticmethod or any other")
        self.signature = inspect.signature(function)
        if self.source is not None and self.source not in self.signature.parameters:
            raise ValueError(
                f"source={self.source!r:.80} is not a parameter of {function.__name__}: name one that is"
            )
        text = inspect.getdoc(function) if self.prompt is None else self.prompt
        if not text and not self.signature.parameters:
            raise ValueError(f"{function.__name__} has no prompt: give it a docstring, or pass prompt=")
        self._prompt = text if callable(text) else Template(text or "", list(self.signature.parameters))
        self._resolved: tuple[Grammar | None, list[str], str] | None = None

    def resolve(self, local_names: Mapping[str, Any]) -> tuple[Grammar | None, list[str], str]:
        """The grammar, the examples' answers as it spells them, and what its labels mean."""
        if self._resolved is None:
            constraint = self._return_type(local_names) if self.constraint is RETURN_TYPE else self.constraint
            grammar = None if constraint in (None, str) else as_grammar(constraint)
            is_method = next(iter(self.signature.parameters), None) in ("self", "cls")
            for example in self.examples:
                args, kwargs = Binder(self.signature, is_method, {}).call(example.given)
                self.signature.bind(*[None] * is_method, *args, **kwargs)
            answers = [
                spelled(each.answer, (self.calls or grammar) if isinstance(each.answer, Reply) else grammar)
                for each in self.examples
            ]
            labels = [(spelled(label, grammar, "a label"), told) for label, told in self.labels.items()]
            self._resolved = grammar, answers, meanings_of(labels)
        return self._resolved

    def example_turns(self, instance: tuple[Any, ...]) -> Messages:
        turns: Messages = []
        binder = Binder(self.signature, len(instance), {})
        for example, answer in zip(self.examples, self.resolve({})[1], strict=True):
            args, kwargs = binder.call(example.given)
            turns += self._turns(self.signature.bind(*instance, *args, **kwargs))
            turns.append(answer_turn(example.reasoning, answer, self.thinking))
        return turns

    def question(self, examples: Messages, call: inspect.BoundArguments) -> Question:
        prompt = partial(self._messages, examples, self._turns(call))
        texts = (name for name, value in call.arguments.items() if self._is_text(name, value))
        if (name := self.source or next(texts, None)) is None:
            return Question(prompt)
        if not isinstance(source := "" if call.arguments[name] is None else call.arguments[name], str):
            raise TypeError(f"the source, {name}, must be a string, not a {type(source).__name__}")

        def about(piece: str) -> Question:
            return self.question(
                examples, inspect.BoundArguments(self.signature, {**call.arguments, name: piece})
            )

        return Question(prompt, source, about)

    def _is_text(self, name: str, value: Any) -> bool:
        """A text that is None is an empty one, or the next argument would be quoted in its place."""
        parameter = self.signature.parameters[name]
        if value is None:
            return may_be_text(parameter)
        return isinstance(value, str) and not isinstance(value, Enum)

    def _messages(self, examples: Messages, turns: Messages, form: str | None) -> Messages:
        system = "\n\n".join(filter(None, [self.system, self.resolve({})[2], form]))
        return [*([{"role": "system", "content": system}] if system else []), *examples, *turns]

    def _turns(self, call: inspect.BoundArguments) -> Messages:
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
                f"{self.function.__name__} has no return type: annotate one (`-> str` for free text), "
                "or pass a constraint, as in @structured(llm, Ticket)"
            )
        # Only this annotation: the parameters' may name what is imported for type checkers alone.
        holder = SimpleNamespace(__annotations__={"return": annotation})
        names = inspect.unwrap(self.function).__globals__
        return get_type_hints(holder, names, dict(local_names), include_extras=True)["return"]


def answer_turn(reasoning: str | None, answer: str, thinking: Markers | None) -> dict[str, Any]:
    if thinking is None:
        return {"role": "assistant", "content": answer}
    if thinking.instruction:
        return {"role": "assistant", "content": f"{reasoning or ''}{thinking.lead_in}{answer}".lstrip()}
    # A model with markers of its own has a template that decides what earlier turns show of their reasoning.
    return {"role": "assistant", "content": answer, **({"reasoning_content": reasoning} if reasoning else {})}


def meanings_of(labels: list[tuple[str, str]]) -> str:
    return "\n".join(["The labels mean:", *(f"{label}: {told}" for label, told in labels)] if labels else [])


def spelled(answer: Any, grammar: Grammar | None, what: str = "an example's answer") -> str:
    """An example's answer as the model would have to write it."""
    if grammar is None:
        return str(answer)
    if isinstance(answer, Reply) and isinstance(grammar, ToolsGrammar):
        written = WrittenCalls(write_reply(answer, grammar))
        written.message = answer.message()
        answer = written
    for text in _spellings(answer, grammar):
        if grammar.matches(text):
            return text
    text = answer if isinstance(answer, str) else json.dumps(_plain(answer), ensure_ascii=False)
    raise ValueError(f"{what} does not fit the constraint: {grammar.mismatch(text)}")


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
