"""Every kind of causal model gives transformers' own tokens, on the paged cache or in padded batches."""

import copy
import json
from types import SimpleNamespace

import jsonschema
import pytest
import torch

import maskahead as ma
from tests.decoding import tiny
from tests.support import skip_before

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
SCALED_BY_POSITION = {
    "rope_type": "default",
    "rope_theta": 1e4,
    "llama_4_scaling_beta": 2.0,
    "original_max_position_embeddings": 32,
}
NO_MLP_WIDTH = {"intermediate_size": None}

# kind, options, whether it runs on the paged cache
MODELS = [
    ("gpt2", {}, True),
    ("gpt_neox", {}, True),
    ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3}, True),
    ("qwen3", GROUPED, True),
    ("mistral", {**GROUPED, "sliding_window": 24}, True),
    ("ministral3", {**GROUPED, "rope_parameters": SCALED_BY_POSITION}, True),
    ("mixtral", {**GROUPED, **EXPERTS}, True),
    ("phi3", {"num_key_value_heads": 2}, True),
    (
        "gemma3_text",
        {**GROUPED, "sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]},
        True,
    ),
    ("deepseek_v3", {**LATENT, "num_key_value_heads": 4}, True),
    ("gemma2", {**GROUPED, "sliding_window": 24}, False),
    ("gpt_oss", {**GROUPED, **EXPERTS, "sliding_window": 24}, False),
    ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}, False),
    ("bloom", {}, False),
    ("falcon", {}, False),
    ("mamba", {"state_size": 4, **NO_MLP_WIDTH}, False),
    ("rwkv", {}, False),
]


@pytest.mark.parametrize(("kind", "options", "is_paged"), MODELS, ids=[row[0] for row in MODELS])
def test_greedy_output_equals_transformers(kind, options, is_paged):
    model = tiny.model(kind, **options)
    prompts, lengths = tiny.prompts(7), [12, 3, 9, 2, 12, 7, 5]
    with ma.Generator(model, tiny.tokenizer(), max_sequences=5, max_step_tokens=90) as llm:
        fallback_reason = llm.fallback_reason
        with llm._loop._changed:
            futures = [llm.submit(prompt, max_tokens=n) for prompt, n in zip(prompts, lengths, strict=True)]
        results = [future.result() for future in futures]
        for result in llm.generate(prompts[:2], tiny.SCHEMA):
            jsonschema.validate(json.loads(result.text), tiny.SCHEMA)
    assert [r.tokens for r in results] == [
        tiny.greedy(model, *each) for each in zip(prompts, lengths, strict=True)
    ]
    if kind in ("gpt2", "opt") and fallback_reason:
        skip_before("transformers", "5.1", "cannot run these over pages")
    assert (fallback_reason is None) == is_paged, fallback_reason


def test_padded_batches_survive_preemption_and_score_labels():
    model = tiny.model("bloom")
    prompts, options = tiny.prompts(6, longest=30), {"temperature": 1.0, "seed": 0}
    with ma.Generator(model, tiny.tokenizer(), max_sequences=1) as llm:
        expected = llm.generate(prompts, tiny.SCHEMA, **options)
        masses = [result.mass for result in llm.classify(prompts, ["the dog", "fox"])]
    with ma.Generator(model, tiny.tokenizer(), cache_bytes=10 * 8192) as llm:
        assert llm.generate(prompts, tiny.SCHEMA, **options) == expected
        assert llm.statistics().preemptions > 0
        assert [r.mass for r in llm.classify(prompts, ["the dog", "fox"])] == pytest.approx(masses, rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(dtype):
    with ma.Generator(tiny.model().to(dtype), tiny.tokenizer()) as llm:
        assert llm.fallback_reason is None
        for result in llm.generate(tiny.prompts(3), tiny.SCHEMA, temperature=1.0, seed=0):
            jsonschema.validate(result.value, tiny.SCHEMA)


@pytest.mark.parametrize("draft", [None, "lookup"])
def test_a_model_may_read_tokens_that_it_cannot_write(draft):
    tokenizer, model = copy.deepcopy(tiny.tokenizer()), tiny.model()
    width = len(tokenizer)
    tokenizer.add_tokens(["<image>"])
    model.lm_head.weight.data = model.lm_head.weight.data[:width]
    seven = tokenizer.convert_tokens_to_ids("7")
    with ma.Generator(model, tokenizer, draft=draft, jump_forward=False) as llm:
        (result,) = llm.generate([[seven, seven, width, 5]], ma.regex("7{5}"), repetition_penalty=1.2)
        assert result.value == "77777", result.error
        with pytest.raises(ValueError, match="out of range"):
            llm.classify([[5]], ["a", "<image>"])


def prompt_tuned():
    """As PEFT wraps a model: the learned prompt is in the wrapper, not in the model."""
    wrapper, model = torch.nn.Module(), tiny.model()
    wrapper.config, wrapper.get_base_model = model.config, lambda: model
    wrapper.active_peft_config = SimpleNamespace(is_prompt_learning=True)
    return wrapper


def test_loading_from_a_folder(tmp_path):
    model = tiny.model()
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with ma.Generator(tmp_path, device="cpu") as llm:
        assert llm.generate([[5, 6]], max_tokens=6)[0].tokens == tiny.greedy(model, [5, 6], 6)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda folder: ma.Generator(folder), ValueError, "cannot load the model"),
        (lambda folder: ma.Generator(folder / "absent"), ValueError, "cannot load the model"),
        (lambda folder: ma.Generator(folder / "absent.gguf"), ValueError, "no such file"),
        (lambda _: ma.Generator(3), TypeError, "not int"),
        (lambda _: ma.Generator(tiny.model()), ValueError, r"Generator\(model, tokenizer\)"),
        (lambda _: ma.Generator(tiny.model().model, tiny.tokenizer()), TypeError, "AutoModelForCausalLM"),
        (lambda _: ma.Generator(prompt_tuned(), tiny.tokenizer()), TypeError, "learns a prompt"),
        (
            lambda _: ma.Generator(tiny.model(), tiny.tokenizer(), dtype="float16"),
            ValueError,
            "already loaded",
        ),
        (lambda _: ma.Generator(tiny.model(), tiny.tokenizer(), cache_bytes=9), ValueError, "at least"),
        (
            lambda _: ma.Generator(tiny.model(), tiny.tokenizer(), max_sequences=0),
            ValueError,
            "max_sequences",
        ),
        (lambda _: ma.Generator(tiny.model("bloom"), tiny.tokenizer(), draft="lookup"), ValueError, "paged"),
        (
            lambda _: ma.Generator(tiny.model(), tiny.tokenizer(), draft=tiny.model(vocab_size=400)),
            ValueError,
            "same vocabulary",
        ),
    ],
)
def test_what_cannot_be_loaded_is_explained(tmp_path, make, error, cause):
    with pytest.raises(error, match=cause):
        make(tmp_path)


def test_the_real_model():
    texts = ["What is the capital of France?", "Name three colours, and say which of them you like best."]
    with ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu") as llm:
        assert llm.fallback_reason is None
        for text, result in zip(texts, llm.generate(texts, max_tokens=8), strict=True):
            messages = [{"role": "user", "content": text}]
            prompt = llm.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            assert result.tokens == tiny.greedy(llm.model, prompt, 8)
        question = "What is the capital of France? Answer with one word."
        assert llm.classify([question], ["Berlin", "Paris", "Madrid"])[0].label == "Paris"
