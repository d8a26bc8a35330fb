"""Prompts from CSV or TSV. Where the lines can be read in two ways, neither is chosen in silence."""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from ..text_files import FileError, warn_about
from .columns import Columns
from .rows import PromptRow, checked_row, filled_lines, find_name

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is text
_MAX_TITLE_LINES = 50


@dataclass(frozen=True, slots=True)
class _Record:
    line: int
    text: str
    cells: list[str]
    has_bad_quote: bool = False


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    separator: str
    cells: list[str]
    prompt_at: int


def table_rows(text: str, columns: Columns, path: str) -> list[PromptRow]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = [line + "\n" for line in text.replace("\0", "").split("\n")]
    header = _find_header(lines, columns, path)
    places = _places(header, columns, path)
    # Spreadsheets quote a TSV's cells as they do a CSV's, but most programs that write TSV never quote.
    is_tsv = header.separator == "\t" or path.lower().endswith(".tsv")
    may_be_unquoted = is_tsv and '"' not in lines[header.line - 1]
    records = []
    for record in _records(lines, header.line, header.separator):
        if record.cells == header.cells:
            warn_about(path, "this repeats the header, so it is skipped", record.line)
        elif any(record.cells):
            records.append(_unquoted(record, header, path) if may_be_unquoted else record)
    return list(_Table(header, columns, places, records).rows())


def is_header(line: str, columns: Columns) -> bool:
    return any(find_name(columns.names, _cells(line, separator)) is not None for separator in _SEPARATORS)


def _places(header: _Header, columns: Columns, path: str) -> dict[str, int]:
    """Where the other columns are."""
    places = {}
    for name in (*columns.required, *columns.optional):
        if (at := find_name([name], header.cells)) is not None:
            if header.cells.count(header.cells[at]) > 1:
                raise FileError(path, f"two columns are named {name!r}: rename one", header.line)
            places[name] = at
        elif name in columns.required:
            raise FileError(path, f"there is no column {name!r} among {header.cells[:20]}", header.line)
    return places


def _find_header(lines: list[str], columns: Columns, path: str) -> _Header:
    """The first line to name the prompts' column."""
    names = columns.names
    declared = re.match(r'"?sep=(.)', lines[0])
    separators = declared[1] if declared else _SEPARATORS
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        found = [
            _Header(number, separator if len(cells) > 1 else _NO_SEPARATOR, cells, at)
            for separator in separators
            if (at := find_name(names, cells := _cells(line, separator))) is not None
        ]
        if found:
            header = max(found, key=lambda candidate: len(candidate.cells))
            if header.cells.count(name := header.cells[header.prompt_at]) > 1:
                raise FileError(path, f"two columns are named {name!r}: rename one", number)
            _check_titles(lines, int(bool(declared)), header, separators, path)
            return header
    first_line, first = next(filled_lines("".join(lines[:_MAX_TITLE_LINES])), (None, ""))
    cause = f"no header has a column {' or '.join(map(repr, names))}; the file starts with {first[:80]!r}"
    raise FileError(path, f"{cause}. {columns.fix}, or use --format text", first_line)


def _check_titles(lines: list[str], start: int, header: _Header, separators: str, path: str) -> None:
    """A line above `header` is a title, unless it is as wide as the table: then it may be the real header."""

    def is_blank(line: str) -> bool:
        return not line.strip(f'{separators}" \n')

    numbered = enumerate(lines[start : header.line - 1], start + 1)
    above = [(number, line) for number, line in numbered if not is_blank(line)]
    if not above:
        return
    sample = itertools.islice(_records(lines, start, header.separator), 2 * _MAX_TITLE_LINES)
    usual_width = statistics.mode(_width(record.cells) for record in sample if any(record.cells))
    width = min(_width(header.cells), usual_width)
    is_set_apart = above[-1][0] < header.line - 1 and not is_blank("".join(lines[header.line :][:1]))
    if is_set_apart:  # above an empty row, a name and a value are details of an export
        width = max(width, 3)
    for number, line in above:
        for cells in (_cells(line, separator) for separator in separators):
            if _width(cells) >= width and all(cells[1:width]):  # pandas gives its first column no name
                raise FileError(
                    path,
                    f"this line, {line.strip()[:80]!r}, may be the header, but only line {header.line} has "
                    f"{header.cells[header.prompt_at]!r}. Name the column with --field, or, if line "
                    f"{header.line} is the header, delete the lines above it",
                    number,
                )
    warn_about(path, "this is read as the header, and the lines above it are skipped", header.line)


def _width(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)


def _cells(line: str, separator: str) -> list[str]:
    record = next(_records([line], 0, separator))
    return [] if record.has_bad_quote else record.cells


