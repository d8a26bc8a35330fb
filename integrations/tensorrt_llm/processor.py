"""A logits processor for TensorRT-LLM's `LLM` API.

It is pickled with each request, so it travels as a grammar and a tokenizer's name. The engine gives it no way
to fail one request, so one that goes wrong is only cut short.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

from ...grammars import MIB, Cache, MatcherError, Vocabulary, as_grammar, compile
from ..follower import Follower
from ..processors import mask_logits

_STALE = (
    "the engine did not show one new token for each row: start it with "
    "disable_overlap_scheduler=True and without speculative decoding"
)


@functools.lru_cache(maxsize=2)
def _load_vocabulary(tokenizer: str) -> Vocabulary:
    return Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(tokenizer))


@dataclass(slots=True)
class _Request:
    prompt_length: int
    num_outputs: int
    beams: list[Follower]


class LogitsProcessor:
    """Pass as `SamplingParams(logits_processor=...)`. `tokenizer` is a model's name or folder.

    Start the engine with `disable_overlap_scheduler=True`: otherwise it shows processors stale tokens.
    """

    def __init__(
        self, constraint: Any, tokenizer: str | PathLike[str], stop_tokens: Iterable[int] | None = None
    ) -> None:
        if not isinstance(tokenizer, str | PathLike):
            raise TypeError("give the tokenizer's name or folder: the engine's workers load it themselves")
        self._grammar = as_grammar(constraint)
        self._tokenizer = fspath(tokenizer)
        self.vocabulary = _load_vocabulary(self._tokenizer)
        self._compiled = compile(self._grammar, self.vocabulary)
        self._stop_tokens = sorted(Follower(self._compiled, stop_tokens).stop_tokens)
        # Nothing says when a request ends. Running ones are used at every step, so the finished go first.
        self._requests: Cache[int, _Request] = Cache(128 * MIB)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._grammar, self._tokenizer, self._stop_tokens)

    def __call__(
        self,
        req_id: int,
        logits: torch.Tensor,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        request = self._requests.get(req_id)
        if request is None:
            request = self._requests.put(req_id, _Request(len(token_ids[0]), 0, []), 16 * 1024)
        rows = logits.view(-1, logits.shape[-1])
        request.beams += [
            Follower(self._compiled, self._stop_tokens) for _ in range(len(request.beams), len(rows))
        ]
        outputs = [np.array(ids[request.prompt_length :], dtype=np.int64) for ids in token_ids]
        # Each chunk of a prompt is shown as the whole prompt. Only the last one's logits are sampled.
        is_prefill = len(outputs[0]) == request.num_outputs == 0 and not _engine_is_decoding()
        if len(outputs) < len(rows) or not (is_prefill or len(outputs[0]) == request.num_outputs + 1):
            for beam in request.beams:
                beam.fail(MatcherError(_STALE))
            outputs = outputs[:1] * len(rows)
        request.num_outputs = len(outputs[0])
        with _on_stream(stream_ptr):
            mask_logits(rows, list(zip(range(len(rows)), request.beams, outputs, strict=False)))
        if len(rows) == 1 and request.beams[0].has_strayed:
            request.beams[0].fail(MatcherError(_STALE))


def _engine_is_decoding() -> bool:
    """Whether the request that the engine is calling about is past its prompt.

    Tokens cannot tell: under the overlap scheduler the first decoding step shows the bare prompt again, just
    as another chunk does, and every mask after it would be a token late.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_execute_logit_post_processors":
        frame = frame.f_back
    request = frame and frame.f_locals.get("request")
    return bool(getattr(request, "is_generation_in_progress_state", False))


def _on_stream(stream_ptr: int | None) -> contextlib.AbstractContextManager[Any]:
    if stream_ptr is None:
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr))
