"""The constraint that a command's options name."""

from __future__ import annotations

import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...grammars import Grammar, json_schema
from ...grammars.cfg import gbnf, lark, overlapping_terminals
from ...grammars.regex import choice
from ...grammars.regex import regex as from_regex
from .constraint_files import GRAMMAR_SUFFIXES, parse_json_schema, read_grammar, read_schema
from .python_types import import_type, names_a_type
from .reporting import UsageError


@dataclass(frozen=True, slots=True)
class JsonOptions:
    key_order: Any
    whitespace: Any
    extra_keys: bool
    strict: bool


@dataclass(frozen=True, slots=True)
class Constraint:
    kind: Literal["schema", "type", "regex", "choice", "lark", "gbnf"]
    source: Any
    grammar: Grammar
    folder: Path | None = None
    """Where a Lark grammar's imports are."""

    def overlaps(self) -> list[Any]:
        if self.kind != "lark":
            return []
        return overlapping_terminals(self.source, import_paths=[self.folder] if self.folder else [])


def choose_constraint(
    options: JsonOptions,
    encoding: str | None,
    *,
    schema: str | None = None,
    regex: str | None = None,
    choices: list[str] | None = None,
    grammar: str | None = None,
    either: str | None = None,
) -> Constraint | None:
    """The one constraint given, if any. `either` is a schema or, by its file's name, a grammar."""
    if sum(given is not None for given in (schema, regex, choices or None, grammar, either)) > 1:
        raise UsageError("give one constraint: a schema, a grammar, --regex or --choice")
    if either is not None:
        schema, grammar = (None, either) if either.lower().endswith(GRAMMAR_SUFFIXES) else (either, None)
    if schema is not None:
        if schema.lower().endswith(GRAMMAR_SUFFIXES):
            raise UsageError(f"{schema} is a grammar: give it with --grammar")
        with redirect_stdout(sys.stderr):  # a type's own code runs, and may print
            return _schema(schema, options, encoding)
    if grammar is not None:
        return _grammar(grammar, encoding)
    if regex is not None:
        return Constraint("regex", regex, from_regex(regex))
    return Constraint("choice", choices, choice(choices)) if choices else None


def _schema(argument: str, options: JsonOptions, encoding: str | None) -> Constraint:
    is_inline = argument.lstrip().startswith("{") and not os.path.exists(argument)
    is_type = not is_inline and names_a_type(argument)
    if is_type:
        schema = import_type(argument)
        if isinstance(schema, Grammar):
            return Constraint("type", argument, schema)
    else:
        schema = parse_json_schema(argument, "the schema") if is_inline else read_schema(argument, encoding)
    grammar = json_schema(
        schema,
        key_order=options.key_order,
        whitespace=options.whitespace,
        extra_keys=None if options.extra_keys else False,
        strict=options.strict,
    )
    return Constraint("type", argument, grammar) if is_type else Constraint("schema", schema, grammar)


def _grammar(path: str, encoding: str | None) -> Constraint:
    kind, text = read_grammar(path, encoding)
    if kind == "gbnf":
        return Constraint(kind, text, gbnf(text))
    folder = Path(path).parent
    return Constraint(kind, text, lark(text, import_paths=[folder]), folder)
