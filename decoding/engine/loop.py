"""The thread that steps the engine. Other threads reach the engine only through its inbox.

The thread ends when it has been idle for a while, so a generator that nobody holds is freed.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from concurrent.futures import CancelledError

import torch

from ...grammars import turns
from ..results import UnavailableError
from .sequence import Sequence
from .step import Engine

_LINGER_SECONDS = 2.0
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class StepLoop:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._changed = threading.Condition()
        self._inbox: deque[tuple[Sequence, bool]] = deque()  # to add (True) or to cancel
        self._thread: threading.Thread | None = None
        self._refusal: str | None = None
        self._process = os.getpid()
        turns.loops.add(self)

    def check_open(self) -> None:
        if self._process != os.getpid():
            raise UnavailableError("a generator does not survive fork(): make one in each process")
        if self._refusal is not None:
            raise UnavailableError(self._refusal)

    def add(self, sequences: Iterable[Sequence]) -> None:
        """They join in the same step, as far as they fit. Raises if the loop has closed."""
        self.check_open()  # a forked child may have inherited the lock
        with self._changed:
            self.check_open()
            self._inbox.extend((sequence, True) for sequence in sequences)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="maskahead-steps", daemon=True)
                self._thread.start()
                _threads.add(self._thread)
            self._changed.notify()

    def cancel(self, sequence: Sequence) -> None:
        """Drop a sequence that has been added."""
        with self._changed:
            if self._thread is not None:
                self._inbox.append((sequence, False))
                self._changed.notify()

    def close(self) -> None:
        """Fail what is unfinished, after the step in hand."""
        if self._process != os.getpid():
            return
        with self._changed:
            self._refusal = self._refusal or "the generator is closed"
            thread = self._thread
            turns.loops.discard(self)
            self._changed.notify()
        if thread is not None and thread is not threading.current_thread():
            thread.join()
        self.engine.scheduler.pages.close()

    def _run(self) -> None:
        try:
            if self.engine.device.torch_device.type == "cuda":
                torch.cuda.set_device(
                    self.engine.device.torch_device
                )  # Triton launches on the thread's device
            with torch.inference_mode():
                while self._take_inbox():
                    self.engine.step()
        except BaseException as error:  # the device is lost, or this is our bug: nobody may be left waiting
            with self._changed:
                self._refusal = f"the generator has stopped, after {error!r}"
                self._take_inbox()
            raise

    def _take_inbox(self) -> bool:
        """False when the thread is to end."""
        engine = self.engine
        with self._changed:
            if engine.is_idle:
                turns.stepping.discard(id(self))
            self._changed.wait_for(
                lambda: self._inbox or self._refusal or not engine.is_idle, _LINGER_SECONDS
            )
            has_work = bool(self._inbox) or not engine.is_idle
            while self._inbox:
                sequence, is_new = self._inbox.popleft()
                if is_new:
                    engine.add(sequence)
                else:
                    engine.abort(sequence, CancelledError("the request was cancelled"))
            if self._refusal is None and has_work:
                turns.stepping.add(id(self))
                return True
            turns.stepping.discard(id(self))
            for sequence in list(engine.seats):
                engine.abort(sequence, UnavailableError(self._refusal))
            self._thread = None
            return False


@atexit.register
def _close_all() -> None:
    """A daemon thread that is inside torch when the interpreter ends aborts the process."""
    for loop in list(turns.loops):
        loop.close()
    for thread in list(_threads):  # one that has left its loop may still be freeing the model
        thread.join()
