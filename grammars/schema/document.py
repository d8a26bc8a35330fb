"""A whole schema, taken down as bytes: a cache key, and a copy that nobody can change."""

from __future__ import annotations

import enum
import marshal
import pickle
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..errors import GrammarError
from ..limits import Limits
from .clash import find_clash, is_satisfiable
from .context import Context, Options
from .lower import Lowering
from .outline import Outline
from .quotes.narrowing import Marked

_PICKLED = b"P"  # no marshalled schema begins so


class Document(NamedTuple):
    data: bytes
    registry: bytes | None
    options: Options

    def schema(self) -> Any:
        return restore(self.data)

    def others(self) -> Any:
        return restore(self.registry) if self.registry else None

    def outline(self) -> Outline:
        return Outline(self.schema(), self.others(), self.options)

    @property
    def may_quote(self) -> bool:
        return b"x-quoted" in self.data or b"x-quoted" in (self.registry or b"")

    def lower(
        self, given: Any = None, lowering: Callable[..., Lowering] | None = None
    ) -> tuple[ir.Expr, Context]:
        """The texts of the schema's values, and what was spent and given up. `given` spares making a copy.

        The first attempt merges equal subschemas, and so could report one's fault at another's pointer. If it
        has anything to report, a second attempt without merging has the last word.
        """
        if lowering is None and self.may_quote and self.lower(lowering=Marked)[1].has_quotes:
            raise GrammarError(
                "a value is quoted, but a tool or a tag has no text to quote from",
                fix="use the plain type here",
            )
        lowering = lowering or Lowering
        schema = self.schema() if given is None or self.data.startswith(_PICKLED) else given
        context = Context(self.options, merges_duplicates=True)
        try:
            root = self._attempt(schema, context, lowering)
            if not (context.relaxed and context.has_merged):
                return root, context
        except GrammarError:
            if not context.has_merged or context.work > context.limits.max_work:
                raise
        context = Context(self.options)
        return self._attempt(schema, context, lowering), context

    def _attempt(self, schema: Any, context: Context, make: Callable[..., Lowering]) -> ir.Expr:
        text = self.data + (self.registry or b"")
        dynamic = b"Ref" in text and (b"$dynamicRef" in text or b"$recursiveRef" in text)
        lowering = make(schema, self.others(), dynamic, context)
        try:
            root = lowering.finished(lowering.root)
            if not lowering.is_narrowed and not is_satisfiable(root):
                raise find_clash(lowering)
            return root
        finally:
            lowering.algebra.release()


def snapshot(schema: Any, limits: Limits) -> bytes:
    try:
        data = marshal.dumps(schema)  # five times as fast as json.dumps
    except ValueError:
        data = _PICKLED + pickle.dumps(_plain(schema, 4 * limits.max_depth, limits, {}))
    if len(data) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the schema's size")
    return data


def restore(data: bytes) -> Any:
    return pickle.loads(data[1:]) if data.startswith(_PICKLED) else marshal.loads(data)


def in_plain_types(schema: Any, limits: Limits) -> Any:
    """The schema with lists for its tuples and built-in scalars for NumPy's, or None if it has none."""
    stack, seen = [schema], set()
    while stack:
        value = stack.pop()
        if isinstance(value, tuple | np.generic):
            return _plain(schema, 4 * limits.max_depth, limits, {})
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            stack += value.values() if isinstance(value, dict) else value
    return None


def _plain(value: Any, depth: int, limits: Limits, known: dict[int, Any]) -> Any:
    """The same value in built-in types. Anything foreign becomes an Ellipsis, which no keyword accepts."""
    if depth == 0:
        raise limits.exceeded("max_depth", "the schema's nesting")
    if id(value) in known:
        return known[id(value)]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, enum.Enum):
        return _plain(value.value, depth - 1, limits, known)
    if isinstance(value, Mapping):
        members = known[id(value)] = {}
        for key, item in value.items():
            members[_plain(key, 2, limits, {}) if isinstance(key, str) else key] = _plain(
                item, depth - 1, limits, known
            )
        return members
    if isinstance(value, list | tuple):
        items = known[id(value)] = []
        for item in value:
            items.append(_plain(item, depth - 1, limits, known))
        return items
    if value is None or isinstance(value, bool | Decimal):
        return value
    return next((kind(value) for kind in (str, int, float) if isinstance(value, kind)), ...)
