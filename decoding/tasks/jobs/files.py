"""A job's file, which is its only state. A row is done exactly when a whole line with its index is in it.

What a kill or a power cut leaves of a line is passed over. Anything else that is not a job's line stops the
reading, so that a file which was named by mistake is never changed.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, NamedTuple

import regex

from .lines import VERSION, Line, has_failed

if sys.platform != "win32":
    import fcntl

_LINE_START = regex.compile(rb'\{"index": \d+, "(id|value)": ')
_HOLE = re.compile(rb"\0{16,}|\0+\Z")  # blocks that a power cut left unwritten
_REQUIRED = {"index": int, "text": str, "finish_reason": str, "key": str}


class JobError(ValueError):
    """An output file that this job cannot add to."""


class Entry(NamedTuple):
    number: int
    data: bytes
    line: Line | None
    """None for the remains of a line."""


def read_job(path: str | os.PathLike[str]) -> list[Line]:
    """The finished rows of a job's output, in the prompts' order."""
    with open(path, "rb") as file:
        return [line for _, line in sorted(one_line_a_row(entries(file)).items())]


def one_line_a_row(found: Iterable[Entry]) -> dict[int, Line]:
    """Where a row has several lines, the first one with an answer counts."""
    rows: dict[int, Line] = {}
    for _, _, line in found:
        if line is not None and (line["index"] not in rows or has_failed(rows[line["index"]])):
            rows[line["index"]] = line
    return rows


def entries(file: BinaryIO) -> Iterator[Entry]:
    has_lines, doubtful = False, None
    for number, data in enumerate(file, 1):
        if not data.strip():
            continue
        before, *after = _HOLE.split(data)
        line = _parse(before)
        if line is None and after and _is_torn(before):
            line = _parse(before := after[-1])
            doubtful = doubtful or (number if before else None)
        elif line is None and (data.endswith(b"\n") or not _is_torn(data)):
            raise _foreign(file, number)
        if line is not None and not 1 <= line.get("version", 1) <= VERSION:
            raise JobError(
                f"{file.name}, line {number}: a later maskahead wrote this job. Upgrade to read it"
            )
        has_lines = has_lines or line is not None
        yield Entry(number, before, line)
    if doubtful and not has_lines:
        raise _foreign(file, doubtful)


class JobFile:
    """Held against other runs from when it is opened until it is closed."""

    def __init__(self, path: str | os.PathLike[str], stack: ExitStack) -> None:
        self._path, self._stack = os.path.realpath(path), stack
        self.is_regular = os.path.isfile(path) or not os.path.exists(path)
        self.file: BinaryIO = stack.enter_context(open(path, "a+b" if self.is_regular else "ab"))  # noqa: SIM115
        if self.is_regular:
            self._lock(self.file)
            if not os.path.samestat(os.fstat(self.file.fileno()), os.stat(path)):  # replaced just now
                raise self._taken()

    def read(self) -> list[Entry]:
        if not self.is_regular:
            return []
        self.file.seek(0)
        return list(entries(self.file))

    def keep(self, kept: list[Entry]) -> None:
        """Leave only these lines in the file. A kill at any moment loses none of them."""
        if not self.is_regular:
            return
        data = b"".join(entry.data if entry.data.endswith(b"\n") else entry.data + b"\n" for entry in kept)
        self.file.seek(0)
        present = self.file.read()
        if present.startswith(data) or data.startswith(present):
            self.file.truncate(min(len(data), len(present)))
            self.file.write(data[len(present) :])
            return self.file.flush()
        descriptor, name = tempfile.mkstemp(
            ".partial", f"{os.path.basename(self._path)}.", os.path.dirname(self._path)
        )
        try:
            self.file = self._stack.enter_context(open(descriptor, "a+b"))  # noqa: SIM115
            self._lock(self.file)
            self.file.write(data)
            self.file.flush()
            os.fsync(descriptor)
            shutil.copymode(self._path, name)
            os.replace(name, self._path)
        except BaseException:
            os.remove(name)
            raise

    def _lock(self, file: BinaryIO) -> None:
        if sys.platform != "win32":
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._taken() from None

    def _taken(self) -> JobError:
        return JobError(f"another run is writing {self._path}: wait for it, or use another file")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[JobFile]:
    with ExitStack() as stack:
        yield JobFile(path, stack)


def _parse(data: bytes) -> Line | None:
    """The job's line, if that is what it is."""
    try:
        line = json.loads(data)
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(line, dict) and all(type(line.get(name)) is kind for name, kind in _REQUIRED.items())
    return line if is_ours and "error" in line and type(line.get("version", 1)) is int else None


def _is_torn(data: bytes) -> bool:
    """It begins as our lines do and never closes, unlike many rows that have lost their line breaks."""
    try:
        json.JSONDecoder().raw_decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _LINE_START.match(data, partial=True) is not None
    return False


def _foreign(file: BinaryIO, number: int) -> JobError:
    return JobError(
        f"{file.name}, line {number}: this is not a job's output. Use another output file, or if the line "
        "was damaged, delete it"
    )
