"""What is asked of a model for every row of a batch: a constraint, how it is described, and the options."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Protocol

from ...grammars import Grammar, Vocabulary, as_grammar
from ...grammars.schema import JsonGrammar
from ..chats import Message
from ..options import Options
from ..procedures import Procedure, gather, start
from ..prompts import Prompt
from ..results import Chunk, Result
from ..sampling import check_whole
from ..thinking import Markers
from .calling import ToolLoop
from .documents import merged, pieces_of


class Model(Protocol):
    """What a task needs of a `Generator` or a `Remote`."""

    @property
    def vocabulary(self) -> Vocabulary | None:
        """None where a server has the tokens."""

    @property
    def thinking(self) -> Markers: ...
    @property
    def tool_family(self) -> str: ...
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
    source: str | None = None
    """The text that it is about."""
    about: Callable[[str], Question] | None = None
    """The same question about a piece of that text."""


def verbatim(prompts: Iterable[Any], sources: Any = None) -> Iterator[Question | Exception]:
    """Prompts that go to the model as they are. An exception stands for a row that has failed already."""
    is_shared = sources is None or isinstance(sources, str)
    if not is_shared and isinstance(prompts, Sized) and len(sources := list(sources)) != len(prompts):
        raise ValueError(f"{len(sources)} sources for {len(prompts)} prompts: give one each, or one")
    for prompt, source in zip(prompts, repeat(sources) if is_shared else sources, strict=not is_shared):
        if not isinstance(source, str | None):  # such as a table's empty cell
            yield TypeError(f"this row's source must be the text to quote from, not {source!r:.80}")
        else:
            yield prompt if isinstance(prompt, Exception) else Question(partial(_as_given, prompt), source)


def _as_given(prompt: Any, form: str | None) -> Any:
    return prompt


def form_of(grammar: Grammar | None, describes: bool, thinking: Markers | None) -> str | None:
    """What the system message says of the answer, in words that may improve between releases."""
    parts = [thinking and thinking.instruction, describes and grammar is not None and grammar.describe()]
    return "\n".join(part for part in parts if isinstance(part, str) and part) or None


def grammar_of(constraint: Any, options: dict[str, Any]) -> Grammar | None:
    if constraint is None and options.get("quoted"):
        raise ValueError("quoted=True needs a type or a schema, whose values are then quoted")
    grammar = None if constraint is None else as_grammar(constraint)
    return grammar.quoting() if grammar is not None and options.get("quoted") else grammar


@dataclass(frozen=True)
class Task:
    model: Model
    grammar: Grammar | None
    options: dict[str, Any]
    describes: bool = False
    chunk_tokens: int | None = None
    tool_loop: ToolLoop | None = None

    def __post_init__(self) -> None:
        Options.of(self.options)
        if self.chunk_tokens is not None:
            check_whole("chunk_tokens", self.chunk_tokens, 16)
            if self.model.vocabulary is None:
                raise ValueError("chunk_tokens needs the model's tokenizer: leave it out, or use a Generator")
            if self.tool_loop is not None:
                raise ValueError("with chunk_tokens, each piece would run the tools again: leave out one")
            if not isinstance(self.grammar, JsonGrammar):
                raise ValueError(
                    "chunk_tokens needs a type or a schema, by which the pieces' answers are merged"
                )

    @cached_property
    def form(self) -> str | None:
        return form_of(
            self.grammar, self.describes, self.model.thinking if self.options.get("think") else None
        )

    def submit(self, question: Question, caller: Hashable) -> Future[Result]:
        if self.chunk_tokens is not None:
            return start(self._in_pieces(question, self.chunk_tokens, caller), caller)
        if self.tool_loop is not None:
            return start(self.tool_loop.result(partial(self._next_turn, question, caller), caller), caller)
        return self._submit(question, caller)

    def stream(self, question: Question) -> Iterator[Chunk]:
        if self.chunk_tokens is not None or self.tool_loop is not None:
            return self._as_one_chunk(question)
        return self.model.stream(question.prompt(self.form), self.grammar, **self._options(question))

    def _options(self, question: Question) -> dict[str, Any]:
        """The grammar has been made to quote already."""
        return {**self.options, "quoted": False, "source": question.source}

    def _submit(self, question: Question, caller: Hashable, **changes: Any) -> Future[Result]:
        options = self._options(question) | changes
        return self.model.submit(question.prompt(self.form), self.grammar, caller=caller, **options)

    def _next_turn(
        self, question: Question, caller: Hashable, turns: list[Message], grammar: Grammar
    ) -> Future[Result]:
        prompt = [*question.prompt(self.form), *turns]
        return self.model.submit(prompt, grammar, caller=caller, **self._options(question))

    def _in_pieces(self, question: Question, max_tokens: int, caller: Hashable) -> Procedure[Result]:
        source, about, vocabulary = question.source, question.about, self.model.vocabulary
        encode = None if vocabulary is None else vocabulary.encode
        if source is None or about is None or encode is None or self.grammar is None:
            return Result(
                error=ValueError("chunk_tokens needs a text to cut into pieces, and this row has none")
            )
        spans = list(
            pieces_of(source, max_tokens, lambda text: len(encode(text.encode(errors="replace").decode())))
        )
        if len(spans) == 1:
            return (yield from gather([self._submit(question, caller)]))[0]
        pieces = [about(source[begin:end]) for begin, end in spans]
        results = yield from gather(
            [self._submit(each, caller, is_piece=True, rank=False) for each in pieces]
        )
        return merged(results, [begin for begin, _ in spans], self.grammar)

    def _as_one_chunk(self, question: Question) -> Iterator[Chunk]:
        future = self.submit(question, caller=object())
        try:
            result = future.result()
        finally:
            future.cancel()
        yield Chunk(result.text, result.text, result.value, result)
