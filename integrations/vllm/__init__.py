"""maskahead in vLLM: a structured-output backend (`MASKAHEAD_VLLM=1`), and logits processors.

vLLM loads this module in every process once maskahead is installed, so it imports nothing until asked.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

_PROCESSORS = {"LogitsProcessor": ".processor", "LogitsProcessorV1": ".processor_v1"}


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    switch = os.environ.get("MASKAHEAD_VLLM", "").strip().lower()
    if switch in ("1", "true"):
        from .internals import check_internals

        check_internals()  # before the plugin imports them
        from .plugin import install

        install()
    elif switch not in ("", "0", "false"):
        raise ValueError(f"MASKAHEAD_VLLM={switch!r} is not understood: set it to 1 or 0")


def __getattr__(name: str) -> Any:
    if name not in _PROCESSORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_PROCESSORS[name], __name__), name)
