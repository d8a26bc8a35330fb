"""What a constrained answer is likely to write next, and how likely that is.

A choice of the grammar tends to go as it went in earlier answers, and a value tends to go on as the prompt
does. Each hunch is of a kind, and its chance is how often hunches of that kind have lately come true.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple

from ...grammars import Vocabulary

CONTEXT_TOKENS = 8
_HABIT_ORDERS = (CONTEXT_TOKENS, 3)
_MAX_HABITS, _MAX_ARMS = 4096, 4  # about 2 MB
_MAX_MATCH, _MAX_LOOKBACK = 4, 8192
_MEMORY = 64  # counts are halved here, so that old ones fade
_PRIOR_TRIALS = 4
_SPECIAL = b"\xff"  # stands for a token without text


class Hunch(NamedTuple):
    token: int
    kind: Hashable
    prior: float


class Habits:
    """Which tokens the model has chosen after which. Requests with different salts learn apart."""

    def __init__(self) -> None:
        self._arms: OrderedDict[Hashable, Counter[int]] = OrderedDict()

    def hunches(self, salt: str | None, context: tuple[int, ...]) -> Iterator[Hunch]:
        for order in _HABIT_ORDERS:
            if arms := self._arms.get((salt, context[-order:])):
                token, total = max(arms, key=arms.__getitem__), arms.total()
                count = arms[token]
                yield Hunch(token, (order, count.bit_length(), 8 * count // total), count / (total + 1))

    def learn(self, salt: str | None, context: tuple[int, ...], token: int) -> None:
        for order in _HABIT_ORDERS:
            key = salt, context[-order:]
            arms = self._arms.pop(key, None) or Counter()
            if token not in arms and len(arms) == _MAX_ARMS:
                del arms[min(arms, key=arms.__getitem__)]
            arms[token] += 1
            if arms.total() >= _MEMORY:
                arms = Counter({arm: count // 2 for arm, count in arms.items() if count > 1})
            self._arms[key] = arms
        while len(self._arms) > _MAX_HABITS:
            self._arms.popitem(last=False)


class Source:
    """A prompt's text. It is searched by bytes, because a quote drops the space before its first word."""

    def __init__(self, prompt: list[int], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokens = prompt[-_MAX_LOOKBACK:]
        pieces = [self._piece(token) for token in self._tokens]
        self._text = b"".join(pieces)
        self._starts = [0, *accumulate(map(len, pieces))]

    def hunches(self, context: tuple[int, ...]) -> Iterator[Hunch]:
        """What follows the latest of the longest matches of the last few tokens."""
        tail, end, length = b"", 0, 0
        for token in reversed(context[-_MAX_MATCH:]):
            longer = self._piece(token) + tail
            if (at := self._text.rfind(longer, 0, -1)) < 0:
                break
            tail, end, length = longer, at + len(longer), length + 1
        if not length:
            return
        index = bisect_right(self._starts, end) - 1
        rest = self._text[end : self._starts[index + 1]]
        is_whole = end == self._starts[index]
        found = self._tokens[index] if is_whole else self._vocabulary.index[0].get(rest)
        if found is not None and rest != _SPECIAL:
            is_in_word = tail[-1:].isalnum() and rest[:1].isalnum()
            kind = "source", length, min(len(tail) // 4, 3), is_in_word, rest[:1] == b" ", is_whole
            yield Hunch(found, kind, (length + is_in_word) / (length + 2))

    def _piece(self, token: int) -> bytes:
        return (token < self._vocabulary.size and self._vocabulary.token_bytes(token)) or _SPECIAL


class Record:
    """How often each kind of hunch has come true, whether or not it was acted on."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[float, float]] = {}

    def chance(self, hunch: Hunch) -> float:
        hits, trials = self._counts.get(hunch.kind, (0, 0))
        return (hits + _PRIOR_TRIALS * hunch.prior) / (trials + _PRIOR_TRIALS)

    def learn(self, hunch: Hunch, token: int) -> None:
        hits, trials = self._counts.get(hunch.kind, (0, 0))
        scale = 0.5 if trials >= _MEMORY else 1
        self._counts[hunch.kind] = scale * hits + (hunch.token == token), scale * trials + 1
