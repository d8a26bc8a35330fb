"""A logits processor for the V1 model runner of vLLM 0.32, which keeps requests by their row in the batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from vllm.v1.sample.logits_processor import LogitsProcessor as Base
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from ..follower import Follower
from ..processors import mask_logits
from .admission import Admission, validate_params


class LogitsProcessorV1(Base):  # type: ignore[misc]
    """`--logits-processors maskahead.integrations.vllm:LogitsProcessorV1`"""

    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        self._admission = Admission(vllm_config)
        self._rows: dict[int, tuple[Follower, list[int]]] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        validate_params(sampling_params)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        def admit(params: Any, prompt: Any, output: list[int]) -> tuple[Follower, list[int]] | None:
            follower = self._admission.follower(params)
            return None if follower is None else (follower, output)  # vLLM keeps adding to this list

        process_dict_updates(self._rows, batch_update, admit)

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        rows = [(row, follower, np.array(output, np.int64)) for row, (follower, output) in self._rows.items()]
        mask_logits(logits, rows)
        return logits
