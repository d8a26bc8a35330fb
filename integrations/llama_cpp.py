"""Constrained generation with llama-cpp-python.

llama-cpp-python prints an exception from a processor and samples on, unconstrained. So this processor never
raises while it is called: it forces the end of the text, and its `with` block raises afterwards.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..decoding.models.llama.vocabulary import read_tokens
from ..grammars import MatcherError, Vocabulary, compile
from .follower import Follower, Ids
from .processors import GenerateCall

__all__ = ["LogitsProcessor", "read_vocabulary"]

_vocabularies: weakref.WeakKeyDictionary[Any, Vocabulary] = weakref.WeakKeyDictionary()


def read_vocabulary(llm: Any) -> Vocabulary:
    """The vocabulary of a `llama_cpp.Llama`, read once for each model."""
    if llm not in _vocabularies:
        texts, special, stops = read_tokens(llm._model.vocab)
        _vocabularies[llm] = Vocabulary(texts, stop_tokens=stops, special_tokens=special)
    return _vocabularies[llm]


class LogitsProcessor:
    """Put each call to the model in a block: `with processor: llm(..., logits_processor=[processor])`."""

    def __init__(self, constraint: Any, llm: Any) -> None:
        if llm.draft_model is not None:
            raise ValueError(
                "with a draft_model, llama-cpp-python does not tell a logits processor which position it is "
                "sampling: load the model without one"
            )
        self.vocabulary = read_vocabulary(llm)
        self._llm = llm
        self._compiled = compile(constraint, self.vocabulary)
        self._reset()

    def _reset(self) -> None:
        self._follower = Follower(self._compiled)
        self._call: GenerateCall | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> LogitsProcessor:
        self._reset()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        error, was_called = self._error, self._call is not None
        self._reset()
        if kind is None and error is not None:
            raise error
        if kind is None and not was_called:
            raise RuntimeError(
                "the model never called this processor, so nothing was constrained: pass it as "
                "logits_processor=[processor], read a stream inside the block, and leave out logit_bias, "
                "which makes llama-cpp-python drop all processors"
            )

    def __call__(self, input_ids: Ids, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        try:
            return self._masked(input_ids[None], scores)
        except BaseException as error:  # KeyboardInterrupt would be swallowed too; the block raises it
            self._follower.fail(error)
            self._error, self._call = error, None
            ending = np.full(len(scores), -np.inf, dtype=np.float32)
            ending[list(self.vocabulary.stop_tokens)] = 0.0
            return ending

    def _masked(self, ids: Ids, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._call is None or ids.shape[1] <= self._call.length or not self._call.fits(ids):
            self._follower = Follower(self._compiled)
            self._call = GenerateCall(ids, [self._follower])
        masked = scores.copy()
        self._call.mask(masked[None], ids)
        if self._follower.has_strayed:
            raise MatcherError(
                f"token {ids[0, -1]} was sampled although the grammar does not allow it: "
                "put this processor last, and do not combine it with grammar= or response_format="
            )
        return masked

    def generate(self, prompt: Sequence[int], **sampling: Any) -> Iterator[int]:
        """`Llama.generate` up to the stop token, with each mask made while the model's step runs."""
        output: list[int] = []
        with self:
            for token in self._llm.generate(prompt, logits_processor=[self], **sampling):
                if token in self.vocabulary.stop_tokens:
                    return
                output.append(token)
                self._follower.follow(np.array(output))
                yield token
