"""`gbnf` and `lark`: a grammar's text becomes a `Grammar`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial

from ..grammar import Grammar
from ..limits import DEFAULT_LIMITS, Limits
from .gbnf_parser import Parser, starts_like_gbnf
from .lark_reader import read_module
from .lark_rules import Lowering, bind_parts
from .lifting import lift
from .nodes import Builder
from .source import Budget, read_source


def gbnf(text: str, *, root: str = "root", limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """The texts of rule `root` in a grammar in llama.cpp's GBNF or XGrammar's EBNF."""
    builder = Builder(Budget(limits))
    rule = Parser(read_source(text, limits), builder).parse(root)
    return Grammar(lift(rule, builder), partial(gbnf, text, root=root, limits=limits))


def lark(
    text: str,
    /,
    *,
    start: str = "start",
    import_paths: Iterable[str | os.PathLike[str]] = (),
    limits: Limits = DEFAULT_LIMITS,
    **parts: Grammar | str,
) -> Grammar:
    """The texts of rule `start` in a grammar written for Lark.

    Each other keyword fills in, or replaces, the rule or terminal of its name; a str is literal text.
    `%import` reads Lark's own grammars, and no other file unless it is under one of `import_paths`.
    """
    folders = folder_names(import_paths)
    builder = Builder(Budget(limits))
    module = read_module(read_source(text, limits), folders, builder.budget)
    rule = Lowering(module, bind_parts(module, parts), builder).lower(start)
    recipe = partial(lark, text, start=start, import_paths=folders, limits=limits, **parts)
    return Grammar(lift(rule, builder), recipe)


def looks_like_gbnf(text: str) -> bool:
    """Whether the first thing after any comments is `name ::=`, which no Lark grammar starts with."""
    return starts_like_gbnf(text.removeprefix("\ufeff"))


def folder_names(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(paths, str | os.PathLike):
        raise TypeError("import_paths is a list of folders: write import_paths=[folder]")
    return tuple(os.path.abspath(path) for path in paths)
