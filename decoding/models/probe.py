"""Choosing how to run a model: the fastest way that gives the logits of its stock forward pass.

Paging is silently wrong for a model with state outside attention, or with attention of an unusual kind, and
no flag in transformers says which those are. So each way is tried on a short schedule with mixed lengths.
"""

from __future__ import annotations

import logging
import random
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode

from ...grammars import Vocabulary
from ...overlap.device import Device
from ..engine.batch import Batch, Row, Runner
from ..engine.pages import PAGE_SIZE
from ..engine.sequence import Sequence
from ..engine.text import Text
from ..sampling import Sampling
from .attention import Attention, GatheredAttention
from .direct import DirectPass
from .flex import FlexAttention
from .padded import PaddedRunner
from .paged import NotPageable, PagedRunner
from .views import private_view

logger = logging.getLogger("maskahead")

_LENGTHS = (19, 14)
_PAGES = ([2, 0], [1])
# The ends of each sequence's chunks, step by step. Two chunks meet inside a step and one crosses a page.
_PAGED_SCHEDULE = ((9, 12), (18, 13), (19, 14))
_PADDED_SCHEDULE = ((17, 12), (18, 13), (19, 14))
# The second sequence arrives late, and outlasts the first.
_MERGING_SCHEDULE = ((16, 0), (17, 11), (18, 12), (19, 13), (19, 14))
# Error as a share of the logits' spread. Rounding gives about 1e-6 in float32 and 0.02 in bfloat16.
_TOLERANCE, _HALF_TOLERANCE = 2e-4, 0.08


@dataclass(frozen=True, slots=True)
class Choice:
    runner: Runner
    bytes_per_page: int
    fallback_reason: str | None = None


class _FixedExperts(TorchFunctionMode):
    """Sends every token to the first experts, whatever their scores.

    In half precision, rounding alone changes which experts win, and with them a token's logits by more than a
    real fault would.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is not torch.topk and func is not torch.Tensor.topk:
            return result
        scores, (values, indices) = args[0], result
        if values.shape[:-1] != scores.shape[:-1]:
            return result
        first = torch.arange(indices.shape[-1], device=indices.device).expand_as(indices).contiguous()
        return type(result)((scores.gather(-1, first), first))


class Probe:
    @torch.inference_mode()
    def __init__(self, model: Any, device: Device, num_tokens: int, max_context: int) -> None:
        self._model = model
        self._device = device
        self._max_context = max_context
        is_single = model.dtype in (torch.float32, torch.float64) and device.torch_device.type == "cpu"
        self._tolerance = _TOLERANCE if is_single else _HALF_TOLERANCE
        has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
        self._steadied = _FixedExperts if has_experts and not is_single else nullcontext
        rng = random.Random(0)
        self._texts = [[rng.randrange(num_tokens) for _ in range(length)] for length in _LENGTHS]
        stock = private_view(model)
        self._expected = []
        for text in self._texts:
            tokens = device.upload([text])
            with self._steadied():
                output = stock(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
            self._expected.append(output.logits[0].float().to(device.torch_device))
        self.width = int(self._expected[0].shape[-1])

    @torch.inference_mode()
    def choose(self, vocabulary: Vocabulary) -> Choice:
        for attention, is_direct in product(self._attentions(), self._passes()):
            paged = PagedRunner(self._model, self._device, 3, attention=attention, is_direct=is_direct)
            reason = self._fault(paged, _PAGED_SCHEDULE, vocabulary) or self._fault_past_the_probe(paged)
            if reason is None:
                return Choice(paged, paged.storage.bytes_per_page)
            way = attention.__name__ + " in a direct pass" * is_direct
            logger.info("%s cannot use %s, because %s", type(self._model).__name__, way, reason)
        return Choice(self._padded(vocabulary), self._estimated_bytes_per_page(), reason)

    def _attentions(self) -> list[type[Attention]]:
        """On a CPU, compiling a kernel would need a C++ compiler and most of a minute."""
        is_cuda = self._device.torch_device.type == "cuda"
        return [FlexAttention, GatheredAttention] if is_cuda else [GatheredAttention]

    def _passes(self) -> list[bool]:
        return [True, False] if DirectPass.suits(self._model) else [False]

    def _padded(self, vocabulary: Vocabulary) -> PaddedRunner:
        make = partial(PaddedRunner, self._model, self._device, self._max_context)
        for pads in (True, False):
            if self._fault(make(merges=False, pads=pads, caches=True), _PADDED_SCHEDULE, vocabulary) is None:
                merging = make(merges=True, pads=True, caches=True)
                merges = pads and self._fault(merging, _MERGING_SCHEDULE, vocabulary) is None
                return make(merges=merges, pads=pads, caches=True)
        return make(merges=False, pads=False, caches=False)

    def _fault(
        self, runner: Runner, schedule: tuple[tuple[int, int], ...], vocabulary: Vocabulary
    ) -> str | None:
        sequences = [
            Sequence(Text(text, Sampling(), vocabulary, self._max_context), Sampling())
            for text in self._texts
        ]
        for sequence, pages in zip(sequences, _PAGES, strict=True):
            sequence.table.pages = pages
        starts = (0, 0)
        for ends in schedule:
            spans = list(zip(starts, ends, strict=True))
            rows = [
                Row(sequence, a, b, [*range(a, b)])
                for sequence, (a, b) in zip(sequences, spans, strict=True)
                if a < b
            ]
            expected = torch.cat([logits[a:b] for logits, (a, b) in zip(self._expected, spans, strict=True)])
            try:
                with self._steadied():
                    difference = cast(torch.Tensor, runner.forward(Batch(rows))).float() - expected
            except NotPageable as error:
                return str(error)
            except Exception as error:  # a model that this runner does not suit may raise anything
                logger.info("%s fails on this model", type(runner).__name__, exc_info=True)
                return f"it raises {error!r}"
            usable = expected > -1e30  # some models ban tokens in their forward pass, or give NaN for some
            error_share = float(
                difference[usable].square().mean().sqrt() / expected[usable].std().clamp(min=1e-6)
            )
            if not error_share <= self._tolerance:
                return f"its logits differ from the stock ones by {error_share:.2g} of their spread"
            starts = ends
        return None

    def _fault_past_the_probe(self, runner: PagedRunner) -> str | None:
        """What a short text cannot show, or half precision could hide."""
        config = self._model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        if unusual := sorted(kinds - {"full_attention", "sliding_attention"}):
            return f"it has layers of type {unusual[0]}"
        window = getattr(config, "sliding_window", None)
        slides = "sliding_attention" in kinds if kinds else getattr(config, "use_sliding_window", True)
        if window and slides and window < self._max_context and runner.windows == {None}:
            return "it keeps its sliding window in its mask"
        return None

    def _estimated_bytes_per_page(self) -> int:
        config = self._model.config.get_text_config()
        width = getattr(config, "hidden_size", 4096)
        heads, shared = (
            getattr(config, "num_attention_heads", None),
            getattr(config, "num_key_value_heads", None),
        )
        if isinstance(heads, int) and isinstance(shared, int):
            width = width * shared // heads
        return int(
            PAGE_SIZE * 2 * getattr(config, "num_hidden_layers", 32) * width * self._model.dtype.itemsize
        )
