"""How a model's reasoning is set off from its answer."""

from __future__ import annotations

from typing import NamedTuple

from ..grammars import Vocabulary


class Markers(NamedTuple):
    opening: str
    closing: str
    """Where the model writes this, or ends its turn, it has finished thinking."""
    lead_in: str
    """What comes between the reasoning and the answer. It holds `closing`."""
    instruction: str = ""
    """For a model that was not trained to think first."""


_OWN = (
    Markers("<think>\n", "</think>", "\n</think>\n\n"),
    Markers("[THINK]", "[/THINK]", "[/THINK]"),
    Markers("<seed:think>", "</seed:think>", "</seed:think>"),
    Markers("<|channel>thought\n", "<channel|>", "<channel|>"),
    Markers(
        "<|channel|>analysis<|message|>", "<|end|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
    ),
)
PLAIN = Markers(
    "", "Answer:", "\nAnswer:\n", 'Think step by step first. Then write "Answer:" and the answer.'
)


def markers_of(vocabulary: Vocabulary, chat_template: object) -> Markers:
    """The model's own, if it has a token for their opening or its chat template writes them."""
    for markers in _OWN:
        name = markers.opening.replace("]", ">").partition(">")[0]
        name = markers.opening[: len(name) + 1]
        is_token = name in vocabulary.special_tokens or (
            vocabulary.encode and len(vocabulary.encode(name)) == 1
        )
        if is_token or (name in str(chat_template) and markers.closing in str(chat_template)):
            return markers
    return PLAIN
