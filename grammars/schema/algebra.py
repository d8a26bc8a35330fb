"""From subschemas to their values: the keywords that combine subschemas, and their negations.

`tracking` is on beneath `unevaluatedProperties` and `unevaluatedItems`. Shapes then record what they
have evaluated, and `anyOf` takes every subset of its branches, since each that holds counts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from ..cache import Cache
from ..limits import DEFAULT_LIMITS
from . import containers, scalars
from .containers import ContainerReader, failing_arrays, failing_objects
from .context import Context
from .drafts import (
    APPLICATORS,
    ARRAY_KEYWORDS,
    NUMBER_KEYWORDS,
    OBJECT_KEYWORDS,
    SCALAR_KEYWORDS,
    STRING_KEYWORDS,
)
from .overlaps import overlapping_pairs
from .resolver import NEVER, ONLY_REF, REFERENCES, Resolver, Subschema, Term, both, term_of
from .sets import Sets, TooManyBranches, Unfinished
from .shapes import (
    EVERY_KEY,
    EVERYTHING,
    NO_KEYS,
    NOTHING,
    Arrays,
    Objects,
    Obstacle,
    Values,
    join,
    merged,
)

_UNEVALUATED = frozenset({"unevaluatedItems", "unevaluatedProperties"})
_NEGATING = frozenset({"oneOf", "not", "if"})
_ONLY_TYPE = frozenset({"type"})
_BOUNDS = SCALAR_KEYWORDS - _ONLY_TYPE

# Most subschemas of a new schema, such as a string with a length, have been met before.
_scalars: Cache[Any, Values] = Cache()


class Algebra(Sets):
    def __init__(self, resolver: Resolver, context: Context) -> None:
        super().__init__(context)
        self.resolver = resolver
        self._containers = ContainerReader(resolver, context, self.values)
        self._terms: dict[tuple[Term, frozenset[Subschema]], Values] = {((), frozenset()): EVERYTHING}
        self._special: dict[tuple[Subschema, bool, tuple[str, ...]], Values] = {}
        self._unfinished: set[Subschema] = set()
        self._invented: dict[int, Subschema] = {}

    def values(self, term: Term) -> Values:
        if len(term) == 1:
            return self.of(term[0])
        if not term:
            return EVERYTHING
        key = self._key(term)
        if (values := self._terms.get(key)) is None:
            # Terms mostly grow by one subschema. Negations go last, where they have the least to cut.
            values = self._terms.get(self._key(term[:-1]))
            if values is not None and (term[-1].negated or not (values.arrays or values.objects)):
                left = list(term[-1:])
            else:
                values, left = EVERYTHING, sorted(term, key=lambda schema: schema.negated)
            try:
                for schema in left:
                    if schema.negated:
                        values = (
                            NOTHING if schema.opposite in term else self.subtract(values, schema.opposite)
                        )
                    else:
                        values = self.meet(values, self.of(schema))
            except TooManyBranches:
                self.give_up_branches(schema.pointer())
            self._terms[key] = values
        return values

    def _key(self, term: Term) -> tuple[Term, frozenset[Subschema]]:
        """The order of the subschemas that must pass is the order of their keys."""
        ordered = term if self.context.options.key_order == "schema" else ()
        return tuple([schema for schema in ordered if not schema.negated]), frozenset(term)

    def of(self, schema: Subschema, tracking: bool = False, given: tuple[str, ...] = ()) -> Values:
        """A subschema's values. Objects that lack one of the `given` keys may be left out."""
        special = (schema, tracking, given) if tracking or given else None
        known = self._special.get(special) if special else schema.values
        if known is not None:
            return known
        keywords = schema.keywords
        if keywords == _ONLY_TYPE and not schema.negated:  # as for half of all subschemas
            schema.values = scalars.of_types(schema, self.context)
            return schema.values
        if not keywords:
            return EVERYTHING if term_of(schema) is not NEVER else NOTHING
        if not schema.negated and keywords.isdisjoint(APPLICATORS):
            values = self._own(schema, tracking)
        else:
            if schema in self._unfinished:
                raise Unfinished(schema)
            if len(self._unfinished) >= self.context.limits.max_depth:
                raise self.context.limits.exceeded(
                    "max_depth", "a chain of subschemas", pointer=schema.pointer()
                )
            self._unfinished.add(schema)
            try:
                if schema.negated:
                    values = self._failing(schema.opposite)
                else:
                    values = self._passing(schema, tracking, given)
            finally:
                self._unfinished.remove(schema)
        if "nullable" in keywords and not schema.negated:
            scalars.check_nullable(schema, values, self.context)
        if special:
            self._special[special] = values
        else:
            schema.values = values
        return values

    def release(self) -> None:
        """Undo the reference cycles. Left to the garbage collector, they make it stall the whole process."""
        self.resolver.release()
        del self._containers

    def give_up_branches(self, pointer: str) -> None:
        error = self.context.limits.exceeded("max_branches", "the number of alternatives")
        self.context.give_up(pointer, error.cause, error.fix or "", error.limit)

    def _own(self, schema: Subschema, tracking: bool) -> Values:
        """The values that pass the keywords which apply no other subschema in place."""
        keywords = schema.keywords
        if not keywords.isdisjoint(_BOUNDS):
            values = self._cached_scalars(schema)
        else:
            values = scalars.of_types(schema, self.context) if "type" in keywords else EVERYTHING
        if values.arrays and not keywords.isdisjoint(ARRAY_KEYWORDS):
            shape = self._containers.array(schema, tracking)
            if values.arrays is EVERYTHING.arrays:
                values = values.with_arrays(shape)
            else:
                values = self.meet(values, EVERYTHING.with_arrays(shape))
        if "required" in keywords and not values.objects:  # draft 3's `required: true` must not pass unseen
            containers.names(schema, schema.raw["required"], "required")
        if values.objects and not keywords.isdisjoint(OBJECT_KEYWORDS):
            members = self._containers.object(schema, tracking)
            if values.objects is EVERYTHING.objects:
                values = values.with_objects(members)
            else:
                values = self.meet(values, EVERYTHING.with_objects(members))
        return values

    def _cached_scalars(self, schema: Subschema) -> Values:
        context, keywords = self.context, schema.keywords
        plain = scalars.has_plain_integers(schema, context)
        text = scalars.fingerprint(schema)
        key = (text, plain, None if context.limits is DEFAULT_LIMITS else context.limits)
        context.spend_once(text or schema, 8 + len(text) // 16)
        if text and (known := _scalars.get(key)) is not None:
            return known
        before = context.work
        notes = len(context.warnings)
        values = scalars.of_types(schema, context) if "type" in keywords else EVERYTHING
        for keyword in ("enum", "const"):
            if keyword in keywords:
                listed, others = scalars.listed(schema, keyword, context)
                if others:
                    listed = join(listed, *[self.of(self._exactly(schema, keyword, each)) for each in others])
                values = self.meet(values, listed)
        if not keywords.isdisjoint(NUMBER_KEYWORDS):
            for test in scalars.number_tests(schema, True):
                values = self.meet(values, EVERYTHING.with_scalars((test,), EVERYTHING.strings))
        if values.strings and not keywords.isdisjoint(STRING_KEYWORDS):
            for strings in scalars.string_tests(schema, True, context):
                values = self.meet(values, EVERYTHING.with_scalars(EVERYTHING.numbers, (strings,)))
        if text:
            context.work = before  # paid for above, as when it is cached
            if not context.relaxed and len(context.warnings) == notes:
                _scalars.put(key, values, 2048 + 32 * len(text))
        return values

    def _exactly(self, schema: Subschema, keyword: str, value: Any) -> Subschema:
        if id(value) not in self._invented:
            self.context.spend(8 + 4 * len(value))
            self._invented[id(value)] = self.resolver.invent(schema, containers.exactly(value), keyword)
        return self._invented[id(value)]

    def _part(self, schema: Subschema, keyword: str) -> Subschema:
        if keyword in REFERENCES:
            return self.resolver.target(schema, keyword)
        return self.resolver.child(schema, schema.raw.get(keyword, True), keyword)

    def parts(self, schema: Subschema, keyword: str) -> list[Subschema]:
        """The subschemas under a reference, or under a keyword that has a list of them."""
        if keyword in REFERENCES:
            return [self.resolver.target(schema, keyword)]
        parts = schema.raw[keyword]
        if type(parts) is not list or not parts:
            raise schema.malformed(keyword, "an array of one or more schemas")
        self.context.spend(len(parts))
        return [self.resolver.child(schema, part, keyword, index) for index, part in enumerate(parts)]

    def _dependencies(self, schema: Subschema, keyword: str) -> Iterator[tuple[str, Subschema | Objects]]:
        for name, needed in containers.named(schema, keyword).items():
            if keyword == "dependencies" and type(needed) is list:
                formula = containers.implication(name, containers.names(schema, needed, keyword, name))
                yield name, Objects(conditions=(formula,))
            else:
                yield name, self.resolver.child(schema, needed, keyword, name)

    def _passing(
        self, schema: Subschema, tracking: bool, given: tuple[str, ...] = (), with_unevaluated: bool = True
    ) -> Values:
        keywords = schema.keywords
        if keywords == ONLY_REF:
            return self.of(self.resolver.target(schema, "$ref"), tracking, given)
        if not keywords.isdisjoint(_NEGATING):
            self.resolver.expect_negation()
        inner_tracking = tracking or not keywords.isdisjoint(_UNEVALUATED)
        values = self._own(schema, inner_tracking)
        if given:
            values = self.meet(values, EVERYTHING.with_objects(Objects(required=given)))
        # Keys keep the order in which the schema's text has them.
        written = [keyword for keyword in schema.raw if keyword in keywords]
        early = written[: written.index("properties")] if "properties" in keywords else ()
        for keyword in written:
            if keyword in APPLICATORS and keyword not in _UNEVALUATED:
                try:
                    values = self._apply(schema, keyword, values, inner_tracking, keyword in early)
                except TooManyBranches:
                    self.give_up_branches(schema.pointer(keyword))
                    values = _all_evaluated(values) if inner_tracking else values
        if with_unevaluated and not keywords.isdisjoint(_UNEVALUATED):
            values = self._close_unevaluated(schema, values)
            return values if tracking else _none_evaluated(values)
        return values

    def _apply(self, schema: Subschema, keyword: str, values: Values, tracking: bool, early: bool) -> Values:
        def meet(other: Values) -> Values:
            return self.meet(other, values) if early else self.meet(values, other)

        if keyword == "not":
            return self.subtract(values, self._part(schema, "not"))
        if keyword == "if":
            if not tracking and "then" not in schema.raw and "else" not in schema.raw:
                return values
            test, then, otherwise = (self._part(schema, each) for each in ("if", "then", "else"))
            passed = self.meet(self.of(test, tracking), self.of(then, tracking))
            failed = self.meet(self.of(test.opposite), self.of(otherwise, tracking))
            return self.meet(values, _compact(join(passed, failed)))
        if keyword in ("dependencies", "dependentSchemas"):
            for name, needed in self._dependencies(schema, keyword):
                if isinstance(needed, Objects):
                    cases: tuple[Objects, ...] = (needed,)
                else:
                    present = self.meet(
                        Values(objects=(Objects(required=(name,)),)), self.of(needed, tracking)
                    )
                    cases = (*present.objects, Objects({name: NEVER}))
                values = self.meet(values, _compact(EVERYTHING.with_objects(*cases)))
            return values
        parts = self.parts(schema, keyword)
        if keyword not in ("anyOf", "oneOf"):
            common = EVERYTHING
            for part in parts:
                # A tag that is required out here can spare a oneOf in there all of its negations.
                given = _required(values, common) if self._is_one_of(part) else ()
                common = self.meet(common, self.of(part, tracking, given))
            return meet(common)
        branches = [self.of(part, tracking) for part in parts]
        if keyword == "anyOf":
            return meet(self._any_subset(branches) if tracking else _compact(join(*branches)))
        return self._exactly_one(parts, branches, values, early)

    def _is_one_of(self, schema: Subschema) -> bool:
        if schema.keywords == ONLY_REF:
            schema = self.resolver.target(schema, "$ref")
        return "oneOf" in schema.keywords and not schema.negated

    def _any_subset(self, branches: list[Values]) -> Values:
        subsets: list[Values] = []
        for branch in branches:
            containers_only = Values(arrays=branch.arrays, objects=branch.objects)
            subsets += [
                self.meet(each, containers_only) for each in subsets if self.overlap(containers_only, each)
            ]
            subsets.append(branch)
            if len(subsets) > self.context.limits.max_branches:
                raise TooManyBranches
        return join(*subsets)

    def _exactly_one(
        self, parts: list[Subschema], branches: list[Values], values: Values, early: bool
    ) -> Values:
        # Branches about presence alone do not depend on the rest, and then fit into one formula.
        apart = all(map(_is_about_presence, branches))
        if not apart:
            branches = [self.meet(each, values) if early else self.meet(values, each) for each in branches]
        remains = list(branches)
        for i, j in overlapping_pairs(self, branches):
            remains[i] = self.subtract(remains[i], parts[j])
            remains[j] = self.subtract(remains[j], parts[i])
        return self.meet(values, _compact(join(*remains))) if apart else join(*remains)

    def _close_unevaluated(self, schema: Subschema, values: Values) -> Values:
        if "unevaluatedProperties" in schema.keywords:
            term = term_of(self._part(schema, "unevaluatedProperties"))
            objects = []
            for shape in values.objects:
                if term and not shape.evaluated.inverted:
                    shape = shape._replace(
                        rules=(*shape.rules, (shape.evaluated._replace(inverted=True), term))
                    )
                objects.append(shape._replace(evaluated=EVERY_KEY))
            values = values.with_objects(*objects)
        if "unevaluatedItems" in schema.keywords:
            values = values.with_arrays(*[self._close_array(schema, shape) for shape in values.arrays])
        return values

    def _close_array(self, schema: Subschema, shape: Arrays) -> Arrays:
        if shape.num_evaluated == math.inf:
            return shape
        other = self._part(schema, "unevaluatedItems")
        if shape.evaluated:
            other = self.resolver.invent(schema, {"anyOf": [other, *shape.evaluated]}, "unevaluatedItems")
        term = term_of(other)
        prefix = [
            item if i < shape.num_evaluated else both(item, term) for i, item in enumerate(shape.prefix)
        ]
        return shape._replace(prefix=tuple(prefix), rest=both(shape.rest, term), num_evaluated=math.inf)

    def _failing(self, schema: Subschema) -> Values:
        """The values that fail some keyword of the subschema."""
        keywords, context = schema.keywords, self.context
        ways = [
            Values(
                0,
                tuple(scalars.number_tests(schema, False)),
                tuple(scalars.string_tests(schema, False, context)),
                ()
                if keywords.isdisjoint(ARRAY_KEYWORDS)
                else failing_arrays(self._containers.array(schema, False)),
                ()
                if keywords.isdisjoint(OBJECT_KEYWORDS)
                else failing_objects(self._containers.object(schema, False, to_negate=True)),
            )
        ]
        if "type" in keywords:
            ways.append(scalars.not_of_types(schema, context))
        for keyword in schema.raw:
            if keyword in keywords and (keyword in APPLICATORS or keyword in ("enum", "const")):
                try:
                    ways += self._ways_to_fail(schema, keyword)
                except TooManyBranches:
                    self.give_up_branches(schema.pointer(keyword))
                    return EVERYTHING
        values = join(*ways)
        # A failing value need not have the keys in the schema's order, nor are they keys that it names.
        objects = [
            shape._replace(declared=(), asks_for_more=False) if shape.declared else shape
            for shape in merged(values.objects)
        ]
        return values if values.objects is EVERYTHING.objects else values.with_objects(*objects)

    def _ways_to_fail(self, schema: Subschema, keyword: str) -> list[Values]:
        if keyword in ("enum", "const"):
            listed, others = scalars.listed(schema, keyword, self.context)
            self.context.spend(sum(20 * len(each.only or ()) for each in listed.numbers))
            return [
                reduce(
                    self.subtract,
                    [self._exactly(schema, keyword, v) for v in others],
                    scalars.unlisted(listed),
                )
            ]
        if keyword == "not":
            return [self.of(self._part(schema, "not"))]
        if keyword == "if":
            test, then, otherwise = (self._part(schema, each) for each in ("if", "then", "else"))
            cases = ((test, then), (test.opposite, otherwise))
            return [self.values(both(term_of(case), term_of(outcome.opposite))) for case, outcome in cases]
        if keyword in ("dependencies", "dependentSchemas"):
            return [
                Values(objects=failing_objects(needed))
                if isinstance(needed, Objects)
                else self.meet(Values(objects=(Objects(required=(name,)),)), self.of(needed.opposite))
                for name, needed in self._dependencies(schema, keyword)
            ]
        if keyword in _UNEVALUATED:
            return [self._failing_unevaluated(schema, keyword)]
        parts = self.parts(schema, keyword)
        if keyword not in ("anyOf", "oneOf"):
            return [self.of(part.opposite) for part in parts]
        ways = [reduce(self.meet, [self.of(part.opposite) for part in parts])]
        if keyword == "oneOf":
            branches = [self.of(part) for part in parts]
            ways += [self.meet(branches[i], branches[j]) for i, j in overlapping_pairs(self, branches)]
        return ways

    def _failing_unevaluated(self, schema: Subschema, keyword: str) -> Values:
        other = self._part(schema, keyword)
        rest = self._passing(schema, True, with_unevaluated=False)
        shapes: tuple[Any, ...] = rest.arrays if keyword == "unevaluatedItems" else rest.objects
        if not term_of(other) or not shapes:
            return NOTHING
        shape = shapes[0]
        cause = f"{keyword} cannot be enforced where it must fail beside a choice of subschemas"
        obstacle = Obstacle(schema.pointer(keyword), cause, "use additionalProperties or items instead")
        if keyword == "unevaluatedProperties":
            if len(shapes) > 1:
                return Values(objects=(Objects(obstacle=obstacle),))
            rule = Objects(rules=((shape.evaluated._replace(inverted=True), term_of(other)),))
            return Values(objects=() if shape.evaluated.inverted else failing_objects(rule))
        if len(shapes) > 1 or shape.evaluated:
            return Values(arrays=(Arrays(obstacle=obstacle),))
        if shape.num_evaluated == math.inf:
            return NOTHING
        return Values(arrays=failing_arrays(Arrays(((),) * int(shape.num_evaluated), term_of(other))))


def _required(*sets: Values) -> tuple[str, ...]:
    shapes = [values.objects[0] for values in sets if len(values.objects) == 1]
    return tuple(dict.fromkeys(name for shape in shapes for name in shape.required))


def _is_about_presence(values: Values) -> bool:
    """Whether its objects say nothing of any key's value."""
    return bool(values.objects) and all(
        not shape.rules
        and not shape.declared
        and all(term is NEVER or not term for term in shape.fields.values())
        for shape in values.objects
    )


def _compact(values: Values) -> Values:
    if len(values.objects) > 1 and _is_about_presence(values):
        return values.with_objects(*merged(values.objects))
    return values


def _all_evaluated(values: Values) -> Values:
    values = values.with_arrays(*[shape._replace(num_evaluated=math.inf) for shape in values.arrays])
    return values.with_objects(*[shape._replace(evaluated=EVERY_KEY) for shape in values.objects])


def _none_evaluated(values: Values) -> Values:
    values = values.with_arrays(*[shape._replace(num_evaluated=0, evaluated=()) for shape in values.arrays])
    return values.with_objects(*[shape._replace(evaluated=NO_KEYS) for shape in values.objects])
