"""The simulated accelerator punishes a missing wait, and the hand-over has none missing."""

import numpy as np
import pytest
import torch

from maskahead.overlap.device import CudaDevice, Device
from maskahead.overlap.handover import Download, MaskBuffers
from maskahead.overlap.simulated import SimulatedDevice

DEVICES = [
    Device,
    SimulatedDevice,
    pytest.param(
        lambda: CudaDevice("cuda"),
        marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    ),
]


def test_simulated_copies_land_only_when_they_are_waited_for():
    device = SimulatedDevice()
    host = torch.ones(3, dtype=torch.int32)
    twin = device.twin(host)
    copied = device.copy_in(twin, host, after=device.record())
    assert twin.tolist() == [0, 0, 0]
    device.wait(copied)
    back = device.copy_out(twin)
    assert back.tolist() == [-1, -1, -1]
    device.record().synchronize()
    assert back.tolist() == [1, 1, 1]


@pytest.mark.parametrize("make", DEVICES)
def test_each_step_reads_its_own_masks_however_far_the_host_runs_ahead(make):
    device = make()
    buffers, downloads = MaskBuffers(device, num_words=5), []
    sizes = [1, 3, 3, 2, 9, 4, 40, 1]
    for step, size in enumerate(sizes):
        buffers.next(size)[:] = step + 1
        with buffers.on_device() as mask:
            downloads.append(Download(device, [mask.clone()]))
    for step, (size, download) in enumerate(zip(sizes, downloads, strict=True)):
        assert download.wait() == [np.full((size, 5), step + 1).tolist()]


def test_a_buffer_is_not_overwritten_before_its_reader_has_run():
    device = SimulatedDevice()
    buffers, landed, read = MaskBuffers(device, num_words=5), [], []
    for _ in range(4):
        device.occupy(1000.0)  # nothing below may block on this: the host is two steps ahead at most
        buffers._other.copied = None
        buffers.next(1)
        with buffers.on_device():
            landed.append(buffers._current.copied.time)
            device.occupy(1.0)
        read.append(device.record().time)
    assert landed[1] < read[0], "the second buffer is filled beside the model"
    assert landed[2] > read[0] and landed[3] > read[1]
