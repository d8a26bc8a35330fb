"""One run of a prompt through the engine. An answer takes one attempt, or several if it has to go back."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ...grammars import Matcher, Vocabulary
from ..engine.loop import StepLoop
from ..engine.scores import Scores
from ..engine.sequence import Sequence, noise_key
from ..engine.text import Text
from ..procedures import cancellable, resolve
from ..sampling import Sampling

Listener = Callable[[Text, int], None]
"""Told, on the step loop, how many of a text's tokens are final."""


class _Gathered(threading.local):
    sequences: list[Sequence] | None = None


class Attempts:
    """Starts sequences on a step loop, and gives each back through a future when it has ended."""

    def __init__(self, loop: StepLoop, vocabulary: Vocabulary, max_context: int) -> None:
        self.loop = loop
        self.vocabulary = vocabulary
        self.max_context = max_context
        self._gathered = _Gathered()

    @contextmanager
    def together(self) -> Iterator[None]:
        """What this thread starts inside the block joins the batch in one step."""
        gathered: list[Sequence] = []
        self._gathered.sequences = gathered
        try:
            yield
        finally:
            self._gathered.sequences = None
        self.loop.add(gathered)

    def start(self, sequence: Sequence) -> Future[Sequence]:
        future: Future[Sequence] = cancellable()
        sequence.on_finish = partial(_hand_back, future)
        future.add_done_callback(partial(_cancel, weakref.ref(self.loop), weakref.ref(sequence)))
        if self._gathered.sequences is None:
            self.loop.add([sequence])
        else:
            self._gathered.sequences.append(sequence)
        return future


@dataclass(frozen=True, slots=True)
class Asker:
    """What all the attempts at one answer have in common."""

    attempts: Attempts
    caller: Hashable
    prompt: list[int]
    sampling: Sampling
    sample_index: int = 0
    jumps: bool = True

    def write(
        self, matcher: Matcher | None, scores: Scores | None = None, listener: Listener | None = None
    ) -> Future[Sequence]:
        sequence = self._sequence(scores)
        sequence.matcher = matcher
        sequence.on_tokens = listener and partial(listener, sequence.text)
        return self.attempts.start(sequence)

    def score(self, tokens: list[int], scores: Scores) -> Future[Sequence]:
        """Make `tokens` the whole output, so that the model only scores them."""
        sequence = self._sequence(scores)
        sequence.text.tokens += tokens
        sequence.text.ending = "stop"
        scores.note(sequence.text, len(self.prompt))
        return self.attempts.start(sequence)

    def _sequence(self, scores: Scores | None) -> Sequence:
        text = Text(self.prompt, self.sampling, self.attempts.vocabulary, self.attempts.max_context)
        key = (
            noise_key(self.sampling.seed, self.sample_index, self.prompt) if self.sampling.temperature else 0
        )
        return Sequence(text, self.sampling, key, self.caller, jumps=self.jumps, scores=scores)


def _hand_back(future: Future[Sequence], sequence: Sequence) -> None:
    sequence.on_finish = sequence.on_tokens = None
    resolve(future, sequence)


def _cancel(
    loop_ref: Callable[[], StepLoop | None],
    sequence_ref: Callable[[], Sequence | None],
    future: Future[Sequence],
) -> None:
    if future.cancelled() and (loop := loop_ref()) is not None and (sequence := sequence_ref()) is not None:
        loop.cancel(sequence)
