"""What one compilation of a schema is asked for, and what it has spent and given up so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from .. import ir
from ..errors import GrammarError, Relaxation, TooManyStatesError
from ..ir import rx
from ..ir.program import encode_regex
from ..limits import DEFAULT_LIMITS, Limits
from ..runtime import explain

KeyOrder = Literal["schema", "any"]
Whitespace = Literal["spaced", "compact", "flexible"]
_MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Options:
    key_order: KeyOrder = "schema"
    whitespace: Whitespace = "spaced"
    extra_keys: bool | None = None
    strict: bool = True
    limits: Limits = DEFAULT_LIMITS
    plain_integers: bool = False  # 1.0 is no integer, as for a Python type
    # Which objects lack unnamed keys: all under `extra_keys=False`; those that a type's schema closes itself;
    # or, in a structural tag, those that list their properties and do not ask for more.
    origin: Literal["raw", "typed", "tag"] = "raw"
    layout: Any = None  # a `Layout` with punctuation of the caller's own, in the place of `whitespace`
    is_json: bool = True  # False where arrays will be written otherwise, so that the engine cannot read them

    def __hash__(self) -> int:
        return hash(self.key_order)  # it is part of a cache's key, where the schema tells entries apart

    def __post_init__(self) -> None:
        if self.key_order not in ("schema", "any"):
            raise ValueError(f"key_order must be 'schema' or 'any', not {self.key_order!r}")
        if self.whitespace not in ("spaced", "compact", "flexible"):
            raise ValueError(f"whitespace must be 'spaced', 'compact' or 'flexible', not {self.whitespace!r}")
        if self.extra_keys is not None and not isinstance(self.extra_keys, bool):
            raise ValueError(f"extra_keys must be None, True or False, not {self.extra_keys!r}")


class Context:
    def __init__(self, options: Options, merges_duplicates: bool = False) -> None:
        self.options = options
        self.merges_duplicates, self.has_merged = merges_duplicates, False
        self.has_quotes = False
        self.limits = options.limits
        self.work = 0  # in units of about 5 µs, counted alike whatever is cached
        self._paid: set[object] = set()
        self.relaxed: dict[Relaxation, None] = {}
        self.warnings: dict[str, None] = {}
        self.closes_objects = options.extra_keys is False and options.origin == "raw"
        self.sources: dict[ir.Expr, Any] = {}  # the term that each node was first lowered from

    def first_warnings(self) -> tuple[str, ...]:
        return tuple(sorted(self.warnings)[:_MAX_WARNINGS])

    def locate(self, error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        term = next(filter(None, map(self.sources.get, path)), None)
        return error.under(term[0].pointer() if term else "")

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > self.limits.max_work:
            raise self.limits.exceeded("max_work", "combining the schema's parts")

    def spend_once(self, what: object, work: int) -> None:
        if what not in self._paid:
            self._paid.add(what)
            self.spend(work)

    def is_empty(self, regex: rx.Regex, min_chars: int = 0, max_chars: int | None = None) -> bool:
        """False also where it is too costly to tell."""
        code = encode_regex(regex)
        try:
            found, num_states = explain.search(code, min_chars, max_chars)
        except TooManyStatesError:
            found, num_states = True, self.limits.max_states
        self.spend(10 + len(code) // 32 + 2 * num_states)
        return not found

    def give_up(self, pointer: str, cause: str, fix: str, limit: str | None = None) -> None:
        """Refuse a constraint. Under `strict=False` this returns, and the caller must widen the language."""
        if self.options.strict:
            fix = f"{fix}, or pass strict=False to go without it"
            raise GrammarError(cause, pointer=pointer, fix=fix, limit=limit)
        self.relaxed[Relaxation(pointer, cause)] = None
