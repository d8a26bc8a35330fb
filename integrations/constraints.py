"""Constraints as a server gets them from its clients: a kind and a text."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from typing_extensions import assert_never

from ..grammars import (
    Cache,
    CompiledGrammar,
    Grammar,
    GrammarError,
    Program,
    Vocabulary,
    compile_program,
    json_schema,
    read_json,
)
from ..grammars.cfg import gbnf, lark, looks_like_gbnf
from ..grammars.regex import choice, regex
from ..grammars.tags import structural_tag

Kind: TypeAlias = Literal["json", "json_object", "regex", "choice", "grammar", "structural_tag"]


@dataclass(frozen=True, slots=True)
class JsonStyle:
    """What the engine's settings say about JSON. Keys come in the schema's order, as in its own backends."""

    whitespace: Literal["flexible", "spaced", "compact"] = "flexible"
    extra_keys: bool | None = None


def read_constraint(kind: Kind, text: str, style: JsonStyle) -> Grammar:
    match kind:
        case "json":
            return json_schema(text, whitespace=style.whitespace, extra_keys=style.extra_keys)
        case "json_object":
            return json_schema({"type": "object"}, whitespace=style.whitespace)
        case "regex":
            return regex(text)
        case "choice":
            options = read_json(text, "the choice")
            if not isinstance(options, list) or not all(isinstance(option, str) for option in options):
                raise GrammarError("a choice must be a JSON list of strings", fix='write it as ["yes", "no"]')
            return choice(options)
        case "grammar":
            return gbnf(text) if looks_like_gbnf(text) else lark(text)
        case "structural_tag":
            return structural_tag(text)
        case _:
            assert_never(kind)


def bears_first_space(kind: Kind) -> bool:
    """Servers leave SentencePiece's first space in the text that they send. Only JSON is valid with it."""
    return kind in ("json", "json_object")


class RequestCompiler:
    """Compiles what clients send. A text that was seen before is not read again."""

    def __init__(self, vocabulary: Vocabulary, style: JsonStyle) -> None:
        self.vocabulary = vocabulary
        self.style = style
        self._programs: Cache[tuple[Kind, str], Program] = Cache(vocabulary.limits.max_grammar_cache_bytes)

    def program(self, kind: Kind, text: str) -> Program:
        program = self._programs.get((kind, text))
        if program is None:
            program = read_constraint(kind, text, self.style).program(self.vocabulary)
            self.remember(kind, text, program)
        return program

    def remember(self, kind: Kind, text: str, program: Program) -> None:
        self._programs.put((kind, text), program, 256 + len(text) + len(program))

    def compile(self, kind: Kind, text: str) -> CompiledGrammar:
        source = partial(read_constraint, kind, text, self.style)
        return compile_program(
            self.program(kind, text), self.vocabulary, source, first_space=bears_first_space(kind)
        )
