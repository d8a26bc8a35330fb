"""A set of JSON values in normal form: for each JSON type, a union of shapes.

Within a type, shapes are closed under intersection. Negation is pushed down to subschemas, so a term is
always a set of signed subschemas: there are finitely many, and lowering a recursive schema ends.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .. import ir
from ..ir import rx
from ..ir.program import encode_regex
from ..runtime import explain
from .numbers import ALL_NUMBERS, Number, NumberShape
from .resolver import ANY, NEVER, Subschema, Term, both

NULL, FALSE, TRUE = 1, 2, 4


class Language:
    """A set of strings. Where it is not regular, `regex` is a subset of it and `outer` a superset."""

    __slots__ = ("__weakref__", "_code", "has_plain_ascii", "outer", "regex")

    def __init__(self, regex: rx.Regex, outer: rx.Regex | None = None, has_plain_ascii: bool = False) -> None:
        self.regex = regex
        self.has_plain_ascii = has_plain_ascii  # never escaped needlessly, so that more of it is forced
        self.outer = outer or regex
        self._code: bytes | None = None

    @property
    def code(self) -> bytes:
        if self._code is None:
            self._code = encode_regex(self.regex)
        return self._code

    def __contains__(self, text: str) -> bool:
        return explain.accepts(self.code, text)

    def complement(self) -> Language:
        return Language(rx.Complement(self.outer), rx.Complement(self.regex))


class Numbers(NamedTuple):
    shape: NumberShape = ALL_NUMBERS
    only: tuple[Number, ...] | None = None  # if finite: all of them in `shape`


class Strings(NamedTuple):
    languages: tuple[Language, ...] = ()
    low: int = 0
    high: int | None = None
    without: frozenset[str] = frozenset()
    only: tuple[str, ...] | None = None  # if finite: then the other fields say nothing

    def has(self, text: str) -> bool:
        if len(text) < self.low or (self.high is not None and len(text) > self.high) or text in self.without:
            return False
        return all(text in language for language in self.languages)

    def regex(self, *, with_lengths: bool, outer: bool = False) -> rx.Regex:
        if self.only is not None:
            return rx.words(self.only)
        parts = [language.outer if outer else language.regex for language in self.languages]
        if self.without:
            parts.append(rx.Complement(rx.words(sorted(self.without))))
        if with_lengths and (self.low or self.high is not None):
            parts.append(rx.Repeat(rx.ANY_CHAR, self.low, self.high))
        return rx.intersection(*parts)


class Obstacle(NamedTuple):
    """A constraint that cannot be enforced. It is refused only if its shape turns out to matter."""

    pointer: str
    cause: str
    fix: str


class Contains(NamedTuple):
    """From index `start` on, `low` to `high` items fit `schema`."""

    schema: Subschema
    start: int
    low: int
    high: int | None


class Arrays(NamedTuple):
    prefix: tuple[Term, ...] = ()
    rest: Term = ANY
    low: int = 0
    high: int | None = None
    contains: tuple[Contains, ...] = ()
    unique: Subschema | None = None  # the one that asks for it
    obstacle: Obstacle | None = None
    # For unevaluatedItems, and only beneath it: the first so many items, and those that fit one of these.
    num_evaluated: float = 0
    evaluated: Term = ()
    has_repeat: bool = False  # which is its obstacle

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class Keys(NamedTuple):
    """The keys that are among `names` or in one of `languages`; or, inverted, all the others."""

    names: frozenset[str] = frozenset()
    languages: tuple[Language, ...] = ()
    inverted: bool = False

    def has(self, name: str) -> bool:
        if name in self.names or not self.languages:
            return (name in self.names) != self.inverted
        return any(name in language for language in self.languages) != self.inverted


Formula: TypeAlias = tuple[Any, ...]
"""`(HAS, name)`; `(FIT, name or Keys, subschema)`, which holds if every such key that is there has a fitting
value; and `(ALL, *formulas)`, `(ANY, *formulas)`, `(NOT, formula)` with the IR's operators."""
HAS, FIT = ir.HAS, -1


