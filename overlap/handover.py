"""Masks to the device and samples back, the same way on every device.

The device's masks are not rewritten until the sampler that reads them has run, and the sampler does not run
until they have landed. The host's need no such care: a row is rewritten only for a token that was sampled
under it, which shows that its copy is over.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray

from .device import Device


class MaskBuffer:
    def __init__(self, device: Device, num_rows: int, num_words: int) -> None:
        self._device = device
        self.host = device.host_buffer((num_rows, num_words), torch.int32)
        self._copy = device.buffer_like(self.host)
        # The allocator may hand out memory that work still in the main queue reads: copy only after that.
        self._used = device.record()

    @contextmanager
    def on_device(self, num_rows: int) -> Iterator[torch.Tensor]:
        """The first rows, for work that is queued inside the block."""
        self._device.wait(self._device.copy_in(self._copy[:num_rows], self.host[:num_rows], after=self._used))
        try:
            yield self._copy[:num_rows]
        finally:
            self._used = self._device.record()


class Download:
    """Tensors on their way to the host. `arrays` hold nothing until `wait` has returned."""

    def __init__(self, device: Device, tensors: Sequence[torch.Tensor]) -> None:
        self.arrays: list[NDArray[Any]] = [device.copy_out(tensor).numpy() for tensor in tensors]
        self._event = device.record()

    @property
    def is_ready(self) -> bool:
        return self._event.query()

    def wait(self) -> list[NDArray[Any]]:
        self._event.synchronize()
        return self.arrays
