"""Intersection and difference of sets of values, dropping the shapes that are provably empty.

Emptiness here errs towards "not empty": it only keeps unions small, and spares needless negation.
The engine has the last word, and never enters a branch that cannot end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .. import ir
from .context import Context
from .drafts import SCALAR_KEYWORDS
from .resolver import NEVER, Subschema, Term, both, term_of
from .shapes import (
    EVERYTHING,
    FIT,
    HAS,
    NOTHING,
    Arrays,
    Formula,
    Objects,
    Strings,
    Values,
    meet_arrays,
    meet_numbers,
    meet_objects,
    meet_strings,
    merged,
)

_MAX_PROBE_DEPTH = 4
_MAX_PLAIN_PRODUCT = 8


class Unfinished(Exception):
    """A subschema's values were asked for while they were being worked out."""

    def __init__(self, schema: Subschema) -> None:
        self.schema = schema


class TooManyBranches(Exception):
    pass


class Sets(ABC):
    def __init__(self, context: Context) -> None:
        self.context = context
        self._empty: dict[frozenset[Subschema], bool] = {frozenset(NEVER): True, frozenset(): False}
        self._empty_strings: dict[Any, bool] = {}
        self._probe_depth = 0

    @abstractmethod
    def values(self, term: Term) -> Values: ...

    def meet(self, a: Values, b: Values) -> Values:
        if a is EVERYTHING or b is EVERYTHING:
            return b if a is EVERYTHING else a
        objects = self._product(a.objects, b.objects, EVERYTHING.objects, meet_objects, self._no_objects)
        self.context.spend(sum(len(shape.fields) + len(shape.conditions) for shape in objects) // 16)
        fewer, more = sorted((len(a.objects), len(b.objects)))
        if fewer > 1 and len(objects) > max(_MAX_PLAIN_PRODUCT, 1.4 * more):
            # Independent choices multiply. As a formula, one of them no longer does.
            x, y = (merged(a.objects), b.objects) if len(a.objects) < more else (a.objects, merged(b.objects))
            objects = self._product(x, y, EVERYTHING.objects, meet_objects, self._no_objects)
        return Values(
            a.constants & b.constants,
            self._product(a.numbers, b.numbers, EVERYTHING.numbers, meet_numbers, None),
            self._product(a.strings, b.strings, EVERYTHING.strings, meet_strings, self._no_strings),
            self._product(a.arrays, b.arrays, EVERYTHING.arrays, meet_arrays, self._no_arrays),
            objects,
        )

    def _product(
        self,
        a: tuple[Any, ...],
        b: tuple[Any, ...],
        everything: tuple[Any, ...],
        meet: Callable[[Any, Any], Any],
        is_empty: Callable[[Any], bool] | None,
    ) -> tuple[Any, ...]:
        if not a or not b:
            return ()
        if a is everything or b is everything or a is b:
            return b if a is everything else a
        self.context.spend(len(a) * len(b))
        shapes = [shape for x in a for y in b if (shape := meet(x, y)) is not None]
        if is_empty and len(a) * len(b) > 1:
            shapes = [shape for shape in shapes if not is_empty(shape)]
        if len(shapes) > max(self.context.limits.max_branches, len(a), len(b)):
            raise TooManyBranches
        return tuple(shapes)

    def overlap(self, a: Values, b: Values) -> Values:
        """The shapes of `a` that may share a value with `b`."""
        self.context.spend()
        shared = (
            [x for x in a.numbers if any(meet_numbers(x, y) for y in b.numbers)],
            [x for x in a.strings if any(not self._no_strings(meet_strings(x, y)) for y in b.strings)],
            [x for x in a.arrays if any(not self._no_arrays(meet_arrays(x, y)) for y in b.arrays)],
            [x for x in a.objects if any(not self._disjoint(x, y) for y in b.objects)],
        )
        if not a.constants & b.constants and not any(shared):
            return NOTHING
        return Values(a.constants & b.constants, *map(tuple, shared))  # type: ignore[arg-type]

    def subtract(self, a: Values, schema: Subschema) -> Values:
        """`a` without the subschema's values. Negates it only for the shapes that it may overlap."""
        shared = self.overlap(a, self.values(term_of(schema)))
        if not shared:
            return a
        cut = self.meet(shared, self.values(term_of(schema.opposite)))

        def rest(kind: str) -> tuple[Any, ...]:
            gone = set(map(id, getattr(shared, kind)))
            return (*[shape for shape in getattr(a, kind) if id(shape) not in gone], *getattr(cut, kind))

        return Values(
            a.constants & ~shared.constants | cut.constants,
            rest("numbers"),
            rest("strings"),
            rest("arrays"),
            rest("objects"),
        )

    def is_empty(self, term: Term) -> bool:
        key = frozenset(term)
        known = self._empty.get(key)
        if known is not None or self._probe_depth >= _MAX_PROBE_DEPTH:
            return bool(known)
        self._empty[key] = False  # what recursion sees
        self._probe_depth += 1
        try:
            values = self.values(term)
            self._empty[key] = (
                not values.constants
                and not values.numbers
                and all(map(self._no_strings, values.strings))
                and all(map(self._no_arrays, values.arrays))
                and all(map(self._no_objects, values.objects))
            )
        except Unfinished:
            pass
        finally:
            self._probe_depth -= 1
        return self._empty[key]

    def _no_strings(self, shape: Strings | None) -> bool:
        if shape is None or not shape.languages:
            return shape is None
        key = (frozenset(shape.languages), shape.without, shape.low, shape.high)
        if key not in self._empty_strings:
            regex = shape.regex(with_lengths=False, outer=True)
            self._empty_strings[key] = self.context.is_empty(regex, shape.low, shape.high)
        return self._empty_strings[key]

    def _no_arrays(self, shape: Arrays | None) -> bool:
        if shape is None:
            return True
        if any(self.is_empty(shape.item(i)) for i in range(min(shape.low, len(shape.prefix) + 1))):
            return True
        items = (*shape.prefix, shape.rest)
        needed = [term_of(wanted.schema) for wanted in shape.contains if wanted.low]
        return any(all(self.is_empty(both(item, term)) for item in items) for term in needed)

    def _no_objects(self, shape: Objects | None) -> bool:
        if shape is None or any(self.is_empty(shape.value(name)) for name in shape.required):
            return True
        return any(self._plainly(formula, shape, False) for formula in shape.conditions)

    def _disjoint(self, a: Objects, b: Objects) -> bool:
        for name in (*a.required, *b.required):
            if self.is_empty(both(a.value(name), b.value(name))):
                return True
        unconditional = not (a.conditions or b.conditions) and a.high is None and b.high is None
        return not unconditional and self._no_objects(meet_objects(a, b))

    def _plainly(self, formula: Formula, shape: Objects, truth: bool) -> bool:
        """Whether the formula is plainly true of all of the shape's objects, or plainly false."""
        operator = formula[0]
        if operator == ir.NOT:
            return self._plainly(formula[1], shape, not truth)
        self.context.spend()
        if operator == HAS:
            return formula[1] in shape.required if truth else shape.value(formula[1]) is NEVER
        if operator != FIT:
            quantifier = all if truth == (operator == ir.ALL) else any
            return quantifier(self._plainly(operand, shape, truth) for operand in formula[1:])
        _, name, schema = formula
        if not isinstance(name, str):
            only = shape.only_names()
            if only is None:
                return False
            each_fits = (ir.ALL, *[(FIT, key, schema) for key in sorted(only) if name.has(key)])
            return self._plainly(each_fits, shape, truth)
        if not truth:
            return name in shape.required and self.is_empty(both(shape.value(name), term_of(schema)))
        term = shape.value(name)
        if term is NEVER or schema in term:
            return True
        cheap = bool(term) and schema.keywords <= SCALAR_KEYWORDS
        return cheap and self.is_empty(both(term, term_of(schema.opposite)))
