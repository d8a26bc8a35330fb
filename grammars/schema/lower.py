"""From normal form to the IR. Each set of values is lowered once, and a recursive one becomes a rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import ir
from ..errors import GrammarError, TooManyStatesError
from .algebra import Algebra
from .arrays import lower_array
from .context import Context
from .layout import LAYOUTS, spell_scalars
from .objects import lower_object
from .resolver import NEVER, Resolver, Subschema, Term, both, term_of
from .sets import TooManyBranches, Unfinished
from .shapes import EVERYTHING, Values
from .unique import UniqueArrays

_WORK_OF_A_RANGE = 200
_MAX_NESTED_CALLS = 24  # deeper values wait in a queue, so long chains of references need no deep stack


class Lowering:
    is_narrowed = False  # then the schema itself is known to be satisfiable

    def __init__(
        self, schema: Any, registry: Mapping[str, Any] | None, dynamic: bool, context: Context
    ) -> None:
        self.context = context
        self.layout = context.options.layout or LAYOUTS[context.options.whitespace]
        self.algebra = Algebra(Resolver(schema, registry, dynamic, context), context)
        self.unique_arrays = UniqueArrays(self.layout, context)
        self.root = term_of(self.algebra.resolver.root)
        self._lowered: dict[Values, ir.Expr | None] = {}
        if not context.closes_objects:
            self._lowered[EVERYTHING] = self.layout.any_value
        self._waiting: list[tuple[ir.Rule, Values]] = []
        self._num_calls = 0

    def forget_any_value(self) -> None:
        """So that it is lowered like other values, and not taken ready-made."""
        self._lowered.pop(EVERYTHING, None)

    def finished(self, term: Term) -> ir.Expr:
        """The texts of a term's values, with every rule filled in."""
        try:
            expr = self.lower(term)
            while self._waiting:
                rule, values = self._waiting.pop()
                rule.body = self._build(values)
            self.unique_arrays.finish()
        except Unfinished as loop:
            raise GrammarError(
                "the schema refers to itself without going into a property or an item",
                pointer=loop.schema.pointer(),
                fix="break the loop of references",
            ) from None
        except RecursionError:
            raise self.context.limits.exceeded("max_depth", "the schema's nesting") from None
        return expr

    def lower(self, term: Term) -> ir.Expr:
        try:
            values = self.algebra.of(term[0]) if len(term) == 1 else self.algebra.values(term)
            if values.numbers and values.numbers is not EVERYTHING.numbers:
                for shape, only in values.numbers:
                    self.context.spend_once(only or shape, len(only) if only else _WORK_OF_A_RANGE)
            if values.objects or values.arrays:
                expr = self._containers(values, term)
            else:
                expr = values.lowered_scalars or self._scalars(values, term)
        except TooManyStatesError as error:  # in telling whether a listed string or key matches a pattern
            raise error.under(term[0].pointer()) if term and error.pointer is None else error from None
        self.context.sources.setdefault(expr, term)
        return expr

    def _containers(self, values: Values, term: Term) -> ir.Expr:
        lowered = self._lowered
        if values in lowered:
            if (expr := lowered[values]) is None:  # it contains itself
                expr = lowered[values] = ir.Rule("recursion")
            return expr
        if self._num_calls >= _MAX_NESTED_CALLS:
            rule = lowered[values] = ir.Rule("nested")
            self._waiting.append((rule, values))
            return rule
        lowered[values] = None
        self._scalars(values, term)
        body = self._build(values)
        if isinstance(recursion := lowered[values], ir.Rule):
            recursion.body = body
            return recursion
        lowered[values] = body
        return body

    def _scalars(self, values: Values, term: Term) -> ir.Expr:
        try:
            return spell_scalars(values)
        except GrammarError as error:  # only a multipleOf can be too much to spell
            culprit = next((schema for schema in term if "multipleOf" in schema.keywords), None)
            pointer = culprit.pointer("multipleOf") if culprit else term[0].pointer()
            self.context.give_up(pointer, error.cause, error.fix or "remove it")
        numbers = [
            each._replace(shape=each.shape._replace(step=None, avoid=frozenset())) for each in values.numbers
        ]
        return spell_scalars(Values(values.constants, tuple(numbers), values.strings))

    def _build(self, values: Values) -> ir.Expr:
        self._num_calls += 1
        scalars = values.lowered_scalars or self._scalars(values, self.root)
        arms = [] if scalars is ir.NOTHING else [scalars]
        for shape in values.arrays + values.objects:
            self.context.spend(8)
            if shape.obstacle:
                self.context.give_up(*shape.obstacle)
        for items in values.arrays:
            try:
                arms.append(lower_array(items, self))
            except TooManyBranches as error:
                self.algebra.give_up_branches(*error.args)
                arms.append(lower_array(items._replace(contains=()), self))
        for members in values.objects:
            try:
                arms.append(lower_object(members, self))
            except TooManyBranches as error:
                self.algebra.give_up_branches(*error.args)
                arms.append(lower_object(members._replace(conditions=()), self))
        self._num_calls -= 1
        return ir.choice(*arms)

    def cells(self, term: Term, tests: list[Subschema]) -> list[tuple[Term, frozenset[Subschema]]]:
        """A term's values, split by which of `tests` they pass."""
        cells: list[tuple[Term, frozenset[Subschema]]] = [] if term is NEVER else [(term, frozenset())]
        for test in tests:
            split = []
            for cell, passed in cells:
                self.context.spend(2)
                inside, outside = both(cell, term_of(test)), both(cell, term_of(test.opposite))
                if test.opposite in cell or self.algebra.is_empty(inside):
                    split.append((cell, passed))
                elif test in cell or self.algebra.is_empty(outside):
                    split.append((cell, passed | {test}))
                else:
                    split += [(inside, passed | {test}), (outside, passed)]
            cells = split
            if len(cells) > self.context.limits.max_branches:
                raise TooManyBranches(test.pointer())
        return cells
