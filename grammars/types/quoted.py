"""`Quoted[T]`: a `T` whose value comes from the source text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar


@dataclass(frozen=True)
class FromTheSource:
    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        """So that the schema which Pydantic prints says it too, to a server that has our plugin."""
        return {**handler(core), "x-quoted": True}


_T = TypeVar("_T")
Quoted: TypeAlias = Annotated[_T, FromTheSource()]
"""A string, a number or a date that the source has. To a type checker and at run time it is a plain `T`."""