def _records(lines: list[str], start: int, separator: str) -> Iterator[_Record]:
    """After a record whose quotes are wrong, reading goes on from its next line."""
    while start < len(lines):
        first = lines[start]
        unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', first)  # spaces after a closing quote
        for attempt in ((lines[index] for index in range(start, len(lines))), [unpadded]):
            reader = csv.reader(attempt, delimiter=separator, strict=True, skipinitialspace=True)
            try:
                cells = [cell.strip() for cell in next(reader)]
            except csv.Error:
                continue
            yield _Record(start + 1, "".join(lines[start : start + reader.line_num]), cells)
            start += reader.line_num
            break
        else:
            start += 1
            yield _Record(start, first, [cell.strip(' "\n') for cell in first.split(separator)], True)


def _unquoted(record: _Record, header: _Header, path: str) -> _Record:
    """In a TSV, quotes that cannot be a cell's own are part of its text."""
    rows = [[cell.strip() for cell in line.split(header.separator)] for _, line in filled_lines(record.text)]
    if record.has_bad_quote:
        return _Record(record.line, record.text, rows[0])
    if len(rows) > 1 and all(len(row) == len(header.cells) > 1 and row[0] for row in rows):
        warn_about(path, f"a quote here makes one row of {len(rows)} lines that look like rows", record.line)
    return record


class _Table:
    """Turns records into rows. A line break outside quotes leaves two records that are one row's halves."""

    def __init__(
        self, header: _Header, columns: Columns, places: dict[str, int], records: list[_Record]
    ) -> None:
        self.header, self.columns, self.places, self.records = header, columns, places, records
        self.last_needed = max([header.prompt_at, *(places[name] for name in columns.required)])
        self.width = _width(header.cells)
        self.id_at = find_name([columns.id or "id"], header.cells)
        ids = [id for record in records if len(record.cells) >= self.width and (id := self._id(record))]
        self.ids_are_numbers = 2 * sum(map(str.isdigit, ids)) >= len(ids) or not ids
        self.ids_are_words = 2 * sum(" " not in id for id in ids) >= len(ids)

    def rows(self) -> Iterator[PromptRow]:
        group: list[_Record] = []
        for record in self.records:
            if group and not self._may_continue(group[-1], record):
                yield self._row(group)
                group = []
            group.append(record)
        if group:
            yield self._row(group)

    def _id(self, record: _Record) -> str:
        """In a record with too many cells, it is counted from the end that the prompt is not on."""
        if self.id_at is None:
            return ""
        surplus = max(0, _width(record.cells) - len(self.header.cells))
        at = self.id_at + surplus if self.id_at > self.header.prompt_at else self.id_at
        return record.cells[at] if at < len(record.cells) else ""

    def _has_text_for_id(self, record: _Record) -> bool:
        id = self._id(record)
        has_no_digit = bool(id) and not any(map(str.isdigit, id))
        return (self.ids_are_numbers and has_no_digit) or (self.ids_are_words and " " in id)

    def _may_continue(self, first: _Record, second: _Record) -> bool:
        """Whether the line break between two records may be inside a cell, so that neither can be trusted."""
        prompt_at = self.header.prompt_at
        ends_quoted = first.text.rstrip().endswith(f'{first.cells[-1][-1:]}"') and not first.has_bad_quote
        if self.width == 1 or ends_quoted or second.text.lstrip().startswith('"'):
            return False
        if self._id(first).isdigit() and self._id(second).isdigit():
            return False
        # A whole record has a line break to fear only at the end where its prompt is.
        if len(first.cells) >= self.width and prompt_at < self.width - 1 and not self._has_text_for_id(first):
            return False
        if len(second.cells) >= self.width and prompt_at > 0 and not self._has_text_for_id(second):
            return False
        if self.id_at is not None and self._has_text_for_id(second if self.id_at < prompt_at else first):
            return True
        return len(first.cells) + len(second.cells) - 1 <= len(self.header.cells)

    def _row(self, group: list[_Record]) -> PromptRow:
        first, last, header = group[0], group[-1], self.header
        fix = f"put quotes around a cell that holds {header.separator!r} or a line break"
        if first.has_bad_quote:
            error = 'a quote (") is not closed, or is not doubled inside a quoted cell'
        elif len(group) > 1:
            error = (
                f"lines {first.line} to {last.line} may be one row with a line break in a cell: {fix}. "
                "If they are rows of their own, put quotes around their first cells"
            )
        elif any(first.cells[len(header.cells) :]) or len(first.cells) <= self.last_needed:
            error = f"{len(first.cells)} cells where the header has {len(header.cells)}: {fix}"
        else:
            id = None if self.id_at is None or self.id_at >= len(first.cells) else first.cells[self.id_at]
            named = {name: first.cells[at] for name, at in self.places.items() if at < len(first.cells)}
            return self.columns.row(first.line, first.cells[header.prompt_at], id, named)
        cells = [*first.cells, *(cell for record in group[1:] for cell in record.cells[1:])]
        is_piece = len(first.cells) == 1 and self._has_text_for_id(first)
        id = None if is_piece else self._id(_Record(first.line, "", cells))
        return checked_row(first.line, None, id or None, error)
