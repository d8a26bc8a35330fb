"""The output head, left until the masks are known: a row that allows few tokens needs only their logits.

The head is a fifth of a small model's weights, and between the keys of a JSON object it chooses among a
handful of tokens. Reading a mask would make the host wait for an accelerator, so this is for a CPU alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

_MAX_SHARE = (
    1 / 16
)  # of a mask's words. Picking a token's weights costs about four times reading them in place


class Head(Protocol):
    width: int

    def logits(self, states: torch.Tensor, tokens: torch.Tensor | None) -> torch.Tensor:
        """Of some tokens, or of all."""


@dataclass(slots=True)
class PendingLogits:
    states: torch.Tensor
    head: Head

    def compute(self, masks: torch.Tensor | None, whole: list[int]) -> torch.Tensor:
        """The rows in `whole` have every logit. Any other may have 0 for a token that its mask bans."""
        states, head = self.states, self.head
        if masks is None:
            return head.logits(states, None)
        words = masks.numpy()
        is_narrow = np.count_nonzero(words, axis=1) <= _MAX_SHARE * words.shape[1]
        is_narrow[whole] = False
        if not is_narrow.any():
            return head.logits(states, None)
        allowed = np.bitwise_or.reduce(words[is_narrow]).view(np.uint8)
        tokens = torch.from_numpy(np.flatnonzero(np.unpackbits(allowed, count=head.width, bitorder="little")))
        if len(tokens) > _MAX_SHARE * head.width:
            return head.logits(states, None)
        logits = states.new_zeros(len(states), head.width).index_copy_(1, tokens, head.logits(states, tokens))
        if not is_narrow.all():
            wide = torch.from_numpy(np.flatnonzero(~is_narrow))
            logits.index_copy_(0, wide, head.logits(states[wide], None))
        return logits
