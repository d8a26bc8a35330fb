"""Errors that name the place, the cause and the fix, as fields and as text."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from .pickling import public


@public
class GrammarError(ValueError):
    """A constraint that is malformed, unsatisfiable, over a limit, or not enforceable.

    The place is `pointer` (a JSON pointer) in a schema, and `line` and `column` (from 1) in a text.
    `limit` names the field of `Limits` that was passed, if one was.
    """

    def __init__(
        self,
        cause: str,
        *,
        fix: str | None = None,
        pointer: str | None = None,
        line: int | None = None,
        column: int | None = None,
        excerpt: str | None = None,
        limit: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.pointer = pointer
        self.line = line
        self.column = column
        self.excerpt = excerpt
        self.limit = limit

    @classmethod
    def at(cls, source: str, offset: int, cause: str, *, fix: str | None = None) -> GrammarError:
        """The error for `source[offset]`, with its line shown above a caret."""
        return cls(cause, fix=fix).in_text(source, offset)

    def in_text(self, source: str, offset: int) -> GrammarError:
        """The same error, at `source[offset]`."""
        start = source.rfind("\n", 0, offset) + 1
        end = source.find("\n", offset)
        left = max(start, offset - 60)
        shown = source[left : min(len(source) if end < 0 else end, offset + 40)]
        shown = "".join(char if char.isprintable() else " " for char in shown)
        error = copy.copy(self)
        error.excerpt = f"  {shown.rstrip()}\n  {' ' * (offset - left)}^"
        error.line, error.column = source.count("\n", 0, offset) + 1, offset - start + 1
        return error

    def under(self, pointer: str) -> GrammarError:
        """The same error, in a document that holds its source at `pointer`."""
        error = copy.copy(self)
        error.pointer = pointer + (self.pointer or "")
        return error

    def __str__(self) -> str:
        places = []
        if self.pointer is not None:
            places.append(self.pointer or "the schema's root")
        if self.line is not None:
            places.append(f"line {self.line}, column {self.column}")
        head = f"at {', '.join(places)}: {self.cause}" if places else self.cause
        return "\n".join(filter(None, [head, self.excerpt, self.fix and f"Fix: {self.fix}"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause,), self.__dict__


class UnsatisfiableError(GrammarError):
    """No text fits the constraint."""


class TooManyStatesError(GrammarError):
    """The engine's own refusal, past `max_states`."""

    node = 0  # the index in the program of the node that it was reading


class MatcherError(RuntimeError):
    """A matcher hit a limit. It stays failed; other matchers of the same grammar are unharmed."""


class SchemaWarning(UserWarning):
    """Part of a schema or a grammar does not do what it seems to, as a misspelled keyword does nothing."""


@dataclass(frozen=True, slots=True)
class Relaxation:
    """A constraint that `strict=False` gave up."""

    pointer: str
    cause: str

    def __str__(self) -> str:
        return f"{self.pointer}: {self.cause}"
