"""A tool, whatever it was given as."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..grammar import Grammar


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    text: str
    """Its docstring or description, as it was written."""
    parameters: Any
    """A schema, a Python type or a `CustomInput`."""
    function: Callable[..., Any] | None = None
    description: str = ""
    """`text`, less what `notes` says."""
    notes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By argument, the `description` and `default` that its type does not know of."""


@dataclass(frozen=True, slots=True)
class CustomInput:
    """The one argument of a custom tool: a text of a grammar."""

    grammar: Grammar
    schema: dict[str, Any]
    """What the model is told. It is looser than the grammar."""
