"""Walks over graphs of any depth, off Python's own stack."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[Any, Any, T]


def postorder(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything that `roots` reach, once each, and after its children unless on a cycle with them."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in roots]
    while stack:
        item, finished = stack.pop()
        if finished:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(child, False) for child in children(item)]
    return order


def trampoline(steps: Steps[T]) -> T:
    """Run a recursive generator, which yields a call to get its result."""
    stack: list[Steps[Any]] = [steps]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result  # type: ignore[no-any-return]
