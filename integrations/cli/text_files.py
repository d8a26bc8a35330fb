"""Bytes to text. An encoding is taken from the file's own marks or from the user, never guessed."""

from __future__ import annotations

import json
import re
import sys

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # what `json.detect_encoding` calls a file with a byte-order mark
_CONTAINERS = {
    b"PK\x03\x04": "a ZIP archive or a workbook: export the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an old Office file: export the sheet as CSV",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
    b"%PDF-": "a PDF: extract its text first",
}
_FENCED = re.compile(r"(\n*)```\w*(\n.*\n)```", re.DOTALL)  # as pasted from a chat or from Markdown
_UNDECODED = re.compile("[\udc80-\udcff]")
UNDECODED_CAUSE = "not valid UTF-8: save the file as UTF-8, or name its encoding (such as --encoding cp1252)"


class FileError(ValueError):
    """A file that cannot be read as what it was given for."""

    def __init__(self, path: str, cause: str, line: int | None = None) -> None:
        name = "standard input" if path == "-" else path
        super().__init__(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}")


def read_text(path: str, encoding: str | None = None, *, max_bytes: int | None = None) -> str:
    """The text of a file, or of standard input for `-`, with `\\n` for every line ending."""
    text = read_rough_text(path, encoding, max_bytes=max_bytes)
    if found := _UNDECODED.search(text):
        raise FileError(path, UNDECODED_CAUSE, text.count("\n", 0, found.start()) + 1)
    return text


def read_rough_text(path: str, encoding: str | None = None, *, max_bytes: int | None = None) -> str:
    """As `read_text`, but bytes that do not decode are kept for `is_undecoded` to find, row by row."""
    size = -1 if max_bytes is None else max_bytes + 1
    try:
        if path == "-":
            data = sys.stdin.buffer.read(size)
        else:
            with open(path, "rb") as file:
                data = file.read(size)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    if len(data) == size:
        raise FileError(path, f"its size exceeds the limit max_source_bytes={max_bytes:,}")
    for start, what in _CONTAINERS.items():
        if data.startswith(start):
            raise FileError(path, f"this is {what}")
    detected = json.detect_encoding(data)
    encoding = detected if detected in _MARKED else encoding or detected
    try:
        text = data.decode(encoding, "surrogateescape")
    except LookupError:
        raise FileError(path, f"unknown encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise FileError(path, f"not valid {encoding}: {error.reason}", line) from None
    # Joining files leaves marks at the starts of lines; DOS tools end a file with Ctrl-Z.
    text = re.sub("(?m)^\ufeff+", "", re.sub(r"\r\r\n|\r\n?", "\n", text)).rstrip("\x1a\0")
    fenced = _FENCED.fullmatch(text.rstrip())
    return fenced[1] + fenced[2] if fenced else text


def is_undecoded(text: str) -> bool:
    return bool(_UNDECODED.search(text))
