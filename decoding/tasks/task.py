"""What is asked of a model for every row of a batch: a constraint, how it is described, and the options."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from ...grammars import Grammar, Vocabulary
from ..prompts import Prompt
from ..results import Chunk, Result


class Model(Protocol):
    """What a task needs of a `Generator`."""

    vocabulary: Vocabulary

    def submit(
        self, prompt: Prompt, constraint: Any = None, *, caller: Hashable = None, **options: Any
    ) -> Future[Result]: ...
    def stream(self, prompt: Prompt, constraint: Any = None, **options: Any) -> Iterator[Chunk]: ...
    def identity(self) -> dict[str, Any]: ...
    def check_open(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Question:
    prompt: Callable[[str | None], Any]
    """The row's prompt, given the description of the answer's form that is to go into it."""


def verbatim(prompts: Iterable[Any]) -> Iterator[Question | Exception]:
    """Prompts that go to the model as they are. An exception stands for a row that has failed already."""
    for prompt in prompts:
        yield prompt if isinstance(prompt, Exception) else Question(lambda _, given=prompt: given)  # type: ignore[misc]


@dataclass(frozen=True)
class Task:
    model: Model
    grammar: Grammar | None
    options: dict[str, Any]
    describes: bool = False

    @cached_property
    def form(self) -> str | None:
        return self.grammar.describe() if self.describes and self.grammar is not None else None

    def submit(self, question: Question, caller: Hashable) -> Future[Result]:
        return self.model.submit(question.prompt(self.form), self.grammar, caller=caller, **self.options)

    def stream(self, question: Question) -> Iterator[Chunk]:
        return self.model.stream(question.prompt(self.form), self.grammar, **self.options)
