"""Logits to tokens, on the device and without waiting for it.

The noise for a token is a hash of its request's seed and its position, so neither the batch, preemption nor
speculation changes a sample. It is used by the Gumbel-max trick, whose answer moves only when two candidates
nearly tie; inverting a cumulative sum would turn rounding anywhere in the row into a different token. The
trick is played twice, for a block of the vocabulary and then within it, which takes 2 sqrt(V) numbers, not V.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch

from ...overlap.apply import apply_mask
from ...overlap.device import Device
from ..sampling import Sampling
from .batch import Prediction, Predictions
from .head import PendingLogits
from .penalties import Penalties
from .scores import Scores

NO_TOKEN = -1
"""Sampled from logits that have a NaN, an infinity, or nothing finite."""

_MIN_TEMPERATURE = 1e-5  # below it, sampling is greedy
# SplitMix64's constants, as signed numbers.
_GAMMA, _MIX_1, _MIX_2 = (
    word - 2**64 for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class Samples(NamedTuple):
    tokens: torch.Tensor
    scores: tuple[torch.Tensor, ...] = ()
    """For each row that wants them: what `Scores.keep` takes."""


class Sampler:
    def __init__(self, device: Device, stop_tokens: tuple[int, ...]) -> None:
        self._upload = device.upload
        self._stop_tokens = stop_tokens
        self._penalties = Penalties(device)

    def sample(
        self, logits: torch.Tensor | PendingLogits, predictions: Predictions, masks: torch.Tensor | None
    ) -> Samples:
        """One token for each row, under the row of `masks` that its slot names. Overwrites `logits`."""
        others = predictions.others
        scored = {at: each for at, each in others.items() if each.row.sequence.scores is not None}
        if masks is not None:
            masks = masks.index_select(0, self._upload(predictions.slots))
        if isinstance(logits, PendingLogits):
            logits = logits.compute(masks, [*scored])
        logits = logits.float().contiguous()
        logprobs = logits[self._upload([*scored])].log_softmax(-1) if scored else None
        self._penalties.apply(logits, others)
        if masks is not None:
            apply_mask(logits, masks)
        self._hold_back_stops(logits, others)
        best, tokens = logits.max(-1)
        if random := {
            at: it for at, it in others.items() if it.row.sequence.sampling.temperature >= _MIN_TEMPERATURE
        }:
            rows = self._upload([*random])
            tokens[rows] = self._draw(logits[rows] - best[rows, None], [*random.values()])
        tokens.masked_fill_(~best.isfinite(), NO_TOKEN)
        if logprobs is None:
            return Samples(tokens)
        rows = self._upload([*scored])
        scores = self._score(logprobs, logits, rows, tokens[rows], [*scored.values()])
        tokens[rows] = tokens[rows].masked_fill(scores[0].isnan(), NO_TOKEN)
        return Samples(tokens, scores)

    def _hold_back_stops(self, logits: torch.Tensor, predictions: dict[int, Prediction]) -> None:
        """Before `min_tokens`, unless nothing else is allowed."""
        early = [
            at
            for at, each in predictions.items()
            if _num_written(each) < each.row.sequence.sampling.min_tokens
        ]
        if early:
            rows, stops = self._upload(early), self._upload(self._stop_tokens)
            stopping = logits[rows[:, None], stops]
            others = logits[rows].index_fill_(1, stops, -math.inf).amax(-1, keepdim=True)
            logits[rows[:, None], stops] = stopping.masked_fill(others > -math.inf, -math.inf)

    def _draw(self, logits: torch.Tensor, predictions: list[Prediction]) -> torch.Tensor:
        """The largest logit of each row is 0."""
        options = [prediction.row.sequence.sampling for prediction in predictions]
        logits /= self._upload([sampling.temperature for sampling in options], np.float32)[:, None]
        if any(sampling.top_k or sampling.top_p < 1 or sampling.min_p for sampling in options):
            logits.masked_fill_(logits < self._cutoffs(logits, options), -math.inf)
        num_rows, width = logits.shape
        side = math.isqrt(width - 1) + 1
        blocks = torch.nn.functional.pad(logits, (0, side * side - width), value=-math.inf)
        blocks = blocks.view(num_rows, side, side)
        keys = self._upload(
            [(prediction.row.sequence.noise_key, _num_written(prediction)) for prediction in predictions]
        )
        noise = _gumbel(keys[:, 0], keys[:, 1], 2 * side)
        block = (blocks.logsumexp(-1) + noise[:, :side]).argmax(-1)
        inside = blocks[torch.arange(num_rows, device=logits.device), block]
        return block * side + (inside + noise[:, side:]).argmax(-1)

    def _cutoffs(self, logits: torch.Tensor, options: list[Sampling]) -> torch.Tensor:
        """The least logit that each row keeps: top-k, then top-p among those, then min-p."""
        floors = [math.log(sampling.min_p) if sampling.min_p else -math.inf for sampling in options]
        cutoffs = self._upload(floors, np.float32)[:, None]
        width = logits.shape[1]
        if unranked := [index for index, it in enumerate(options) if it.top_p < 1 and not it.top_k]:
            rows = self._upload(unranked)
            wanted = self._upload([options[index].top_p for index in unranked], np.float32)
            cutoffs[rows] = torch.maximum(cutoffs[rows], _nucleus_floor(logits[rows], wanted[:, None]))
        if ranked := [index for index, sampling in enumerate(options) if sampling.top_k]:
            rows = self._upload(ranked)
            counts = [min(options[index].top_k, width) for index in ranked]
            # Rounding must not let the running sum reach a top_p of 1.
            shares = [options[index].top_p if options[index].top_p < 1 else 2.0 for index in ranked]
            top = logits[rows].topk(max(counts)).values
            past_k = torch.arange(max(counts), device=logits.device) >= self._upload(counts)[:, None]
            probabilities = top.masked_fill(past_k, -math.inf).softmax(-1)
            past_p = probabilities.cumsum(-1) - probabilities >= self._upload(shares, np.float32)[:, None]
            last = ((~(past_k | past_p)).sum(-1, keepdim=True) - 1).clamp(min=0)
            cutoffs[rows] = torch.maximum(cutoffs[rows], top.gather(1, last))
        return cutoffs

    def _score(
        self,
        logprobs: torch.Tensor,
        masked: torch.Tensor,
        scored: torch.Tensor,
        sampled: torch.Tensor,
        predictions: list[Prediction],
    ) -> tuple[torch.Tensor, ...]:
        known = [prediction.known for prediction in predictions]
        given = self._upload(known)
        own = logprobs.gather(1, torch.where(given >= 0, given, sampled.clamp(min=0))[:, None])[:, 0]
        # A stop that was not sampled stands for stopping, by any of the stop tokens.
        if stopping := [index for index, token in enumerate(known) if token in self._stop_tokens]:
            rows = self._upload(stopping)
            own[rows] = logprobs[rows[:, None], self._upload(self._stop_tokens)].logsumexp(-1)
        wishes = [(each.row.sequence.scores or Scores(), each.position) for each in predictions]
        width = logprobs.shape[1]
        top = logprobs.topk(min(max(scores.num_top for scores, _ in wishes), width))
        num_allowed = min(max(scores.num_allowed for scores, _ in wishes), width)
        best = (masked[scored] if num_allowed else logprobs).topk(num_allowed)
        allowed = logprobs.gather(1, best.indices).masked_fill_(best.values == -math.inf, -math.inf)
        asked = [scores.asked.get(position, ()) for scores, position in wishes]
        num_asked = max(map(len, asked))
        padded = self._upload([[*tokens, *[0] * (num_asked - len(tokens))] for tokens in asked])
        return own, *top, allowed, best.indices, logprobs.gather(1, padded)


def _nucleus_floor(logits: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """The least logit among the fewest tokens that hold `shares` of each row's mass. The largest is 0.

    It is found without sorting, a digit at a time, from the mass under each value of that digit: the bits of
    a positive float order as an integer's do. Masses are integers, so the order of adding does not matter.
    """
    keys, masses = logits.abs().view(torch.int32), (logits.exp() * 2.0**40).long()
    totals = masses.sum(-1, keepdim=True)
    needed = torch.minimum((totals * shares).long(), totals).clamp(min=1)
    found = torch.zeros_like(keys[:, :1])
    for shift in (20, 10, 0):
        found <<= 10
        bins = ((keys >> shift) - found).clamp_(-1, 2048).add_(1).long()  # the first is for all lesser keys
        running = masses.new_zeros(len(keys), 2050).scatter_add_(1, bins, masses).cumsum(-1)
        found += (running < needed).sum(-1, keepdim=True, dtype=torch.int32) - 1
    return -found.view(torch.float32)


def _num_written(prediction: Prediction) -> int:
    return prediction.position - prediction.row.sequence.text.num_prompt


def _gumbel(keys: torch.Tensor, positions: torch.Tensor, count: int) -> torch.Tensor:
    counters = positions[:, None] * count + torch.arange(count, device=keys.device)
    bits = keys[:, None] + counters * _GAMMA
    bits = (bits ^ _shift_right(bits, 30)) * _MIX_1
    bits = (bits ^ _shift_right(bits, 27)) * _MIX_2
    uniform = (_shift_right(bits, 41).float() + 0.5) / 2**23  # exact in float32, and never 0 or 1
    return -(-uniform.log()).log()


def _shift_right(bits: torch.Tensor, count: int) -> torch.Tensor:
    return (bits >> count) & ((1 << (64 - count)) - 1)
