"""The simulated accelerator punishes a missing wait, and the hand-over has none missing."""

import numpy as np
import pytest
import torch

from maskahead.overlap.device import CudaDevice, Device
from maskahead.overlap.handover import Download, MaskBuffer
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
    copy = device.buffer_like(host)
    copied = device.copy_in(copy, host, after=device.record())
    assert copy.tolist() == [0, 0, 0]
    device.wait(copied)
    back = device.copy_out(copy)
    assert back.tolist() == [-1, -1, -1]
    device.record().synchronize()
    assert back.tolist() == [1, 1, 1]


@pytest.mark.parametrize("make", DEVICES)
def test_each_step_reads_its_own_masks(make):
    device = make()
    buffer = MaskBuffer(device, num_rows=40, num_words=5)
    for step, size in enumerate([1, 3, 3, 2, 9, 4, 40, 1], 1):
        buffer.host[:size] = step
        with buffer.on_device(size) as masks:
            download = Download(device, [masks.clone()])
        assert np.array_equal(download.wait()[0], np.full((size, 5), step))


def test_masks_land_beside_the_model_but_not_before_the_last_ones_were_read():
    device = SimulatedDevice()
    buffer, landed, read = MaskBuffer(device, num_rows=1, num_words=5), [], []
    for _ in range(3):
        device.occupy(1000.0)  # the model: nothing below may block on it
        with buffer.on_device(1):
            landed.append(device._side_free)
            device.occupy(1.0)
        read.append(device.record().time)
    assert all(read[step - 1] < landed[step] < read[step] - 999 for step in (1, 2))
