"""Masks to the device and samples back, the same way on every device.

A host buffer is not rewritten until its copy is over, a device buffer is not rewritten until the sampler
that reads it has run, and the sampler does not run until its masks have landed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .device import Device, Event


@dataclass(slots=True)
class _Buffer:
    host: torch.Tensor
    twin: torch.Tensor
    copied: Event | None
    used: Event


class MaskBuffers:
    """Two buffers in turn, so that the pool fills one while the device may still read the other."""

    def __init__(self, device: Device, num_words: int) -> None:
        self._device = device
        self._num_words = num_words
        self._current, self._other = self._allocate(1), self._allocate(1)
        self._num_rows = 0

    def next(self, num_rows: int) -> NDArray[np.int32]:
        """Host rows to fill for the coming step."""
        self._current, self._other = self._other, self._current
        if self._current.copied is not None:
            self._current.copied.synchronize()
        if num_rows > len(self._current.host):
            self._current = self._allocate(1 << (num_rows - 1).bit_length())
        self._num_rows = num_rows
        return self._current.host.numpy()[:num_rows]

    @contextmanager
    def on_device(self) -> Iterator[torch.Tensor]:
        """The rows last handed out, for work that is queued inside the block."""
        buffer, rows = self._current, self._num_rows
        buffer.copied = self._device.copy_in(buffer.twin[:rows], buffer.host[:rows], after=buffer.used)
        self._device.wait(buffer.copied)
        try:
            yield buffer.twin[:rows]
        finally:
            buffer.used = self._device.record()

    def _allocate(self, num_rows: int) -> _Buffer:
        host = self._device.host_buffer((num_rows, self._num_words), torch.int32)
        twin = self._device.twin(host)
        # The allocator may hand out memory that work still in the main queue reads: copy only after that.
        return _Buffer(host, twin, copied=None, used=self._device.record())


class Download:
    """Tensors on their way to the host."""

    def __init__(self, device: Device, tensors: Sequence[torch.Tensor]) -> None:
        self._copies = [device.copy_out(tensor) for tensor in tensors]
        self._event = device.record()

    @property
    def is_ready(self) -> bool:
        return self._event.query()

    def wait(self) -> list[list[Any]]:
        self._event.synchronize()
        return [copy.tolist() for copy in self._copies]
