"""Keeping the step's OpenMP threads quick.

GNU's runtime keeps a team of threads for each thread that has ever computed. Once there are more of those
than cores, even idle ones, it sleeps at every barrier instead of spinning, and a small model's step takes
over half as long again. So a thread other than the step's ends its team when it has done.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

_PAUSE_SOFT = 1  # keeps the runtime's settings


def end_idle_team() -> None:
    """Of the calling thread, which gets a new one if it computes again. Other runtimes need nothing."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_PAUSE_SOFT)
