"""From a generator's options to its engine: load, probe, size the KV cache, and wire the parts together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ..grammars import Vocabulary
from ..overlap.device import Device, device_at
from ..overlap.lookahead import Lookahead
from ..overlap.pool import checked_num_threads
from .engine.budget import CacheBudget
from .engine.drafts import MAX_THRIFTY_ROWS, Drafter, DraftModel, PromptLookup, ThriftyDrafter
from .engine.pages import PAGE_SIZE
from .engine.sampler import Sampler
from .engine.scheduler import Scheduler
from .engine.statistics import Recorder
from .engine.step import Engine
from .models import llama
from .models.loaded import Loaded
from .models.loading import context_of, load_model, load_tokenizer, stop_tokens_of
from .models.openmp import end_idle_team
from .models.probe import Choice, Probe
from .models.sizing import make_pages
from .models.vision import as_answered
from .sampling import check_whole

# Sequences and tokens in a step. A CPU gains nothing from more, and a long step delays every running request.
_CPU_BUDGET, _ACCELERATOR_BUDGET = (64, 512), (256, 4096)
_MAX_PAGES = 1 << 18  # bounds the prefix index too, for a model whose pages are tiny


@dataclass(frozen=True, slots=True)
class Parts:
    engine: Engine
    model: Any
    tokenizer: Any
    vocabulary: Vocabulary
    num_input_tokens: int
    max_context: int
    context_fix: str
    fallback_reason: str | None


def assemble(
    source: Any,
    tokenizer: Any,
    *,
    overlap: bool,
    max_sequences: int | None,
    max_step_tokens: int | None,
    cache_bytes: int | CacheBudget | None,
    host_cache_bytes: int | None,
    max_context: int | None,
    draft: Any,
    draft_tokens: int,
    mask_threads: int | None,
    device: str | torch.device | Device | None,
    dtype: str | torch.dtype | None,
    model_options: dict[str, Any],
) -> Parts:
    sizes = {
        "max_sequences": max_sequences,
        "max_step_tokens": max_step_tokens,
        "host_cache_bytes": host_cache_bytes,
    }
    if not isinstance(cache_bytes, CacheBudget):
        sizes["cache_bytes"] = cache_bytes
    for name, value in {**sizes, "max_context": max_context, "draft_tokens": draft_tokens}.items():
        if value is not None:
            check_whole(name, value, 1)
    num_threads = checked_num_threads(mask_threads if overlap else 0)

    if draft is True:
        raise TypeError("draft is None for the default, False for none, 'lookup', or a smaller model")
    helper = None if draft is None or draft is False or draft == "lookup" else draft
    loaded = _load(source, tokenizer, helper, max_context, device, dtype, model_options)
    vocabulary, choices, context, device = loaded.vocabulary, loaded.choices, loaded.context, loaded.device
    if loaded.no_drafts is not None:
        if draft is not None and draft is not False:
            raise ValueError(f"this model cannot use a draft: {loaded.no_drafts}")
        draft = False

    budget = _CPU_BUDGET if device.torch_device.type == "cpu" else _ACCELERATOR_BUDGET
    max_sequences = max_sequences or budget[0]
    max_sequences = min(max_sequences, loaded.max_sequences or max_sequences)
    max_step_tokens = max_step_tokens or budget[1]
    pages = make_pages(
        choices,
        device,
        vocabulary,
        cache_bytes,
        host_cache_bytes,
        context=context,
        max_pages=min((max_sequences + 1) * (context // PAGE_SIZE + 2), loaded.max_pages or _MAX_PAGES),
        max_step_tokens=max_step_tokens,
    )
    if loaded.limit_cache is not None:
        loaded.limit_cache(pages.num_pages)
    runners = [choice.runner for choice in choices]

    recorder, stops = Recorder(), vocabulary.stop_tokens
    sampler = Sampler(device, stops)
    paged = runners[0].is_paged
    scheduler = Scheduler(
        pages,
        recorder,
        max_sequences=max_sequences,
        max_step_tokens=max_step_tokens,
        paged=paged,
    )
    num_guessing = min(max_sequences, MAX_THRIFTY_ROWS) if draft is None else max_sequences
    num_slots = max_sequences + (0 if draft is False else num_guessing * draft_tokens)
    lookahead = Lookahead(vocabulary, device, num_slots, num_threads)
    drafter: Drafter | None = None
    if len(runners) > 1:
        drafter = DraftModel(scheduler, lookahead, recorder, stops, draft_tokens, runners[1], sampler)
    elif draft == "lookup":
        drafter = PromptLookup(scheduler, lookahead, recorder, stops, draft_tokens)
    elif draft is None:
        drafter = ThriftyDrafter(scheduler, lookahead, recorder, stops, draft_tokens, vocabulary)
    # What to compute next cannot be planned around an unseen token without pages. A draft that was asked for
    # needs every step's tokens.
    may_run_ahead = overlap and device.is_asynchronous and paged and (draft is None or draft is False)
    capacity = pages.max_tokens
    end_idle_team()
    return Parts(
        engine=Engine(
            scheduler, runners[0], sampler, lookahead, device, recorder, stops, may_run_ahead, drafter
        ),
        model=loaded.model,
        tokenizer=loaded.tokenizer,
        vocabulary=vocabulary,
        num_input_tokens=loaded.num_input_tokens,
        max_context=min(context, capacity),
        context_fix="shorten it, or raise cache_bytes" if capacity < context else "shorten it",
        fallback_reason=choices[0].fallback_reason,
    )


def _load(
    source: Any,
    tokenizer: Any,
    draft: Any,
    max_context: int | None,
    device: str | torch.device | Device | None,
    dtype: str | torch.dtype | None,
    options: dict[str, Any],
) -> Loaded:
    """`draft` is a model, or None."""
    if llama.is_gguf(source):
        place = (
            device.torch_device if isinstance(device, Device) else torch.device(device) if device else None
        )
        if (obstacle := llama.obstacle(place, dtype, options, draft)) is None:
            from .models.llama.loading import load

            return load(source, tokenizer, draft, place == torch.device("cpu"), max_context, options)
        llama.note_fallback(source, obstacle)
        options = {name: value for name, value in options.items() if name not in llama.OPTIONS}
    model = load_model(source, None if isinstance(device, Device) else device, dtype, options)
    tokenizer = load_tokenizer(tokenizer, source, options)
    if not isinstance(device, Device):
        device = device_at(model.device)
    context = min(context_of(model), max_context or context_of(model))
    num_input_tokens = model.get_input_embeddings().weight.shape[0]
    probe = Probe(model, device, min(num_input_tokens, len(tokenizer)), context)
    stop_tokens = stop_tokens_of(model, tokenizer, probe.width)
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=probe.width, stop_tokens=stop_tokens)
    vocabulary = as_answered(vocabulary, model, tokenizer)
    choices = [probe.choose(vocabulary)]
    reason = choices[0].fallback_reason
    if draft is not None and reason is None:
        choices.append(_draft_choice(draft, model, device, vocabulary, context))
    no_drafts = reason and f"it cannot use the paged cache: {reason}"
    return Loaded(model, tokenizer, vocabulary, device, context, num_input_tokens, choices, no_drafts)


def _draft_choice(source: Any, main: Any, device: Device, vocabulary: Vocabulary, context: int) -> Choice:
    is_loaded = isinstance(source, torch.nn.Module)
    is_default = is_loaded or (main.device.type == "cpu" and main.dtype == torch.float32)
    model = load_model(source, None if is_loaded else main.device, None if is_default else main.dtype, {})
    if model.device != main.device:
        raise ValueError(f"the draft model is on {model.device} and the main one on {main.device}: move it")
    if context_of(model) < context:
        raise ValueError(f"the draft model's context is shorter: pass max_context={context_of(model)}")
    probe = Probe(model, device, model.get_input_embeddings().weight.shape[0], context)
    if probe.width != vocabulary.size:
        raise ValueError(
            f"the draft model has {probe.width:,} tokens and the main one {vocabulary.size:,}: "
            "choose one with the same vocabulary"
        )
    choice = probe.choose(vocabulary)
    if choice.fallback_reason is not None:
        raise ValueError(f"the draft model cannot use the paged cache: {choice.fallback_reason}")
    return choice
