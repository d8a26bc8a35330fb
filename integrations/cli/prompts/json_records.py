"""Prompts from JSON values, one after another or in one array. No piece of a broken record becomes a row."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ....grammars import json_fault
from ..text_files import FileError
from .columns import Columns
from .rows import PromptRow, checked_row, filled_lines, find_name, is_chat, role_of

_VALUE_START = re.compile(r"[^\s,]")
_INSIDE_RECORD = re.compile(r'\s*("[^"]*"\s*:|[\]}])')  # a line that starts with a key, or closes a bracket
_STRING = re.compile(r'"(?:[^"\\]|\\.)*("?)', re.DOTALL)
_OPENING = re.compile(r'\s*([\[{]|"(?!\s*([,\]}]|$)))')  # a bracket, or a quote that cannot end a string
_LAST_VALUE = r'\s*:\s*("[^"\\\0-\37]*"|0|[1-9][0-9]{,99})[\s,]*\}[\s,]*\Z'


class _Object(dict[str, Any]):
    """A JSON object that knows which of its keys came twice, with different values."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, value in pairs if self[key] is not value and self[key] != value]


_DECODER = json.JSONDecoder(object_pairs_hook=_Object)


def json_rows(text: str, columns: Columns, path: str) -> list[PromptRow]:
    try:
        values = _values(text)
    except json.JSONDecodeError as error:
        is_cut_off = not text[error.pos :].strip() or error.msg.startswith("Unterminated string")
        rows = _surviving_rows(text, is_cut_off, columns)
        if all(row.error for row in rows):
            raise FileError(path, _cause(error), error.lineno) from None
        return rows
    if len(values) == 1 and isinstance(array := values[0][1], list) and not _is_one_chat(array, columns):
        values = _values(text.replace("[", " ", 1).rpartition("]")[0])
    return [_row(line, value, columns) for line, value in values]


def record_keys(text: str) -> list[str]:
    """The keys of all the records that can be read."""
    try:
        values = [value for _, value in _values(text)]
    except json.JSONDecodeError:
        whole = (record for _, _, record in _records(_members(text)[0]) if _is_whole(record))
        values = [value for record in whole for _, value in _values(record)]
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return list(dict.fromkeys(key for value in values if isinstance(value, dict) for key in value))


def _is_one_chat(array: list[Any], columns: Columns) -> bool:
    """Rows may have a `role` too: those have ids or prompts of their own, or no role of a chat."""
    return (
        is_chat(array)
        and any(role_of(message) in ("system", "user") for message in array)
        and all(find_name([*columns.names, columns.id or "id"], list(message)) is None for message in array)
    )


