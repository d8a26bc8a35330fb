"""Who is in the batch. A seat that comes free goes to the caller who has fewest, and among those in turn."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator

from .sequence import Sequence


class Seats:
    def __init__(self, num_seats: int) -> None:
        self._num_seats = num_seats
        self._seated: set[Sequence] = set()
        self._num_seated: Counter[Hashable] = Counter()
        self._queues: OrderedDict[Hashable, OrderedDict[Sequence, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._seated or self._queues)

    def __iter__(self) -> Iterator[Sequence]:
        """Every sequence, seated or waiting."""
        yield from self._seated
        for queue in self._queues.values():
            yield from queue

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._seated or sequence in self._queues.get(sequence.caller, ())

    def add(self, sequence: Sequence) -> None:
        self._queues.setdefault(sequence.caller, OrderedDict())[sequence] = None

    def next_in_line(self) -> Sequence | None:
        """None if nobody waits, or no seat is free."""
        if not self._queues or len(self._seated) >= self._num_seats:
            return None
        seated = self._num_seated  # has few callers, so the search for one who is not among them is short
        caller = next((each for each in self._queues if each not in seated), self)
        if caller is self:
            caller = min(self._queues, key=seated.__getitem__)
        return next(iter(self._queues[caller]))

    def seat(self, sequence: Sequence) -> None:
        self.remove(sequence)
        self._seated.add(sequence)
        self._num_seated[sequence.caller] += 1
        if sequence.caller in self._queues:
            self._queues.move_to_end(sequence.caller)

    def remove(self, sequence: Sequence) -> None:
        caller = sequence.caller
        if sequence in self._seated:
            self._seated.remove(sequence)
            self._num_seated[caller] -= 1
            if not self._num_seated[caller]:
                del self._num_seated[caller]
        else:
            del self._queues[caller][sequence]
            if not self._queues[caller]:
                del self._queues[caller]
