"""The scheduler's steps on a llama.cpp context.

llama.cpp has no pages. Each running sequence has a track, which is one of llama.cpp's sequences and the
tokens that it holds, and a prefix is shared by giving its cells to another track too. The scheduler's pages
only count the room and say which prefixes may be reused. Whatever no track holds is computed again, so any
schedule is right.

A token attends to every cell in use, masked or not, so a track that is kept for its prefix slows all others.
It is kept only until a newer one has most of its tokens, or until it has cost what computing it again would.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import torch
from numpy.typing import NDArray

from ...engine.batch import Batch, Row
from ...engine.pages import PAGE_SIZE, num_shared
from ...engine.sequence import Sequence
from .context import MAX_SEQUENCES, MAX_TOKENS, Context, Tokens

_SPARE_TRACKS = 8
MAX_RUNNING = MAX_SEQUENCES - _SPARE_TRACKS
_IDLE_TOKENS = 4096  # a small model attends to a cell this many times for the price of computing it
_NUM_SPARED = 2  # tracks that have just ended, whose answers may go back into them
_last_use = attrgetter("used_at")


class _CacheLost(Exception):
    pass


@dataclass(eq=False, slots=True)
class _Track:
    number: int
    salt: str | None
    tokens: list[int] = field(default_factory=list)
    used_at: int = 0


class LlamaRunner:
    is_paged = True

    def __init__(self, context: Context) -> None:
        self._context = context
        self._running: dict[Sequence, _Track] = {}
        self._idle: list[_Track] = []
        self._clock = 0  # tokens computed
        self._queued = Tokens()
        self._logits: list[NDArray[np.float32]] = []

    @property
    def bytes_per_page(self) -> int:
        return PAGE_SIZE * self._context.bytes_per_cell

    def forward(self, batch: Batch) -> torch.Tensor:
        for sequence in [sequence for sequence in self._running if not sequence.table.pages]:
            self._idle.append(self._running.pop(sequence))
        steps = [(row, self._tokens_before(row)) for row in batch.rows]
        try:
            while not self._compute(steps):  # the cache grew and was lost: at most twice in a context's life
                self._forget()
        except BaseException:
            self._forget()
            raise
        for track in list(self._idle):
            if self._clock - track.used_at > _IDLE_TOKENS + 2 * len(track.tokens):
                self._drop(track)
        logits, self._logits = self._logits, []
        return torch.from_numpy(logits[0] if len(logits) == 1 else np.concatenate(logits))

    def _tokens_before(self, row: Row) -> list[int]:
        """A draft model's row may go on from its own guesses."""
        tokens, track = row.sequence.text.tokens[: row.start], self._running.get(row.sequence)
        return tokens if track is None else tokens + track.tokens[len(tokens) : row.start]

    def _compute(self, steps: list[tuple[Row, list[int]]]) -> bool:
        try:
            for row, before in steps:
                track = self._running.get(row.sequence) or self._admit(row.sequence, before)
                if track.tokens != before:
                    length = self._reusable(track, before)
                    self._context.truncate(track.number, length)
                    del track.tokens[length:]
                self._queue(track, before[len(track.tokens) :] + row.tokens(), row.wanted)
            self._run()
        except _CacheLost:
            return False
        return True

    def _forget(self) -> None:
        self._running, self._idle, self._queued, self._logits = {}, [], Tokens(), []
        self._context.clear()

    def _admit(self, sequence: Sequence, prefix: list[int]) -> _Track:
        """A new track, with as much of `prefix` as any other has."""
        salt = sequence.sampling.cache_salt
        source, length = self._source_of(prefix, salt)
        queued = self._queued
        if source and (source.number, length - 1) in zip(queued.sequences, queued.positions, strict=True):
            self._run()
            source, length = self._source_of(prefix, salt)
        track = self._running[sequence] = self._copy(source, length, salt)
        sequence.table.num_cached = min(sequence.table.num_cached or 0, length)
        if not self._context.is_recurrent:
            for old in sorted(self._idle, key=_last_use)[: -_NUM_SPARED if len(self._running) > 1 else None]:
                if old.salt == salt and 2 * num_shared(old.tokens, track.tokens) >= len(old.tokens):
                    self._drop(old)
        elif len(prefix) - length >= PAGE_SIZE:
            # Only a whole track can be shared, so one is left where this prefix ends.
            self._queue(track, prefix[length:], [])
            self._run()
            self._idle.append(self._copy(track, len(prefix), salt))
        return track

    def _source_of(self, prefix: list[int], salt: str | None) -> tuple[_Track | None, int]:
        tracks = (*self._running.values(), *self._idle)
        lengths = {track: self._reusable(track, prefix) for track in tracks if track.salt == salt}
        source = max(lengths, key=lengths.__getitem__, default=None)
        return (source, lengths[source]) if source and lengths[source] else (None, 0)

    def _reusable(self, track: _Track, prefix: list[int]) -> int:
        length = num_shared(track.tokens, prefix)
        return length if length == len(track.tokens) or self._context.can_rewind(track.number, length) else 0

    def _copy(self, source: _Track | None, length: int, salt: str | None) -> _Track:
        context = self._context
        if source is not None:
            source.used_at = self._clock
        if len(self._running) + len(self._idle) == context.num_sequences:
            if len(self._idle) >= _SPARE_TRACKS:
                self._drop(min((track for track in self._idle if track is not source), key=_last_use))
            else:
                context.resize(context.num_cells, min(2 * context.num_sequences, MAX_SEQUENCES))
        taken = {track.number for track in (*self._running.values(), *self._idle)}
        track = _Track(min({*range(context.num_sequences)} - taken), salt, used_at=self._clock)
        if source is not None:
            context.share(source.number, track.number, length)
            track.tokens = source.tokens[:length]
        return track

    def _drop(self, track: _Track) -> None:
        self._idle.remove(track)
        self._context.truncate(track.number, 0)

    def _queue(self, track: _Track, tokens: list[int], wanted: list[int]) -> None:
        while tokens:
            if len(self._queued.ids) == MAX_TOKENS:
                self._run()
            queued, start = self._queued, len(track.tokens)
            room = MAX_TOKENS - len(queued.ids)
            chunk, tokens = tokens[:room], tokens[room:]
            positions = range(start, start + len(chunk))
            queued.wanted += [len(queued.ids) + at - start for at in wanted if at in positions]
            queued.ids += chunk
            queued.positions += positions
            queued.sequences += [track.number] * len(chunk)
            track.tokens += chunk
            self._clock = track.used_at = self._clock + len(chunk)

    def _run(self) -> None:
        queued, self._queued = self._queued, Tokens()
        if not queued.ids:
            return
        num_wanted = len(queued.wanted)
        queued.wanted = queued.wanted or [len(queued.ids) - 1]
        while (logits := self._context.decode(queued)) is None:
            self._make_room()
        # A NaN in any cell would reach every sequence, through the masks too.
        if np.isnan(logits[:, 0]).any():
            raise FloatingPointError("the model's logits have a NaN: the GGUF file may be damaged")
        self._logits.append(logits[:num_wanted])

    def _make_room(self) -> None:
        context = self._context
        if context.num_cells < context.max_cells:
            if not context.resize(min(2 * context.num_cells, context.max_cells), context.num_sequences):
                raise _CacheLost
        elif self._idle:
            self._drop(min(self._idle, key=_last_use))
        else:
            raise MemoryError(f"the KV cache of {context.num_cells:,} tokens is full: raise cache_bytes")
