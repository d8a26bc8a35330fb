"""A Python type's schema, less any class's `json_schema_extra` that cannot hold.

Pydantic never checks those keywords, so a class may have faulty ones, and is sound without them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..cache import Cache
from ..errors import GrammarError
from ..limits import DEFAULT_LIMITS
from .context import Options
from .document import Document, snapshot
from .grammar import warn
from .quotes.narrowing import Marked

if TYPE_CHECKING:
    from ..types import TypeReading

_faults: Cache[bytes, str] = Cache()


def enforceable_type(
    tp: Any, extra_keys: bool | None = None, unconstrained: tuple[type, ...] = ()
) -> TypeReading:
    from ..types import read_type

    reading = read_type(tp, extra_keys, unconstrained)
    definitions = {"$defs": reading.schema.get("$defs", {})}
    for cls, schema in reading.constrained.items():
        if cause := _fault(snapshot(schema | definitions, DEFAULT_LIMITS)):
            warn(f"the json_schema_extra of {cls.__name__} is not enforced: {cause}")
            return enforceable_type(tp, extra_keys, (*unconstrained, cls))
    return reading


def _fault(data: bytes) -> str:
    """Why a schema cannot be lowered, or "" if it can."""
    if (known := _faults.get(data)) is not None:
        return known
    cause = ""
    try:
        Document(data, None, Options(plain_integers=True)).lower(lowering=Marked)
    except GrammarError as error:
        cause = error.cause
    return _faults.put(data, cause, 512 + len(data) + len(cause))
