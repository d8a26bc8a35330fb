"""A constraint and a vocabulary become a compiled grammar, which hands out matchers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from . import _core
from .grammar import Grammar
from .matcher import Cursor, Matcher
from .program import Program, flatten
from .vocabulary import Vocabulary

Backend = Literal["native", "xgrammar"]


class CompiledGrammar:
    """Shared by any number of sequences and threads."""

    __slots__ = ("_new_cursor", "vocabulary")

    def __init__(self, new_cursor: Callable[[tuple[int, ...]], Cursor], vocabulary: Vocabulary) -> None:
        self._new_cursor = new_cursor
        self.vocabulary = vocabulary

    def matcher(self, *, stop_tokens: Iterable[int] | None = None) -> Matcher:
        """A matcher at the start. `stop_tokens` replaces the vocabulary's for this matcher alone."""
        stops = self.vocabulary.stop_tokens if stop_tokens is None else tuple(stop_tokens)
        return Matcher(self._new_cursor(stops), self.vocabulary)


def as_grammar(constraint: Any) -> Grammar:
    """A grammar as it is; a Python type or a schema through `json_schema`."""
    if isinstance(constraint, Grammar):
        return constraint
    if isinstance(constraint, str | bytes | list | tuple | re.Pattern) or constraint is None:
        raise TypeError(
            f"a {type(constraint).__name__} is not a constraint: use ma.regex(pattern), "
            "ma.choice([...]) or ma.json_schema(schema) to say what it means"
        )
    from .json_grammar import json_schema

    return json_schema(constraint)


def compile(constraint: Any, vocabulary: Vocabulary, backend: Backend = "native") -> CompiledGrammar:
    """Compile a grammar, a Python type or a schema. Results are cached with the vocabulary."""
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}: see Vocabulary.from_tokenizer"
        )
    grammar = as_grammar(constraint)
    if backend == "xgrammar":
        from .xgrammar_backend import compile_with_xgrammar

        return compile_with_xgrammar(grammar, vocabulary)
    if backend != "native":
        raise ValueError(f"unknown backend {backend!r}: use 'native' or 'xgrammar'")
    program = None if grammar._needs_vocabulary else grammar._text_program
    return compile_program(program or flatten(grammar._root, vocabulary), vocabulary)


def compile_program(program: Program, vocabulary: Vocabulary) -> CompiledGrammar:
    """Compile a flattened grammar, which may have been made in another process."""
    native = vocabulary._compiled.get(program)
    if native is None:
        native = _core.CompiledGrammar(vocabulary._engine, program)
        vocabulary._compiled.put(program, native, 2048 + 8 * len(program))
    return CompiledGrammar(native.matcher, vocabulary)
