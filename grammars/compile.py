"""A constraint and a vocabulary become a compiled grammar, which hands out matchers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, Literal

from .errors import TooManyStatesError
from .grammar import Grammar
from .ir.program import Program
from .runtime.matcher import Cursor, Matcher
from .schema import json_schema
from .turns import gives_way
from .vocab import Vocabulary

Backend = Literal["native", "xgrammar"]
Source = Callable[[], Grammar]


class CompiledGrammar:
    """Shared by any number of sequences and threads."""

    __slots__ = ("__dict__", "vocabulary")

    def __init__(
        self,
        new_cursor: Callable[[tuple[int, ...]], Cursor],
        vocabulary: Vocabulary,
        source: Source | None,
        skips_first_space: bool = False,
    ) -> None:
        self._skips_first_space = skips_first_space
        self._new_cursor = new_cursor
        self._source = source
        self.vocabulary = vocabulary

    @cached_property
    def grammar(self) -> Grammar:
        """The grammar, bound to this vocabulary: it knows how a token that was given by id is spelled."""
        if self._source is None:
            raise AttributeError("this was compiled from a program alone: give compile_program its source")
        return self._source().bind(self.vocabulary)

    def matcher(self, *, stop_tokens: Iterable[int] | None = None) -> Matcher:
        """A matcher at the start. `stop_tokens` replaces the vocabulary's for this matcher alone."""
        stops = self.vocabulary.stop_tokens if stop_tokens is None else tuple(stop_tokens)
        return Matcher(self._new_cursor(stops), self.vocabulary, self._skips_first_space)


def as_grammar(constraint: Any) -> Grammar:
    """A grammar as it is; a Python type or a schema through `json_schema`."""
    if isinstance(constraint, Grammar):
        return constraint
    if isinstance(constraint, str | bytes | list | tuple | re.Pattern) or constraint is None:
        raise TypeError(
            f"a {type(constraint).__name__} is not a constraint: use ma.regex(pattern), "
            "ma.choice([...]) or ma.json_schema(schema) to say what it means"
        )
    return json_schema(constraint)


@gives_way
def compile(constraint: Any, vocabulary: Vocabulary, backend: Backend = "native") -> CompiledGrammar:
    """Compile a grammar, a Python type or a schema. Results are cached with the vocabulary."""
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}: see Vocabulary.from_tokenizer"
        )
    grammar = as_grammar(constraint)
    if backend == "xgrammar":
        from .xgrammar import compile_with_xgrammar

        return CompiledGrammar(compile_with_xgrammar(grammar, vocabulary), vocabulary, lambda: grammar)
    if backend != "native":
        raise ValueError(f"unknown backend {backend!r}: use 'native' or 'xgrammar'")
    return compile_program(grammar.program(vocabulary), vocabulary, lambda: grammar)


def compile_program(
    program: Program, vocabulary: Vocabulary, source: Source | None = None, *, first_space: bool = True
) -> CompiledGrammar:
    """Compile `grammar.program(vocabulary)`, which may have been made in another process.

    `source` makes that grammar. It is called only to give a refusal its place, and for `.grammar`.
    `first_space=False` is for a host that keeps the first space of an output, whatever the tokenizer does.
    """
    try:
        native = vocabulary.load(program)
        if first_space and vocabulary.drops_first_space and native.has_room_for_space():
            return CompiledGrammar(partial(native.matcher, first_space=True), vocabulary, source, True)
        return CompiledGrammar(native.matcher, vocabulary, source)
    except TooManyStatesError as error:
        raise source().locate_refusal(error, program, vocabulary) if source else error from None
