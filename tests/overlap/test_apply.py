import pytest
import torch

import maskahead as ma
from maskahead.overlap.apply import apply_mask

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
