"""From a GGUF file and a generator's options to a runner."""

from __future__ import annotations

from typing import Any

import torch

from ....grammars import Vocabulary
from ....overlap.device import Device
from ...engine.pages import PAGE_SIZE
from ...sampling import check_whole
from ..loaded import Loaded
from ..loading import load_tokenizer, stop_tokens_of
from ..probe import Choice
from .context import CACHE_TYPES, Context
from .model import LlamaModel
from .runner import MAX_RUNNING, LlamaRunner
from .tokenizer import LlamaTokenizer
from .vocabulary import read_tokens


def load(
    path: Any, tokenizer: Any, draft: Any, on_cpu: bool, max_context: int | None, options: dict[str, Any]
) -> Loaded:
    num_layers = options.get("n_gpu_layers", 0 if on_cpu else -1)
    settings = {"n_threads": torch.get_num_threads(), **options}
    check_whole("n_gpu_layers", num_layers, -1)
    check_whole("n_threads", settings["n_threads"], 1)
    if not isinstance(options.get("flash_attn", False), bool):
        raise TypeError(f"flash_attn must be True or False, not {options['flash_attn']!r}")
    for name in ("type_k", "type_v"):
        if name in options and options[name] not in CACHE_TYPES:
            raise ValueError(f"{name} must be a type for the cache, such as llama_cpp.GGML_TYPE_Q8_0")

    models = [LlamaModel(each, n_gpu_layers=num_layers) for each in (path, draft) if each is not None]
    model = models[0]
    if tokenizer is None:
        tokenizer = LlamaTokenizer(model)
        vocabulary = tokenizer.vocabulary
    else:
        tokenizer = load_tokenizer(tokenizer, path, {})
        stops = [*stop_tokens_of(model, tokenizer, model.num_tokens), *read_tokens(model.vocab).stops]
        vocabulary = Vocabulary.from_tokenizer(
            tokenizer, size=model.num_tokens, stop_tokens=dict.fromkeys(stops)
        )
    context = min(model.context, max_context or model.context)
    if models[-1].context < context:
        raise ValueError(f"the draft model's context is shorter: pass max_context={models[-1].context}")
    if models[-1].num_tokens != model.num_tokens:
        raise ValueError(
            f"the draft model has {models[-1].num_tokens:,} tokens and the main one {model.num_tokens:,}: "
            "choose one with the same vocabulary"
        )
    contexts = [Context(each, settings) for each in models]
    is_recurrent = any(each.is_recurrent for each in contexts)
    runners = [LlamaRunner(each) for each in contexts]

    def limit_cache(num_pages: int) -> None:
        for each in contexts:
            each.max_cells = num_pages * PAGE_SIZE

    return Loaded(
        model,
        tokenizer,
        vocabulary,
        Device("cpu"),  # where llama.cpp leaves its logits
        context,
        model.num_tokens,
        [Choice(runner, runner.bytes_per_page) for runner in runners],
        no_drafts="recurrent layers cannot take a wrong guess back" if is_recurrent else None,
        max_sequences=MAX_RUNNING,
        max_pages=min((each.max_cells // PAGE_SIZE for each in models if each.max_cells), default=None),
        limit_cache=limit_cache,
    )
