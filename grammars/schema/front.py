"""Lowering a whole schema, or saying where it goes wrong.

The first attempt merges twins (see `twins`), and so could report one twin's fault at another's place. If it
has anything to report, a second attempt without merging finds the places, with what is left of `max_work`.
"""

from __future__ import annotations

from collections.abc import Callable

from .. import ir
from ..errors import GrammarError
from .clash import find_clash, is_satisfiable
from .context import Context, Options
from .lower import Lowering

Begin = Callable[[Context], Lowering]


def lower_whole(begin: Begin, options: Options) -> tuple[ir.Expr, Context]:
    """The texts of the root's values. The context says what was spent and given up."""
    quick = Context(options, merges_twins=True)
    try:
        root = _attempt(begin, quick)
    except GrammarError:
        if quick.has_merged_twins:
            _again(begin, options, quick)
        raise
    if quick.relaxed and quick.has_merged_twins and (exact := _again(begin, options, quick)):
        return exact
    return root, quick


def _again(begin: Begin, options: Options, first: Context) -> tuple[ir.Expr, Context] | None:
    context = Context(options)
    context.work = first.work
    try:
        return _attempt(begin, context), context
    except GrammarError as error:
        if context.work > options.limits.max_work:
            return None
        raise error from None


def _attempt(begin: Begin, context: Context) -> ir.Expr:
    lowering = begin(context)
    try:
        root = lowering.finished(lowering.root)
        if not is_satisfiable(root):
            raise find_clash(lowering)
        return root
    finally:
        lowering.algebra.release()
