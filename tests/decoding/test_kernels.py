"""The quick ways to compute a step, each against the plain one: packed weights, attention, and the head."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import maskahead as ma
from maskahead.decoding.models.attention import GatheredAttention
from maskahead.decoding.models.direct import DirectPass
from maskahead.decoding.models.loading import digest_of
from maskahead.decoding.models.packing import PackedWeight, pack_weights
from tests.decoding import tiny
from tests.decoding.steps import check_attention

needs_fbgemm = pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")


def published(kind="llama", **options):
    """In float32, with the values of a bfloat16 checkpoint. One of them is too small for float16."""
    model = tiny.model(kind, **options)
    for weight in model.parameters():
        weight.data.view(-1)[0] = 1e-9
        weight.data = (weight.data + 0.1 * (weight.ndim == 1) * torch.randn_like(weight)).bfloat16().float()
    return model


def num_packed(model):
    return sum(isinstance(it, PackedWeight) and it._packed is not None for it in model.parameters())


@needs_fbgemm
@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        ("llama", {"tie_word_embeddings": True}, 15),
        ("qwen2", {"num_key_value_heads": 2}, 15),
        ("gpt_neox", {}, 9),
        ("bloom", {}, 9),
    ],
)
def test_a_16_bit_checkpoint_stays_packed_and_gives_the_same_tokens(tmp_path, kind, options, count):
    model, prompts = published(kind, **options), tiny.prompts(3)
    model.save_pretrained(tmp_path)
    with ma.Generator(tmp_path, tiny.tokenizer(), device="cpu") as llm:
        results = llm.generate(prompts, max_tokens=8)
        assert [it.tokens for it in results] == [tiny.greedy(model, prompt, 8) for prompt in prompts]
        assert tiny.greedy(llm.model, prompts[0], 8) == results[0].tokens
        assert digest_of(llm.model, llm.tokenizer) == digest_of(model, llm.tokenizer)
        assert num_packed(llm.model) == count
    with ma.Generator(tmp_path, tiny.tokenizer(), device="cpu", dtype="float32") as llm:
        assert num_packed(llm.model) == 0


@pytest.mark.parametrize("value", [1 + 2**-20, 2.0**17, float("nan")])
def test_a_matrix_that_16_bits_would_change_is_not_packed(value):
    weight = torch.ones(32, 32)
    weight[3, 4] = value
    assert PackedWeight.of(weight, keeps_rows=False) is None
    assert PackedWeight.of(torch.full((32, 32), 1e-9), keeps_rows=False) is None


def saved(model, folder):
    model.save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder)


def edited(model, _):
    """As PEFT merges an adapter, and as a checkpoint is loaded."""
    for weight in model.parameters():
        weight.data *= 4
        weight.data = weight.data / 2
    model.load_state_dict({name: weight / 2 for name, weight in model.state_dict().items()})
    return model


@needs_fbgemm
@pytest.mark.parametrize(
    "use",
    [
        saved,
        edited,
        lambda model, _: copy.deepcopy(model),
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, _: model.to("cpu").double().float(),
    ],
)
def test_a_packed_model_is_still_the_model_bit_for_bit(tmp_path, use):
    model, original = (published(tie_word_embeddings=True) for _ in range(2))
    pack_weights(model)
    assert model.num_parameters() == original.num_parameters()
    torch.testing.assert_close(use(model, tmp_path).state_dict(), original.state_dict(), rtol=0, atol=0)


@needs_fbgemm
def test_training_a_packed_model_reaches_its_generator():
    model, original, tokens = published(), published(), torch.tensor([[5, 6, 7, 8]])
    pack_weights(model)
    with ma.Generator(model, tiny.tokenizer()) as llm:
        before = tiny.greedy(original, [9], 8)
        for each in (model, original):
            each(tokens, labels=tokens).loss.backward()
            torch.optim.SGD(each.parameters(), lr=0.5).step()
        assert llm.generate([[9]], max_tokens=8)[0].tokens == tiny.greedy(original, [9], 8) != before


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("mistral", {"sliding_window": 24}),
        ("qwen2", {"sliding_window": 24, "use_sliding_window": True, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_the_direct_pass_is_chosen_and_right(kind, options):
    model, prompts = published(kind, num_key_value_heads=2, **options), tiny.prompts(3)
    with ma.Generator(model, tiny.tokenizer()) as llm:
        assert llm._loop.engine.runner._direct is not None
        results = llm.generate(prompts, max_tokens=8)
        assert [it.tokens for it in results] == [tiny.greedy(model, prompt, 8) for prompt in prompts]
        model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: -output)
        assert llm.generate([[9]], max_tokens=8)[0].tokens == tiny.greedy(model, [9], 8)
    model.model.layers[1].mlp = torch.nn.Identity()
    assert not DirectPass.suits(model)


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "top_p": 0.9, "repetition_penalty": 1.3}])
def test_the_needed_rows_of_the_head_give_the_same_tokens(monkeypatch, options):
    model, prompts = tiny.model(vocab_size=4096), tiny.prompts(4)
    constraints = [tiny.SCHEMA, ma.regex("[ab]{9}"), None, tiny.SCHEMA]
    options = {"seed": 0, "max_tokens": 60, **options}
    with ma.Generator(model, tiny.tokenizer()) as llm:
        head, widths = llm._loop.engine.runner._direct.divisible_head, set()
        logits = head.logits
        monkeypatch.setattr(head, "logits", lambda *given: (it := logits(*given), widths.add(it.shape[1]))[0])
        whole = llm.generate(prompts, constraints, logprobs=0, **options)
        assert widths == {4096}
        assert [it.tokens for it in llm.generate(prompts, constraints, **options)] == [
            it.tokens for it in whole
        ]
        assert min(widths) < 20


@pytest.mark.parametrize("window", [None, 21])
def test_gathered_attention_equals_the_definition(monkeypatch, window):
    monkeypatch.setattr("maskahead.decoding.models.attention._MIN_SAVED_SLOTS", 256)
    plans = [check_attention(GatheredAttention, seed, window) for seed in range(25)]
    if window is None:  # a prefix was read in place, one was gathered once, and some steps had neither
        kinds = {plan._shared is not None and type(plan._calls[0].slots) for plan in plans}
        assert kinds == {slice, torch.Tensor, False}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts threads as Linux lists them")
def test_loading_leaves_no_idle_openmp_team():
    if "libgomp.so.1" not in Path("/proc/self/maps").read_text() or torch.get_num_threads() == 1:
        pytest.skip("torch has no team of GNU's OpenMP here")
    torch.ones(1 << 20).sum()
    with ma.Generator(tiny.model(), tiny.tokenizer()):
        before = set(Path("/proc/self/task").iterdir())
        torch.ones(1 << 20).sum()
        assert set(Path("/proc/self/task").iterdir()) - before  # a team had to be started
