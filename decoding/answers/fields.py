"""Each scalar of an answer: how sure the model was, where the source has it, and what else it might be."""

from __future__ import annotations

import json
import math
from typing import Any

from ...grammars import write_json
from ...grammars.json_scan import Node
from ..engine.pages import num_shared
from ..procedures import Procedure, gather, start
from ..results import Field
from .attempts import Asker
from .weighing import weigh
from .written import Written

NUM_TOP = 8
"""How many of the likeliest tokens each position keeps, to tell which alternatives are worth weighing."""

_MIN_LOGPROB = math.log(0.01)  # an alternative that cannot reach this is given its upper bound
_MAX_ALTERNATIVES = 1000


def fields_of(
    written: Written,
    spans: dict[str, tuple[int, int]],
    alternatives: dict[str, dict[Any, float]],
    floor: float,
) -> dict[str, Field]:
    fields = {}
    for node in written.scan.scalars:
        if node.end is not None:
            value, confidence, pointer = written.value(node), written.confidence(node), node.pointer
            is_unsure = confidence < floor and value is not None
            fields[pointer] = Field(
                value, confidence, spans.get(pointer), alternatives.get(pointer, {}), is_unsure
            )
    return fields


def alternatives_of(asker: Asker, written: Written) -> Procedure[dict[str, dict[Any, float]]]:
    """By pointer, for the places where the schema names values. They are all weighed at once."""
    nodes = [node for node in written.scan.scalars if node.end is not None and written.outline is not None]
    with asker.attempts.together():
        futures = [start(_alternatives(asker, written, node), asker.caller) for node in nodes]
    return {node.pointer: found for node, found in zip(nodes, (yield from gather(futures)), strict=True)}


def _alternatives(asker: Asker, written: Written, node: Node) -> Procedure[dict[Any, float]]:
    if not (named := written.outline.named_values(node.path)):
        return {}
    own, positions, after = written.value(node), written.positions(node), written.after(node)
    is_last = written.tokens[positions[-1]] in asker.attempts.vocabulary.stop_tokens
    found, options, given = {own: written.confidence(node)}, {}, {}
    for text in dict.fromkeys(write_json(value, ensure_ascii=False) for value in named[:_MAX_ALTERNATIVES]):
        if (value := json.loads(text)) in found or not written.allows(
            *written.respelled(node.start, text.encode())
        ):
            continue
        # A literal is whole only with what follows it, and after a string that may be in the next token.
        ending = b"" if isinstance(value, str) or after else written.data[node.end :][:1]
        tokens = written.respelled(node.start, text.encode() + after + ending)[1]
        if not isinstance(value, str) and not after + ending:
            tokens += written.tokens[-1:] if is_last else asker.attempts.vocabulary.stop_tokens[:1]
        opening = written.scores.get(positions.start) if written.opens_a_list(node) else None
        given[value] = opening.logprob if opening and tokens[0] == written.tokens[positions.start] else 0.0
        found[value] = math.exp(bound := _upper_bound(written, positions.start, tokens) - given[value])
        if bound > _MIN_LOGPROB:
            options[value] = tuple(tokens)
    if options:
        logprobs = yield from weigh(asker, written.tokens[: positions.start], list(options.values()))
        found |= {value: math.exp(it - given[value]) for value, it in zip(options, logprobs, strict=True)}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _upper_bound(written: Written, position: int, tokens: list[int]) -> float:
    """From the scores of what was written, as far as `tokens` go along with it and one further."""
    shared = min(num_shared(written.tokens[position:], tokens), len(tokens) - 1)
    *along, parting = (written.scores.get(at) for at in range(position, position + shared + 1))
    last = parting.top.get(tokens[shared], min(parting.top.values())) if parting and parting.top else 0.0
    return sum(score.logprob for score in along if score) + last
