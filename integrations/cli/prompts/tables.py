"""Prompts from CSV or TSV. Where the lines can be read in two ways, neither is chosen in silence."""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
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

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n") - 1


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    last_line: int
    separator: str
    cells: list[str]
    prompt_at: int


def table_rows(text: str, columns: Columns, path: str) -> list[PromptRow]:
    lines = _lines(text)
    header = _find_header(lines, columns, path)
    places = _places(header, columns, path)
    # Spreadsheets quote a TSV's cells as they do a CSV's, but most programs that write TSV never quote.
    is_tsv = header.separator == "\t" or path.lower().endswith(".tsv")
    may_be_unquoted = is_tsv and '"' not in lines[header.line - 1]
    records = []
    for record in _records(lines, header.last_line, header.separator):
        if record.cells == header.cells:
            warn_about(path, "this repeats the header, so it is skipped", record.line)
        elif any(record.cells):
            records.append(_unquoted(record, header, path) if may_be_unquoted else record)
    return list(_Table(header, columns, places, records).rows())


def starts_with_header(text: str, columns: Columns) -> bool:
    return _header_at(_lines(text), 0, columns.names) is not None


def header_cells(text: str, names: Sequence[str]) -> list[str]:
    """Of the first record to have one of `names`."""
    header = _first_header(_lines(text), names)
    return header.cells if header else []


def _lines(text: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return [line + "\n" for line in text.replace("\0", "").split("\n")]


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


def _separators(lines: list[str]) -> str:
    declared = re.match(r'"?sep=(.)', lines[0])
    return declared[1] if declared else _SEPARATORS


def _header_at(lines: list[str], start: int, names: Sequence[str]) -> _Header | None:
    found = []
    for separator in _separators(lines):
        record = next(_records(lines, start, separator))
        if not record.has_bad_quote and (at := find_name(names, record.cells)) is not None:
            used = separator if len(record.cells) > 1 else _NO_SEPARATOR
            found.append(_Header(record.line, record.last_line, used, record.cells, at))
    return max(found, key=lambda header: len(header.cells), default=None)


def _first_header(lines: list[str], names: Sequence[str]) -> _Header | None:
    starts = range(min(len(lines), _MAX_TITLE_LINES))
    return next(filter(None, (_header_at(lines, start, names) for start in starts)), None)


def _find_header(lines: list[str], columns: Columns, path: str) -> _Header:
    """The first record to name the prompts' column."""
    names = columns.names
    if header := _first_header(lines, names):
        if header.cells.count(name := header.cells[header.prompt_at]) > 1:
            raise FileError(path, f"two columns are named {name!r}: rename one", header.line)
        _check_titles(lines, header, path)
        return header
    first_line, first = next(filled_lines("".join(lines[:_MAX_TITLE_LINES])), (None, ""))
    cause = f"no header has a column {' or '.join(map(repr, names))}; the file starts with {first[:80]!r}"
    raise FileError(path, f"{cause}. {columns.fix}, or use --format text", first_line)


def _check_titles(lines: list[str], header: _Header, path: str) -> None:
    """A line above `header` is a title, unless it is as wide as the table: then it may be the real header."""
    separators = _separators(lines)
    start = int(separators != _SEPARATORS)

    def is_blank(line: str) -> bool:
        return not line.strip(f'{separators}" \n')

    numbered = enumerate(lines[start : header.line - 1], start + 1)
    above = [(number, line) for number, line in numbered if not is_blank(line)]
    if not above:
        return
    sample = itertools.islice(_records(lines, start, header.separator), 2 * _MAX_TITLE_LINES)
    usual_width = statistics.mode(_width(record.cells) for record in sample if any(record.cells))
    width = min(_width(header.cells), usual_width)
    is_set_apart = above[-1][0] < header.line - 1 and not is_blank("".join(lines[header.last_line :][:1]))
    if is_set_apart:  # above an empty row, a name and a value are details of an export
        width = max(width, 3)
    for number, line in above:
        for record in (next(_records(lines, number - 1, separator)) for separator in separators):
            if _width(record.cells) >= width and not record.has_bad_quote:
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
        # Some programs end every row with a separator. In a few rows, it may be a cell that was pushed out.
        sizes = Counter(len(record.cells) for record in records)
        usual = [size for size, count in sizes.items() if count > max(1, len(records) / 2)]
        self.max_cells = max([len(header.cells), *usual])

    def rows(self) -> Iterator[PromptRow]:
        group: list[_Record] = []
        last_piece = -1
        for at, record in enumerate(self.records):
            if group and at > last_piece and not self._may_continue(group[-1], record):
                yield self._row(group)
                group = []
            group.append(record)
            if record.has_bad_quote and at > last_piece:
                last_piece = self._last_piece(at)
        if group:
            yield self._row(group)

    def _last_piece(self, start: int) -> int:
        """The last record that may be inside the cell whose quotes are wrong in record `start`.

        That is the next with a closing quote to spare. Without one, a cell that is still open at the end of
        its line runs up to a row that has a number for its id or quotes of its own, or to the file's end.
        """
        separator = self.header.separator
        closing = re.compile(rf'" *({re.escape(separator)}|$)')
        last = start
        is_open = not next(_records([self.records[start].text + '"'], 0, separator)).has_bad_quote
        for at in range(start + 1, len(self.records)):
            record = self.records[at]
            find = closing.match if record.has_bad_quote else closing.search
            if record.text.count('"') % 2 and find(record.text):
                return at
            is_whole = len(record.cells) >= self.width
            if record.has_bad_quote or (is_whole and self._id(record).isdigit()):
                break
            has_quoted_cell = record.text.count('"') > "".join(record.cells).count('"')
            is_open = is_open and not (is_whole and has_quoted_cell)
            last = at if is_open else last
        return last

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
            if len(group) > 1:
                error += f". Lines {first.line} to {last.last_line} may be one row, so none of them is sent"
        elif len(group) > 1:
            error = (
                f"lines {first.line} to {last.last_line} may be one row with a line break in a cell: {fix}. "
                "If they are rows of their own, put quotes around their first cells"
            )
        elif (
            any(first.cells[len(header.cells) :]) or not self.last_needed < len(first.cells) <= self.max_cells
        ):
            error = f"{len(first.cells)} cells where the header has {len(header.cells)}: {fix}"
        else:
            id = None if self.id_at is None or self.id_at >= len(first.cells) else first.cells[self.id_at]
            named = {name: first.cells[at] for name, at in self.places.items() if at < len(first.cells)}
            return self.columns.row(first.line, first.cells[header.prompt_at], id, named)
        cells = [*first.cells, *(cell for record in group[1:] for cell in record.cells[1:])]
        is_piece = len(first.cells) == 1 and self._has_text_for_id(first)
        id = None if is_piece else self._id(_Record(first.line, "", cells))
        return checked_row(first.line, None, id or None, error)
