"""Every limit on an input or a cache. Past one, an error names it; nothing is truncated."""

from __future__ import annotations

from dataclasses import astuple, dataclass, fields
from typing import Any

from .errors import GrammarError
from .pickling import public

MIB = 1 << 20


@public
@dataclass(frozen=True)
class Limits:
    """Pass one as `limits=` to a front end (inputs), `Vocabulary` (states, caches) or `limit_caches`."""

    max_source_bytes: int = 4 * MIB
    """Size of a schema, regex or grammar. Four times the largest real schema that we know."""
    max_depth: int = 128
    """Nesting in the source. Real schemas stay under 60."""
    max_repeat: int = 100_000_000
    """A count in a repeat, a length or a number of items. Counts are never unrolled."""
    max_choices: int = 100_000
    """Values in one enum or choice."""
    max_marker_chars: int = 1024
    """Length of a string that ends free text or is kept out of it. Real ones are under 40."""
    max_branches: int = 512
    """Alternatives that combining subschemas may leave for one value."""
    max_work: int = 250_000
    """Steps of lowering one constraint: subschemas combined, rules expanded, nodes made."""
    max_states: int = 50_000
    """Automaton states that one question (can this text still be completed?) may visit."""
    max_cache_bytes: int = 192 * MIB
    """Automata and token sets that a vocabulary shares between its grammars."""
    max_grammar_cache_bytes: int = 48 * MIB
    """Compiled grammars and their masks that a vocabulary keeps for reuse."""
    max_process_cache_bytes: int = 160 * MIB
    """All that is cached for no vocabulary: patterns, schemas, types, and the automata that match text."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"Limits.{field.name} must be a whole number from 0, not {value!r}")

    def exceeded(self, name: str, what: str, *, pointer: str | None = None) -> GrammarError:
        """The error for going past the limit called `name`."""
        return GrammarError(
            f"{what} exceeds the limit {name}={getattr(self, name):,}",
            fix=f"simplify the constraint, or pass limits=Limits({name}=...) with a higher value",
            pointer=pointer,
            limit=name,
        )

    def __hash__(self) -> int:
        return hash(self.max_work)  # it is part of every cache's key, and few differ in anything else

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)

    def __setstate__(self, values: list[int]) -> None:
        """Version 0.1.0 pickled the values of the fields that it had."""
        vars(self).update(vars(type(self)(*values)))


DEFAULT_LIMITS = Limits()
