"""A list that the mask closed, where the model meant to fill it.

A model that means an empty list writes `[]`, which is one token. One that writes `[` alone is about to break
the line, or to open a string with an apostrophe. The mask allows neither, and of what is left `]` often wins.
"""

from __future__ import annotations

import math

from ..engine.scores import Scores
from ..procedures import Procedure, wait
from .attempts import Asker
from .written import Beginning, Written

_MIN_PROBABILITY = 0.1  # of a `]` that is taken for the model's own
_OPENINGS = (b'["', b'[{"', b"[[")


def reopened(asker: Asker, written: Written, tried: set[bytes]) -> Procedure[Beginning | None]:
    """The answer up to the first such list, with an item begun. `tried` has the text before those looked at."""
    if written.outline is None or b"[]" not in written.own_data or written.sequence.text.error:
        return None
    pending = [written.scan.root]
    while pending and (node := pending.pop()) is not None:
        pending += reversed(node.children)
        before = written.data[: node.start]
        if written.own_data[node.start : node.start + 2] != b"[]" or before in tried:
            continue
        tried.add(before)
        closer = written.position_of(node.start + 1)
        is_split = (
            written.position_of(node.start) < closer and len(written.respelled(node.start, b"[]")[1]) == 1
        )
        ways = (written.respelled(node.start, each) for each in _OPENINGS if is_split)
        if closer < len(written.begun.tokens) or not (
            way := next((it for it in ways if written.allows(*it)), None)
        ):
            continue
        scores = Scores()
        yield from wait(asker.score(written.tokens[: closer + 1], scores, closer))
        if any(score.logprob < math.log(_MIN_PROBABILITY) for score in scores.known.values()):
            return written.going_back(*way)
    return None
