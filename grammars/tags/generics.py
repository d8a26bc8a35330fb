"""What the type variables of a class and of its bases stand for. Pydantic follows only a class's own."""

from __future__ import annotations

import inspect
import types
import typing
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from typing_extensions import TypeAliasType, is_typeddict

Bindings: TypeAlias = dict[Any, Any]

_ALIASES = (TypeAliasType, getattr(typing, "TypeAliasType", TypeAliasType))
_ROOTS = (typing.Generic, typing.Protocol)


def unwrapped(tp: Any) -> Any:
    """The type inside `Annotated`, `NewType` and `type Name = ...`."""
    seen: list[Any] = []
    while tp not in seen:
        seen.append(tp)
        if get_origin(tp) is Annotated:
            tp = tp.__origin__
        elif isinstance(tp, _ALIASES):
            tp = tp.__value__
        else:
            tp = getattr(tp, "__supertype__", tp)
    return tp


def class_of(tp: Any) -> Any:
    """`Box` for `Box[int]`, also inside `Annotated`. Anything else is itself."""
    return get_origin(unwrapped(tp)) or unwrapped(tp)


def lineage(tp: Any) -> dict[type, Bindings]:
    """A class, such as `Box[int]`, and then its bases."""
    found: dict[type, Bindings] = {}
    pending = [tp]
    for each in pending:
        model = getattr(each, "__pydantic_generic_metadata__", {})
        cls = get_origin(each) or model.get("origin") or each
        if isinstance(cls, type) and not found.get(cls):
            arguments = get_args(each) or model.get("args", ())
            found[cls] = dict(zip(vars(cls).get("__parameters__", ()), arguments, strict=False))
            bases = vars(cls).get("__orig_bases__", cls.__bases__)
            pending += [substituted(base, found[cls]) for base in bases if get_origin(base) not in _ROOTS]
    return found


def bindings_of(tp: Any, member: str) -> Bindings:
    """Those of the class that declares a field or a method of `tp`."""
    found, cls = lineage(tp), class_of(tp)
    if not any(found.values()):
        return {}
    if is_typeddict(cls):  # it has a copy of each base's annotations
        hint = cls.__annotations__[member]
        owners = [base for base in reversed(found) if inspect.get_annotations(base).get(member) == hint]
    else:
        owners = [base for base in cls.__mro__ if member in inspect.get_annotations(base)]
        owners += [base for base in cls.__mro__ if member in vars(base)]
    return found.get(owners[0], {}) if owners else {}


def substituted(hint: Any, bindings: Bindings) -> Any:
    if not bindings:
        return hint
    if isinstance(hint, TypeVar):
        return bindings.get(hint, hint)
    if get_origin(hint) is None:  # Pydantic's `Page[T]` is a class
        free = getattr(hint, "__pydantic_generic_metadata__", {}).get("parameters")
        return hint[tuple(bindings.get(each, each) for each in free)] if free else hint
    old = getattr(hint, "__args__", ())
    new = tuple(substituted(argument, bindings) for argument in old)
    if all(before is after for before, after in zip(old, new, strict=True)):
        return hint
    if isinstance(hint, types.UnionType):
        return typing.Union[new]  # noqa: UP007
    return hint.copy_with(new) if hasattr(hint, "copy_with") else get_origin(hint)[new]
