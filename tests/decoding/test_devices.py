"""What a GPU needs of a step, shown without one. Where there is one, the real kernels run too."""

import os
import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import maskahead as ma
from maskahead.decoding.engine.batch import Batch, Prediction, Predictions, Row
from maskahead.decoding.engine.pages import PAGE_SIZE
from maskahead.decoding.engine.sampler import Sampler, _nucleus_floor
from maskahead.decoding.engine.scores import Scores
from maskahead.decoding.engine.sequence import Sequence
from maskahead.decoding.engine.text import Text
from maskahead.decoding.models import flex, probe
from maskahead.decoding.models.attention import GatheredAttention
from maskahead.decoding.models.flex import FlexAttention
from maskahead.decoding.models.paged import PagedRunner
from maskahead.decoding.sampling import Sampling
from maskahead.overlap.device import CudaDevice, Device
from tests.decoding import tiny
from tests.decoding.steps import check_attention
from tests.support import skip_before

HAS_GPU = torch.cuda.is_available()
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {**GROUPED, "num_local_experts": 8, "num_experts_per_tok": 2}


class PageByPage(FlexAttention):
    """Does as the compiled kernel does: a tile reads the whole of each page that it lists, and no other."""

    def __init__(self, *arguments):
        skip_before("torch", "2.9", "cannot describe pages to flex_attention")
        super().__init__(*arguments)

    @staticmethod
    def kernel(query, keys, values, mask, scale):
        if query.is_meta:
            return query.new_empty(*query.shape[:-1], values.shape[-1])
        assert mask.seq_lengths == (query.shape[2], keys.shape[2])
        outputs = []
        for tile, queries in enumerate(torch.arange(query.shape[2]).split(mask.BLOCK_SIZE[0])):
            pages = mask.kv_indices[0, 0, tile, : mask.kv_num_blocks[0, 0, tile]].long()
            slots = (pages[:, None] * PAGE_SIZE + torch.arange(PAGE_SIZE)).flatten()
            scores = query[:, :, queries] @ keys[:, :, slots].mT * (scale or query.shape[-1] ** -0.5)
            weights = scores.where(mask.mask_mod(0, 0, queries[:, None], slots), -torch.inf).softmax(-1)
            outputs.append(weights @ values[:, :, slots])
        return torch.cat(outputs, 2)


@pytest.mark.parametrize("window", [None, 21])
def test_tiles_list_their_own_pages(window):
    for seed in range(15):
        check_attention(PageByPage, seed, window)


class CompiledForCpu(FlexAttention):
    """torch's kernel for a CPU wants fixed shapes, and room for every page in a tile's list."""

    @staticmethod
    def kernel(*arguments):
        return torch.compile(flex._attend, fullgraph=True, dynamic=False)(*arguments)

    def _block_mask(self, num_slots):
        mask = super()._block_mask(num_slots)
        room = num_slots // PAGE_SIZE - mask.kv_indices.shape[-1]
        mask.kv_indices = torch.nn.functional.pad(mask.kv_indices, (0, room))
        return mask


@pytest.mark.skipif(
    not (HAS_GPU or os.environ.get("MASKAHEAD_TEST_COMPILING")),
    reason="on a CPU it compiles for minutes: set MASKAHEAD_TEST_COMPILING=1",
)
def test_the_compiled_kernel_reads_pages_in_place():
    attention, place = (FlexAttention, "cuda") if HAS_GPU else (CompiledForCpu, "cpu")
    with torch.inference_mode():
        for seed in range(12 if HAS_GPU else 2):
            check_attention(attention, seed, [None, 21][seed % 2], place, width=16)


def test_generating_through_tiles(monkeypatch):
    monkeypatch.setattr(probe.Probe, "_attentions", lambda _: [PageByPage, GatheredAttention])
    model = tiny.model("mistral", **GROUPED, sliding_window=24)
    prompts = [[7] * 20 + prompt for prompt in tiny.prompts(5)]
    with ma.Generator(model, tiny.tokenizer(), max_step_tokens=40) as llm:
        assert llm._loop.engine.runner.attention is PageByPage
        results = llm.generate(prompts, max_tokens=6)
    assert [it.tokens for it in results] == [tiny.greedy(model, prompt, 6) for prompt in prompts]
    monkeypatch.setattr(PageByPage, "kernel", None)  # as where there is no compiler
    with ma.Generator(model, tiny.tokenizer()) as llm:
        assert llm._loop.engine.runner.attention is GatheredAttention


