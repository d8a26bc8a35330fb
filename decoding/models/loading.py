"""Loading a model and its tokenizer, and reading off what the generator needs to know of them."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, PretrainedConfig

from .packing import pack_weights, readable
from .vision import FAMILIES, Vision

_HUB_OPTIONS = (
    "revision",
    "token",
    "cache_dir",
    "trust_remote_code",
    "local_files_only",
    "subfolder",
    "gguf_file",
)
_UNLIMITED_CONTEXT = 1 << 20
_CONTEXT_NAMES = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions")


def load_model(
    source: Any, torch_device: torch.device | str | None, dtype: Any, options: dict[str, Any]
) -> Any:
    """A loaded model as it is; otherwise from a name, a folder or a GGUF file, onto a GPU if there is one."""
    if isinstance(source, torch.nn.Module):
        if torch_device is not None or dtype is not None or options:
            raise ValueError("device, dtype and model_options are for loading: this model is already loaded")
        model: Any = source
        if not hasattr(model, "config") or getattr(model.config, "is_encoder_decoder", False):
            raise TypeError(f"{type(model).__name__} is not a causal language model from transformers")
        if hasattr(model, "get_base_model"):  # PEFT's wrapper: the adapters are inside the model it wraps
            if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
                raise TypeError("a PEFT adapter that learns a prompt or a prefix cannot be run: use LoRA")
            model = model.get_base_model()
        if model.get_output_embeddings() is None:
            raise TypeError(f"{type(model).__name__} gives no logits: load it with AutoModelForCausalLM")
        return model
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"expected a model, its name or its folder, not {type(source).__name__}")
    torch_device = torch.device(torch_device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if torch_device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device '{torch_device}' was asked for, but torch finds no GPU: use device='cpu'")
    if (
        isinstance(dtype, str)
        and dtype != "auto"
        and not isinstance(getattr(torch, dtype, None), torch.dtype)
    ):
        raise ValueError(f"unknown dtype {dtype!r}: use 'float32', 'bfloat16' or 'float16'")
    # Half precision is several times slower than float32 on most CPUs.
    default = torch.float32 if torch_device.type == "cpu" else "auto"
    model = _from_pretrained(
        _model_class(source, options), "model", source, {"dtype": dtype or default, **options}
    )
    if torch_device.type == "cpu" and dtype is None and not options.keys() & {"dtype", "device_map"}:
        pack_weights(model)
    return model if "device_map" in options or model.device == torch_device else model.to(torch_device)


def load_tokenizer(tokenizer: Any, source: Any, options: dict[str, Any]) -> Any:
    if tokenizer is not None:
        if isinstance(tokenizer, str | os.PathLike):
            return _from_pretrained(AutoTokenizer, "tokenizer", tokenizer, {})
        if not hasattr(tokenizer, "apply_chat_template"):
            raise TypeError(f"expected a transformers tokenizer or its name, not {type(tokenizer).__name__}")
        return tokenizer.tokenizer if _is_processor(tokenizer) else tokenizer
    if isinstance(source, torch.nn.Module):
        source = getattr(source, "name_or_path", "")
        if not source:
            raise ValueError("this model does not say where it came from: use Generator(model, tokenizer)")
    return _from_pretrained(AutoTokenizer, "tokenizer", source, _hub_options(options))


def load_vision(model: Any, given: Any, options: dict[str, Any], no_pages: str | None) -> Vision | str:
    """Or why the model cannot be shown pictures. `given` is what the caller passed as the tokenizer."""
    if getattr(getattr(model, "config", None), "model_type", None) not in FAMILIES:
        return (
            f"only vision models of the types {' and '.join(FAMILIES)} can be shown one: "
            "use one such as HuggingFaceTB/SmolVLM-256M-Instruct"
        )
    if no_pages is not None:
        return f"pictures need the paged cache, which this model cannot use: {no_pages}"
    if _is_processor(given):
        return Vision(model, given)
    try:
        processor = transformers.AutoProcessor.from_pretrained(model.name_or_path, **_hub_options(options))
    except (OSError, ValueError, ImportError) as error:  # the model can still answer text
        cause = str(error).strip().partition("\n")[0]
        return f"no processor can be loaded ({cause}): install pillow, or use Generator(model, processor)"
    return Vision(model, processor) if _is_processor(processor) else "the model has no processor for images"


def _is_processor(value: Any) -> bool:
    return hasattr(value, "image_processor") and hasattr(value, "tokenizer")


def _hub_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _HUB_OPTIONS if name in options}


def _model_class(source: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    if not os.fspath(source).lower().endswith(".gguf") and "gguf_file" not in options:
        with suppress(OSError, ValueError):  # loading the model reports it
            config, _ = PretrainedConfig.get_config_dict(os.fspath(source), **_hub_options(options))
            if config.get("model_type") in FAMILIES:
                return transformers.AutoModelForImageTextToText
    return AutoModelForCausalLM


def _from_pretrained(loader: Any, what: str, source: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    name = os.fspath(source)
    try:
        if name.lower().endswith(".gguf"):
            path = Path(name)
            if not path.is_file():
                raise FileNotFoundError("there is no such file")
            return loader.from_pretrained(str(path.parent), **{**options, "gguf_file": path.name})
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"cannot load the {what} {name!r}: {cause}\n"
            "Fix: give the Hugging Face name of a causal language model, its folder, or a GGUF file"
        ) from error


def stop_tokens_of(model: Any, tokenizer: Any, size: int) -> list[int]:
    """The tokenizer's end of text, then those of the model's generation config."""
    configured = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    tokens = [tokenizer.eos_token_id, *(configured if isinstance(configured, list | tuple) else [configured])]
    stops = [token for token in dict.fromkeys(tokens) if token is not None and 0 <= token < size]
    if not stops:
        raise ValueError("neither the model nor the tokenizer has a stop token: set tokenizer.eos_token")
    return stops


def context_of(model: Any) -> int:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the model changes its frequencies for the whole batch, cached keys or not.
        original = rope.get("original_max_position_embeddings")
        if original := original or getattr(config, "original_max_position_embeddings", None):
            return int(original)
    lengths = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    return next((length for length in lengths if isinstance(length, int) and length > 0), _UNLIMITED_CONTEXT)


def digest_of(model: Any, tokenizer: Any) -> str:
    """Changes when a weight or the chat template does. Sums of bits are the same on any machine."""
    is_torch = isinstance(model, torch.nn.Module)
    sums = [] if is_torch else [("file", model.checksum())]
    for name, weights in model.state_dict(keep_vars=True).items() if is_torch else ():
        if isinstance(weights, torch.Tensor) and not weights.is_meta:
            data = readable(weights).detach().reshape(-1).view(torch.uint8)
            words = data[: len(data) // 4 * 4].view(torch.int32)
            sums.append((name, int(words.sum(dtype=torch.int32))))
    facts = [sums, len(tokenizer), getattr(tokenizer, "chat_template", None)]
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


def default_cache_bytes(torch_device: torch.device) -> int:
    """Half of a GPU's free memory; elsewhere an eighth of the machine's, which is touched only as needed."""
    if torch_device.type == "cuda":
        return int(torch.cuda.mem_get_info(torch_device)[0]) // 2
    if hasattr(os, "sysconf"):
        return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8, 4 << 30)
    return 1 << 30
