"""Prompts from text, JSON or a table. A broken row is returned with its error, and costs no other row."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ..text_files import UNDECODED_CAUSE, FileError, read_rough_text, warn_about
from .columns import USUAL_NAMES, Columns, Template, as_text
from .json_records import json_rows
from .rows import PromptRow, filled_lines
from .tables import starts_with_header, table_rows

__all__ = ["USUAL_NAMES", "Columns", "PromptRow", "Template", "as_text", "read_prompts"]

_FORMATS = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|\[ *\n\s*["\[])')


def read_prompts(
    path: str, columns: Columns | None = None, *, format: str | None = None, encoding: str | None = None
) -> list[PromptRow]:
    columns = replace(columns or Columns(), folder=str(Path(path).parent))
    has_field = columns.names != USUAL_NAMES and columns.template is None
    needs_columns = has_field or len(columns.required) > (columns.template is not None)
    text = read_rough_text(path, encoding)
    format = format or _FORMATS.get(Path(path).suffix.lower())
    has_header = columns.template is not None and starts_with_header(text, columns)
    format = format or (
        "jsonl" if _JSON_START.match(text) else "csv" if needs_columns or has_header else "text"
    )
    if not text.strip():
        rows = []
    elif format == "csv":
        rows = table_rows(text, columns, path)
    elif format == "jsonl":
        rows = json_rows(text, columns, path)
    elif needs_columns:
        wanted = ", ".join(map(repr, dict.fromkeys([*columns.names[:has_field], *columns.required])))
        raise FileError(path, f"plain text has no columns such as {wanted}: add --format csv or jsonl")
    else:
        rows = [_text_row(number, line.rstrip("\0").strip(), columns) for number, line in filled_lines(text)]
    if not rows:
        raise FileError(path, "there are no prompts in it")
    if all(row.error for row in rows):
        raise FileError(path, f"{rows[0].error} (and no other row can be read)", rows[0].line)
    for name in columns.template.names if columns.template else ():
        if columns.template and name in columns.template.pictures:
            continue
        if empty := [row.line for row in rows if not row.error and not as_text(row.cells[name]).strip()]:
            remark = (
                f"{name!r} is empty in {len(empty)} rows, of which this is the first: its place stays blank"
            )
            warn_about(path, remark, empty[0])
    return rows


def _text_row(number: int, line: str, columns: Columns) -> PromptRow:
    # UTF-16 that is read as UTF-8 has NULs between its letters.
    return PromptRow(number, error=UNDECODED_CAUSE) if "\0" in line else columns.lone_row(number, line)
