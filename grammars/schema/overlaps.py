"""Which branches of a `oneOf` may share a value. Constants that tell them apart spare comparing all pairs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from .sets import Sets, Unfinished
from .shapes import FALSE, NULL, TRUE, Values


def overlapping_pairs(sets: Sets, branches: list[Values]) -> Iterator[tuple[int, int]]:
    """The pairs of branches that may share a value."""
    groups: list[list[int]] = [list(range(len(branches)))]
    if len(branches) > 3 and (tags := _tags(sets, branches)):
        by_tag: dict[Any, list[int]] = {}
        for index, own in enumerate(tags):
            for tag in own:
                by_tag.setdefault(tag, []).append(index)
        groups = list(by_tag.values())
    for i, j in dict.fromkeys(pair for group in groups for pair in _pairs(sets, group)):
        if sets.overlap(branches[i], branches[j]):
            yield i, j


def _pairs(sets: Sets, group: list[int]) -> Iterator[tuple[int, int]]:
    sets.context.spend(len(group) ** 2 // 4)
    return combinations(group, 2)


def _tags(sets: Sets, branches: list[Values]) -> list[list[Any]]:
    """For each branch some labels, such that two branches that share a value also share a label."""
    shapes = [shape for branch in branches for shape in branch.objects]
    tags_of: dict[int, list[Any]] = {}
    most = 0
    for name in shapes[0].required if shapes else ():
        if not all(name in shape.required for shape in shapes):
            continue
        try:
            found = [_constants(sets.values(shape.value(name))) for shape in shapes]
        except Unfinished:
            continue
        if None not in found and (variety := len({tag for each in found for tag in each or ()})) > most:
            most = variety
            tags_of = {id(shape): each or [] for shape, each in zip(shapes, found, strict=True)}
    own = [_constants(Values(each.constants, each.numbers, each.strings)) for each in branches]
    if any(each is None for each in own):
        own = [[None] * bool(each.constants or each.numbers or each.strings) for each in branches]
    return [
        [
            *(scalar or []),
            *[()] * bool(branch.arrays),
            *{(0, tag) for shape in branch.objects for tag in tags_of.get(id(shape), [None])},
        ]
        for branch, scalar in zip(branches, own, strict=True)
    ]


def _constants(values: Values) -> list[Any] | None:
    """The values, if they are finitely many scalars."""
    if not values.is_listed:
        return None
    flags = [(bit,) for bit in (NULL, FALSE, TRUE) if values.constants & bit]
    amounts = {value for shape in values.numbers for value in shape.only or ()}
    return [*flags, *amounts, *{text for shape in values.strings for text in shape.only or ()}]
