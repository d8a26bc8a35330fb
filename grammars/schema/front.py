"""Lowering a whole schema, or saying where it goes wrong.

The first attempt merges twins (see `twins`), and so could report one twin's fault at another's place. If it
has anything to report, a second attempt without merging has the last word.
"""

from __future__ import annotations

from collections.abc import Callable

from .. import ir
from ..errors import GrammarError
from .clash import find_clash, is_satisfiable
from .context import Context, Options
from .lower import Lowering


def lower_whole(begin: Callable[[Context], Lowering], options: Options) -> tuple[ir.Expr, Context]:
    """The texts of the root's values. The context says what was spent and given up."""
    context = Context(options, merges_twins=True)
    try:
        root = _attempt(begin(context))
        if not (context.relaxed and context.has_merged_twins):
            return root, context
    except GrammarError:
        if not context.has_merged_twins or context.work > options.limits.max_work:
            raise
    context = Context(options)
    return _attempt(begin(context)), context


def _attempt(lowering: Lowering) -> ir.Expr:
    try:
        root = lowering.finished(lowering.root)
        if not is_satisfiable(root):
            raise find_clash(lowering)
        return root
    finally:
        lowering.algebra.release()
