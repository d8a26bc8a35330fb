"""What the step loop counts and times, and a trace of it in the format that Perfetto opens."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ...overlap.lookahead import Lookahead
from .pages import PagePool
from .sequence import Sequence

WINDOW = 65_536
MAX_TRACE_EVENTS = 500_000
MODEL_TRACK = 0
"""The step loop's own track. The pool's thread i has track i."""


@dataclass(frozen=True, slots=True)
class Latency:
    """Seconds, over the most recent `WINDOW` measurements. All zero if there are none."""

    mean: float = 0.0
    p50: float = 0.0
    p99: float = 0.0

    @classmethod
    def of(cls, seconds: Iterable[float]) -> Latency:
        values = np.array(list(seconds))
        return cls(float(values.mean()), *np.percentile(values, [50, 99]).tolist()) if len(values) else cls()


@dataclass(frozen=True, slots=True)
class Statistics:
    """Since the generator was made, or last reset. Tokens are those of requests that have ended."""

    requests: int
    steps: int
    prompt_tokens: int
    cached_tokens: int
    """Prompt tokens that were found in the KV cache."""
    output_tokens: int
    jumped_tokens: int
    """Output tokens that the grammar forced, which took no step of their own."""
    drafted_tokens: int
    accepted_draft_tokens: int
    preemptions: int
    mask_wait_seconds: float
    """Time that the step loop spent waiting for masks."""
    time_to_first_token: Latency
    time_between_tokens: Latency
    """Between one request's steps. A forced run or an accepted draft arrives with the token before it."""
    free_pages: int
    cached_pages: int
    held_pages: int


class Recorder:
    """Written by the step loop alone."""

    def __init__(self) -> None:
        self.events: deque[tuple[str, int, int, int, dict[str, int]]] | None = None
        self.reset()

    def reset(self) -> None:
        self.requests = self.steps = self.preemptions = self.mask_wait_ns = 0
        self.prompt_tokens = self.cached_tokens = self.output_tokens = self.jumped_tokens = 0
        self.drafted_tokens = self.accepted_draft_tokens = 0
        self.first_token_times: deque[float] = deque(maxlen=WINDOW)
        self.token_gaps: deque[float] = deque(maxlen=WINDOW)

    def count(self, sequence: Sequence) -> None:
        self.requests += 1
        text = sequence.text
        self.prompt_tokens += text.num_prompt
        self.cached_tokens += sequence.table.num_cached or 0
        self.output_tokens += len(text.tokens) - text.num_prompt
        self.jumped_tokens += text.num_jumped

    def time_tokens(self, sequences: Iterable[Sequence], now: float) -> None:
        for sequence in sequences:
            timings = sequence.timings
            if not timings.first_token:
                timings.first_token = now
                self.first_token_times.append(now - timings.arrival)
            elif now > timings.last_token:
                self.token_gaps.append(now - timings.last_token)
            timings.last_token = now

    @contextmanager
    def waiting_for(self, what: str, lookahead: Lookahead) -> Iterator[None]:
        start = time.monotonic_ns()
        yield
        end = time.monotonic_ns()
        self.mask_wait_ns += end - start
        self.span(f"wait for {what}", start, end)
        for thread, begun, ended in lookahead.take_spans():
            self.span("masks", begun, ended, thread)

    def span(self, name: str, start_ns: int, end_ns: int, track: int = MODEL_TRACK, **details: int) -> None:
        if (events := self.events) is not None:
            events.append((name, track, start_ns, end_ns, details))

    def snapshot(self, pages: PagePool) -> Statistics:
        return Statistics(
            requests=self.requests,
            steps=self.steps,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            jumped_tokens=self.jumped_tokens,
            drafted_tokens=self.drafted_tokens,
            accepted_draft_tokens=self.accepted_draft_tokens,
            preemptions=self.preemptions,
            mask_wait_seconds=self.mask_wait_ns / 1e9,
            time_to_first_token=Latency.of(self.first_token_times.copy()),
            time_between_tokens=Latency.of(self.token_gaps.copy()),
            free_pages=pages.num_free,
            cached_pages=pages.num_cached,
            held_pages=pages.num_held,
        )

    def start_trace(self) -> None:
        if self.events is not None:
            raise RuntimeError("a trace is already being recorded: leave its `with` block first")
        self.events = deque(maxlen=MAX_TRACE_EVENTS)

    def write_trace(self, file: IO[str]) -> None:
        spans, self.events = list(self.events or ()), None
        events: list[dict[str, Any]] = []
        for track in sorted({span[1] for span in spans}):
            name = "model" if track == MODEL_TRACK else f"mask pool {track}"
            events.append(
                {"ph": "M", "name": "thread_name", "pid": 1, "tid": track + 1, "args": {"name": name}}
            )
        for name, track, start, end, details in spans:
            times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
            events.append({"ph": "X", "name": name, "pid": 1, "tid": track + 1, **times, "args": details})
        json.dump({"traceEvents": events}, file)
