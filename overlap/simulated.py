"""An asynchronous accelerator made of a clock, for tests and benchmarks on machines that have none.

Tensors live on the CPU and their arithmetic happens at once, but each queue has a time at which its work
would be over, and data crosses between host and device as late as the events allow. So code that leaves
out a wait reads stale data here every time, where on real hardware it would only now and then.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from .device import Device, Event

_SLEEP_MARGIN_SECONDS = 300e-6  # sleeping overshoots, so the end of a wait spins, as CUDA's does


@dataclass(slots=True)
class _Moment:
    device: SimulatedDevice
    time: float
    copy: tuple[torch.Tensor, torch.Tensor] | None = None

    def query(self) -> bool:
        passed = time.perf_counter() >= self.time
        if passed:
            self.device._deliver(self.time)
        return passed

    def synchronize(self) -> None:
        while not self.query():
            time.sleep(max(0.0, self.time - time.perf_counter() - _SLEEP_MARGIN_SECONDS))


class SimulatedDevice(Device):
    """`occupy` stands for a kernel's running time. Copies in take `bytes_per_second`, like PCIe 4."""

    is_asynchronous = True

    def __init__(self, bytes_per_second: float = 20e9) -> None:
        super().__init__("cpu")
        self.bytes_per_second = bytes_per_second
        self._main_free = self._side_free = 0.0
        self._outgoing: deque[tuple[float, torch.Tensor, torch.Tensor]] = deque()
        self._delivering = threading.Lock()

    def occupy(self, seconds: float) -> None:
        self._main_free = max(self._main_free, time.perf_counter()) + seconds

    def buffer_like(self, host: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(host)

    def record(self) -> Event:
        self.occupy(0.0)
        return _Moment(self, self._main_free)

    def wait(self, event: Any) -> None:
        self._main_free = max(self._main_free, event.time)
        if event.copy is not None:
            target, source = event.copy
            target.numpy()[...] = source.numpy()
            event.copy = None

    def copy_in(self, target: torch.Tensor, source: torch.Tensor, after: Any) -> Event:
        start = max(self._side_free, after.time, time.perf_counter())
        self._side_free = start + source.nbytes / self.bytes_per_second
        return _Moment(self, self._side_free, (target, source))

    def copy_out(self, source: torch.Tensor) -> torch.Tensor:
        self.occupy(0.0)
        target = torch.full_like(source, -1)
        self._outgoing.append((self._main_free, target, source.clone()))
        return target

    def _deliver(self, until: float) -> None:
        with self._delivering:  # two threads may wait for one event
            while self._outgoing and self._outgoing[0][0] <= until:
                _, target, source = self._outgoing.popleft()
                target.numpy()[...] = source.numpy()
