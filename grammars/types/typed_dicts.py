"""Before Python 3.12, Pydantic refuses `typing.TypedDict`. Its values are plain dicts, so a copy will do."""

from __future__ import annotations

import sys
import types
import typing
from typing import Any

import typing_extensions


def with_portable_typed_dicts(tp: Any) -> Any:
    """`tp` with each `typing.TypedDict` in it, or in its type arguments, replaced by such a copy."""
    return tp if sys.version_info >= (3, 12) else _replace(tp, {})


def _replace(tp: Any, copies: dict[type, Any]) -> Any:
    if typing.is_typeddict(tp):
        if tp not in copies:
            portable = copies[tp] = types.new_class(tp.__name__, (typing_extensions.TypedDict,))
            for name in ("__doc__", "__module__", "__required_keys__", "__pydantic_config__"):
                if hasattr(tp, name):
                    setattr(portable, name, getattr(tp, name))
            hints = typing_extensions.get_type_hints(tp, localns={tp.__name__: tp}, include_extras=True)
            portable.__annotations__ = {name: _replace(hint, copies) for name, hint in hints.items()}
        return copies[tp]
    old = getattr(tp, "__args__", ()) if typing.get_origin(tp) else ()
    new = tuple(_replace(argument, copies) for argument in old)
    if all(before is after for before, after in zip(old, new, strict=True)):
        return tp
    if isinstance(tp, types.UnionType):
        return typing.Union[new]  # noqa: UP007
    return tp.copy_with(new) if hasattr(tp, "copy_with") else typing.get_origin(tp)[new]
