"""A logits processor for the V1 model runner of vLLM 0.32, which keeps requests by their row in the batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from vllm.v1.sample.logits_processor import LogitsProcessor as Base
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from .masker import Constrained, Masker, validate_params


class LogitsProcessorV1(Base):  # type: ignore[misc]
    """`--logits-processors maskahead.integrations.vllm:LogitsProcessorV1`"""

    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        self._masker = Masker(vllm_config)
        self._rows: dict[int, tuple[Constrained, list[int]]] = {}

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        validate_params(sampling_params)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        def admit(params: Any, prompt: Any, output: list[int]) -> tuple[Constrained, list[int]] | None:
            request = self._masker.admit(params)
            return None if request is None else (request, output)  # vLLM keeps adding to this list

        process_dict_updates(self._rows, batch_update, admit)

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        rows = [(row, request, np.array(output, np.int64)) for row, (request, output) in self._rows.items()]
        return self._masker.apply(logits, rows)
