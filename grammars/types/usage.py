"""Where in a type a value sits, and what its surroundings ask of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import GrammarError

Core = Mapping[str, Any]
"""A node of a pydantic-core schema."""
Schema = dict[str, Any]

LENGTHS = ("min_length", "max_length")
AS_TEXT = ("min_length", 0)
"""Among a usage's checks, this says only that something around the value looks at it as a string."""


class UnloadableError(GrammarError):
    """No JSON loads as this type. A union does without it, and so does an object if it is optional."""


@dataclass(frozen=True, slots=True)
class Usage:
    path: str
    """Such as `Order.items[].price`."""
    depth: int = 0
    config: Mapping[str, Any] = field(default_factory=dict)
    checks: tuple[tuple[str, Any], ...] = ()
    """Constraints that validators around the value apply to it: `("gt", 3)`."""
    is_key: bool = False
    """The value is spelled as an object's key, so as a string."""
    hashed: bool = False
    distinct: bool = False
    """Different texts must load as different values, since a set or dict has a least size."""

    def child(
        self, step: str, *, is_key: bool = False, hashed: bool = False, distinct: bool = False
    ) -> Usage:
        return Usage(
            self.path + step, self.depth + 1, self.config, (), is_key, hashed or self.hashed, distinct
        )

    def constraints(self, core: Core, *names: str) -> list[tuple[str, Any]]:
        """The constraints called `names`, the node's own and those around it. Any other is an error."""
        for name, value in self.checks:
            if name not in names:
                what = "a pattern or other string constraint" if (name, value) == AS_TEXT else name
                raise self.refusal(f"{what} cannot be enforced on this {core['type']} value")
        return [(name, core[name]) for name in names if core.get(name) is not None] + list(self.checks)

    def is_strict(self, core: Core) -> bool:
        return bool(core.get("strict", self.config.get("strict")))

    def refusal(
        self, cause: str, fix: str = "use a plainer type, and check the value afterwards"
    ) -> GrammarError:
        return GrammarError(f"{self.path}: {cause}", fix=fix)

    def unloadable(
        self, cause: str, fix: str = "change the type, or give the field a default"
    ) -> GrammarError:
        return UnloadableError(f"{self.path}: {cause}", fix=fix)

    def require_repeatable(self, what: str) -> None:
        """Refuse a type that has several spellings of one value, where a repeat would be unsound."""
        if self.distinct:
            raise self.refusal(
                f"equal {what} cannot be told apart, so a least size above 1 cannot be enforced",
                "use a list, or lower min_length to 1",
            )


def counts(constraints: list[tuple[str, Any]], low_keyword: str, high_keyword: str) -> Schema:
    """The tightest `min_length` and `max_length`, under JSON Schema's names for them."""
    schema: Schema = {}
    if low := max((value for name, value in constraints if name == "min_length"), default=0):
        schema[low_keyword] = low
    if highs := [value for name, value in constraints if name == "max_length"]:
        schema[high_keyword] = min(highs)
    return schema


def any_of(branches: list[Schema]) -> Schema:
    return branches[0] if len(branches) == 1 else {"anyOf": branches}


def spelled(spelling: str, pattern: str) -> Schema:
    """A string that matches all of `pattern`. `spelling` is how a prompt describes it."""
    return {"type": "string", "pattern": f"^{pattern}$", "x-spelling": spelling}
