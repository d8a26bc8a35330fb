"""Quantized checkpoints, made here from a small model. Each test skips without the package that loads it."""

import sys

import jsonschema
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

import maskahead as ma
from tests.decoding import gguf_files, tiny
from tests.support import skip_before

WIDE = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.1}


def check(llm, original, stock):
    """The tokens are transformers' for the same checkpoint, and the model is still close to the original."""
    prompts = tiny.prompts(3)
    assert llm.fallback_reason is None
    results = llm.generate(prompts, max_tokens=6, logprobs=0)
    for prompt, result in zip(prompts, results, strict=True):
        assert result.tokens == tiny.greedy(stock, prompt, 6)
        logprobs = original(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).detach()
        assert result.logprobs[0].logprob == pytest.approx(float(logprobs[result.tokens[0]]), abs=0.7)
    for result in llm.generate(prompts, tiny.SCHEMA):
        jsonschema.validate(result.value, tiny.SCHEMA)


def test_gguf_through_transformers(tmp_path, monkeypatch, caplog):
    skip_before("transformers", "5.1", "cannot tell the version of the gguf package")
    pytest.importorskip("accelerate")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    model = tiny.model(**WIDE, vocab_size=len(tiny.tokenizer()))
    path = gguf_files.of_llama(model, tmp_path / "tiny.gguf", "Q8_0")
    with ma.Generator(path, device="cpu", model_options={"n_threads": 1}) as llm:
        check(
            llm, model, AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file=path.name, dtype="float32")
        )
    assert "install llama-cpp-python" in caplog.text


def test_fp8(tmp_path):
    pytest.importorskip("accelerate")
    model, weights = tiny.model(**WIDE, num_key_value_heads=4), {}
    for name, weight in model.state_dict().items():
        weights[name] = weight
        if "_proj" in name:
            scale = weight.abs().max() / torch.finfo(torch.float8_e4m3fn).max
            weights[name] = (weight / scale).to(torch.float8_e4m3fn)
            weights[f"{name}_scale_inv"] = scale.view(1, 1)
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    model.config.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})

    options = {"device_map": "cuda"} if torch.cuda.is_available() else {}
    with ma.Generator(tmp_path, model_options=options) as llm:
        check(llm, model, AutoModelForCausalLM.from_pretrained(tmp_path, dtype=llm.model.dtype, **options))


def test_gptq(tmp_path):
    pytest.importorskip("gptqmodel")
    pytest.importorskip("optimum")
    model, weights = tiny.model(**WIDE), {}
    for name, weight in model.state_dict().items():
        if "_proj" not in name:
            weights[name] = weight
            continue
        stem, (outputs, inputs) = name.removesuffix("weight"), weight.shape
        scales = (weight.abs().amax(1) / 7).half()
        levels = (weight.T / scales).round().int() + 8
        shifts = 4 * torch.arange(8)[:, None]
        weights[f"{stem}qweight"] = (levels.reshape(-1, 8, outputs).long() << shifts).sum(1).int()
        weights[f"{stem}qzeros"] = torch.full(
            (1, outputs // 8), 0x77777777, dtype=torch.int32
        )  # stored less 1
        weights[f"{stem}scales"] = scales[None]
        weights[f"{stem}g_idx"] = torch.zeros(inputs, dtype=torch.int32)
        weight.copy_(((levels - 8) * scales.float()).T)
    model.config.quantization_config = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
    model.config.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})

    with ma.Generator(tmp_path, device="cpu", dtype="float16") as llm:
        check(llm, model, llm.model)
