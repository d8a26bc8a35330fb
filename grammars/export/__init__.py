"""A grammar as GBNF, for engines that have no hook for a mask.

Every text of an export is a text of the grammar. What GBNF cannot say is left out and listed, or refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from .. import ir
from ..errors import GrammarError, Relaxation
from .dialects import remove_counts, spell_in_bytes
from .lowering import Lowering
from .recursion import left_depth, remove_loops
from .rules import Builder, TooLargeError, prune, simplify
from .writing import Writer

__all__ = ["Dialect", "Gbnf", "write_gbnf"]

Dialect: TypeAlias = Literal["llama.cpp", "colibri"]
_Locate: TypeAlias = Callable[[GrammarError, list[ir.Expr]], GrammarError]


class Gbnf(str):
    """The text of a GBNF file."""

    narrowed: tuple[str, ...] = ()
    """The valid texts that it leaves out, each kind with its place. Its first comments say the same."""


class _Attempt(NamedTuple):
    max_size: int
    """Rules before they are simplified."""
    max_states: int
    """For one terminal."""
    keeps_others: bool
    """Whether an object that names its keys may have others, which takes a rule for each letter named."""


class _Engine(NamedTuple):
    attempts: tuple[_Attempt, ...]
    max_count: int
    is_bytes: bool
    max_rules: int | None


_ONE_SPELLING = "# Keys, and strings with a pattern or a format, escape only what JSON must escape.\n"
_MAX_LEFT_DEPTH = 250  # llama.cpp refuses a chain of more than 256 rules
_ENGINES = {
    # llama.cpp takes a maximum above 2,000 for none at all, without a word.
    "llama.cpp": _Engine(
        (_Attempt(30_000, 3_000, True), _Attempt(60_000, 3_000, False), _Attempt(100_000, 500, False)),
        max_count=1_000,
        is_bytes=False,
        max_rules=None,
    ),
    "colibri": _Engine(
        (_Attempt(10_000, 500, True), _Attempt(10_000, 500, False), _Attempt(10_000, 150, False)),
        max_count=1,
        is_bytes=True,
        max_rules=1_024,
    ),
}


def write_gbnf(
    root: ir.Expr,
    dialect: Dialect,
    vocabulary: ir.TokenNames | None,
    locate: _Locate,
    relaxed: Sequence[Relaxation],
) -> Gbnf:
    if dialect not in _ENGINES:
        raise ValueError(f"dialect must be 'llama.cpp' or 'colibri', not {dialect!r}")
    for attempt in _ENGINES[dialect].attempts:
        try:
            rules, narrowed = _try(root, _ENGINES[dialect], attempt, vocabulary, locate)
        except (TooLargeError, RecursionError):
            continue
        notes = [
            *(f"Not enforced, by strict=False: {it}" for it in relaxed),
            *(f"Narrowed {it}" for it in narrowed),
        ]
        gbnf = Gbnf("".join(f"# {note.encode('unicode_escape').decode()}\n" for note in notes) + rules)
        gbnf.narrowed = narrowed
        return gbnf
    raise GrammarError(
        f"this grammar takes more rules than an export for {dialect} can have", fix="simplify it"
    )


def _try(
    root: ir.Expr, engine: _Engine, attempt: _Attempt, vocabulary: ir.TokenNames | None, locate: _Locate
) -> tuple[str, tuple[str, ...]]:
    builder = Builder(attempt.max_size)
    lowering = Lowering(builder, vocabulary, attempt.max_states, attempt.keeps_others)
    try:
        start = lowering.lower(root)
    except GrammarError as error:
        raise (error if error.pointer else locate(error, lowering.path(lowering.current))) from None
    losses = [locate(GrammarError(loss), lowering.path(node)) for loss, node in lowering.losses]
    if not prune(start):
        fatal = [it for it, (_, node) in zip(losses, lowering.losses, strict=True) if lowering.is_fatal(node)]
        loss = [*fatal, *losses, GrammarError("it has none")][0]
        loss.cause, loss.fix = f"no valid text is left in GBNF: {loss.cause}", "loosen that constraint"
        raise loss
    remove_loops(start, builder)
    remove_counts(start, builder, engine.max_count)
    if engine.is_bytes:
        spell_in_bytes(start, Builder(attempt.max_size))
    simplify(start)
    writer = Writer(start, engine.is_bytes)
    text = writer.write()
    if writer.num_rules > (engine.max_rules or writer.num_rules) or left_depth(start) > _MAX_LEFT_DEPTH:
        raise TooLargeError
    return _ONE_SPELLING * lowering.terminals.drops_escapes + text, tuple(dict.fromkeys(map(_placed, losses)))


def _placed(loss: GrammarError) -> str:
    place = loss.pointer or (f"line {loss.line}" if loss.line else "the root")
    return f"at {place}: {loss.cause}"
