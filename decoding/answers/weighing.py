"""The model's probability of each of several continuations, as a whole.

They form a trie, which is walked from its likeliest branches down. A branch is one short request, and the
prefix cache computes what they share only once. The probability of a branch bounds that of everything below
it, so the walk ends once no branch that is left could change the best few or their sum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..engine.pages import num_shared
from ..engine.scores import Scores
from ..procedures import Procedure, gather
from .attempts import Asker

Tokens = tuple[int, ...]

_MAX_ALL_EXACT = 16
_TOLERANCE = 0.002  # what is left unweighed, as a share of what has been found


def weigh(
    asker: Asker, stem: list[int], options: Sequence[Tokens], num_exact: int = 5
) -> Procedure[list[float]]:
    """Log-probabilities after the output `stem`. No option is the beginning of another.

    The best `num_exact` are exact. Past those, the options below a branch that was left get equal shares of
    it. With `num_exact` of 1, only the best is wanted, and not how far it is ahead.
    """
    exact: dict[Tokens, float] = {}
    branches: dict[Tokens, tuple[float, list[Tokens]]] = {(): (0.0, list(dict.fromkeys(options)))}
    while chosen := _worth_weighing(branches, exact, num_exact, len(options)):
        walks = [_Walk(asker, stem, prefix, *branches.pop(prefix)) for prefix in chosen]
        with asker.attempts.together():
            futures = [asker.score(walk.tokens, walk.scores, walk.first) for walk in walks]
        for walk, sequence in zip(walks, (yield from gather(futures)), strict=True):
            if sequence.text.error is not None:
                raise sequence.text.error
            for prefix, logprob, below in walk.forks():
                if below == [prefix]:
                    exact[prefix] = logprob
                else:
                    branches[prefix] = logprob, below
    for logprob, below in branches.values():
        exact |= dict.fromkeys(below, logprob - math.log(len(below)))
    return [exact[option] for option in options]


def _worth_weighing(
    branches: dict[Tokens, tuple[float, list[Tokens]]],
    exact: dict[Tokens, float],
    num_exact: int,
    num_options: int,
) -> list[Tokens]:
    likeliest = sorted(branches, key=lambda prefix: -branches[prefix][0])
    if num_exact > 1 and num_options <= _MAX_ALL_EXACT:
        return likeliest
    best = sorted(exact.values(), reverse=True)
    bar = best[num_exact - 1] if len(best) >= num_exact else -math.inf
    left = sum(math.exp(logprob) for logprob, _ in branches.values())
    tolerated = _TOLERANCE * sum(map(math.exp, best)) if num_exact > 1 else math.inf
    chosen = []
    for prefix in likeliest[: 2 * num_exact]:
        if branches[prefix][0] > bar or left > tolerated:
            chosen.append(prefix)
            left -= math.exp(branches[prefix][0])
    return chosen


class _Walk:
    """From a branch's start to where its options part, or to the end of its only one."""

    def __init__(
        self, asker: Asker, stem: list[int], prefix: Tokens, logprob: float, below: list[Tokens]
    ) -> None:
        self._logprob, self._below = logprob, below
        self._depth = min(num_shared(min(below), max(below)), len(below[0]) - 1)
        self._stops = asker.attempts.vocabulary.stop_tokens
        self.tokens, self.first = [*stem, *below[0][: self._depth + 1]], len(stem) + len(prefix)
        self._last = len(asker.prompt) + len(self.tokens) - 1
        self.scores = Scores(asked={self._last: [*{option[self._depth] for option in below}, *self._stops]})

    def forks(self) -> list[tuple[Tokens, float, list[Tokens]]]:
        known = self.scores.known
        logprob = self._logprob + sum(score.logprob for at, score in known.items() if at < self._last)
        asked = known[self._last].asked
        stopping = sum(math.exp(asked[stop]) for stop in self._stops)  # by any of the stop tokens
        asked |= dict.fromkeys(self._stops, math.log(stopping) if stopping else -math.inf)
        groups: dict[Tokens, list[Tokens]] = {}
        for option in self._below:
            groups.setdefault(option[: self._depth + 1], []).append(option)
        return [(prefix, logprob + asked[prefix[-1]], below) for prefix, below in groups.items()]
