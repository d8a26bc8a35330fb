"""One JSON object of a structural tag, with its place. Every field is checked as it is read."""

from __future__ import annotations

from typing import Any, TypeVar

from ..errors import GrammarError
from ..ir.markers import check_text
from ..limits import Limits
from ..schema import warn

T = TypeVar("T")

_REQUIRED: Any = object()
_NAMES = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "an object"}


class Spec:
    __slots__ = ("_fields", "_limits", "_read", "pointer")

    def __init__(self, fields: Any, pointer: str, limits: Limits) -> None:
        if not isinstance(fields, dict):
            raise GrammarError(
                f"expected an object, not {fields!r:.60}",
                fix='write a format such as {"type": "const_string", "value": "..."}',
                pointer=pointer,
            )
        self._fields = fields
        self._limits = limits
        self._read = {"type"}
        self.pointer = pointer

    @property
    def identity(self) -> int:
        return id(self._fields)

    def has(self, name: str) -> bool:
        return self._fields.get(name) is not None

    def error(self, name: str, cause: str, fix: str) -> GrammarError:
        return GrammarError(cause, fix=fix, pointer=f"{self.pointer}/{name}")

    def any(self, name: str, default: Any = _REQUIRED) -> Any:
        self._read.add(name)
        value = self._fields.get(name)
        if value is None and default is _REQUIRED:
            raise GrammarError(f"{name!r} is missing", fix="add it", pointer=self.pointer)
        return default if value is None else value

    def get(self, name: str, kind: type[T], default: T = _REQUIRED) -> T:
        return self.check(self.any(name, default), name, kind)

    def check(self, value: Any, name: str, kind: type[T]) -> T:
        if type(value) is not kind:
            raise self.error(name, f"expected {_NAMES[kind]}, not {value!r:.60}", f"give {_NAMES[kind]}")
        if kind is str:
            check_text(str(value), "this string", f"{self.pointer}/{name}")
        return value

    def count(self, name: str, *, required: bool = False) -> int | None:
        """None for no bound, which may be written as -1."""
        value = self.any(name, _REQUIRED if required else -1)
        value = self.check(int(value) if type(value) is float and value.is_integer() else value, name, int)
        if value < -1:
            raise self.error(name, f"{name} is {value}", "give a count from 0")
        if value >= _NO_BOUND and name != "min":
            return None
        if value > self._limits.max_repeat:
            raise self._limits.exceeded("max_repeat", name, pointer=f"{self.pointer}/{name}")
        return None if value == -1 else value

    def items(self, name: str, *, required: bool = True) -> list[tuple[Any, str]]:
        """A list's items, each with its name. A required list is not empty."""
        values = self.get(name, list) if required else self.get(name, list, [])
        if required and not values:
            raise self.error(name, f"{name} is empty", "give at least one")
        return [(value, f"{name}/{index}") for index, value in enumerate(values)]

    def marker(self, value: Any, name: str) -> str:
        """A string that free text must look out for."""
        text = self.check(value, name, str)
        if not text:
            raise self.error(name, "an empty string is found everywhere", "remove it")
        if len(text) > self._limits.max_marker_chars:
            raise self._limits.exceeded("max_marker_chars", "this string", pointer=f"{self.pointer}/{name}")
        return text

    def markers(self, name: str, *, required: bool = False) -> list[str]:
        return [self.marker(*item) for item in self.items(name, required=required)]

    def token(self, value: Any, name: str) -> str | int:
        if type(value) is int and 0 <= value < _NO_BOUND:
            return value
        if type(value) is not str or not value:
            raise self.error(name, f"{value!r:.60} is not a token", "give its name, or its id from 0")
        return self.check(value, name, str)

    def child(self, value: Any, name: str) -> Spec:
        return Spec(value, f"{self.pointer}/{name}", self._limits)

    def finish(self) -> None:
        if not self._read.issuperset(self._fields):
            for name in filter(self.has, self._fields.keys() - self._read):
                message = f"at {self.pointer or 'the root'}: {name!r:.60} means nothing here, and is ignored"
                warn(message)


_NO_BOUND = 2**31 - 1  # XGrammar's largest count, which its callers write to mean none
