"""GGUF files on llama.cpp's kernels. This module decides when; only the others import llama-cpp-python."""

from __future__ import annotations

import logging
import os
from importlib.util import find_spec
from typing import Any

logger = logging.getLogger("maskahead")

OPTIONS = ("n_gpu_layers", "n_threads", "flash_attn", "type_k", "type_v")
"""The `model_options` that are llama.cpp's, under the names that `llama_cpp.Llama` gives them."""


def is_gguf(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".gguf")


def obstacle(device: Any, dtype: Any, options: dict[str, Any], draft: Any) -> str | None:
    """What keeps a GGUF file off llama.cpp, as advice on how to remove it.

    `device` is torch's and `draft` is a model; either may be None.
    """
    if find_spec("llama_cpp") is None:
        return "install llama-cpp-python (the llama-cpp extra)"
    foreign = [*(["dtype"] if dtype is not None else []), *(name for name in options if name not in OPTIONS)]
    if foreign:
        return f"leave out {' and '.join(foreign)}, which only transformers knows"
    if draft is not None and not is_gguf(draft):
        return "give the draft model as a GGUF file too"
    if device is not None and device.type != "cpu":
        import llama_cpp

        if device.index:
            return "choose the GPU with CUDA_VISIBLE_DEVICES, not with device"
        if not llama_cpp.llama_supports_gpu_offload():
            return "build llama-cpp-python for your GPU, or pass device='cpu'"
    return None


def note_fallback(path: Any, advice: str) -> None:
    if os.path.isfile(path):
        logger.warning(
            "%s (%s MB) is loaded by transformers, which expands it to floats. In float32 that is 4 times "
            "the memory for 8-bit weights, and 7 times for 4-bit. To run it as it is, on llama.cpp's faster "
            "kernels, %s.",
            os.fspath(path),
            f"{os.path.getsize(path) / 1e6:,.0f}",
            advice,
        )
