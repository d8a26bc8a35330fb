"""Which dialect a Lark text is in. Whatever Lark itself can mean keeps that meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import GrammarError, UnsatisfiableError
from ..grammar import Grammar
from ..limits import Limits
from .lark_reader import read_module
from .lark_rules import Lowering, Parts, bind_parts
from .lark_terminals import Pattern
from .llguidance import Dialect
from .llguidance_lexer import has_extensions
from .nodes import Builder, Node, Rule
from .source import Budget, Source


class Reading(NamedTuple):
    start: Rule
    builder: Builder
    patterns: dict[str, tuple[Pattern, Node]]  # the terminals in use, by name or spelling
    schemas: Sequence[Grammar] = ()


def read_lark(
    source: Source, start: str, import_paths: Sequence[str], limits: Limits, parts: Parts
) -> Reading:
    def as_llguidance() -> Reading:
        builder = Builder(Budget(limits))
        dialect = Dialect(builder, import_paths, parts)
        rule = dialect.lower(source, start)
        return Reading(
            rule, builder, dialect.lowerings[0].patterns if dialect.lowerings else {}, dialect.schemas
        )

    if has_extensions(source.text, limits):
        return as_llguidance()
    builder = Builder(Budget(limits))
    module = read_module(source, import_paths, builder.budget)
    bound = bind_parts(module, parts)
    try:
        lowering = Lowering(module, bound, builder)
        return Reading(lowering.lower(start), builder, lowering.patterns)
    except GrammarError as refusal:
        if refusal.limit or isinstance(refusal, UnsatisfiableError):
            raise
        try:  # a literal may be llguidance's all the same, such as "" or /\x{41}/
            return as_llguidance()
        except GrammarError:
            raise refusal from None
