"""Errors that name the place, the cause and the fix, as fields and as text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class GrammarError(ValueError):
    """A constraint that is malformed, unsatisfiable, over a limit, or not enforceable.

    The place is `pointer` (a JSON pointer) in a schema, and `line` and `column` (from 1) in a text.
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
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.pointer = pointer
        self.line = line
        self.column = column
        self.excerpt = excerpt

    @classmethod
    def at(cls, source: str, offset: int, cause: str, *, fix: str | None = None) -> GrammarError:
        """The error for `source[offset]`, with its line shown above a caret."""
        start = source.rfind("\n", 0, offset) + 1
        end = source.find("\n", offset)
        left = max(start, offset - 60)
        shown = source[left : min(len(source) if end < 0 else end, offset + 40)]
        shown = "".join(char if char.isprintable() else " " for char in shown)
        excerpt = f"  {shown.rstrip()}\n  {' ' * (offset - left)}^"
        line = source.count("\n", 0, offset) + 1
        return cls(cause, fix=fix, line=line, column=offset - start + 1, excerpt=excerpt)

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


class MatcherError(RuntimeError):
    """A matcher hit a limit. It stays failed; other matchers of the same grammar are unharmed."""


class SchemaWarning(UserWarning):
    """A schema has a keyword or format that constrains nothing and looks like a typo."""


@dataclass(frozen=True, slots=True)
class Relaxation:
    """A constraint that `strict=False` gave up."""

    pointer: str
    cause: str

    def __str__(self) -> str:
        return f"{self.pointer}: {self.cause}"
