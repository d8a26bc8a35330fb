"""`gbnf` and `lark`: a grammar's text becomes a `Grammar`. Lark is imported on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import partial

from .. import ir
from ..errors import GrammarError
from ..grammar import Grammar, locate_in_parts
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from ..turns import gives_way
from .dialects import read_lark
from .gbnf_parser import Parser, starts_like_gbnf
from .lark_reader import folder_names
from .lifting import lift
from .llguidance_regex import respelled
from .nodes import Builder, Rule
from .overlaps import Overlap as Overlap
from .overlaps import overlapping_terminals as overlapping_terminals
from .source import Budget, read_source

_TOKEN_LIKE = re.compile(r"<[^<>]+>|\[[^][]+\]")


@public
@gives_way
def gbnf(text: str, *, root: str = "root", limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """The texts of rule `root` in a grammar in llama.cpp's GBNF or XGrammar's EBNF."""
    builder = Builder(Budget(limits))
    rule = Parser(read_source(text, limits), builder).parse(root)
    return _grammar(rule, builder, [], partial(gbnf, text, root=root, limits=limits))


@public
@gives_way
def lark(
    text: str,
    /,
    *,
    start: str = "start",
    import_paths: Iterable[str | os.PathLike[str]] = (),
    limits: Limits = DEFAULT_LIMITS,
    **parts: Grammar | str,
) -> Grammar:
    """The texts of rule `start` in a grammar written for Lark, or in llguidance's dialect of it.

    Each other keyword fills in, or replaces, the rule or terminal of its name; a str is literal text.
    `%import` reads Lark's own grammars, and no other file unless it is under one of `import_paths`.
    """
    folders = folder_names(import_paths)
    reading = read_lark(read_source(text, limits), start, folders, limits, parts)
    recipe = partial(lark, text, start=start, import_paths=folders, limits=limits, **parts)
    inner = [*reading.schemas, *[part for part in parts.values() if isinstance(part, Grammar)]]
    return _grammar(reading.start, reading.builder, inner, recipe)


def _grammar(start: Rule, builder: Builder, parts: list[Grammar], recipe: partial[Grammar]) -> Grammar:
    root, rules = lift(start, builder)
    defined = {node: (rule.source, rule.offset) for node, rule in rules.items()}
    whole = start.source, start.offset  # and not the rule, which would keep every node alive

    def locate(error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        source, offset = next(filter(None, map(defined.get, path)), whole)
        return source.locate(offset, locate_in_parts(parts, error, path) or error)

    grammar = Grammar(root, recipe, locator=locate)
    grammar.relaxed = tuple(dict.fromkeys([each for part in parts for each in part.relaxed]))
    grammar.token_like_literals = frozenset(filter(_TOKEN_LIKE.search, builder.texts())).union(
        *[part.token_like_literals for part in parts]
    )
    return grammar


def respell_rust_regex(pattern: str, limits: Limits) -> str:
    """A regex as llguidance reads it, in the syntax of `regex()` and with its ASCII classes."""
    return respelled(f"(?-u){read_source(pattern, limits).text}", "", Budget(limits))


def looks_like_gbnf(text: str) -> bool:
    """Whether the first thing after any comments is `name ::=`, which no Lark grammar starts with."""
    return starts_like_gbnf(text.removeprefix("\ufeff"))
