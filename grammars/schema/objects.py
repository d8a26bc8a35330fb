"""Lowering one shape of objects to a frame.

Keys that no keyword names are split into cells by which patterns they match. Where a condition asks about a
key's value, the value is split too, by which of the subschemas in question it fits. What is left of the
condition is then a formula over which of these options came.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import ir
from ..ir import rx
from .context import Context
from .layout import ANY_STRING, quoted
from .resolver import ANY, NEVER, Subschema, Term, both
from .shapes import FIT, HAS, Formula, Keys, Language, Objects

if TYPE_CHECKING:
    from .lower import Lowering


class _KeyCell(NamedTuple):
    regex: rx.Regex
    inside: frozenset[Language]

    def is_among(self, keys: Keys) -> bool:
        return self.inside.isdisjoint(keys.languages) == keys.inverted


_EVERY_OTHER_KEY = [_KeyCell(rx.ANYTHING, frozenset())]
_ANY_EXTRA = [(_EVERY_OTHER_KEY[0], ANY)]


def lower_object(shape: Objects, lowering: Lowering) -> ir.Expr:
    layout, options = lowering.layout, lowering.context.options
    atoms = list(_atoms(shape.conditions, lowering)) if shape.conditions else []
    key_sets = [keys for keys, _ in shape.rules] if shape.rules else []
    names = dict.fromkeys((*shape.declared, *shape.required, *shape.fields))
    for atom in atoms:
        if isinstance(atom[1], Keys):
            key_sets.append(atom[1])
        else:
            names[atom[1]] = None
    for keys in key_sets:
        if not names.keys() >= keys.names:
            names.update(dict.fromkeys(sorted(keys.names)))
    is_open = not lowering.context.closes_objects
    if options.origin == "tag" and shape.declared:
        is_open = shape.asks_for_more or shape.low > len(shape.declared)
    extras = _extras(shape, key_sets, is_open, lowering) if key_sets else _ANY_EXTRA * is_open
    required = set(shape.required)
    lowering.context.spend(len(names))

    if atoms or shape.conditions:
        members = _Members(shape, list(names), extras, atoms, lowering)
        fields = [(quoted(name), name in required, values) for name, values in members.field_values()]
        others, condition, split = members.extra_values(), members.condition(), members.splits_extras
    else:
        # Where only closing adds a rule, that has no say about the keys that are named.
        is_plain = len(names) == len(shape.fields) and (not shape.rules or _only_closes(shape))
        lower, value = lowering.lower, shape.fields.__getitem__ if is_plain else shape.value
        fields = [(quoted(name), name in required, (lower(value(name)),)) for name in names]
        others, condition, split = [(cell, lower(term)) for cell, term in extras], (), False
    for _, is_required, values in fields:
        if is_required and values in ((), (ir.NOTHING,)):
            return ir.NOTHING

    # A repeated key would count twice, or overwrite the value that a condition relies on.
    distinct = bool(others) and (split or shape.low > len(required) + 1)
    spelling = ir.Spelling.JSON_PLAIN
    if others and not distinct and "".join(names).isascii():
        spelling = ir.Spelling.JSON_PLAIN_ASCII if names else ir.Spelling.JSON
    frame = ir.Frame(
        tuple(fields),
        tuple([(_key_terminal(cell, spelling), value) for cell, value in others]),
        layout.colon,
        layout.gap,
        layout.comma,
        layout.close_object,
        len(shape.declared) if options.key_order == "schema" else 0,
        shape.low,
        shape.high,
        distinct,
        condition,
    )
    return ir.Sequence((layout.open_object, frame))


def _only_closes(shape: Objects) -> bool:
    """Whether its one rule is that of `additionalProperties: false` beside its fields."""
    return shape.rules == ((Keys(frozenset(shape.fields), (), True), NEVER),)


def _key_terminal(cell: _KeyCell, spelling: ir.Spelling) -> ir.Terminal:
    if cell.regex is rx.ANYTHING:
        return ANY_STRING[spelling]
    encoded = [language.code for language in cell.inside if language.regex is cell.regex]
    return ir.Terminal(cell.regex, spelling, encoded=encoded)


def _atoms(conditions: tuple[Formula, ...], lowering: Lowering) -> Iterator[Formula]:
    stack, seen = list(reversed(conditions)), set()
    while stack:
        formula = stack.pop()
        lowering.context.spend()
        if formula[0] in (HAS, FIT):
            yield formula
        elif id(formula) not in seen:
            seen.add(id(formula))
            stack += formula[:0:-1]


def _extras(
    shape: Objects, key_sets: list[Keys], is_open: bool, lowering: Lowering
) -> list[tuple[_KeyCell, Term]]:
    """The kinds of keys that are not named, each with its value."""
    if len(key_sets) == 1 and _only_closes(shape):
        return []
    languages = list(dict.fromkeys([language for keys in key_sets for language in keys.languages]))
    cells = _EVERY_OTHER_KEY
    for language in languages:
        cells = [part for cell in cells for part in _split(cell, language, lowering.context)]
    patterns = {language for keys in key_sets if not keys.inverted for language in keys.languages}
    # A map is all unnamed keys, so there they count as matched.
    is_map = not shape.declared and any(
        keys.inverted and (term is not NEVER or (not keys.names and set(keys.languages) - patterns))
        for keys, term in shape.rules
    )
    extras = []
    for cell in cells:
        term = ANY
        for keys, rule in shape.rules:
            if cell.is_among(keys):
                term = both(term, rule)
        if term is not NEVER and (is_map or is_open or cell.inside & patterns):
            extras.append((cell, term))
    return extras


def _split(cell: _KeyCell, language: Language, context: Context) -> list[_KeyCell]:
    context.spend(10)
    inside = _KeyCell(rx.intersection(cell.regex, language.regex), cell.inside | {language})
    outside = cell._replace(regex=rx.intersection(cell.regex, rx.Complement(language.regex)))
    if cell.regex is rx.ANYTHING:
        return [inside, outside]
    if not cell.inside and context.is_empty(rx.intersection(language.regex, rx.Complement(cell.regex))):
        return [inside._replace(regex=language.regex), outside]  # it overlaps no pattern before it
    if context.is_empty(inside.regex):
        return [cell]
    if cell.inside and context.is_empty(outside.regex):
        return [cell._replace(inside=inside.inside)]
    return [inside, outside]


class _Members:
    """A frame's members when there is a condition, and that condition over their options."""

    def __init__(
        self,
        shape: Objects,
        names: list[str],
        extras: list[tuple[_KeyCell, Term]],
        atoms: list[Formula],
        lowering: Lowering,
    ) -> None:
        self._shape, self._lowering = shape, lowering
        self._index = {name: index for index, name in enumerate(names)}
        tests: dict[Any, dict[Subschema, None]] = {}
        for _, keys, schema in (atom for atom in atoms if atom[0] == FIT):
            for subject in self._subjects(keys, extras):
                tests.setdefault(subject, {})[schema.opposite if schema.negated else schema] = None
        self._fields = [lowering.cells(shape.value(name), list(tests.get(name, ()))) for name in names]
        self._extras: list[tuple[_KeyCell, Term, frozenset[Subschema]]] = []
        self.splits_extras = False
        for cell, term in extras:
            options = lowering.cells(term, list(tests.get(cell, ())))
            self._extras += [(cell, *option) for option in options]
            self.splits_extras |= len(options) > 1
        self._nodes: dict[tuple[int, ...], int] = {}
        self._translated: dict[int, int] = {}

    def _subjects(self, keys: str | Keys, extras: list[Any]) -> list[Any]:
        if isinstance(keys, str):
            return [keys]
        self._lowering.context.spend(len(self._index) // 4)
        return [name for name in self._index if keys.has(name)] + [
            e[0] for e in extras if e[0].is_among(keys)
        ]

    def field_values(self) -> Iterator[tuple[str, tuple[ir.Expr, ...]]]:
        for name, options in zip(self._index, self._fields, strict=True):
            yield name, tuple([self._lowering.lower(term) for term, _ in options])

    def extra_values(self) -> list[tuple[_KeyCell, ir.Expr]]:
        return [(cell, self._lowering.lower(term)) for cell, term, _ in self._extras]

    def condition(self) -> ir.Condition:
        root = (ir.ALL, *map(self._translate, self._shape.conditions))
        return (*self._nodes, root)

    def _node(self, *node: int) -> int:
        return self._nodes.setdefault(node, len(self._nodes))

    def _translate(self, formula: Formula) -> int:
        if id(formula) not in self._translated:
            if formula[0] == HAS:
                member = self._index[formula[1]]
                options = [self._node(ir.HAS, member, i) for i in range(len(self._fields[member]))]
                node = self._node(ir.ANY, *options)
            elif formula[0] == FIT:
                node = self._node(ir.NOT, self._node(ir.ANY, *self._misfits(formula[1], formula[2])))
            else:
                node = self._node(formula[0], *map(self._translate, formula[1:]))
            self._translated[id(formula)] = node
        return self._translated[id(formula)]

    def _misfits(self, keys: str | Keys, schema: Subschema) -> Iterator[int]:
        """The options under these keys whose values do not fit."""
        test = schema.opposite if schema.negated else schema
        for name in self._subjects(keys, []):
            for option, (_, passed) in enumerate(self._fields[self._index[name]]):
                if (test in passed) == schema.negated:
                    yield self._node(ir.HAS, self._index[name], option)
        for member, (cell, _, passed) in enumerate(self._extras, len(self._fields)):
            if isinstance(keys, Keys) and cell.is_among(keys) and (test in passed) == schema.negated:
                yield self._node(ir.HAS, member, 0)
