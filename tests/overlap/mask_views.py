"""Masks in awkward layouts. As a program, it gives them to the GPU's kernel, for Triton's interpreter."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from maskahead.overlap.apply import apply_with_triton

NUM_WORDS = 140  # more than one block of the kernel


def views():
    """Each with the rows to mask, and what becomes of logits of 0."""
    words = np.random.default_rng(0).integers(-(2**31), 2**31, (4, 2 * NUM_WORDS)).astype(np.int32)
    whole = words[:, :NUM_WORDS].copy()
    for mask, rows, width in [
        (whole, None, 32 * NUM_WORDS - 5),
        (whole, [3, 0], 32 * NUM_WORDS + 9),
        (whole, [], 50),
        (whole[2][None], None, 32 * NUM_WORDS + 9),
        (words[:, NUM_WORDS:], [1], 32 * NUM_WORDS),
        (words[:, ::2], None, 4200),
        (words[::2], None, 70),
        (torch.from_numpy(whole[1]).expand(3, -1), None, 70),
    ]:
        expected = torch.zeros(len(mask), width)
        for row in range(len(mask)) if rows is None else rows:
            bits = [word >> bit & 1 for word in mask[row].tolist() for bit in range(32)]
            expected[row] = torch.tensor([0 if bit else -torch.inf for bit in (bits + [0] * width)[:width]])
        yield mask, rows, expected


if __name__ == "__main__":
    count = 0
    gpu = SimpleNamespace(multi_processor_count=3, gcnArchName="")
    with patch("torch.cuda.get_device_properties", return_value=gpu):
        for dtype in (torch.float32, torch.float16):
            for mask, rows, expected in views():
                padded = torch.zeros(len(expected), expected.shape[1] + 7, dtype=dtype)
                apply_with_triton(padded[:, :-7], torch.as_tensor(mask), rows)
                assert torch.equal(padded[:, :-7].float(), expected) and not padded[:, -7:].any(), (
                    mask,
                    rows,
                )
                count += 1
    print(count, "right")