class Objects(NamedTuple):
    fields: Mapping[str, Term] = {}
    declared: tuple[str, ...] = ()  # the fields that `properties` names, in order
    required: tuple[str, ...] = ()
    rules: tuple[tuple[Keys, Term], ...] = ()
    low: int = 0
    high: int | None = None
    conditions: tuple[Formula, ...] = ()
    obstacle: Obstacle | None = None
    # For unevaluatedProperties, and only beneath it. Inverted only if it is all keys.
    evaluated: Keys = Keys()
    asks_for_more: bool = False  # beside `properties`, it allows other keys in so many words

    def value(self, name: str) -> Term:
        term = self.fields.get(name, ANY)
        for keys, rule in self.rules:
            if keys.has(name):
                if rule is NEVER:
                    return NEVER
                term = both(term, rule)
        return term

    def only_names(self) -> frozenset[str] | None:
        """The keys that a closed object can have."""
        closed = [keys for keys, rule in self.rules if rule is NEVER and keys.inverted and not keys.languages]
        return closed[0].names.intersection(*[keys.names for keys in closed[1:]]) if closed else None


@dataclass(slots=True, eq=False)
class Values:
    constants: int = 0  # NULL | FALSE | TRUE
    numbers: tuple[Numbers, ...] = ()
    strings: tuple[Strings, ...] = ()
    arrays: tuple[Arrays, ...] = ()
    objects: tuple[Objects, ...] = ()
    lowered_scalars: ir.Expr | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return bool(self.constants or self.numbers or self.strings or self.arrays or self.objects)

    @property
    def is_listed(self) -> bool:
        """Whether these are finitely many scalars."""
        listed = all(each.only for each in self.numbers) and all(each.only for each in self.strings)
        return listed and not self.arrays and not self.objects

    def with_scalars(self, numbers: tuple[Numbers, ...], strings: tuple[Strings, ...]) -> Values:
        return Values(self.constants, numbers, strings, self.arrays, self.objects)

    def with_arrays(self, *arrays: Arrays) -> Values:
        return Values(self.constants, self.numbers, self.strings, arrays, self.objects)

    def with_objects(self, *objects: Objects) -> Values:
        return Values(self.constants, self.numbers, self.strings, self.arrays, objects)


EVERYTHING = Values(NULL | FALSE | TRUE, (Numbers(),), (Strings(),), (Arrays(),), (Objects(),))
NOTHING = Values()
EVERY_KEY, NO_KEYS = Keys(inverted=True), Keys()


def join(*parts: Values) -> Values:
    """The union."""
    constants = 0
    for part in parts:
        constants |= part.constants
    return Values(
        constants,
        _joined([part.numbers for part in parts], EVERYTHING.numbers),
        _joined([part.strings for part in parts], EVERYTHING.strings),
        _joined([part.arrays for part in parts], EVERYTHING.arrays),
        _joined([part.objects for part in parts], EVERYTHING.objects),
    )


def _joined(unions: list[tuple[Any, ...]], everything: tuple[Any, ...]) -> tuple[Any, ...]:
    unions = [union for union in unions if union]
    if len(unions) <= 1:
        return unions[0] if unions else ()
    shapes = list({id(shape): shape for union in unions for shape in union}.values())
    if any(union is everything for union in unions) and not any(map(_is_annotated, shapes)):
        return everything
    finite = [shape for shape in shapes if getattr(shape, "only", None) and shape[0] == everything[0][0]]
    if len(finite) < 2:
        return tuple(shapes)
    merged = everything[0]._replace(only=tuple(dict.fromkeys(v for shape in finite for v in shape.only)))
    taken = set(map(id, finite))
    return (merged, *[shape for shape in shapes if id(shape) not in taken])


def _is_annotated(shape: Any) -> bool:
    """Whether it carries more than its values: what it has evaluated, or the keys that it names."""
    if isinstance(shape, Arrays):
        return bool(shape.num_evaluated or shape.evaluated)
    return isinstance(shape, Objects) and (any(shape.evaluated) or bool(shape.declared))


