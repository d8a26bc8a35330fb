"""Applying masks to logits, in place: a token that is not allowed gets minus infinity."""

from __future__ import annotations

import operator
from collections.abc import Sequence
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
    _check_int32(mask)
    if rows is not None:
        rows = _checked_rows(rows, min(logits.shape[0], mask.shape[0]))
    fill = _MINUS_INFINITY_BITS.get(dtype)
    row_stride, stride = _strides(logits)
    if (row_stride == 0 and logits.shape[0] > 1) or (stride == 0 and logits.shape[1] > 1):
        raise ValueError("these logits are broadcast, so masking one would change others: copy them first")
    if isinstance(logits, np.ndarray):
        if fill is not None and stride == 1:
            return _core.apply_mask(logits, _on_host(mask), fill, rows)
        return _apply_with_numpy(logits, _on_host(mask), rows)

    import torch

    if fill is not None and logits.is_cpu and stride == 1:
        bits = logits.detach().view(torch.int32 if dtype == "float32" else torch.int16)
        return _core.apply_mask(bits.numpy(), _on_host(mask), fill, rows)
    # CUDA has read ordinary host memory by the time the call returns. Other devices promise no such thing.
    mask = torch.as_tensor(np.ascontiguousarray(mask) if isinstance(mask, np.ndarray) else mask)
    mask = mask.to(logits.device, non_blocking=logits.is_cuda)
    suits_kernel = logits.is_cuda and fill is not None and stride == 1 and len(logits) * row_stride < 2**31
    (apply_with_triton if suits_kernel and _has_triton() else apply_with_torch)(logits, mask, rows)


def apply_with_triton(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
    """XGrammar's kernel, which checks nothing, and takes the stride of a mask's rows for their width."""
    import torch
    import xgrammar

    if mask.stride() != (mask.shape[1], 1):  # `contiguous` leaves the stride of a single row as it is
        mask = mask.new_empty(mask.shape).copy_(mask)
    width = min(logits.shape[1], 32 * mask.shape[1])
    chosen = None if rows is None else _indices(rows, logits)
    with torch.cuda.device(logits.get_device()):  # Triton launches on the thread's current device
        xgrammar.apply_token_bitmask_inplace(logits, mask, vocab_size=width, indices=chosen, backend="triton")
    if width < logits.shape[1]:  # the kernel leaves these alone
        rest = logits[:, width:]
        if chosen is None:
            rest.fill_(-torch.inf)
        else:
            rest.index_fill_(0, chosen, -torch.inf)


def apply_with_torch(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
    """For any device and layout."""
    import torch

    chosen = slice(0, logits.shape[0]) if rows is None else _indices(rows, logits)
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    banned = ((mask[chosen, :, None] >> shifts) & 1 == 0).flatten(1)
    banned = torch.nn.functional.pad(banned, (0, logits.shape[1] - banned.shape[1]), value=True)
    logits[chosen] = logits[chosen].masked_fill(banned, -torch.inf)


def _apply_with_numpy(logits: Any, mask: Any, rows: Sequence[int] | None) -> None:
    for row in range(len(logits)) if rows is None else rows:
        bits = np.ascontiguousarray(mask[row]).view(np.uint8)
        logits[row, np.unpackbits(bits, count=logits.shape[1], bitorder="little") == 0] = -np.inf


def _indices(rows: Sequence[int], logits: Any) -> Any:
    import torch

    return torch.tensor(rows, dtype=torch.int64, device="cpu").to(logits.device, non_blocking=logits.is_cuda)


def _strides(array: Any) -> tuple[int, ...]:
    """In elements."""
    if isinstance(array, np.ndarray):
        return tuple(stride // array.itemsize for stride in array.strides)
    return tuple(array.stride())


def _on_host(mask: Any) -> Any:
    """With each row's words side by side."""
    array = mask.cpu().numpy() if hasattr(mask, "cpu") else np.asarray(mask)
    return array if array.strides[1] == array.itemsize else np.ascontiguousarray(array)


def _checked_rows(rows: Sequence[int], num_rows: int) -> list[int]:
    checked = [operator.index(row) for row in rows]
    for row in checked:
        if not 0 <= row < num_rows:
            raise IndexError(f"row {row} is out of range: the logits and the mask have {num_rows} in common")
    return checked


def _check_int32(mask: Any) -> None:
    if str(mask.dtype).removeprefix("torch.") != "int32":
        raise TypeError("the mask must have dtype int32: make one with vocabulary.new_mask(rows)")


@cache
def _has_triton() -> bool:
    """Whether the kernel runs here: it needs Triton and a C compiler."""
    import torch

    logits, mask = torch.zeros(1, 32, device="cuda"), torch.ones(1, 1, dtype=torch.int32, device="cuda")
    try:
        apply_with_triton(logits, mask, None)
    except Exception:
        return False
    return True
