"""From `cache_bytes` to a pool of pages: how many, in whose memory, and what each takes to compute."""

from __future__ import annotations

import logging
import time
from dataclasses import replace

import torch

from ...grammars import Vocabulary
from ...overlap.device import Device
from ..engine.batch import Batch, Row
from ..engine.budget import CacheBudget
from ..engine.host_tier import HostTier
from ..engine.layout import PAGE_SIZE, Layout, num_pages_for
from ..engine.pages import PagePool
from ..engine.sequence import Sequence
from ..engine.text import Text
from ..sampling import Sampling
from .loading import default_cache_bytes
from .paged import PagedRunner
from .probe import Choice

logger = logging.getLogger("maskahead")

# The tokens that are timed, how far into a sequence at most, and how often. On a CPU it adds to loading.
_CPU_TIMING, _ACCELERATOR_TIMING = (32, 2048, 1), (512, 8192, 3)
_MAX_TRIMMED = 8  # a budget keeps at most this many times the pages that it could keep whole


@torch.inference_mode()
def make_pages(
    choices: list[Choice],
    device: Device,
    vocabulary: Vocabulary,
    cache_bytes: int | CacheBudget | None,
    host_cache_bytes: int | None,
    *,
    context: int,
    max_pages: int,
    max_step_tokens: int,
) -> PagePool:
    """One page has the keys and values of every choice: the model's, and its draft model's."""
    runners = [choice.runner for choice in choices if isinstance(choice.runner, PagedRunner)]
    layout = Layout(sum(choice.bytes_per_page for choice in choices), max_step_tokens=max_step_tokens)
    if isinstance(cache_bytes, CacheBudget):
        _check_can_share(choices, runners)
        layout = _with_windows(layout, runners)
        ledger, num_bytes = cache_bytes.ledger, cache_bytes.total_bytes
    else:
        ledger, num_bytes = None, cache_bytes or default_cache_bytes(device.torch_device)
    if num_bytes < layout.page_bytes:
        raise ValueError(f"cache_bytes must be at least {layout.page_bytes:,} for this model: one page")
    whole = num_bytes // layout.page_bytes
    kept = max(_MAX_TRIMMED * whole, layout.pages_within(num_bytes, num_pages_for(context)))
    num_pages = min(max_pages, kept, num_bytes // layout.full_bytes if layout.full_bytes else kept)
    if len(runners) == len(choices):
        layout = _timed(layout, runners, device, vocabulary, context)
    for runner in runners:
        runner.storage.resize(num_pages, gives_back=ledger is not None)
    storages = [runner.storage for runner in runners]
    if host_cache_bytes is None:
        return PagePool(num_pages, layout, ledger, storages if ledger is not None else ())
    if not device.is_asynchronous or len(runners) < len(choices) or ledger is not None:
        raise ValueError("host_cache_bytes needs the paged cache on a GPU, and no CacheBudget: leave it out")
    tier = HostTier(device, storages, host_cache_bytes)
    if tier.seconds_a_page() >= layout.first_seconds:
        logger.warning("host_cache_bytes is not used: this model computes a page sooner than it is copied")
        return PagePool(num_pages, layout)
    return PagePool(num_pages, layout, tier=tier)


def _check_can_share(choices: list[Choice], runners: list[PagedRunner]) -> None:
    if len(runners) < len(choices):
        cause = "this model keeps a KV cache of its own"
        cause += f", because {reason}" if (reason := choices[0].fallback_reason) else ""
    elif not all(layer.keys.is_cpu for runner in runners for layer in runner.storage.layers):
        cause = "only a CPU's memory can be lent page by page"
    else:
        return
    raise ValueError(f"a CacheBudget cannot be used: {cause}. Give cache_bytes a number of bytes")


def _with_windows(layout: Layout, runners: list[PagedRunner]) -> Layout:
    sliding = [layer for runner in runners for layer in runner.storage.layers if layer.window]
    num_bytes = sum(layer.bytes_per_page for layer in sliding)
    window = max((layer.window or 0 for layer in sliding), default=0)
    return replace(layout, full_bytes=layout.page_bytes - num_bytes, window_bytes=num_bytes, window=window)


def _timed(
    layout: Layout, runners: list[PagedRunner], device: Device, vocabulary: Vocabulary, context: int
) -> Layout:
    """Runs a chunk at the start of a sequence and far into it. The sequence is one page over and over."""
    num_tokens, length, num_runs = _CPU_TIMING if device.torch_device.type == "cpu" else _ACCELERATOR_TIMING
    length = min(length, context)
    num_tokens = min(num_tokens, length)
    sequence = Sequence(Text([0] * length, Sampling(), vocabulary, context), Sampling())
    sequence.table.pages = [0] * num_pages_for(length)

    def seconds_a_page(end: int) -> float:
        start = time.perf_counter()
        for runner in runners:
            runner.forward(Batch([Row(sequence, end - num_tokens, end, [])]))
        device.record().synchronize()
        return (time.perf_counter() - start) * PAGE_SIZE / num_tokens

    near, far = (min(seconds_a_page(end) for _ in range(num_runs)) for end in (num_tokens, length))
    further = max(0.0, far - near) / max(1, (length - num_tokens) // PAGE_SIZE)
    return replace(layout, first_seconds=min(near, far), further_seconds=further)
