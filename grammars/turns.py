"""Long Python work that takes turns with a model's steps.

Every torch operation gives up the GIL, and must then wait 5 ms to get it back from a busy Python thread. A
step has a thousand operations, so it would stand still for as long as a large grammar compiles. Work that
gives way sleeps three quarters of the time while a model is stepping. It is interrupted through the
interpreter's trace hook, because most of that work is Lark's and Pydantic's.
"""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_TURN_SECONDS = 0.001
_PAUSES_PER_TURN = 3

loops: weakref.WeakSet[Any] = weakref.WeakSet()
"""Every open step loop. While there is none, giving way costs nothing."""
stepping: set[int] = set()
"""The ids of those that have work in hand."""
_working: set[object] = set()

if hasattr(os, "register_at_fork"):
    for _known in (loops, stepping, _working):
        os.register_at_fork(after_in_child=_known.clear)


def gives_way(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def in_turns(*args: P.args, **kwargs: P.kwargs) -> T:
        if not loops or sys.gettrace() is not None:  # a debugger has the hook, or this is a nested call
            return function(*args, **kwargs)
        until = time.perf_counter() + _TURN_SECONDS

        def on_call(*_: Any) -> None:
            nonlocal until
            if stepping and time.perf_counter() > until:
                time.sleep(_TURN_SECONDS * _PAUSES_PER_TURN * len(_working))
                until = time.perf_counter() + _TURN_SECONDS

        _working.add(on_call)
        sys.settrace(on_call)
        try:
            return function(*args, **kwargs)
        finally:
            sys.settrace(None)
            _working.discard(on_call)

    return in_turns
