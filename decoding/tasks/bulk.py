"""Bulk jobs: results as they finish, and an output file that a killed run picks up from.

The file is the job's only state. A row is done exactly when a whole line with its index is in it.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, BinaryIO

from pydantic_core import to_jsonable_python

from ...grammars import Grammar, GrammarError, Vocabulary, as_grammar
from ..progress import progress_bar
from ..prompts import check_batch
from ..results import Result
from ..sampling import Sampling

if TYPE_CHECKING:
    from collections.abc import Generator as Yields

    from ..generator import Generator

_WINDOW = 1024  # requests in flight: enough to fill any batch, while a million prompts stay unencoded
_LINE_START = b'{"index": '
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers cut lines there


class JobError(ValueError):
    """An output file that this job cannot add to."""


@dataclass(frozen=True, slots=True)
class JobSummary:
    total: int
    resumed: int
    """Rows that an earlier run had written."""
    failed: int
    """Rows with an error, in this run or an earlier one."""


def as_finished(
    generator: Generator, prompts: Iterable[Any], constraint: Any = None, **sampling: Any
) -> Yields[tuple[int, Result], None, None]:
    """Each prompt's index and result, as it finishes. `prompts` is read lazily, and may be endless."""
    check_batch(prompts)
    Sampling.of(sampling)
    return _finishing(generator, enumerate(prompts), _grammar(constraint), sampling)


def run_job(
    generator: Generator,
    prompts: Iterable[Any],
    constraint: Any = None,
    *,
    output: str | os.PathLike[str] | BinaryIO,
    ids: Sequence[Any] | None = None,
    label: str = "",
    progress: bool = True,
    **sampling: Any,
) -> JobSummary:
    """Write a line of JSON for each prompt, skipping those that `output` already has.

    `ids` are copied into the lines. A file written for other prompts, another form of answer or another
    `label` is refused. An exception in a prompt's place is recorded as that row's error.
    """
    Sampling.of(sampling)
    batch = list(check_batch(prompts))
    if ids is not None and len(ids) != len(batch):
        raise ValueError(f"{len(ids)} ids for {len(batch)} prompts: give one each")
    grammar = _grammar(constraint)
    keys = _keys(label, grammar, batch)
    is_file = isinstance(output, str | os.PathLike)
    with _locked(output) if isinstance(output, str | os.PathLike) else nullcontext(output) as file:
        can_resume = is_file and file.seekable()
        done = _recover(file, keys, _if_textual(grammar, generator.vocabulary)) if can_resume else {}
        failed = sum(done.values())
        todo = ((index, prompt) for index, prompt in enumerate(batch) if index not in done)
        with (
            progress_bar(len(batch), len(done), progress) as advance,
            closing(_finishing(generator, todo, grammar, sampling)) as results,
        ):
            for index, result in results:
                if result.error is not None:  # a row that the generator's end cut off is not done
                    generator.check_open()
                file.write(_line(index, None if ids is None else ids[index], keys[index], result))
                file.flush()
                failed += result.error is not None
                advance()
    return JobSummary(len(batch), len(done), failed)


def read_job(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The finished rows of a job's output, in the prompts' order."""
    with open(path, "rb") as file:
        return sorted((record for _, record in _records(file)), key=lambda record: record["index"])


def _finishing(
    generator: Generator, rows: Iterator[tuple[int, Any]], grammar: Grammar | None, sampling: dict[str, Any]
) -> Yields[tuple[int, Result], None, None]:
    running: dict[Future[Result], int] = {}
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    try:
        for index, prompt in rows:
            if isinstance(prompt, Exception):
                yield index, Result(error=prompt)
                continue
            future = generator.submit(prompt, grammar, **sampling)
            running[future] = index
            future.add_done_callback(finished.put)
            while len(running) >= _WINDOW or not finished.empty():
                future = finished.get()
                yield running.pop(future), future.result()
        while running:
            future = finished.get()
            yield running.pop(future), future.result()
    finally:
        for future in reversed(running):
            future.cancel()


def _grammar(constraint: Any) -> Grammar | None:
    return None if constraint is None else as_grammar(constraint)


def _keys(label: str, grammar: Grammar | None, batch: Iterable[Any]) -> list[str]:
    """They hold the grammar's description in its first wording, also where a prompt quotes today's."""
    first, today = (grammar and grammar.describe(version) for version in (1, None))
    job, wordings = _digest([label, first]), [json.dumps(each or "")[1:-1] for each in (today, first)]
    return [_digest([job, None if isinstance(each, Exception) else each], *wordings) for each in batch]


def _digest(value: Any, old: str = "", new: str = "") -> str:
    text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    text = text.replace(old, new) if old else text
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _line(index: int, id: Any, key: str, result: Result) -> bytes:
    try:
        value = to_jsonable_python(result.value, serialize_unknown=True, inf_nan_mode="null")
    except ValueError:  # bytes that are not text, or a serializer that fails: `text` still has the answer
        value = None
    record = {
        "index": index,
        **({} if id is None else {"id": id}),
        "value": value,
        "text": result.text,
        "finish_reason": result.finish_reason,
        "error": None if result.error is None else str(result.error) or repr(result.error),
        **({"steered": result.steered} if result.steered else {}),
        "key": key,
    }
    line = json.dumps(record, ensure_ascii=False, default=str).translate(_LINE_BREAKS)
    return line.encode("utf-8", "backslashreplace") + b"\n"


@contextmanager
def _locked(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    is_pipe = os.path.exists(path) and not os.path.isfile(path)
    with open(path, "ab" if is_pipe else "a+b") as file:
        if sys.platform != "win32" and not is_pipe:
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise JobError(
                    f"another run is writing {file.name}: wait for it, or use another file"
                ) from None
        yield file


def _recover(file: BinaryIO, keys: list[str], grammar: Grammar | None) -> dict[int, bool]:
    """Whether each finished row failed. A last line that a kill cut short is dropped."""
    if not file.readable():
        return {}
    file.seek(0)
    done, end = {}, 0
    for number, record in _records(file):
        index = record["index"]
        if not 0 <= index < len(keys) or record.get("key") != keys[index] or not _fits(record, grammar):
            raise JobError(
                f"{file.name}, line {number}: row {index} was written for another prompt, model or "
                "constraint. Use another output file, or delete the line to have the row done again"
            )
        done[index] = record.get("error") is not None
        end = file.tell()
    file.truncate(end)
    file.seek(end)
    return done


def _if_textual(grammar: Grammar | None, vocabulary: Vocabulary) -> Grammar | None:
    """None for a grammar that names or counts tokens: text alone cannot be checked against it."""
    try:
        return grammar if grammar and grammar.program() == grammar.program(vocabulary) else None
    except GrammarError:  # each row reports it
        return None


def _fits(record: dict[str, Any], grammar: Grammar | None) -> bool:
    """The key holds only a grammar's description, which two grammars may share."""
    return grammar is None or record.get("error") is not None or grammar.matches(record["text"])


def _records(file: BinaryIO) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file, 1):
        is_torn = not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)])
        if is_torn or not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict) or type(record.get("index")) is not int or not line.endswith(b"\n"):
            raise JobError(f"{file.name}, line {number}: this is not a job's output. Use another output file")
        yield number, record
