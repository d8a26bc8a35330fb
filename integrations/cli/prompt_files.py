"""Prompts from text, JSON Lines or CSV. A broken row is returned with its error, and costs no other row."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...grammars import json_fault
from .text_files import UNDECODED_CAUSE, FileError, is_undecoded, read_rough_text

_SUFFIXES = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_USUAL_NAMES = ("prompt", "messages", "text")
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is text
_MAX_TITLE_LINES = 50
_VALUE_START = re.compile(r"[^\s,]")


@dataclass(frozen=True, slots=True)
class PromptRow:
    line: int
    prompt: str | list[dict[str, Any]] = ""
    id: Any = None
    error: str | None = None


def read_prompts(
    path: str, *, format: str | None = None, field: str | None = None, encoding: str | None = None
) -> list[PromptRow]:
    """The rows of a file. `field` names the column or key that holds the prompt."""
    text = read_rough_text(path, encoding)
    format = format or _SUFFIXES.get(Path(path).suffix.lower())
    format = format or ("jsonl" if re.match(r'\s*(\{\s*"|\[\s*\{)', text) else "csv" if field else "text")
    if not text.strip():
        raise FileError(path, "there are no prompts in it")
    names = (field,) if field else _USUAL_NAMES
    if format == "csv":
        rows = list(_csv_rows(text, names, path))
    elif format == "jsonl":
        rows = list(_json_rows(text, names))
    elif field:
        raise FileError(path, "plain text has no fields: add --format csv or jsonl, or leave out --field")
    else:
        rows = [_row(number, line.strip()) for number, line in _filled_lines(text)]
    if not rows:
        raise FileError(path, "there are no prompts in it")
    if all(row.error for row in rows):
        raise FileError(path, f"{rows[0].error} (and no other row can be read)", rows[0].line)
    return rows


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which also cuts at characters that a prompt may hold, such as U+2028.
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _row(line: int, prompt: Any, id: Any = None) -> PromptRow:
    if is_undecoded(json.dumps([prompt, id], ensure_ascii=False)):
        return PromptRow(line, error=UNDECODED_CAUSE)
    if _is_chat(prompt):
        return PromptRow(line, prompt, id)
    if prompt is None or (isinstance(prompt, str) and not prompt.strip()):
        return PromptRow(line, id=id, error="the prompt is empty")
    if not isinstance(prompt, str):
        return PromptRow(
            line, id=id, error=f"a prompt is a string or a list of messages, not {str(prompt)[:40]}"
        )
    return PromptRow(line, prompt, id)


def _find(names: tuple[str, ...], present: list[str]) -> int | None:
    """The index of the first of `names` that is present, exactly or else whatever its case and padding."""
    folded = [name.strip().casefold() for name in present]
    for name in names:
        if name in present:
            return present.index(name)
        if name.strip().casefold() in folded:
            return folded.index(name.strip().casefold())
    return None


def _json_rows(text: str, names: tuple[str, ...]) -> Iterator[PromptRow]:
    for line, value in _json_values(text):
        if isinstance(value, json.JSONDecodeError):
            yield PromptRow(line, error=f"not JSON at column {value.colno}: {json_fault(value)}")
        elif isinstance(value, dict):
            keys, values = list(value), list(value.values())
            at, id_at = _find(names, keys), _find(("id",), keys)
            id = None if id_at is None else values[id_at]
            if at is None:
                yield PromptRow(
                    line, id=id, error=f"no key {names[0]!r} among {keys[:8]}: name one with --field"
                )
            else:
                yield _row(line, values[at], id)
        else:
            yield _row(line, value)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Values with their lines. A line that is not JSON gives its error as the value."""
    try:
        yield from _whole_json_values(text)
    except (ValueError, RecursionError):
        for number, line in _filled_lines(text):
            try:
                yield number, json.loads(line.rstrip().removesuffix(","))
            except json.JSONDecodeError as error:
                if line.strip() not in ("[", "]"):
                    yield number, error
            except (ValueError, RecursionError):
                yield number, json.JSONDecodeError("nested too deeply, or a number too long", line, 0)


def _whole_json_values(text: str) -> list[tuple[int, Any]]:
    """The values of a faultless file, however they are laid out. One array of rows counts as its members."""
    decode = json.JSONDecoder().raw_decode
    values = []
    line, counted, position = 1, 0, 0
    while found := _VALUE_START.search(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        value, position = decode(text, counted)
        values.append((line, value))
    if len(values) == 1 and isinstance(value, list) and not _is_chat(value):
        return _whole_json_values(text.replace("[", " ", 1).rpartition("]")[0])
    return values


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def _csv_rows(text: str, names: tuple[str, ...], path: str) -> Iterator[PromptRow]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = [line + "\n" for line in text.replace("\0", "").split("\n")]
    start, separator, header, at = _csv_header(lines, names, path)
    id_at = _find(("id",), header)
    for line, cells in _csv_records(lines, start, separator):
        if cells is None:
            yield PromptRow(line, error='a quote (") is not closed, or is not doubled inside a quoted cell')
        elif not any(cells) or cells == header:
            continue
        elif any(cells[len(header) :]) or len(cells) <= at:
            cause = f"{len(cells)} cells where the header has {len(header)}"
            yield PromptRow(
                line, error=f"{cause}: put quotes around a cell that holds {separator!r} or a line break"
            )
        else:
            yield _row(line, cells[at], cells[id_at] if id_at is not None and id_at < len(cells) else None)


def _csv_header(lines: list[str], names: tuple[str, ...], path: str) -> tuple[int, str, list[str], int]:
    """The first line to name the prompts' column: the index after it, its separator and cells, the column."""
    declared = re.match(r'"?sep=(.)', lines[0])
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        found = []
        for separator in declared[1] if declared else _SEPARATORS:
            _, header = next(_csv_records([line], 0, separator))
            if header and (at := _find(names, header)) is not None:
                found.append((index + 1, separator if len(header) > 1 else _NO_SEPARATOR, header, at))
        if found:
            return max(found, key=lambda candidate: len(candidate[2]))
    line_number, first = next(_filled_lines("".join(lines[:_MAX_TITLE_LINES])), (None, ""))
    cause = f"no header has a column {' or '.join(map(repr, names))}; the file starts with {first[:80]!r}"
    raise FileError(path, f"{cause}. Name the column with --field, or use --format text", line_number)


def _csv_records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Records with their first lines. After one that is broken (None), reading goes on from its next line."""
    while start < len(lines):
        rest = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            cells: list[str] | None = [cell.strip() for cell in next(reader)]
            length = reader.line_num
        except csv.Error:
            cells, length = _padded_record(lines[start], separator), 1
        yield start + 1, cells
        start += length


def _padded_record(line: str, separator: str) -> list[str] | None:
    """A record whose only fault is spaces after a closing quote."""
    trimmed = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)
    try:
        cells = next(csv.reader([trimmed], delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]
