"""Applying masks to logits, in place: a token that is not allowed gets minus infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..grammars import _core

_MINUS_INFINITY_BITS = {"float32": 0xFF800000, "float16": 0xFC00, "bfloat16": 0xFF80}


def apply_mask(logits: Any, mask: Any, rows: Sequence[int] | None = None) -> None:
    """Mask `logits` (rows by tokens; NumPy, or torch on any device) with the same rows of `mask`.

    `rows` limits it to those rows. Logits past the mask's width are masked too.
    """
    if logits.ndim == 1:
        logits = logits[None]
    if logits.ndim != 2 or mask.ndim != 2 or (rows is None and mask.shape[0] < logits.shape[0]):
        raise ValueError(
            f"logits of shape {tuple(logits.shape)} need a 2-D mask with as many rows, "
            f"not one of shape {tuple(mask.shape)}"
        )
    dtype = str(logits.dtype).removeprefix("torch.")
    if not dtype.startswith(("float", "bfloat")):
        raise TypeError(f"logits must be floating-point, not {dtype}")
    fill = _MINUS_INFINITY_BITS.get(dtype)
    if isinstance(logits, np.ndarray):
        if fill is not None and logits.strides[1] == logits.itemsize:
            return _core.apply_mask(logits, mask, fill, rows)
        return _apply_with_numpy(logits, np.asarray(mask), rows)

    import torch

    if fill is not None and logits.is_cpu and logits.stride(1) == 1:
        bits = logits.detach().view(torch.int32 if dtype == "float32" else torch.int16)
        return _core.apply_mask(bits.numpy(), mask, fill, rows)
    # CUDA has read ordinary host memory by the time the call returns. Other devices promise no such thing.
    mask = torch.as_tensor(mask).to(logits.device, non_blocking=logits.is_cuda)
    _check_int32(mask)
    kernel = _cuda_kernel() if logits.is_cuda and fill is not None and logits.stride(1) == 1 else None
    (kernel or apply_with_torch)(logits, mask, rows)


def apply_with_torch(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
    """For any device and layout. Without `rows` it never waits for the device."""
    import torch

    chosen: Any = slice(0, logits.shape[0]) if rows is None else list(rows)
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    banned = ((mask[chosen, :, None] >> shifts) & 1 == 0).flatten(1)[:, : logits.shape[1]]
    width = banned.shape[1]
    logits[chosen, :width] = logits[chosen, :width].masked_fill(banned, -torch.inf)
    logits[chosen, width:] = -torch.inf


def _apply_with_numpy(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
    _check_int32(mask)
    for row in range(len(logits)) if rows is None else rows:
        bits = np.ascontiguousarray(mask[row]).view(np.uint8)
        logits[row, np.unpackbits(bits, count=logits.shape[1], bitorder="little") == 0] = -np.inf


def _check_int32(mask: Any) -> None:
    if str(mask.dtype).removeprefix("torch.") != "int32":
        raise TypeError("the mask must have dtype int32: make one with vocabulary.new_mask(rows)")


@cache
def _cuda_kernel() -> Callable[[Any, Any, Sequence[int] | None], None] | None:
    """XGrammar's Triton kernel, if it runs here: it needs Triton and a C compiler."""
    import torch

    def apply(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
        import xgrammar

        width = min(logits.shape[1], 32 * mask.shape[1])
        indices = None if rows is None else list(rows)
        masks = mask[: logits.shape[0]] if rows is None else mask
        with torch.cuda.device(logits.device):  # Triton launches on the thread's current device
            xgrammar.apply_token_bitmask_inplace(logits, masks, vocab_size=width, indices=indices)
        if width < logits.shape[1]:  # the kernel leaves these alone
            logits[slice(None) if indices is None else indices, width:] = -torch.inf

    try:
        apply(torch.zeros(1, 32, device="cuda"), torch.ones(1, 1, dtype=torch.int32, device="cuda"), None)
    except Exception:
        return None
    return apply
