import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import maskahead as ma
from maskahead.overlap.apply import apply_mask
from tests.overlap.mask_views import views

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("rows", [None, [1]])
def test_only_allowed_logits_are_left(device, dtype, stride, rows, byte_vocabulary):
    mask = torch.zeros(2, 9, dtype=torch.int32)
    for row, pattern in enumerate(["[a-c]", "[^a-z]?"]):
        ma.compile(ma.regex(pattern), byte_vocabulary).matcher().fill_mask(mask, row)
    logits = torch.randn(2, 300 * stride, generator=torch.manual_seed(0)).to(device, dtype)[:, ::stride]
    expected = logits.clone()
    for row in rows or range(2):
        banned = [t for t in range(300) if t >= 288 or not int(mask[row, t // 32]) >> t % 32 & 1]
        expected[row, banned] = -torch.inf
    apply_mask(logits, mask, rows)
    assert torch.equal(logits, expected)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="as many rows"):
        apply_mask(torch.zeros(2, 32), torch.zeros(1, 1, dtype=torch.int32))
    with pytest.raises(TypeError, match="int32"):
        apply_mask(torch.zeros(1, 32), torch.zeros(1, 1))
    with pytest.raises(TypeError, match="floating-point"):
        apply_mask(torch.zeros(1, 32, dtype=torch.int32), torch.zeros(1, 1, dtype=torch.int32))


PLACES = {
    "numpy": lambda logits: logits.numpy(),
    "numpy float64": lambda logits: logits.double().numpy(),
    "cpu": lambda logits: logits,
    "cpu float64": lambda logits: logits.double(),
    "meta": lambda logits: logits.to("meta"),
    **({"cuda": lambda logits: logits.cuda()} if torch.cuda.is_available() else {}),
}


@pytest.mark.parametrize("place", PLACES)
def test_rows_and_strides_are_checked_on_every_device(place):
    logits, mask = PLACES[place](torch.zeros(3, 40)), np.zeros((2, 2), np.int32)
    for rows in ([0, 2], [0, 3], [0, -1]):
        with pytest.raises(IndexError, match=f"row {rows[1]} is out of range"):
            apply_mask(logits, mask, rows)
    with pytest.raises(TypeError, match="integer"):
        apply_mask(logits, mask, [0.5])
    broadcast = (np.broadcast_to if "numpy" in place else torch.broadcast_to)(logits[0], (2, 40))
    with pytest.raises(ValueError, match="broadcast"):
        apply_mask(broadcast, mask)
    apply_mask(logits, mask, [])
    assert place == "meta" or not logits.any()


@pytest.mark.parametrize("place", sorted(PLACES.keys() - {"meta"}))
def test_any_view_of_a_mask_will_do(place):
    for mask, rows, expected in views():
        logits = PLACES[place](torch.zeros(expected.shape))
        apply_mask(logits, mask, rows)
        assert torch.equal(torch.as_tensor(logits).float().cpu(), expected)


def test_the_gpu_kernel_is_right_in_tritons_interpreter():
    pytest.importorskip("triton")
    command, root = [sys.executable, "-m", "tests.overlap.mask_views"], Path(__file__).parents[2]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}  # read when Triton is imported
    run = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert run.stdout.split()[-2:] == [str(2 * len(list(views()))), "right"], run.stderr
