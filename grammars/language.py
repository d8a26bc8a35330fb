"""The half of a `Grammar` that knows only its texts, and nothing of their values."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from . import ir
from .errors import GrammarError, Relaxation, SchemaWarning, TooManyStatesError
from .export import Dialect, Gbnf, write_gbnf
from .ir.program import Program, Trace, flatten
from .runtime import explain
from .runtime.matcher import Matcher
from .turns import gives_way
from .vocab import Vocabulary

Locator: TypeAlias = Callable[[GrammarError, list[ir.Expr]], GrammarError]


class Language:
    relaxed: tuple[Relaxation, ...] = ()
    """What `strict=False` gave up. Empty when the constraint is enforced exactly."""

    needs_source = False
    """Whether it has quoted values, and has yet to be given the text that they come from."""

    token_like_literals: frozenset[str] = frozenset()
    """The literals of a written grammar that may hold a special token's name."""

    _bound_to: ir.TokenNames | None = None

    def __init__(self, root: ir.Expr, locator: Locator | None) -> None:
        self.root = root
        self._locator = locator

    def matches(self, text: str) -> bool:
        """Whether the whole of `text` is in the language. Special tokens are written as their names."""
        return explain.matches(self.text_matcher(), text)

    def mismatch(self, text: str) -> explain.Mismatch | None:
        """Where `text` leaves the language and what was expected there, or None if it fits."""
        return explain.mismatch(self.text_matcher(), text)

    def sample(self) -> str:
        """A short text of the language."""
        return explain.sample(self.text_matcher())

    @gives_way
    def to_gbnf(self, dialect: Dialect = "llama.cpp") -> Gbnf:
        """The grammar as GBNF, for llama.cpp and its relatives, or in the subset that "colibri" reads.

        Every text of the result is valid. It is a `str`, whose `narrowed` lists what it leaves out.
        """
        if self.needs_source:
            raise GrammarError("its quoted values have no source yet", fix="export grammar.with_source(text)")
        return write_gbnf(self.root, dialect, self._bound_to, self.locate, self.relaxed)

    def program(self, vocabulary: ir.TokenNames | None = None) -> Program:
        """The grammar as the engine reads it: for that vocabulary's tokens, or else for plain text."""
        if vocabulary is None:
            return self._text_program
        names = {name for text in self.token_like_literals for name in vocabulary.split_special(text)[1::2]}
        for name in sorted(names):
            note = f"a literal of the grammar spells {name} in ordinary tokens, not as the special token"
            warnings.warn(f"{note}: for that, write it outside the quotes", SchemaWarning, stacklevel=4)
        return flatten(self.root, vocabulary)

    @cached_property
    def _text_program(self) -> Program:
        return flatten(self.root, self._bound_to, as_text=True)

    def text_matcher(self) -> Matcher:
        """A matcher whose tokens are bytes."""
        try:
            return explain.byte_matcher(self.program())
        except TooManyStatesError as error:
            raise self.locate_refusal(error, self.program(), None) from None

    def locate_refusal(
        self, error: TooManyStatesError, program: Program, vocabulary: Vocabulary | None
    ) -> GrammarError:
        """The engine's refusal of `program`, which is this grammar's, at its place in the source."""
        trace = Trace()
        traced = flatten(self.root, vocabulary or self._bound_to, as_text=not vocabulary, numbering=trace)
        if (
            traced != program
        ):  # a schema that is lowered again may share other nodes, and number them otherwise
            try:
                (vocabulary or explain.byte_vocabulary()).load(traced)
                return error
            except TooManyStatesError as again:
                error = again
        return self.locate(error, trace.path(error.node))

    def locate(self, error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        """`error` at its place in the source. `path` leads from the node at fault up through `root`."""
        return self._locator(error, path) if self._locator else error