class MetaDevice(Device):
    """Its tensors have no values, so reading one on the host raises."""

    def __init__(self):
        super().__init__("meta")

    def upload(self, values, dtype=np.int64):
        array = np.array(values, dtype=dtype)
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")


class Watch(TorchDispatchMode):
    """Notes each kernel, and refuses one that would copy between the host and the device, and so block."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [it for it in tree_leaves((args, kwargs, result)) if isinstance(it, torch.Tensor)]
        assert len({it.device for it in tensors if it.ndim}) <= 1, func
        if not func.is_view and "empty" not in func.__name__:
            self.kernels.append(func.__name__)
        return result


def mixed_step(device):
    """A prompt, a token that the host has yet to see, and a row for each of the sampler's options."""
    vocabulary = ma.Vocabulary.from_tokenizer(tiny.tokenizer(), size=tiny.SIZE)
    options = [
        {},
        {"temperature": 0.7, "top_p": 0.9},
        {"temperature": 1.0, "top_k": 5, "min_p": 0.1},
        {"repetition_penalty": 1.2, "presence_penalty": 0.5, "min_tokens": 9},
    ]
    rows = []
    for index, sampling in enumerate(Sampling(**each) for each in options):
        sequence = Sequence(Text([5] * 20, sampling, vocabulary, 99), sampling)
        sequence.table.pages = [2 * index, 2 * index + 1]
        rows.append(Row(sequence, 19 * (index > 0), 20, [19], 0 if index == 1 else -1))
    rows[0].sequence.scores = Scores(num_top=2, num_allowed=2, asked={20: [3]})
    predictions = Predictions([0, 1, 1, 0], {}, {at: Prediction(row, 20) for at, row in enumerate(rows)})
    return Batch(rows, [(0, 2)], device.upload([6]), may_leave_head=True), predictions


@pytest.mark.parametrize("attention", [PageByPage, GatheredAttention])
@pytest.mark.parametrize(("kind", "is_direct"), [("qwen3", True), ("qwen3", False), ("gemma3_text", False)])
def test_a_step_never_waits_for_the_device(kind, is_direct, attention):
    device, model = MetaDevice(), tiny.model(kind, **GROUPED).to("meta", torch.bfloat16)
    runner = PagedRunner(model, device, 8, attention=attention, is_direct=is_direct)
    batch, predictions = mixed_step(device)
    masks = device.upload(np.zeros((2, 11)), np.int32)
    with torch.no_grad(), Watch() as watch:
        samples = Sampler(device, (0,)).sample(runner.forward(batch), predictions, masks)
    assert samples.tokens.is_meta and samples.tokens.shape == (4,)
    assert not any(name.startswith("sort") for name in watch.kernels)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_a_step_never_waits_for_a_real_gpu():
    device, model = CudaDevice("cuda"), tiny.model("qwen3", **GROUPED).to("cuda", torch.bfloat16)
    runner = PagedRunner(model, device, 8, attention=FlexAttention, is_direct=True)
    masks = device.upload(np.full((2, 11), -1), np.int32)
    try:
        for mode in ("default", "error"):  # the first step compiles
            batch, predictions = mixed_step(device)
            torch.cuda.set_sync_debug_mode(mode)
            with torch.inference_mode():
                samples = Sampler(device, (0,)).sample(runner.forward(batch), predictions, masks)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert samples.tokens.shape == (4,)


def test_cudnn_is_left_out_of_a_step_and_of_nothing_else():
    device = object.__new__(CudaDevice)
    assert torch.backends.cuda.cudnn_sdp_enabled()
    with device.varying_shapes():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_top_p_keeps_what_sorting_keeps():
    torch.manual_seed(0)
    logits = torch.randn(200, 500) * torch.logspace(-3, 1.5, 200)[:, None]
    logits[::3] = logits[::3].round()  # ties
    logits[::4, 7:] = -torch.inf
    logits -= logits.amax(-1, keepdim=True)
    shares = torch.rand(200, 1)
    shares[:5] = 0
    ranked = logits.sort(descending=True).values
    counts = (ranked.double().softmax(-1).cumsum(-1) < shares).sum(-1, keepdim=True)
    assert torch.equal(_nucleus_floor(logits, shares), ranked.gather(1, counts))


