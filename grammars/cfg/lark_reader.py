"""Reads a Lark grammar into named definitions, with Lark's own parser.

Only its syntax tree is taken. Lark's later passes open files, expand optional parts exponentially and forget
where each name stood, so imports and directives are resolved here, to the same meaning.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import GrammarError
from ..ir.walks import Steps, trampoline
from ..limits import DEFAULT_LIMITS
from .source import SURROGATE, Budget, Source, read_source, shorten

Tree: TypeAlias = Any  # Lark's classes, which are imported only when a grammar is read
Token: TypeAlias = Any

_BUNDLED = ("common", "lark", "python", "unicode")
_LEXEME = re.compile(
    r"""(?P<skip>(?://|\#)[^\n]*|\\[ ]*\r?\n) | (?P<space>\s+) | (?P<open>[(\[{]) | (?P<close>[)\]}])
    | "[^"\\\n]*(?:\\.[^"\\\n]*)*" | /[^/\\]*(?:\\[\s\S][^/\\]*)*/ | (?P<unclosed>["/]) | \w+ | .""",
    re.VERBOSE,
)


@dataclass(slots=True, eq=False)
class Definition:
    """A rule, template or terminal. It has no bodies if only declared, and several if extended."""

    name: str
    source: Source
    offset: int
    parameters: tuple[str, ...] = ()
    bodies: list[tuple[Tree, Module]] = field(default_factory=list)
    override: Definition | None = None  # what rules get in place of this terminal

    @property
    def is_terminal(self) -> bool:
        return self.name.isupper()


@dataclass(slots=True, eq=False)
class Module:
    source: Source
    definitions: dict[str, Definition] = field(default_factory=dict)
    ignored: list[Tree] = field(default_factory=list)
    mentions: dict[str, int] = field(default_factory=dict)  # each name that a body uses, and where first

    def error(self, token: Token, cause: str, fix: str | None = None) -> GrammarError:
        return self.source.error(token.start_pos, cause, fix)

    def terminal(self, name: Token) -> Definition:
        """What a rule of this module means by a terminal's name."""
        definition = self.definitions[str(name)]
        while definition.override:
            definition = definition.override
        return definition


def read_module(source: Source, import_paths: Sequence[str], budget: Budget, tree: Tree = None) -> Module:
    """`tree` is the source's syntax, where another parser than Lark's has read it."""
    return trampoline(_Reader(import_paths, budget).module(source, tree or _parse(source, budget), ()))


def check_defined(module: Module) -> None:
    for name, offset in module.mentions.items():
        if name not in module.definitions:
            kind, name = "terminal" if name.isupper() else "rule", shorten(name)
            fix = f"define it, %import it, or pass {name}=..."
            raise module.source.error(offset, f"{kind} '{name}' is not defined", fix)


def literal_pattern(token: Token, module: Module) -> Any:
    """Lark's own reading of a string or regex: its `value`, `flags` and `to_regexp()`."""
    from lark.exceptions import LarkError
    from lark.load_grammar import _literal_to_pattern

    try:
        pattern = _literal_to_pattern(token)
    except (LarkError, ValueError) as error:
        if len(error.args) == 1 and isinstance(error, LarkError):
            raise module.error(token, f"malformed literal: {str(error)[:100]}") from None
        raise module.error(token, "malformed escape", "write \\xHH, \\uHHHH or \\UHHHHHHHH") from None
    if token.type == "STRING" and SURROGATE.search(pattern.value):
        raise module.error(token, "a surrogate is not a character", "write it as \\U0001F600")
    return pattern


def _screen(source: Source, budget: Budget) -> str:
    """Enforce the limits, and return text with the same offsets that Lark's lexer reads in linear time.

    It takes exponential time over the backslashes of an unclosed literal, and quadratic over blank lines.
    """
    pieces = []
    depth = 0
    for found in _LEXEME.finditer(source.text):
        piece = found[0]
        if found.lastgroup == "unclosed":
            kind = "string" if piece == '"' else "regex"
            raise source.error(found.start(), f"this {kind} is never closed", f"end it with {piece}")
        if found.lastgroup == "space":
            pieces.append(("\n" if "\n" in piece else " ").ljust(len(piece)))
            continue
        pieces.append(piece.replace("\r", " ") if found.lastgroup == "skip" else piece)
        depth += (found.lastgroup == "open") - (found.lastgroup == "close")
        try:
            budget.spend(2 + len(piece) // 32)
            if depth > budget.limits.max_depth:
                raise budget.limits.exceeded("max_depth", "the nesting here")
        except GrammarError as error:
            raise source.locate(found.start(), error) from None
    return "".join(pieces)


def _parse(source: Source, budget: Budget) -> Tree:
    from lark.exceptions import UnexpectedCharacters, UnexpectedToken
    from lark.load_grammar import _get_parser

    text = _screen(source, budget) + "\n"
    try:
        return _get_parser().parse(text, "start")
    except UnexpectedCharacters as error:
        fix = (
            "this looks like GBNF: use ma.gbnf(text)"
            if "::=" in text
            else "put literal text in double quotes"
        )
        raise source.error(error.pos_in_stream or 0, f"unexpected {error.char!r}", fix) from None
    except UnexpectedToken as error:
        cause, fix = _misplaced(error.token, error.accepts or error.expected)
        if "::=" in text:
            fix = "this looks like GBNF: use ma.gbnf(text)"
        raise source.error(error.token.start_pos or 0, cause, fix) from None


def _misplaced(token: Token, expected: set[str]) -> tuple[str, str]:
    """The cause and the fix, from the kinds of token that Lark's parser could have taken instead."""
    found = "end of line" if token.type in ("_NL", "$END") else repr(shorten(str(token).strip()))
    for kind, bracket in (("_RPAR", ")"), ("_RBRA", "]"), ("_RBRACE", "}")):
        if kind in expected:
            return (
                f"unexpected {found} before the closing {bracket}",
                "close it, or start the next line with |",
            )
    if "_COLON" in expected:
        return (
            f"expected ':', not {found}",
            "write name: ..., with the name all in lower or all in upper case",
        )
    if "_IMPORT" in expected:
        return f"expected a definition, not {found}", "to continue the line above, end that with a backslash"
    return f"unexpected {found}", "put literal text in double quotes, and each definition on its own line"


@functools.cache  # of the four small files in _BUNDLED
def _bundled(name: str) -> tuple[Source, Tree]:
    text = (resources.files("lark") / "grammars" / f"{name}.lark").read_text(encoding="utf-8")
    source = read_source(text, DEFAULT_LIMITS, f"{name}.lark")
    return source, _parse(source, Budget(DEFAULT_LIMITS))


class _Reader:
    def __init__(self, import_paths: Sequence[str], budget: Budget) -> None:
        self._import_paths = [Path(path) for path in import_paths]
        self._budget = budget

    def module(self, source: Source, tree: Tree, importers: tuple[Path, ...]) -> Steps[Module]:
        """`importers` are the files being read, this module's own last."""
        self._budget.spend(len(tree.children))
        module = Module(source)
        imported: dict[tuple[str, ...], Module] = {}
        for statement in tree.children:
            if statement.data == "import":
                yield self._import(statement, module, imported, importers)
        for statement in tree.children:
            if statement.data in ("rule", "term"):
                self._bind(module, *self._definition(statement, module))
            elif statement.data in ("override", "extend"):
                self._amend(statement, module)
            elif statement.data == "declare":
                for name in [symbol.children[0] for symbol in statement.children]:
                    self._bind(module, name, Definition(str(name), source, name.start_pos))
            elif statement.data == "ignore":
                module.ignored.append(statement.children[0])
                _note_mentions(statement.children[0], (), module)
        return module

    def _definition(self, tree: Tree, module: Module) -> tuple[Token, Definition]:
        name = tree.children[tree.data == "rule"]
        parameters = tuple(map(str, tree.children[2].children)) if tree.data == "rule" else ()
        if len(set(parameters)) < len(parameters):
            raise module.error(
                name, f"template '{shorten(name)}' has two parameters of one name", "rename one"
            )
        _note_mentions(tree.children[-1], parameters, module)
        bodies = [(tree.children[-1], module)]
        return name, Definition(str(name), module.source, name.start_pos, parameters, bodies)

    def _bind(self, module: Module, name: Token, definition: Definition) -> None:
        if module.definitions.setdefault(str(name), definition) is not definition:
            raise module.error(name, f"'{shorten(name)}' is defined twice", "use %override or %extend")

    def _amend(self, statement: Tree, module: Module) -> None:
        name, new = self._definition(statement.children[0], module)
        old = module.definitions.get(new.name)
        if old is None:
            cause = f"there is no '{shorten(name)}' to {statement.data}"
            raise module.error(name, cause, f"define or import it first, or remove %{statement.data}")
        if statement.data == "extend":
            if old.parameters != new.parameters:
                raise module.error(name, f"'{shorten(name)}' has other parameters", "repeat them exactly")
            old.bodies += new.bodies
        elif old.is_terminal:
            # As in Lark, imported rules get the new terminal, and imported terminals keep the old.
            module.definitions[new.name] = old.override = new
        else:
            old.source, old.offset = new.source, new.offset
            old.parameters, old.bodies = new.parameters, new.bodies

    def _import(
        self,
        statement: Tree,
        module: Module,
        imported: dict[tuple[str, ...], Module],
        importers: tuple[Path, ...],
    ) -> Steps[None]:
        location, *rest = statement.children
        path = location.children
        if rest and not isinstance(rest[0], str):
            aliases = [(name, name) for name in rest[0].children]
        else:
            *path, name = path
            aliases = [(name, rest[0] if rest else name)]
            if not path:
                raise module.error(name, "this imports nothing", f"write %import {shorten(name)}.NAME")
        key = tuple(map(str, path))
        if key not in imported:
            imported[key] = yield self._load(path, location.data == "import_rel", module, importers)
            check_defined(imported[key])
        for name, alias in aliases:
            definition = imported[key].definitions.get(str(name))
            if definition is None:
                raise module.error(
                    name, f"{'.'.join(key)} does not define '{shorten(name)}'", "check the name"
                )
            if definition.is_terminal != alias.isupper():
                raise module.error(alias, "an alias must keep the case of its name", "rename it")
            self._bind(module, alias, definition)

    def _load(
        self, path: list[Token], relative: bool, module: Module, importers: tuple[Path, ...]
    ) -> Steps[Module]:
        # The parts of a path are Lark names, without dots or slashes, so it cannot lead out of a folder.
        filename = "/".join(path) + ".lark"
        limits = self._budget.limits
        for folder in [*([importers[-1].parent] if relative and importers else []), *self._import_paths]:
            file = folder / filename
            try:
                with file.open("rb") as stream:
                    data = stream.read(limits.max_source_bytes + 1)
            except OSError:
                continue
            if file in importers:
                raise module.error(path[0], f"{filename} imports itself", "break the cycle of imports")
            if len(data) > limits.max_source_bytes:
                raise limits.exceeded("max_source_bytes", f"the size of {filename}")
            try:
                text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
            except UnicodeDecodeError:
                raise module.error(path[0], f"{filename} is not UTF-8", "save it as UTF-8") from None
            self._budget.spend(100)
            source = read_source(text, limits, filename)
            return self.module(source, _parse(source, self._budget), (*importers, file))
        if len(path) == 1 and path[0] in _BUNDLED:
            return self.module(*_bundled(str(path[0])), importers)
        fix = f"import from Lark's own {', '.join(_BUNDLED)}, or pass import_paths=[folder]"
        raise module.error(path[0], f"cannot import {shorten(filename)}", fix)


def _note_mentions(body: Tree, parameters: Sequence[str], module: Module) -> None:
    local = set(parameters)
    stack = [body]
    while stack:
        tree = stack.pop()
        if tree.data in ("terminal", "nonterminal"):
            if tree.children[0] not in local:
                module.mentions.setdefault(str(tree.children[0]), tree.children[0].start_pos)
        else:
            children = tree.children[:1] if tree.data == "alias" else tree.children
            stack += [child for child in reversed(children) if not isinstance(child, str)]


def folder_names(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(paths, str | os.PathLike):
        raise TypeError("import_paths is a list of folders: write import_paths=[folder]")
    return tuple(os.path.abspath(path) for path in paths)
