"""Lowering a schema whose quoted values are narrowed to what a source has.

`x-quoted` only marks shapes while subschemas are combined, and the shapes are narrowed afterwards. So `oneOf`
and `not` mean what they mean to any validator, and whatever is quoted is also valid.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, cast

from ... import ir
from ...errors import GrammarError, UnsatisfiableError
from ...grammar import Use
from ...ir import rx
from ...regex import parse_pattern
from ..algebra import Algebra
from ..clash import is_satisfiable
from ..context import Context
from ..layout import spell_scalars, string_terminal
from ..lower import Lowering
from ..numbers import NumberShape
from ..resolver import NEVER, Subschema, Term
from ..shapes import EVERYTHING, NULL, Arrays, Language, Numbers, Objects, Strings, Values
from .source import Source

_MARK = Language(rx.ANYTHING)
_MARKED = EVERYTHING.with_scalars((Numbers(NumberShape(is_quoted=True)),), (Strings((_MARK,)),))
# A shape is of one of these kinds if all its strings are.
_KINDS = {
    "date": r"^\d{4}-\d\d-\d\d$",
    "moment": r"^\d{4}-\d\d-\d\d[Tt ]",
    "time": r"^(?:\d\d:\d\d:\d\d|-?P[\dT])",
    "number": r"^-?\d+(?:\.\d+)?$",
}


class _Marking(Algebra):
    def of(self, schema: Subschema, tracking: bool = False, given: tuple[str, ...] = ()) -> Values:
        is_known = schema.values is not None and not (tracking or given)
        values = super().of(schema, tracking, given)
        if is_known or schema.negated or "x-quoted" not in schema.keywords or schema.raw["x-quoted"] is False:
            return values
        if schema.raw["x-quoted"] == "all" and schema is self.resolver.root:
            return values
        if schema.raw["x-quoted"] is not True:
            raise schema.malformed("x-quoted", 'true or false, or "all" at the root')
        if (values.arrays or values.objects) and not (values.numbers or values.strings):
            raise GrammarError(
                "only strings, numbers and dates can be quoted",
                pointer=schema.pointer("x-quoted"),
                fix="quote the items or the fields, as in list[Quoted[str]], or pass quoted=True",
            )
        self.context.has_quotes, values = True, self.meet(values, _MARKED)
        if not (tracking or given):
            schema.values = values
        return values


class Marked(Lowering):
    """Lowers quoted values as if they were free, and finds out whether there are any."""

    def __init__(
        self, schema: Any, registry: Mapping[str, Any] | None, dynamic: bool, context: Context
    ) -> None:
        super().__init__(schema, registry, dynamic, context)
        self.algebra = self.marking = _Marking(self.algebra.resolver, context)


class Narrowed(Marked):
    is_narrowed = True

    def __init__(self, source: Source, quotes_all: bool, use: Use, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._narrowing = _Narrowing(self.marking, source, quotes_all, use)
        self.algebra = cast(Algebra, self._narrowing)
        if quotes_all:
            self.forget_any_value()

    def finished(self, term: Term) -> ir.Expr:
        root = super().finished(term)
        if term is self.root and (lack := self._narrowing.lack(self.marking.values(term))):
            raise lack
        return root


class _Narrowing:
    """The algebra as lowering sees it: the values that it hands out are narrowed."""

    def __init__(self, algebra: Algebra, source: Source, quotes_all: bool, use: Use) -> None:
        self._algebra, self._source, self._quotes_all, self._use = algebra, source, quotes_all, use
        self._narrowed: dict[Values, Values] = {}
        self._scalars: dict[Values, tuple[Values, float, str]] = {}
        self._places: dict[Values, float] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._algebra, name)

    def of(self, schema: Subschema) -> Values:
        return self.values((schema,))

    def values(self, term: Term) -> Values:
        values = self._algebra.values(term)
        if values not in self._narrowed:
            self._narrowed[values] = self._narrow(values)
        return self._narrowed[values]

    def lack(self, values: Values) -> UnsatisfiableError | None:
        """For a value that the answer cannot do without."""
        if self._use == "piece" or self._num_places(values):
            return None
        pointer, seen = "", {values}
        while lacking := [
            it for it in self._parts(values) if not self._num_places(it[1]) and it[1] not in seen
        ]:
            step, values = lacking[0]
            pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
            seen.add(values)
        return UnsatisfiableError(
            f"the source has no {self._scalars_of(values)[2]} for {pointer or 'the answer'}, "
            "which is quoted and required",
            pointer=pointer,
            fix="let the value be None where a source may lack it",
        )

    def _narrow(self, values: Values) -> Values:
        scalars, objects = self._scalars_of(values)[0], values.objects
        if self._use == "piece":
            has_rest = scalars or values.arrays
            whole = [shape for shape in objects if self._num_places(Values(objects=(shape,)))]
            objects = tuple(map(self._without_lacking, whole if whole or has_rest else objects))
            if values and not has_rest and not objects:
                return Values(NULL)
        arrays = tuple(map(self._finite, values.arrays))
        return Values(
            scalars.constants, scalars.numbers, scalars.strings, arrays, objects, scalars.lowered_scalars
        )

    def _without_lacking(self, shape: Objects) -> Objects:
        optional = [name for name in shape.fields if name not in shape.required]
        lacking = [name for name in optional if not self._num_places(self._algebra.values(shape.value(name)))]
        return shape._replace(fields={**shape.fields, **dict.fromkeys(lacking, NEVER)})

    def _finite(self, shape: Arrays) -> Arrays:
        """A list has no more items than the source has places for them."""
        items = self._algebra.values(shape.rest)
        if (num_places := self._num_places(items)) == math.inf or shape.rest is NEVER:
            return shape
        high = len(shape.prefix) + int(num_places)
        low = min(shape.low, high) if self._use == "piece" else shape.low
        shape = shape._replace(low=low, high=max(low, high if shape.high is None else min(high, shape.high)))
        are_strings = not (items.numbers or items.arrays or items.objects or shape.prefix or shape.contains)
        if self._use == "mask" and are_strings and shape.rest:
            return shape._replace(unique=shape.unique or shape.rest[0])
        return shape

    def _num_places(self, values: Values) -> float:
        """How many such values the source has room for: infinite if they need not quote anything."""
        if values not in self._places:
            self._places[values] = math.inf  # what recursion sees
            total = self._scalars_of(values)[1]
            for shape in _containers(values):
                counts = [self._num_places(part) for _, part in self._needed(shape)]
                total += max([it for it in counts if it < math.inf], default=math.inf) if all(counts) else 0
            self._places[values] = total if values else math.inf
        return self._places[values]

    def _parts(self, values: Values) -> list[tuple[str | int, Values]]:
        return [part for shape in _containers(values) for part in self._needed(shape)]

    def _needed(self, shape: Arrays | Objects) -> Iterator[tuple[str | int, Values]]:
        if isinstance(shape, Objects):
            return ((name, self._algebra.values(shape.value(name))) for name in shape.required)
        indices = range(min(shape.low, len(shape.prefix) + 1))
        return ((index, self._algebra.values(shape.item(index))) for index in indices)

    def _scalars_of(self, values: Values) -> tuple[Values, float, str]:
        """The scalars that are left, their number of places, and what they are called."""
        if values in self._scalars:
            return self._scalars[values]
        numbers = [self._numbers(each) for each in values.numbers]
        strings = [self._strings(each) for each in values.strings]
        left = Values(
            values.constants,
            tuple(shape for shape, count, _ in numbers if count),
            tuple(shape for shape, count, _ in strings if count),
        )
        # The source's own spelling, such as 12.50, is the one that a model reaches for.
        spellings = [
            f"{value:f}".encode()
            for shape, only in left.numbers
            if not shape.plain and (shape.is_quoted or self._quotes_all)
            for value in only or ()
            if isinstance(value, Decimal) and value in self._source.numbers
            if "." in f"{value:f}" and Decimal(repr(float(value))) == value
        ]
        if spellings:
            left.lowered_scalars = ir.choice(spell_scalars(left), ir.Words(tuple(spellings)))
        count = math.inf if values.constants else sum(each[1] for each in (*numbers, *strings))
        kinds = " or ".join(dict.fromkeys(each[2] for each in (*numbers, *strings))) or "value"
        self._scalars[values] = left, count, kinds
        return self._scalars[values]

    def _numbers(self, numbers: Numbers) -> tuple[Numbers, float, str]:
        shape = numbers.shape
        if numbers.only is not None or not (shape.is_quoted or self._quotes_all):
            return numbers, math.inf, "number"
        mentions = self._source.numbers
        only = tuple(value for value in mentions if shape.contains(value))
        kind = "number that fits" if mentions else "number"
        return Numbers(shape, only), sum(len(mentions[value]) for value in only), kind

    def _strings(self, shape: Strings) -> tuple[Strings, float, str]:
        is_marked = _MARK in shape.languages
        if shape.only is not None or not (is_marked or self._quotes_all):
            return shape, math.inf, "text"
        shape = shape._replace(languages=tuple(each for each in shape.languages if each is not _MARK))
        kind = self._kind(shape)
        if kind == "time" and not is_marked:
            return shape, math.inf, kind
        if kind == "moment":
            days = Language(rx.concat(rx.words(self._source.dates), rx.ANYTHING))
            count = sum(map(len, self._source.dates.values()))
            return *self._if_any(shape._replace(languages=(*shape.languages, days)), count), "date"
        if kind in ("date", "number"):
            mentions = self._source.dates if kind == "date" else self._source.numbers
            texts = {value if kind == "date" else f"{value:f}": it for value, it in mentions.items()}
            only = tuple(filter(shape.has, texts))
            return Strings(only=only), sum(len(texts[it]) for it in only), kind + " that fits" * bool(texts)
        narrowed = shape._replace(languages=(*shape.languages, self._spans))
        if shape == Strings():
            return narrowed, self._source.num_beginnings, "text"
        return *self._if_any(narrowed, self._source.num_beginnings), "text that fits"

    @cached_property
    def _spans(self) -> Language:
        return Language(self._source.spans, has_plain_ascii=True)

    def _if_any(self, shape: Strings, count: int) -> tuple[Strings, float]:
        return shape, count if is_satisfiable(string_terminal(shape, ir.Spelling.JSON)) else 0

    def _kind(self, shape: Strings) -> str | None:
        if not shape.languages:
            return None
        regex, is_empty = shape.regex(with_lengths=False), self._algebra.context.is_empty
        for kind, pattern in _KINDS.items():
            if is_empty(rx.intersection(regex, rx.Complement(_pattern(pattern))), shape.low, shape.high):
                # Digits alone, such as a postcode, are text.
                is_text = kind == "number" and is_empty(rx.intersection(regex, _pattern(r"[-.]")))
                return None if is_text else kind
        return None


def _containers(values: Values) -> list[Arrays | Objects]:
    return [*values.objects, *values.arrays]


_pattern = cache(parse_pattern)