def _least(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None else min(a, b)


def _crossed(low: int, high: int | None) -> bool:
    return high is not None and low > high


def _extended(a: tuple[Any, ...], b: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys((*a, *b))) if b else a


def meet_numbers(a: Numbers, b: Numbers) -> Numbers | None:
    shape = (
        b.shape if a.shape is ALL_NUMBERS else a.shape if b.shape is ALL_NUMBERS else a.shape.meet(b.shape)
    )
    if shape is None or (a.only is None and b.only is None):
        return None if shape is None else Numbers(shape)
    if a.only is None:
        a, b = b, a
    others = None if b.only is None else set(b.only)
    only = tuple([v for v in a.only or () if (shape.contains(v) if others is None else v in others)])
    return Numbers(shape, only) if only else None


def meet_strings(a: Strings, b: Strings) -> Strings | None:
    if a.only is None and b.only is None:
        low, high = max(a.low, b.low), _least(a.high, b.high)
        if _crossed(low, high):
            return None
        return Strings(_extended(a.languages, b.languages), low, high, a.without | b.without)
    if a.only is None:
        a, b = b, a
    only = tuple(filter(b.has if b.only is None else set(b.only).__contains__, a.only or ()))
    return Strings(only=only) if only else None


def meet_arrays(a: Arrays, b: Arrays) -> Arrays | None:
    low, high = max(a.low, b.low), _least(a.high, b.high)
    if _crossed(low, high) or (a.unique and b.has_repeat) or (b.unique and a.has_repeat):
        return None
    return Arrays(
        tuple([both(a.item(i), b.item(i)) for i in range(max(len(a.prefix), len(b.prefix)))]),
        both(a.rest, b.rest),
        low,
        high,
        _extended(a.contains, b.contains),
        a.unique or b.unique,
        a.obstacle or b.obstacle,
        max(a.num_evaluated, b.num_evaluated),
        both(a.evaluated, b.evaluated),
        a.has_repeat or b.has_repeat,
    )


def meet_objects(a: Objects, b: Objects) -> Objects | None:
    low, high, required = max(a.low, b.low), _least(a.high, b.high), _extended(a.required, b.required)
    if _crossed(max(low, len(required)), high):
        return None
    fields = a.fields or b.fields
    if a.fields and b.fields:
        fields = dict(a.fields)
        for name, term in b.fields.items():
            fields[name] = both(fields[name], term) if name in fields else term
    evaluated = a.evaluated
    if any(b.evaluated):
        languages = _extended(evaluated.languages, b.evaluated.languages)
        every = evaluated.inverted or b.evaluated.inverted
        evaluated = EVERY_KEY if every else Keys(evaluated.names | b.evaluated.names, languages)
    known = set(map(id, a.conditions))
    return Objects(
        fields,
        _extended(a.declared, b.declared),
        required,
        _extended(a.rules, b.rules),
        low,
        high,
        a.conditions + tuple([formula for formula in b.conditions if id(formula) not in known]),
        a.obstacle or b.obstacle,
        evaluated,
        a.asks_for_more or b.asks_for_more,
    )


def as_formula(shape: Objects) -> Formula:
    """What the shape asks of keys and their values; its counts are left out."""
    parts: list[Formula] = [(HAS, name) for name in shape.required]
    for keys, term in (*shape.fields.items(), *shape.rules):
        parts += [(FIT, keys, schema) for schema in term]
    return (ir.ALL, *parts, *shape.conditions)


def merged(shapes: tuple[Objects, ...]) -> tuple[Objects, ...]:
    """The same union in as few shapes as can be, by moving the choice into a formula."""
    groups: dict[Any, list[Objects]] = {}
    for shape in shapes:
        groups.setdefault((shape.low, shape.high, shape.obstacle, shape.evaluated), []).append(shape)
    out = []
    for (low, high, obstacle, evaluated), group in groups.items():
        if len(group) == 1:
            out += group
            continue
        declared = _extended((), [name for shape in group for name in shape.declared])
        condition = (ir.ANY, *map(as_formula, group))
        more = any(shape.asks_for_more for shape in group)
        out.append(Objects({}, declared, (), (), low, high, (condition,), obstacle, evaluated, more))
    return tuple(out)
