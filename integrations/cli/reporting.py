"""The user's mistakes, and warnings, shown without a traceback."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from ...grammars import GrammarError
from .text_files import FileError


class UsageError(ValueError):
    """Options that do not go together, or one that is missing."""


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def validator_crash(error: Exception) -> str:
    """For an error that Pydantic does not count as a refusal, and lets through."""
    return f"a validator raised {type(error).__name__}: {error}"


@contextmanager
def reported(*others: type[Exception]) -> Iterator[None]:
    """Exit with 2 on a mistake in an option, a file or a constraint, or on one of `others`."""
    expected: tuple[type[Exception], ...] = (UsageError, FileError, GrammarError, *others)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            yield
        except (typer.Exit, BrokenPipeError):
            raise
        except expected as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
