"""A process that lowers big schemas, so that the work does not hold the step loop's GIL.

It is our own child, on pipes that only the two of us hold, and it ends when its input does. It is not started
by `multiprocessing`, which would run the user's script again.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress

from ..grammars import GrammarError, Program, json_schema
from .results import UnavailableError

_NICENESS = 10  # the model keeps its cores


class CompileWorker:
    """For one thread at a time. The process starts on first use, and again if it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def lower(self, pickled_schema: bytes) -> Program:
        self._check_open()
        if self._process is None or self._process.poll() is not None:
            self._end_process()
            command = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
            self._process = subprocess.Popen(
                [sys.executable, "-c", command, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        try:
            pickle.dump(pickled_schema, process.stdin)
            process.stdin.flush()
            outcome, warned = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            self._end_process()
            self._check_open()
            raise GrammarError("the process that was compiling this schema ended", fix="try again") from error
        for warning in warned:
            warnings.warn(warning, stacklevel=2)
        if isinstance(outcome, Exception):
            raise outcome
        return bytes(outcome)

    def close(self) -> None:
        """Any thread may call this."""
        self._is_closed = True
        self._end_process()

    def _check_open(self) -> None:
        if self._is_closed:
            raise UnavailableError("the generator is closed")

    def _end_process(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with suppress(OSError), process:  # closes the pipes and waits
                pass


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickled_schema = pickle.load(requests)
            outcome: Program | Exception | None
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    outcome = json_schema(pickle.loads(pickled_schema)).program()
                except GrammarError as error:
                    outcome = error
                except Exception:  # a traceback does not pickle
                    outcome = RuntimeError(f"compiling the schema failed:\n{traceback.format_exc()}")
            pickle.dump((outcome, [warning.message for warning in caught]), replies)
            replies.flush()