def test_penalties_follow_texts_that_come_go_and_go_back():
    rng, sampler = random.Random(0), Sampler(Device(), ())
    vocabulary = ma.Vocabulary.from_tokenizer(tiny.tokenizer(), size=tiny.SIZE)
    sampling = Sampling(repetition_penalty=2.0, presence_penalty=0.5, frequency_penalty=0.25)
    sequences = []
    for _ in range(60):
        sequences.append(Sequence(Text(rng.choices(range(12), k=3), sampling, vocabulary, 999), sampling))
        if rng.random() < 0.8:
            sequences.pop(rng.randrange(len(sequences))).is_retired = True
        predictions, expected = {}, []
        for sequence in rng.sample(sequences, len(sequences) * 2 // 3):
            tokens, draft = sequence.text.tokens, tuple(rng.choices(range(12), k=2))
            tokens[max(3, len(tokens) - rng.choice([0, 0, 2])) :] = rng.choices(range(12), k=rng.randrange(3))
            for count in range(rng.randint(1, 3)):
                predictions[len(expected)] = Prediction(
                    Row(sequence, 0, 1, [], draft=draft), len(tokens) + count
                )
                output = [*tokens[3:], *draft[:count]]
                scaled = [4 if token in tokens[:3] + output else 8 for token in range(10)]
                expected.append(
                    [it - 0.5 * (at in output) - 0.25 * output.count(at) for at, it in enumerate(scaled)]
                )
        logits = torch.full((len(expected), 10), 8.0)
        sampler._penalties.apply(logits, predictions)
        assert logits.tolist() == expected


def test_rounding_that_moves_experts_does_not_cost_the_paged_cache(monkeypatch):
    """A CPU's two passes round alike, and a GPU's do not. So here attention is off by a rounding."""
    attend = GatheredAttention.attend
    monkeypatch.setattr(
        GatheredAttention, "attend", lambda *given: (it := attend(*given)) + it * torch.randn_like(it) / 256
    )
    model = tiny.model("mixtral", **EXPERTS, initializer_range=0.15).bfloat16()
    for layer in model.model.layers:  # experts that nearly tie
        gate = layer.mlp.gate.weight.data
        gate.copy_(gate[:1] + gate / 100)
    with ma.Generator(model, tiny.tokenizer()) as llm:
        assert llm.fallback_reason is None
    monkeypatch.setattr(probe, "_FixedExperts", probe.nullcontext)
    with ma.Generator(model, tiny.tokenizer()) as llm:
        assert "differ" in llm.fallback_reason


def test_a_model_over_several_devices_keeps_the_paged_cache(tmp_path):
    pytest.importorskip("accelerate")
    model = tiny.model()
    model.save_pretrained(tmp_path)
    first, last = (0, 1) if torch.cuda.device_count() > 1 else ("cpu", "disk")
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], first)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], last)
    options = {"device_map": places, "offload_folder": tmp_path / "offloaded"}
    with ma.Generator(tmp_path, tiny.tokenizer(), model_options=options) as llm:
        assert llm.fallback_reason is None
        assert llm.generate([[5, 6]], max_tokens=6)[0].tokens == tiny.greedy(model, [5, 6], 6)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gemma2", {**GROUPED, "sliding_window": 24}),
        ("bloom", {}),
        ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}),
    ],
)
def test_requests_that_come_one_by_one_share_a_padded_pass(kind, options):
    if kind == "lfm2":
        skip_before("transformers", "5.6", "gives it a cache of its own kind")
    model, prompts = tiny.model(kind, **options), tiny.prompts(8, longest=40)
    lengths = [25, 4, 20, 9, 14, 3, 12, 18]
    calls, futures = [], []
    with ma.Generator(model, tiny.tokenizer()) as llm:

        def arrive(*_):
            calls.append(None)
            if len(futures) < len(prompts) and len(calls) % 2 == 0:
                count = lengths[len(futures)]
                futures.append(llm.submit(prompts[len(futures)], min_tokens=count, max_tokens=count))

        hook = model.get_input_embeddings().register_forward_pre_hook(arrive)
        with llm._loop._changed:
            futures.append(llm.submit(prompts[0], min_tokens=lengths[0], max_tokens=lengths[0]))
        results = [futures[index].result() for index in range(len(prompts))]
        hook.remove()
        assert len(calls) < llm.statistics().steps + len(prompts)
    for prompt, count, result in zip(prompts, lengths, results, strict=True):
        assert result.tokens == tiny.greedy(model, prompt, count, min_new_tokens=count)
