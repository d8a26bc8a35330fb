"""What a forward pass costs by itself, in the tokens that could be computed for the same time.

That is what a right guess saves. It depends on the machine and the model, so it is measured: a step takes a
fixed time and a time for each token, fitted to the recent steps of each size.
"""

from __future__ import annotations

from collections import deque

import numpy as np

_PRIOR_TOKENS, _MAX_TOKENS = 4.0, 256.0
_STEPS_PER_SIZE = 7
_STEPS_PER_FIT = 8


class StepCosts:
    def __init__(self) -> None:
        self.tokens_per_pass = _PRIOR_TOKENS
        self._steps: dict[int, deque[tuple[float, float]]] = {}
        self._count = 0

    def add(self, num_tokens: float, seconds: float) -> None:
        steps = self._steps.setdefault(int(num_tokens).bit_length(), deque(maxlen=_STEPS_PER_SIZE))
        steps.append((seconds / num_tokens, num_tokens))
        self._count += 1
        if self._count % _STEPS_PER_FIT == 0:
            self._fit()

    def _fit(self) -> None:
        """To each size's median, by relative error. Other work on the machine makes some steps far slower."""
        medians = [sorted(steps)[len(steps) // 2] for steps in self._steps.values() if len(steps) >= 3]
        if len(medians) < 2:
            return
        rates, sizes = np.array(medians).T
        terms = np.stack([1 / sizes, np.ones_like(sizes)], 1) / rates[:, None]
        fixed, each = np.linalg.lstsq(terms, np.ones_like(sizes), rcond=None)[0].tolist()
        self.tokens_per_pass = max(0.0, fixed / each) if each * _MAX_TOKENS > fixed else _MAX_TOKENS
