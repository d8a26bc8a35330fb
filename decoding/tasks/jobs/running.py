"""Running a batch of any length, with a bounded number of requests in flight."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, BinaryIO

from ...progress import progress_bar
from ...prompts import check_batch
from ...results import GenerationWarning, Result, UnavailableError
from ..arguments import plain
from ..task import Model, Question, Task, grammar_of, verbatim
from .files import one_line_a_row, opened
from .lines import encode
from .resuming import Job

Output = str | os.PathLike[str] | BinaryIO

_WINDOW = 1024  # requests in flight: enough to fill any batch, while a million prompts stay unencoded
_MAX_UNANSWERED = 16  # in succession. Fewer may be rows that a server fails on in every run


@dataclass(frozen=True, slots=True)
class JobSummary:
    total: int
    resumed: int
    """Rows that an earlier run had written, and that were kept."""
    failed: int
    """Rows with an error, in this run or an earlier one."""
    noted: int = 0
    """Rows whose answer has notes: it was changed, or is in doubt."""


def as_finished(
    generator: Model, prompts: Iterable[Any], constraint: Any = None, **sampling: Any
) -> Generator[tuple[int, Result], None, None]:
    """Each prompt's index and result, as it finishes. `prompts` is read lazily, and may be endless."""
    return finishing(
        _task(generator, constraint, sampling),
        enumerate(verbatim(check_batch(prompts), sampling.get("source"))),
    )


def run_job(
    generator: Model,
    prompts: Iterable[Any],
    constraint: Any = None,
    *,
    output: Output,
    ids: Iterable[Any] | None = None,
    label: str = "",
    progress: bool = True,
    retry_failed: bool = False,
    **sampling: Any,
) -> JobSummary:
    """Write a line of JSON for each prompt, skipping those that `output` already has.

    `ids` are copied into the lines. A file written for other prompts, ids or another `label` is refused.
    Failed rows are tried again if a setting has changed, or with `retry_failed`. An exception in a prompt's
    place is recorded as that row's error.
    """
    questions = list(verbatim(check_batch(prompts), sampling.get("source")))
    job = Job(_task(generator, constraint, sampling), questions, listed_ids(ids, len(questions)), label)
    return run(job, output, progress=progress, retry_failed=retry_failed)


def listed_ids(ids: Iterable[Any] | None, count: int) -> Sequence[Any] | None:
    """By position: indexing a pandas column would go by its labels."""
    listed = None if ids is None else [plain(each) for each in ids]
    if listed is not None and len(listed) != count:
        raise ValueError(f"{len(listed)} ids for {count} prompts: give one each")
    return listed


def run(
    job: Job, output: Output, *, progress: bool, retry_failed: bool, fresh: dict[int, Result] | None = None
) -> JobSummary:
    """`fresh` is given the results of this run."""
    total, done = len(job.questions), {}
    with ExitStack() as stack:
        if isinstance(output, str | os.PathLike):
            stored = stack.enter_context(opened(output))
            standing, warning = job.standing(stored.read(), os.fspath(output), retry_failed)
            if warning is not None:
                warnings.warn(warning, GenerationWarning, stacklevel=3)
            stored.keep(standing)
            output, done = stored.file, one_line_a_row(standing)
        failed = sum(line["error"] is not None for line in done.values())
        noted = sum(line["error"] is None and "notes" in line for line in done.values())
        todo = (row for row in enumerate(job.questions) if row[0] not in done)
        advance = stack.enter_context(progress_bar(total, len(done), progress))
        outage, num_unanswered = None, 0
        for index, result in stack.enter_context(closing(finishing(job.task, todo))):
            if isinstance(result.error, UnavailableError):
                outage, num_unanswered = result.error, num_unanswered + 1
                if num_unanswered == _MAX_UNANSWERED:
                    break
                continue
            num_unanswered = 0
            output.write(encode(index, job.id(index), result, job.key(index), job.settings_of(index)))
            output.flush()
            if fresh is not None:
                fresh[index] = result
            failed += result.error is not None
            noted += result.error is None and bool(result.notes)
            advance()
    if outage is not None:
        raise outage
    return JobSummary(total, len(done), failed, noted)


def finishing(
    task: Task, rows: Iterable[tuple[int, Question | Exception]]
) -> Generator[tuple[int, Result], None, None]:
    running: dict[Future[Result], int] = {}
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    caller = object()
    try:
        for index, question in rows:
            if isinstance(question, Exception):
                yield index, Result(error=question)
                continue
            future = task.submit(question, caller)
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


def _task(model: Model, constraint: Any, options: dict[str, Any]) -> Task:
    own = {name: value for name, value in options.items() if name != "source"}
    return Task(model, grammar_of(constraint, own), own)
