"""Constrained `model.generate` and pipelines in transformers.

Rows are matched to their grammars by their tokens at every step, never by what came before, so one
processor is right under beams, drafts and reuse alike.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from ..grammars import CompiledGrammar, Vocabulary, as_grammar, compile
from .follower import Follower, Ids
from .processors import GenerateCall, vocabulary_of

__all__ = ["LogitsProcessor"]

_GENERATE = inspect.unwrap(transformers.GenerationMixin.generate).__code__


class LogitsProcessor(transformers.LogitsProcessor):
    """Pass as `logits_processor=[processor]`. It serves any number of calls, one at a time.

    `constraint` is a grammar, a Python type or a schema; or a list of these and None, one for each prompt.
    `stop_tokens` defaults to the call's `eos_token_id`.
    """

    supports_continuous_batching = False

    def __init__(self, constraint: Any, tokenizer: Any, *, stop_tokens: Iterable[int] | None = None) -> None:
        self._tokenizer = tokenizer
        self._stop_tokens = None if stop_tokens is None else tuple(stop_tokens)
        self.vocabulary = vocabulary_of(tokenizer, self._stop_tokens)
        if isinstance(constraint, list | tuple) and constraint:
            self._constraints = [None if each is None else as_grammar(each) for each in constraint]
        else:
            self._constraints = [as_grammar(constraint)]
        self._grammars = self._compile(self.vocabulary)
        self._call: GenerateCall | None = None
        self._config: Any = None
        self._width = 0

    @property
    def stopping_criterion(self) -> transformers.StoppingCriteria:
        """Pass as `stopping_criteria=[...]` to have masks made during the forward. It stops nothing."""
        return _Prefetcher(self)

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> Any:
        ids: Ids = input_ids.numpy(force=True)
        config = _current_generation_config()
        call = self._call
        if config is None:
            if call is None or not call.resume(ids):
                call = self._begin(ids, None, scores.shape[-1])
        elif config.is_assistant:
            # The main model checks every draft, so one that cannot be placed (the first of a call, or one
            # in another tokenizer's ids) is left alone.
            if call is None or scores.shape[-1] != self._width or not call.fits(ids):
                return scores
        elif config.forced_bos_token_id is not None and ids.shape[1] == 1:
            return scores  # a decoder's forced first token is part of its prompt
        elif call is None or config is not self._config:
            call = self._begin(ids, config, scores.shape[-1])
        masked = scores.clone(memory_format=torch.contiguous_format)  # callers keep and reuse their tensor
        call.mask(masked, ids)
        # Where earlier processors (min_new_tokens, no_repeat_ngram_size, ...) have banned all that the
        # grammar allows, the grammar wins: otherwise any token at all would be picked.
        if empty := (masked.amax(dim=-1) == -torch.inf).nonzero().flatten().tolist():
            masked[empty] = 0.0
            call.mask(masked, ids, empty)
        return masked

    def __getstate__(self) -> dict[str, Any]:
        """Without matchers: a copy works its own out from the tokens that it is shown."""
        call = self._call if self._config is None else None  # `generate` says when a new call begins
        rebuilt = {"vocabulary": None, "_grammars": None, "_config": None}
        return {**vars(self), **rebuilt, "_call": call and (call.prompts, call.length)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.vocabulary = vocabulary_of(self._tokenizer, self._stop_tokens)
        self._grammars = self._compile(self.vocabulary)
        if state["_call"]:
            prompts, length = state["_call"]
            self._begin(prompts, None, self._width).length = length

    def __deepcopy__(self, memo: dict[int, Any]) -> LogitsProcessor:
        return copy.copy(self)  # shares only the tokenizer, with its caches, and grammars, which never change

    def _compile(self, vocabulary: Vocabulary) -> list[CompiledGrammar | None]:
        return [None if each is None else compile(each, vocabulary) for each in self._constraints]

    def _begin(self, prompts: Ids, config: Any, width: int) -> GenerateCall:
        # Beams and several samples of a prompt are neighbouring rows.
        if config is None:
            copies = max(1, len(prompts) // len(self._grammars))
        else:
            copies = max(config.num_beams or 1, config.num_return_sequences or 1)
        if len(self._grammars) == 1:
            copies = len(prompts)
        if copies * len(self._grammars) != len(prompts):
            raise ValueError(
                f"got {len(self._grammars)} constraints for a batch of {len(prompts) // copies} prompts: "
                "give one constraint, or one for each prompt of a batch (in a pipeline, set batch_size)"
            )
        stop_tokens = self._stop_tokens
        if stop_tokens is None and config is not None and config.eos_token_id is not None:
            ends = torch.as_tensor(config.eos_token_id).flatten().tolist()
            stop_tokens = tuple(token for token in ends if 0 <= token < width) or None
        vocabulary, grammars = self.vocabulary, self._grammars
        # A stop token that the tokenizer lacks needs a wider mask. One that has a text must lose it.
        if any(token >= vocabulary.size or vocabulary.token_bytes(token) for token in stop_tokens or ()):
            grammars = self._compile(vocabulary_of(self._tokenizer, stop_tokens))
        followers = [
            None if grammar is None else Follower(grammar, stop_tokens)
            for grammar in grammars
            for _ in range(copies)
        ]
        self._call, self._config, self._width = GenerateCall(prompts, followers), config, width
        return self._call

    def _prefetch(self, ids: Ids) -> None:
        # Beam search shows its candidates here, which are not the next step's rows.
        if self._call is not None and self._call.fits(ids):
            self._call.follow(ids)


class _Prefetcher(transformers.StoppingCriteria):
    """Stopping criteria are the one hook that sees a new token before the next forward is launched."""

    def __init__(self, processor: LogitsProcessor) -> None:
        self._processor = processor

    def __call__(self, input_ids: torch.LongTensor, scores: Any, **kwargs: Any) -> Any:
        self._processor._prefetch(input_ids.numpy(force=True))
        return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)


def _current_generation_config() -> Any:
    """The settings of the `generate` call that we are in, if any. Each call makes its own copy.

    transformers tells a processor nothing when a call begins, and tokens cannot tell either: a new prompt
    may be the last one plus a token, which is just what a rejected draft looks like.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _GENERATE:
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get("generation_config")
