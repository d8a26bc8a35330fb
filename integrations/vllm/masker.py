"""What the logits processors for vLLM's two model runners share.

They run in the worker, where an exception stops the engine and no single request can be failed. A request
that goes wrong there is logged, and allowed only its stop tokens.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from vllm.tokenizers import cached_tokenizer_from_config

from ...grammars import GrammarError, MatcherError
from ...overlap.apply import apply_mask
from ..common import allow_only, logger
from ..constraints import JsonStyle, read_constraint
from ..follower import Follower, Ids
from .requests import extra_constraint, refusal, request_compiler


def validate_params(sampling_params: Any) -> None:
    try:
        if constraint := extra_constraint(sampling_params):
            read_constraint(*constraint, JsonStyle())
            if sampling_params.structured_outputs is not None:
                raise GrammarError("the request also has structured outputs", fix="use only one of the two")
    except GrammarError as error:
        raise refusal(error) from None


@dataclass(slots=True)
class Constrained:
    stop_tokens: Sequence[int]
    follower: Follower | None = None  # None once the request has failed


class Masker:
    def __init__(self, vllm_config: Any) -> None:
        model_config = vllm_config.model_config
        self._compiler = request_compiler(
            cached_tokenizer_from_config(model_config=model_config),
            model_config.get_vocab_size(),
            vllm_config.structured_outputs_config,
        )

    def admit(self, sampling_params: Any) -> Constrained | None:
        constraint = extra_constraint(sampling_params)
        if constraint is None:
            return None
        vocabulary = self._compiler.vocabulary
        stop_tokens = sorted(t for t in sampling_params.all_stop_token_ids if 0 <= t < vocabulary.size)
        request = Constrained(stop_tokens or vocabulary.stop_tokens)
        try:
            request.follower = Follower(self._compiler.compile(*constraint), request.stop_tokens)
        except GrammarError as error:  # one that only the vocabulary reveals
            logger.error("maskahead is ending a request: %s", error)
        return request

    def apply(self, logits: torch.Tensor, rows: Sequence[tuple[int, Constrained, Ids]]) -> torch.Tensor:
        """Mask each given row of `logits` for its request and that request's output so far."""
        if not rows:
            return logits
        mask = self._compiler.vocabulary.new_mask(len(logits))
        for row, request, output in rows:
            if request.follower is not None:
                try:
                    request.follower.follow(output)
                    request.follower.fill_mask(mask, row)
                except MatcherError as error:
                    logger.error("maskahead is ending a request: %s", error)
                    request.follower = None
            if request.follower is None:
                allow_only(request.stop_tokens, mask, row)
        apply_mask(logits, mask, [row for row, _, _ in rows])
        return logits
