"""A logits processor for vLLM's V2 model runner, which keeps requests in slots and tokens on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor as Base

from ..follower import Follower
from ..processors import mask_logits
from .admission import Admission, validate_params


class LogitsProcessor(Base):  # type: ignore[misc]
    """`--logits-processors maskahead.integrations.vllm:LogitsProcessor`"""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._admission = Admission(vllm_config)
        self._states = req_states
        self._slots: dict[int, Follower] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        validate_params(sampling_params)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._slots.pop(req_idx, None)
        if follower := self._admission.follower(sampling_params):
            self._slots[req_idx] = follower
        return follower is not None

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        active = [slot for slot in ctx.idx_mapping_np.tolist() if slot in self._slots]
        if not active:
            return logits
        layout = [ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.pos, ctx.input_ids]
        slots, num_drafts, positions, inputs = torch.stack([part.long() for part in layout]).cpu().numpy()
        prompt_lengths = self._states.prompt_len.np
        start = int(prompt_lengths[active].min())
        committed = self._states.all_token_ids.gpu[active, start : int(positions.max()) + 1].cpu().numpy()
        tokens = dict(zip(active, committed, strict=True))
        rows = []
        for row, slot in enumerate(slots.tolist()):
            if slot in tokens:
                # A request's later rows follow draft tokens, which are only in this step's inputs.
                end = max(start, positions[row] + 1 - num_drafts[row])
                output = tokens[slot][prompt_lengths[slot] - start : end - start]
                drafts = inputs[row + 1 - num_drafts[row] : row + 1]
                rows.append((row, self._slots[slot], np.concatenate([output, drafts])))
        mask_logits(logits, rows)
        return logits
