"""Bytes to text. An encoding is taken from the file's own marks or from the user, never guessed."""

from __future__ import annotations

import json
import re
import sys
import warnings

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


def warn_about(path: str, remark: str, line: int | None = None) -> None:
    warnings.warn(str(FileError(path, remark, line)), stacklevel=2)


def read_text(path: str, encoding: str | None = None) -> str:
    """The text of a file, or of standard input for `-`, with `\\n` for every line ending."""
    return _wholly_decoded(read_rough_text(path, encoding), path)


def read_source(path: str, encoding: str | None, max_bytes: int) -> str:
    """As `read_text`, for a constraint."""
    return _wholly_decoded(read_utf8_first(path, encoding, max_bytes), path)


def read_utf8_first(path: str, encoding: str | None, max_bytes: int | None = None) -> str:
    """As `read_rough_text`, for a file beside the prompts: `encoding` may be meant for them alone."""
    data = _read_bytes(path, max_bytes)
    text = _decoded(data, None, path)
    if is_undecoded(text) or "\0" in text or "\x1b" in text:  # UTF-16 and ISO 2022 may pass for UTF-8
        text = _decoded(data, encoding, path)
    return text


def read_rough_text(path: str, encoding: str | None = None) -> str:
    """As `read_text`, but bytes that do not decode are kept for `is_undecoded` to find, row by row."""
    data = _read_bytes(path, None)
    text = _decoded(data, encoding, path)
    if encoding and not data.isascii():
        as_utf8 = _decoded(data, "utf-8", path)
        if as_utf8 != text and not is_undecoded(as_utf8):
            warn_about(path, f"it is read as {encoding}, as --encoding says, but it is also valid UTF-8")
    return text


def is_undecoded(text: str) -> bool:
    return bool(_UNDECODED.search(text))


def _wholly_decoded(text: str, path: str) -> str:
    if found := _UNDECODED.search(text):
        raise FileError(path, UNDECODED_CAUSE, text.count("\n", 0, found.start()) + 1)
    return text


def _read_bytes(path: str, max_bytes: int | None) -> bytes:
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
    return data


def _decoded(data: bytes, encoding: str | None, path: str) -> str:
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
