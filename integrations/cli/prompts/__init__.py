"""Prompts from text, JSON or a table. A broken row is returned with its error, and costs no other row."""

from __future__ import annotations

import re
from pathlib import Path

from ..text_files import UNDECODED_CAUSE, FileError, read_rough_text
from .json_records import json_rows
from .rows import PromptRow, checked_row, filled_lines
from .tables import table_rows

__all__ = ["PromptRow", "read_prompts"]

_FORMATS = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_USUAL_NAMES = ("prompt", "messages", "text")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|\[ *\n\s*["\[])')


def read_prompts(
    path: str, *, format: str | None = None, field: str | None = None, encoding: str | None = None
) -> list[PromptRow]:
    """The rows of a file. `field` names the column or key that holds the prompt."""
    text = read_rough_text(path, encoding)
    format = format or _FORMATS.get(Path(path).suffix.lower())
    format = format or ("jsonl" if _JSON_START.match(text) else "csv" if field else "text")
    names = (field,) if field else _USUAL_NAMES
    if not text.strip():
        rows = []
    elif format == "csv":
        rows = table_rows(text, names, path)
    elif format == "jsonl":
        rows = json_rows(text, names, path)
    elif field:
        raise FileError(path, "plain text has no fields: add --format csv or jsonl, or leave out --field")
    else:
        rows = [_text_row(number, line.rstrip("\0").strip()) for number, line in filled_lines(text)]
    if not rows:
        raise FileError(path, "there are no prompts in it")
    if all(row.error for row in rows):
        raise FileError(path, f"{rows[0].error} (and no other row can be read)", rows[0].line)
    return rows


def _text_row(number: int, line: str) -> PromptRow:
    # UTF-16 that is read as UTF-8 has NULs between its letters.
    return PromptRow(number, error=UNDECODED_CAUSE) if "\0" in line else checked_row(number, line)