def _values(text: str, line: int = 1) -> list[tuple[int, Any]]:
    """The values of a faultless text with their lines, however they are laid out."""
    values, counted, position = [], 0, 0
    while found := _VALUE_START.search(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, position = _DECODER.raw_decode(text, counted)
        except json.JSONDecodeError:
            raise
        except (ValueError, RecursionError):
            raise json.JSONDecodeError("nested too deeply, or a number too long", text, counted) from None
        values.append((line, value))
    return values


def _surviving_rows(text: str, is_cut_off: bool, columns: Columns) -> list[PromptRow]:
    """The rows of a faulty text. `is_cut_off` says that its only fault is to end too soon."""
    members, lacks_bracket = _members(text)
    lines = members.split("\n")
    spans = _joined(_records(members), is_cut_off)
    rows = [
        row
        for first, last in spans
        for row in _rows("\n".join(lines[first - 1 : last]), first, columns, last == spans[-1][1])
    ]
    if lacks_bracket and rows and not rows[-1].error:
        cause = "the array has no closing ] after this line, so the file may be cut off"
        rows.append(PromptRow(text.rstrip().count("\n") + 1, error=cause))
    return rows


def _members(text: str) -> tuple[str, bool]:
    """The text without the brackets of an array around its records, and whether the last one is missing."""
    if text.lstrip().partition("\n")[0].strip() != "[":
        return text, False
    text = text.replace("[", " ", 1).rstrip()
    is_closed = text.endswith("]") and not _is_whole(text.rpartition("\n")[2])
    return text[:-1] if is_closed else text, not is_closed


def _records(text: str) -> Iterator[tuple[int, int, str]]:
    """A faulty text, cut into records by its layout, each with its first and last line."""
    first, last, record = 0, 0, list[str]()
    for number, line in filled_lines(text):
        if record and not _continues(record, line):
            yield first, last, "\n".join(record)
            record = []
        first, last = first if record else number, number
        record.append(line)
    if record:
        yield first, last, "\n".join(record)


def _joined(records: Iterator[tuple[int, int, str]], is_cut_off: bool) -> list[tuple[int, int]]:
    """A record that closes what an earlier one left open is the end of it, whatever lies between them."""
    spans: list[tuple[int, int]] = []
    unclosed: list[int] = []  # for each open bracket or string, the index of its span
    for first, last, record in records:
        depth = 0 if _is_whole(record) else _depth(record)
        if depth < 0 and unclosed:
            start = unclosed[depth:][0]
            first = spans[start][0]
            del spans[start:], unclosed[depth:]
        unclosed += [len(spans)] * depth
        spans.append((first, last))
    if is_cut_off and unclosed:
        spans[unclosed[0] :] = [(spans[unclosed[0]][0], spans[-1][1])]
    return spans


def _depth(record: str) -> int:
    """How many more brackets and strings it opens than it closes."""
    starts_in_string = not _OPENING.match(record) and not all(_STRING.findall(record))
    record = '"' * starts_in_string + record
    bare, ends_in_string = _STRING.sub("", record), not all(_STRING.findall(record))
    return sum(map(bare.count, "[{")) - sum(map(bare.count, "]}")) + ends_in_string - starts_in_string


def _continues(record: list[str], line: str) -> bool:
    indent = _indent(record[0])
    if len(record) == 1:
        return (_indent(line) > indent or bool(_INSIDE_RECORD.match(line))) and not _is_whole(record[0])
    if record[0].strip() == "{" and _indent(record[1]) <= indent:
        return True  # without indentation, nothing shows where the record ends
    return _indent(line) != indent or bool(_INSIDE_RECORD.match(line))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_whole(line: str) -> bool:
    with suppress(json.JSONDecodeError):
        return bool(_values(line))
    return False


def _rows(record: str, line: int, columns: Columns, is_last: bool) -> list[PromptRow]:
    try:
        return [_row(number, value, columns) for number, value in _values(record, line)]
    except json.JSONDecodeError as error:
        cause = _cause(error)
        if more := record.count("\n"):
            cause = f"line {error.lineno} of this record's {more + 1} is {cause}"
        if not is_last and _depth(record) > 0 and not record.rstrip(", \t").endswith(("}", "]")):
            cause += ". It is never closed, and the lines after it are read as rows of their own"
        return [checked_row(line, None, _surviving_id(record, error.pos, columns.id or "id"), cause)]


def _cause(error: json.JSONDecodeError) -> str:
    return f"not JSON at column {error.colno}: {json_fault(error)}"


def _surviving_id(record: str, fault: int, name: str) -> Any:
    """The id of a broken object, if it comes before the fault or is the last member."""
    with suppress(ValueError):
        before = from_json(record[:fault].rstrip("0123456789").encode(errors="replace"), allow_partial=True)
        if isinstance(before, dict) and (id := _id(before, name)) is not None:
            return id
    found = re.search(f'"{re.escape(name)}"{_LAST_VALUE}', record, re.IGNORECASE)
    return found and json.loads(found[1])


def _id(record: dict[str, Any], name: str) -> Any:
    at = find_name([name], list(record))
    return None if at is None else list(record.values())[at]


def _row(line: int, value: Any, columns: Columns) -> PromptRow:
    if not isinstance(value, _Object):
        return columns.lone_row(line, value)
    keys, id = list(value), _id(value, columns.id or "id")
    found = {
        name: keys[at]
        for name in (*columns.required, *columns.optional)
        if (at := find_name([name], keys)) is not None
    }
    if missing := [name for name in columns.required if name not in found]:
        return checked_row(line, None, id, f"no key {missing[0]!r} among {keys[:8]}")
    if (at := find_name(columns.names, keys)) is None:
        fix = "name one with --field" + (', or put one chat under "messages"' if "role" in value else "")
        return checked_row(line, None, id, f"no key {columns.names[0]!r} among {keys[:8]}: {fix}")
    if repeated := [key for key in (keys[at], *found.values()) if key in value.repeated]:
        return checked_row(line, None, id, f"the key {repeated[0]!r} comes twice")
    return columns.row(line, value[keys[at]], id, {name: value[key] for name, key in found.items()})
