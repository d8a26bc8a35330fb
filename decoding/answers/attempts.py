"""One run of a prompt through the engine. An answer takes one attempt, or several if it has to go back."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from ...grammars import Matcher, Vocabulary
from ..engine.loop import StepLoop
from ..engine.scores import Scores
from ..engine.sequence import Overlay, Sequence, Timings, noise_key
from ..engine.text import Text
from ..procedures import cancellable, resolve
from ..prompts import PromptTooLongError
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
        if self._gathered.sequences is not None:
            yield
            return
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
    overlay: Overlay | None = None
    pictures: str = ""
    """The digests of those in `overlay`, since the prompt's tokens do not tell them apart."""
    arrival: float = field(default_factory=time.perf_counter)

    def write(
        self,
        matcher: Matcher | None = None,
        begun: list[int] | None = None,
        is_whole: bool = False,
        scores: Scores | None = None,
        listener: Listener | None = None,
    ) -> Future[Sequence]:
        """The output starts with `begun`, which the matcher has accepted."""
        sequence = self._sequence(
            begun or [], is_whole, scores, 0, bool(matcher and matcher.skips_first_space)
        )
        sequence.matcher = matcher if sequence.text.ending is None else None
        sequence.on_tokens = listener and partial(listener, sequence.text)
        return self.attempts.start(sequence)

    def score(self, tokens: list[int], scores: Scores, first: int) -> Future[Sequence]:
        """Make `tokens` the whole output, so that the model only scores them, from the one at `first`."""
        return self.attempts.start(self._sequence(tokens, True, scores, first))

    def _sequence(
        self, begun: list[int], is_whole: bool, scores: Scores | None, first: int, skips_space: bool = False
    ) -> Sequence:
        text = Text(
            self.prompt, self.sampling, self.attempts.vocabulary, self.attempts.max_context, skips_space
        )
        text.begin(begun, is_whole=is_whole)
        if len(text.tokens) > self.attempts.max_context:
            raise PromptTooLongError(
                f"the prompt has {len(self.prompt):,} tokens, which leaves no room for the answer in "
                f"the context of {self.attempts.max_context:,}: shorten it"
            )
        if scores is not None:
            scores.note(text, len(self.prompt) + first)
        draws = self.sampling.temperature
        key = noise_key(self.sampling.seed, self.sample_index, self.prompt, self.pictures) if draws else 0
        return Sequence(
            text,
            self.sampling,
            key,
            self.caller,
            jumps=self.jumps,
            scores=scores,
            timings=Timings(self.arrival),
            overlay=self.overlay,
        )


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
