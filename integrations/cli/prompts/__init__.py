"""Prompts from text, JSON or a table. A broken row is returned with its error, and costs no other row."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..text_files import UNDECODED_CAUSE, FileError, warn_about
from .columns import USUAL_NAMES, Columns, Template, as_text
from .json_records import json_rows, record_keys
from .rows import PromptRow, filled_lines
from .tables import header_cells, starts_with_header, table_rows

__all__ = [
    "USUAL_NAMES",
    "Columns",
    "PromptFile",
    "PromptRow",
    "Template",
    "as_text",
    "rows_of",
]

_FORMATS = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{|\[ *\n\s*["\[])')


@dataclass(frozen=True, slots=True)
class PromptFile:
    path: str
    text: str
    given_format: str | None = None

    @property
    def format(self) -> str | None:
        """None if only the columns that are asked for can tell a table from text."""
        named = self.given_format or _FORMATS.get(Path(self.path).suffix.lower())
        return named or ("jsonl" if _JSON_START.match(self.text) else None)

    def columns_for(self, template: Template) -> tuple[str, ...]:
        """Its columns or keys, if it takes them to say which of the template's braces are places."""
        if template.names == template.braced or self.format == "text":
            return ()
        if self.format == "jsonl":
            return tuple(record_keys(self.text))
        return tuple(header_cells(self.text, template.names or template.braced))


def rows_of(file: PromptFile, columns: Columns) -> list[PromptRow]:
    path, text = file.path, file.text
    columns = replace(columns, folder=str(Path(path).parent))
    has_field = columns.names != USUAL_NAMES and columns.template is None
    needs_columns = has_field or len(columns.required) > (columns.template is not None)
    has_header = columns.template is not None and starts_with_header(text, columns)
    format = file.format or ("csv" if needs_columns or has_header else "text")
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
