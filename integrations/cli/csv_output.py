"""A job's rows as a table for a spreadsheet. No cell can run as a formula, whatever the model wrote."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from ...decoding.tasks.jobs.lines import Line
from .prompts import as_text
from .reporting import UsageError, warn
from .text_files import FileError

_NUMERAL = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # spreadsheets drop some, and read on


def check_table_path(path: str, others: Iterable[str | None]) -> None:
    """Before the model runs, so that its work is not lost."""
    if path == "-":
        return
    for other in others:
        if other is not None and os.path.realpath(other) == os.path.realpath(path):
            raise UsageError(f"--csv would write over {other}: name another file")
    is_new = not os.path.lexists(path)
    try:
        open(path, "ab").close()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    if is_new:
        os.remove(path)


def write_table(lines: list[Line], path: str, stdout: BinaryIO) -> None:
    rows = [_cells(line) for line in lines]
    names = dict.fromkeys(["index", *(name for row in rows for name in row), "error"])
    order = ["index", "id", "value", "confidence", "reasoning", "error", "notes"]
    header = sorted(names, key=lambda name: order.index(name.partition(".")[0]))
    # An object that is null in some rows has its members' columns, and needs none of its own.
    header = [
        name
        for name in header
        if any(row.get(name) is not None for row in rows)
        or not any(it.startswith(f"{name}.") for it in names)
    ]
    table = [header, *([as_text(row.get(name)) for name in header] for row in rows)]
    text = "".join(",".join(_quoted(_harmless(cell)) for cell in row) + "\r\n" for row in table)
    if path == "-":
        stdout.write(text.encode(errors="backslashreplace"))
    else:
        with open(path, "wb") as file:  # without the mark, Excel does not read UTF-8
            file.write(text.encode("utf-8-sig", "backslashreplace"))
    if count := sum(_is_formula(cell) for row in table for cell in row):
        warn(f"{count} cells of the table begin with an added ', or a spreadsheet would run them as formulas")


def _cells(line: Line) -> dict[str, Any]:
    cells: dict[str, Any] = {
        name: value for name, value in line.items() if name in ("index", "id", "reasoning", "error")
    }
    for name, pointer, value in _flattened(line["value"], "", ""):
        cells[f"value{name}"] = value
        inside = [each for at, each in line.get("fields", {}).items() if f"{at}/".startswith(f"{pointer}/")]
        if inside:
            cells[f"confidence{name}"] = float(f"{min(each['confidence'] for each in inside):.3g}")
    notes = [note["message"] for note in line.get("notes", ())]
    if line["finish_reason"] == "length" and line["error"] is None:
        notes.append("the answer was cut off by max_tokens")
    return {**cells, "notes": "; ".join(notes)} if notes else cells


def _flattened(value: Any, name: str, pointer: str) -> Iterator[tuple[str, str, Any]]:
    """An object's members are columns. A key that could be taken for a path is put in quotes."""
    if not isinstance(value, dict) or not value:
        yield name, pointer, value
        return
    for key, member in value.items():
        spelled = json.dumps(key, ensure_ascii=False) if re.search(r'[."]', key) else key
        step = key.replace("~", "~0").replace("/", "~1")
        yield from _flattened(member, f"{name}.{spelled}", f"{pointer}/{step}")


def _is_formula(cell: str) -> bool:
    first = next((char for char in cell if char.isprintable() and not char.isspace()), "")
    return unicodedata.normalize("NFKC", first) in ("=", "+", "-", "@") and not _NUMERAL.fullmatch(cell)


def _quoted(cell: str) -> str:
    """A spreadsheet may also split at a semicolon or a tab, after which a formula could begin."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', cell) else cell


def _harmless(cell: str) -> str:
    shown = _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", cell)
    return f"'{shown}" if _is_formula(cell) else shown
