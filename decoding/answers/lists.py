"""A list that the mask closed, where the model meant to fill it.

After `[` a model often wants a line break, an apostrophe or a bare word. The mask allows none of them, and of
what is left `]` often wins, though the model gave it next to no chance.
"""

from __future__ import annotations

import math

from ..engine.scores import Scores
from ..procedures import Procedure, wait
from ..results import Note
from .attempts import Asker
from .written import Beginning, Written

_MIN_PROBABILITY = 0.1  # of a `]` that is taken for the model's own
_OPENINGS = (b'["', b'[{"', b"[[")


def reopened(asker: Asker, written: Written, tried: set[bytes]) -> Procedure[Beginning | None]:
    """The answer up to the first such list, with an item begun. `tried` has the text before each one seen."""
    if written.outline is None or b"[]" not in written.own_data or written.sequence.text.error:
        return None
    pending = [written.scan.root]
    while pending and (node := pending.pop()) is not None:
        pending += reversed(node.children)
        before, closer = written.data[: node.start], written.position_of(node.start + 1)
        if written.own_data[node.start : node.start + 2] != b"[]" or before in tried:
            continue
        tried.add(before)
        if closer == written.position_of(node.start) or closer < len(written.begun.tokens):
            continue  # the model chose an empty list as one token, or the list was given to it
        ways = (written.respelled(node.start, opening) for opening in _OPENINGS)
        if (way := next((each for each in ways if written.allows(*each)), None)) is None:
            continue
        scores = Scores()
        yield from wait(asker.score(written.tokens[: closer + 1], scores, closer))
        probability = math.exp(min((score.logprob for score in scores.known.values()), default=0))
        if probability < _MIN_PROBABILITY:
            message = (
                f"{node.pointer or 'the answer'} was made to have an item: the model gave an empty list a "
                f"probability of {probability:.1g}, and only the mask had closed it"
            )
            return written.going_back(*way, Note("list", message, node.pointer))
    return None
