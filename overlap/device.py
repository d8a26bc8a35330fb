"""Where the model runs, reduced to what ordering needs: two queues of work, and events between them.

The main queue runs the model and the sampler. The side queue copies masks in beside it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch


class Event(Protocol):
    """A point in a queue."""

    def query(self) -> bool:
        """Whether the work before it is done."""

    def synchronize(self) -> None:
        """Block the host until it is."""


class _Done:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


class Device:
    """A device on which a copy is over when its call returns: the CPU, and any accelerator but CUDA."""

    is_asynchronous = False
    """Whether the host gets ahead of the work that it has queued."""

    def __init__(self, torch_device: torch.device | str = "cpu") -> None:
        self.torch_device = torch.device(torch_device)

    def host_buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu")

    def buffer_like(self, host: torch.Tensor) -> torch.Tensor:
        """A buffer on the device for `copy_in` to fill from `host`."""
        return host if self.torch_device.type == "cpu" else torch.empty_like(host, device=self.torch_device)

    def upload(self, values: Any, dtype: type[np.generic] = np.int64) -> torch.Tensor:
        """A few numbers as a tensor on the device, in the main queue's order."""
        return torch.from_numpy(np.array(values, dtype=dtype)).to(self.torch_device)

    def varying_shapes(self) -> AbstractContextManager[None]:
        """For a forward pass whose lengths differ from the last one's."""
        return nullcontext()

    def record(self) -> Event:
        """The present end of the main queue."""
        return _Done()

    def wait(self, event: Event) -> None:
        """Hold the main queue, but not the host, until `event`."""

    def copy_in(self, target: torch.Tensor, source: torch.Tensor, after: Event) -> Event:
        """Copy from a host buffer on the side queue, once `after` has passed."""
        if self.torch_device.type != "cpu":
            target.copy_(source)
        return _Done()

    def copy_out(self, source: torch.Tensor) -> torch.Tensor:
        """Copy to the host on the main queue. Read the copy only after an event recorded later."""
        return source.cpu()


class CudaDevice(Device):
    """No call blocks the host. torch keeps a pinned tensor's memory until the copies that use it are over."""

    is_asynchronous = True

    def __init__(self, torch_device: torch.device | str) -> None:
        super().__init__(torch_device)
        self._side = torch.cuda.Stream(self.torch_device)

    def host_buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def upload(self, values: Any, dtype: type[np.generic] = np.int64) -> torch.Tensor:
        pinned = torch.from_numpy(np.array(values, dtype=dtype)).pin_memory()
        return pinned.to(self.torch_device, non_blocking=True)

    @contextmanager
    def varying_shapes(self) -> Iterator[None]:
        """cuDNN's attention would make a new plan for each new length, which is at every step."""
        was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            yield
        finally:
            if was_enabled:  # or of two threads, the one that leaves last could leave it off
                torch.backends.cuda.enable_cudnn_sdp(True)

    def record(self) -> Event:
        event: Event = torch.cuda.current_stream(self.torch_device).record_event()
        return event

    def wait(self, event: Any) -> None:
        torch.cuda.current_stream(self.torch_device).wait_event(event)

    def copy_in(self, target: torch.Tensor, source: torch.Tensor, after: Any) -> Event:
        self._side.wait_event(after)
        with torch.cuda.stream(self._side):
            target.copy_(source, non_blocking=True)
        event: Event = self._side.record_event()
        return event

    def copy_out(self, source: torch.Tensor) -> torch.Tensor:
        return self.host_buffer(tuple(source.shape), source.dtype).copy_(source, non_blocking=True)


def device_at(torch_device: torch.device) -> Device:
    return CudaDevice(torch_device) if torch_device.type == "cuda" else Device(torch_device)
