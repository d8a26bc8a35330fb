"""After a validator has refused a field: where that field is, and its next best values."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from itertools import count
from typing import Any

from pydantic import ValidationError

from ...grammars.json_scan import Node
from .written import Beginning, Written

NUM_ALLOWED = 6
"""How many of the likeliest allowed tokens each position keeps, for another value to begin with."""


def refused_value(error: Exception, written: Written) -> tuple[Node | None, str]:
    """The first value that the error names, if it names any but a whole object or list, and what it says."""
    root = written.scan.root
    if not isinstance(error, ValidationError) or root is None:
        return None, str(error)
    faults = [(node_at(root, each["loc"]), each) for each in error.errors()]
    if named := [(node, each) for node, each in faults if node is not root or node in written.scan.scalars]:
        node, fault = min(named, key=lambda pair: pair[0].start)
        return node, fault["msg"]
    return None, "; ".join(each["msg"] for _, each in faults)


def node_at(node: Node, path: Iterable[Any]) -> Node:
    """As far as the path leads. Pydantic's also name a union's arms, which the text does not have."""
    for step in path:
        node = next((child for child in node.children if str(child.path[-1]) == str(step)), node)
    return node


class NextBest:
    """The ways to write one value otherwise: like a refused one up to some token, and then a runner-up.

    They come in the order of their probability so far, and the model writes the rest.
    """

    def __init__(self) -> None:
        self.refused: list[Any] = []
        self._ways: list[tuple[float, int, Written, int, int]] = []
        self._serials = count()
        self._first_free = 0  # the runners-up before this position have been added, by way of another value

    def refuse(self, written: Written, node: Node) -> None:
        self.refused.append(written.value(node))
        logprob = 0.0
        for position in written.positions(node):
            if (score := written.scores.get(position)) is None:
                continue
            for token, own in score.allowed.items():
                if token != written.tokens[position] and position >= self._first_free:
                    heapq.heappush(
                        self._ways, (-logprob - own, next(self._serials), written, position, token)
                    )
            logprob += score.logprob

    def next(self) -> Beginning | None:
        while self._ways:
            *_, written, position, token = heapq.heappop(self._ways)
            if written.allows(position, [token]):  # a token that was not sampled was scored under no mask
                self._first_free = position + 1
                return written.going_back(position, [token])
        return None
