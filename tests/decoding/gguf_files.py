"""Small GGUF files with the tokenizer of `tiny`: of a torch Llama, and of other kinds with random weights."""

import json
import uuid

import numpy as np
import pytest
import torch

import maskahead as ma
from tests.decoding import tiny

# A cache in float32, so that llama.cpp rounds no more than torch does.
EXACT = {"type_k": 0, "type_v": 0, "flash_attn": False, "n_threads": 1}


def generator(folder, model, **options):
    """What `ma.Generator(model, tiny.tokenizer(), **options)` is, on llama.cpp."""
    if isinstance(options.get("draft"), torch.nn.Module):
        options["draft"] = of_llama(options["draft"], folder / f"{uuid.uuid4()}.gguf")
    if "cache_bytes" in options:  # llama.cpp keeps a few bytes more for each token
        options["cache_bytes"] = options["cache_bytes"] * 268 // 256
    return ma.Generator(of_llama(model, folder / f"{uuid.uuid4()}.gguf"), model_options=EXACT, **options)


def of_llama(model, path, kind="F32"):
    gguf, config = pytest.importorskip("gguf"), model.config
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), {}
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # GGUF interleaves the halves that rotary embeddings pair
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = weight.numpy()
    settings = {
        "context_length": config.max_position_embeddings,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "rope.dimension_count": config.head_dim,
    }
    return _write(path, "llama", settings, tensors, kind)


def of_mamba(path):
    """Recurrent."""
    layer = {"attn_norm": [32], "ssm_in": [128, 32], "ssm_conv1d": [64, 4], "ssm_x": [36, 64]}
    layer |= {"ssm_dt": [64, 4], "ssm_out": [32, 64]}
    shapes = {f"{name}.weight": shape for name, shape in layer.items()}
    tensors = _random({**shapes, "ssm_conv1d.bias": [64], "ssm_dt.bias": [64], "ssm_d": [64]})
    tensors |= {f"blk.{index}.ssm_a": np.full((64, 16), -0.05, np.float32) for index in range(2)}
    sizes = {"conv_kernel": 4, "inner_size": 64, "state_size": 16, "time_step_rank": 4}
    settings = {"feed_forward_length": 0, "attention.head_count": 0}
    return _write(path, "mamba", settings | {f"ssm.{name}": size for name, size in sizes.items()}, tensors)


def of_gemma(path):
    """Five layers attend through a window of 24 tokens. An older llama.cpp crashes without the sixth."""
    layer = {f"attn_{name}": [32, 32] for name in ("q", "k", "v", "output")}
    layer |= {f"ffn_{name}": [32, 32] for name in ("gate", "up", "down")}
    layer |= {f"{name}_norm": [32] for name in ("attn", "post_attention", "ffn", "post_ffw")}
    layer |= {"attn_q_norm": [16], "attn_k_norm": [16]}
    settings = {"feed_forward_length": 32, "attention.head_count": 2, "attention.sliding_window": 24}
    tensors = _random({f"{name}.weight": it for name, it in layer.items()}, num_layers=6)
    return _write(path, "gemma3", settings | {"block_count": 6}, tensors)


def _random(layer, num_layers=2):
    rng = np.random.default_rng(0)
    shapes = {f"blk.{index}.{name}": shape for index in range(num_layers) for name, shape in layer.items()}
    shapes |= {
        "token_embd.weight": [tiny.SIZE, 32],
        "output.weight": [tiny.SIZE, 32],
        "output_norm.weight": [32],
    }
    return {name: rng.normal("norm" in name, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def _write(path, architecture, settings, tensors, kind="F32"):
    gguf = pytest.importorskip("gguf")
    size, width = tensors["token_embd.weight"].shape
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name("tiny")
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    common = {"vocab_size": size, "embedding_length": width, "block_count": 2, "context_length": 2048}
    for name, value in (common | settings).items():
        writer.add_uint32(f"{architecture}.{name}", value)
    writer.add_layer_norm_rms_eps(1e-6)

    tokenizer = tiny.tokenizer()
    pieces, unused = tokenizer.convert_ids_to_tokens(range(len(tokenizer))), range(len(tokenizer), size)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*pieces, *(f"[PAD{token}]" for token in unused)])
    writer.add_token_types([3, 3] + [1] * (len(pieces) - 2) + [5] * len(unused))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(tiny.STOP)
    writer.add_chat_template(tiny.TEMPLATE)

    for name, weight in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(weight, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
