"""Which columns of a table, or keys of a JSON record, a row is made from."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ....decoding.pictures import Picture, content_of
from ..text_files import UNDECODED_CAUSE, is_undecoded
from .rows import PromptRow, checked_row, find_name

USUAL_NAMES = ("prompt", "messages", "text")
_BRACED = re.compile(r"\{([^{}]+)\}")
_PLAIN_NAME = re.compile(r"""[^\W\d][^"':,\n]*""")


@dataclass(frozen=True)
class Template:
    """A prompt with `{column}` in it. Other braces are text, and so is everything in a cell."""

    text: str
    pictures: tuple[str, ...] = ()
    """The columns that name a picture's file."""
    columns: tuple[str, ...] = ()
    """Those of the input. Braces that could be JSON or a pattern are a place only if they name one."""

    @cached_property
    def braced(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(text for text in _BRACED.findall(self.text) if text.strip()))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(
            text
            for text in self.braced
            if _PLAIN_NAME.fullmatch(text) or find_name([text], self.columns) is not None
        )

    def fill(self, cells: Mapping[str, Any]) -> Any:
        """A text, or content parts where cells are pictures."""
        pieces = _BRACED.split(self.text)
        pieces[1::2] = [cells[text] if text in self.names else f"{{{text}}}" for text in pieces[1::2]]
        return content_of(piece if isinstance(piece, Picture) else as_text(piece) for piece in pieces)


@dataclass(frozen=True, slots=True)
class Columns:
    names: tuple[str, ...] = USUAL_NAMES
    """The first of these that is present holds the prompt, or with a template the text that it is about."""
    id: str | None = None
    """One that is named must be there. By default, a column `id` is used if there is one."""
    template: Template | None = None
    others: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    folder: str = ""
    """Where the file is, and so the pictures that it names."""

    @property
    def required(self) -> tuple[str, ...]:
        return (*(self.template.names if self.template else ()), *self.others, *filter(None, [self.id]))

    @property
    def fix(self) -> str:
        return "Correct the name in --template" if self.template else "Name the column with --field"

    def row(self, line: int, prompt: Any, id: Any, cells: dict[str, Any]) -> PromptRow:
        if self.template is not None:
            is_filled = any(as_text(cells[name]).strip() for name in self.template.names)
            prompt = self.template.fill(cells) if is_filled else None
        error = UNDECODED_CAUSE if is_undecoded(as_text(cells)) else None
        row = replace(checked_row(line, prompt, id, error), cells=cells)
        if row.error or self.template is None or not self.template.pictures:
            return row
        try:
            cells = cells | {
                name: self._picture(name, as_text(cells[name])) for name in self.template.pictures
            }
        except ValueError as fault:
            return checked_row(line, None, id, str(fault))
        return replace(row, prompt=[{"role": "user", "content": self.template.fill(cells)}], cells=cells)

    def _picture(self, name: str, cell: str) -> Picture:
        if not cell.strip():
            raise ValueError(f"{name!r} is empty, and must name a picture's file")
        return Picture(cell if "://" in cell or cell.startswith("data:") else Path(self.folder, cell))

    def lone_row(self, line: int, value: Any) -> PromptRow:
        """For a line of text or a JSON string. It can fill a template that has one place."""
        places = self.template.names if self.template else ()
        if missing := [*places[1:], *self.others, *filter(None, [self.id])]:
            return checked_row(line, None, None, f"this row has no columns, so it has no {missing[0]!r}")
        return self.row(line, value, None, dict.fromkeys(places, value))


def as_text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
