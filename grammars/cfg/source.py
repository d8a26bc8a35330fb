"""A grammar's text, the places in it, and the work that reading it may take."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import GrammarError
from ..limits import Limits

SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    text: str
    name: str | None = None  # of an imported grammar

    def error(self, offset: int, cause: str, fix: str | None = None) -> GrammarError:
        return self.locate(offset, GrammarError(cause, fix=fix))

    def locate(self, offset: int, error: GrammarError) -> GrammarError:
        """`error`, moved to a place in this text."""
        moved = error.in_text(self.text, min(offset, len(self.text)))
        moved.cause = f"in {self.name}, {error.cause}" if self.name else error.cause
        return moved

    def count(self, offset: int, digits: str, limits: Limits) -> int:
        """The count of a repeat."""
        significant = digits.lstrip("+0") or "0"
        if len(significant) > 20 or int(significant) > limits.max_repeat:
            raise self.locate(offset, limits.exceeded("max_repeat", f"the count {shorten(digits)}"))
        return int(significant)


def read_source(text: str, limits: Limits, name: str | None = None) -> Source:
    """`text` without a byte-order mark."""
    if not isinstance(text, str):
        raise TypeError(f"a grammar is a str, not {type(text).__name__}: for a file, pass its decoded text")
    if len(text[: limits.max_source_bytes + 1].encode(errors="replace")) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", f"the size of {name or 'the grammar'}")
    source = Source(text.removeprefix("\ufeff"), name)
    if found := SURROGATE.search(source.text):
        raise source.error(found.start(), "a lone surrogate is not a character", "decode the file as UTF-8")
    return source


def shorten(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


class Budget:
    """Counts the steps of lowering one grammar."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._left = limits.max_work

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise self.limits.exceeded("max_work", "the work of expanding this grammar")
