"""Ranking labels: each is weighed as a whole answer, in the spelling that the prompt teaches."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .results import Note

_TINY_MASS = 1e-3


def as_taught(labels: list[str], prompt: Any) -> list[str]:
    """Quoted as JSON, if the prompt's last example is or, without one, if it lists them all so. Else bare."""
    quoted = [json.dumps(label, ensure_ascii=False) for label in labels]
    messages = (
        [each for each in prompt if isinstance(each, Mapping)] if isinstance(prompt, list | tuple) else []
    )
    for message in reversed(messages):
        if message.get("role") == "assistant" and (answer := message.get("content")) in (*labels, *quoted):
            return labels if answer in labels else quoted
    texts = [prompt] if isinstance(prompt, str) else [str(message.get("content")) for message in messages]
    return (
        quoted
        if any("JSON" in text and all(each in text for each in quoted[:20]) for text in texts)
        else labels
    )


def value_of(label: str, parse: Callable[[str], Any]) -> Any:
    """Such as an enum's member. A label that the user's validator refuses stays text."""
    try:
        return parse(label)
    except ValueError:
        return label


def shares(logprobs: Sequence[float]) -> tuple[list[float], float]:
    """Each one's share of their sum, and that sum."""
    best = max(logprobs)
    if not best > -math.inf:
        raise FloatingPointError("the model gives every label probability 0")
    weights = [math.exp(logprob - best) for logprob in logprobs]
    total = sum(weights)
    return [weight / total for weight in weights], math.exp(best) * total


def doubt_about(mass: float) -> Note | None:
    message = (
        f"left free, the model would write one of the labels with a probability of only {mass:.1g}, so their "
        "ranking may mean little: name the labels in the prompt, or give examples"
    )
    return Note("mass", message, "") if mass < _TINY_MASS else None
