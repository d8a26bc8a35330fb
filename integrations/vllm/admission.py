"""What the logits processors for vLLM's two model runners share.

They run in the worker, which cannot fail a single request. One that goes wrong there is only cut short.
"""

from __future__ import annotations

from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config

from ...grammars import GrammarError
from ..constraints import JsonStyle, read_constraint
from ..follower import Follower
from .requests import extra_constraint, refusal, request_compiler


def validate_params(sampling_params: Any) -> None:
    try:
        if constraint := extra_constraint(sampling_params):
            read_constraint(*constraint, JsonStyle())
            if sampling_params.structured_outputs is not None:
                raise GrammarError("the request also has structured outputs", fix="use only one of the two")
    except GrammarError as error:
        raise refusal(error) from None


class Admission:
    def __init__(self, vllm_config: Any) -> None:
        model_config = vllm_config.model_config
        self._compiler = request_compiler(
            cached_tokenizer_from_config(model_config=model_config),
            model_config.get_vocab_size(),
            vllm_config.structured_outputs_config,
        )

    def follower(self, sampling_params: Any) -> Follower | None:
        constraint = extra_constraint(sampling_params)
        if constraint is None:
            return None
        size = self._compiler.vocabulary.size
        stop_tokens = [token for token in sampling_params.all_stop_token_ids if 0 <= token < size]
        try:
            return Follower(self._compiler.compile(*constraint), stop_tokens)
        except GrammarError as error:  # one that only the vocabulary reveals
            failed = Follower(self._compiler.compile("regex", ""), stop_tokens)
            failed.fail(error)
            return failed
