"""The keywords about arrays and objects: the values that pass them, and that fail."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import ir
from ..errors import GrammarError
from ..ir import rx
from .context import Context
from .drafts import OBJECT_KEYWORDS
from .resolver import ANY, NEVER, Resolver, Subschema, Term, term_of
from .scalars import count, pattern_language
from .shapes import (
    EVERY_KEY,
    FIT,
    HAS,
    NO_KEYS,
    Arrays,
    Contains,
    Formula,
    Keys,
    Language,
    Objects,
    Obstacle,
    Values,
    as_formula,
)

_RARE_OBJECT_KEYWORDS = OBJECT_KEYWORDS - {"properties", "required", "additionalProperties"}


def named(schema: Subschema, keyword: str) -> dict[str, Any]:
    if keyword not in schema.keywords:
        return {}
    members = schema.raw[keyword]
    if type(members) is not dict:
        raise schema.malformed(keyword, "an object")
    for name in members:
        if type(name) is not str:
            raise GrammarError(
                f"the key {name!r:.60} is not a string", pointer=schema.pointer(keyword), fix="quote it"
            )
    return members


def names(schema: Subschema, value: Any, *steps: str) -> tuple[str, ...]:
    if type(value) is not list or not set(map(type, value)) <= {str}:
        raise GrammarError(
            f"{steps[0]} must be an array of property names",
            pointer=schema.pointer(*steps),
            fix='list the names in the enclosing object, as in "required": ["name"]',
        )
    return tuple(dict.fromkeys(value))


def implication(name: str, needed: tuple[str, ...]) -> Formula:
    return (ir.ANY, (ir.NOT, (HAS, name)), (ir.ALL, *[(HAS, other) for other in needed]))


def exactly(value: list[Any] | dict[str, Any]) -> dict[str, Any]:
    """A schema for one array or object."""
    if isinstance(value, list):
        items = [{"const": item} for item in value]
        return {"type": "array", "prefixItems": items, "minItems": len(value), "maxItems": len(value)}
    fields = {name: {"const": item} for name, item in value.items()}
    return {"type": "object", "properties": fields, "required": list(value), "additionalProperties": False}


class ContainerReader:
    def __init__(self, resolver: Resolver, context: Context, values: Callable[[Term], Values]) -> None:
        self._child = resolver.child
        self._context = context
        self._values = values

    def _term(self, schema: Subschema, keyword: str) -> Term:
        if keyword not in schema.keywords:
            return ANY
        return term_of(self._child(schema, schema.raw[keyword], keyword))

    def array(self, schema: Subschema, tracking: bool) -> Arrays:
        raw, keywords, context = schema.raw, schema.keywords, self._context
        first, later = (
            ("items", "additionalItems") if type(raw.get("items")) is list else ("prefixItems", "items")
        )
        if first == "items" and "prefixItems" in keywords:
            raise schema.malformed("items", "one schema when it stands beside prefixItems")
        prefix: tuple[Term, ...] = ()
        if first in keywords:
            if type(raw[first]) is not list:
                raise schema.malformed(first, "an array of schemas")
            prefix = tuple(
                [term_of(self._child(schema, item, first, i)) for i, item in enumerate(raw[first])]
            )
        contains: tuple[Contains, ...] = ()
        evaluated: Term = ()
        if "contains" in keywords:
            wanted = self._child(schema, raw["contains"], "contains")
            low, high = count(schema, "minContains", context), count(schema, "maxContains", context)
            if low != 0 or high is not None:
                contains = (Contains(wanted, 0, 1 if low is None else low, high),)
            if tracking and "prefixItems" in schema.scope.draft.keywords:
                evaluated = (wanted,)
        if type(raw.get("uniqueItems", False)) is not bool:
            raise schema.malformed("uniqueItems", "true or false")
        return Arrays(
            prefix,
            self._term(schema, later),
            count(schema, "minItems", context) or 0,
            count(schema, "maxItems", context),
            contains,
            schema if raw.get("uniqueItems") else None,
            None,
            (math.inf if later in keywords else len(prefix)) if tracking else 0,
            evaluated,
        )

    def object(self, schema: Subschema, tracking: bool, to_negate: bool = False) -> Objects:
        raw, keywords, context, child = schema.raw, schema.keywords, self._context, self._child
        properties = named(schema, "properties")
        context.spend(len(properties))
        fields = {
            name: term_of(child(schema, value, "properties", name)) for name, value in properties.items()
        }
        rules: list[tuple[Keys, Term]] = []
        languages: list[Language] = []
        obstacle = None
        is_plain = keywords.isdisjoint(_RARE_OBJECT_KEYWORDS)
        for pattern, value in () if is_plain else named(schema, "patternProperties").items():
            if language := pattern_language(pattern, schema, ("patternProperties", pattern), context):
                languages.append(language)
                rules.append(
                    (Keys(languages=(language,)), term_of(child(schema, value, "patternProperties", pattern)))
                )
            else:
                obstacle = Obstacle(schema.pointer("patternProperties"), "its keys are not all known", "")
        if (additional := self._term(schema, "additionalProperties")) and not obstacle:
            rules.append((Keys(frozenset(fields), tuple(languages), True), additional))
        if not is_plain and (allowed_names := self._term(schema, "propertyNames")):
            # A set of strings may be approximate, so take it on the side where that is safe.
            names_of = term_of(allowed_names[0].opposite) if to_negate else allowed_names
            rules.append((self._keys(names_of)._replace(inverted=not to_negate), NEVER))
        conditions = []
        for name, needed in () if is_plain else named(schema, "dependentRequired").items():
            conditions.append(implication(name, names(schema, needed, "dependentRequired", name)))
        others = raw.get("additionalProperties", raw.get("unevaluatedProperties", False))
        shape = Objects(
            fields,
            tuple(fields),
            names(schema, raw["required"], "required") if "required" in keywords else (),
            tuple(rules),
            0 if is_plain else count(schema, "minProperties", context) or 0,
            None if is_plain else count(schema, "maxProperties", context),
            tuple(conditions),
            obstacle,
            NO_KEYS,
            bool(fields) and others is not False,
        )
        if not tracking:
            return shape
        every = "additionalProperties" in keywords or obstacle
        return shape._replace(evaluated=EVERY_KEY if every else Keys(frozenset(fields), tuple(languages)))

    def _keys(self, term: Term) -> Keys:
        shapes = self._values(term).strings
        listed = frozenset(name for shape in shapes for name in shape.only or ())
        open_ended = [shape.regex(with_lengths=True) for shape in shapes if shape.only is None]
        return Keys(listed, (Language(rx.union(*open_ended)),) if open_ended else ())


def failing_arrays(shape: Arrays) -> tuple[Arrays, ...]:
    """The complement of a shape as `ContainerReader.array` gave it, where each term is one subschema."""
    out = [Arrays(high=shape.low - 1)] if shape.low else []
    if shape.high is not None:
        out.append(Arrays(low=shape.high + 1))
    for index, term in enumerate(shape.prefix):
        out += [Arrays((*[ANY] * index, term_of(item.opposite)), low=index + 1) for item in term]
    start = len(shape.prefix)
    for item in shape.rest:
        misfit = Contains(item.opposite, start, 1, None)
        out.append(Arrays(low=start + 1, contains=() if shape.rest is NEVER else (misfit,)))
    for wanted in shape.contains:
        if wanted.low == 1:
            out.append(Arrays(rest=term_of(wanted.schema.opposite)))
        elif wanted.low:
            out.append(Arrays(contains=(wanted._replace(low=0, high=wanted.low - 1),)))
        if wanted.high is not None:
            out.append(Arrays(contains=(wanted._replace(low=wanted.high + 1, high=None),)))
    if shape.unique:
        cause = "uniqueItems cannot be enforced where it must fail (under not, oneOf or if)"
        obstacle = Obstacle(shape.unique.pointer("uniqueItems"), cause, "remove it")
        # Only the arrays that fail in no other way are left, and often there are none.
        if shape.high is None or shape.high > 1:
            low = max(shape.low, 2)
            out.append(Arrays(shape.prefix, shape.rest, low, shape.high, obstacle=obstacle, has_repeat=True))
    return tuple(out)


def failing_objects(shape: Objects) -> tuple[Objects, ...]:
    """The complement of a shape as `ContainerReader.object` gave it."""
    if shape.obstacle:
        return (Objects(obstacle=shape.obstacle),)
    out = [Objects(high=shape.low - 1)] if shape.low else []
    if shape.high is not None:
        out.append(Objects(low=shape.high + 1))
    parts = as_formula(shape)[1:]
    subjects = {part[1] if part[0] in (HAS, FIT) else None for part in parts}
    if len(subjects) == 1 and isinstance(name := subjects.pop(), str):
        # A test of one key, as most conditions are, stays a plain field, where clashes are easy to see.
        misfit = term_of(shape.fields[name][0].opposite) if shape.fields.get(name) else NEVER
        out.append(Objects({name: misfit}, required=() if shape.required else (name,)))
    elif parts:
        out.append(Objects(conditions=((ir.NOT, (ir.ALL, *parts)),)))
    return tuple(out)
