"""What is particular to GGUF files on llama.cpp. test_generator has the engine's promises."""

import pickle
import random

import jsonschema
import numpy as np
import pytest
import torch

import maskahead as ma
from tests.decoding import gguf_files, tiny

llama_cpp = pytest.importorskip("llama_cpp")


@pytest.fixture(scope="module")
def model():
    return tiny.model(max_position_embeddings=2048)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    return gguf_files.of_llama(model, tmp_path_factory.mktemp("gguf") / "tiny é.gguf")


def load(path, *tokenizer, **options):
    return ma.Generator(path, *tokenizer, model_options=gguf_files.EXACT, **options)


def test_the_tokenizer_and_the_template_are_the_files(path, model, capfd):
    prompts = [
        "the quick <|end|> fox, é 🦊",
        [{"role": "system", "content": ""}, {"role": "user", "content": "a"}],
    ]
    with (
        load(path) as llm,
        load(path, tiny.tokenizer()) as given,
        ma.Generator(model, tiny.tokenizer()) as stock,
    ):
        expected = [(it.tokens, it.value) for it in stock.generate(prompts, tiny.SCHEMA)]
        for each in (llm, given):
            assert [(it.tokens, it.value) for it in each.generate(prompts, tiny.SCHEMA)] == expected
            assert each.statistics().prompt_tokens == stock.statistics().prompt_tokens
            assert each.statistics().jumped_tokens == stock.statistics().jumped_tokens > 0
        copy = pickle.loads(pickle.dumps(llm.vocabulary))
    assert copy.encode("the <|end|> dog") == stock.vocabulary.encode("the <|end|> dog")
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore::maskahead.GenerationWarning")
def test_confidence_and_labels_are_those_of_torch(path, model):
    with load(path) as llm, ma.Generator(model, tiny.tokenizer()) as stock:
        ours, theirs = (each.generate(["a", "b"], tiny.SCHEMA, min_confidence=0.01) for each in (llm, stock))
        labels = [each.classify(["a"], ["low", "lazy dog"])[0].probabilities for each in (llm, stock)]
    assert labels[0] == pytest.approx(labels[1], rel=1e-2)
    for result, expected in zip(ours, theirs, strict=True):
        assert result.tokens == expected.tokens and result.fields
        for pointer, field in result.fields.items():
            assert field.confidence == pytest.approx(expected.fields[pointer].confidence, rel=1e-2)


def test_quantized_weights_stay_quantized(tmp_path):
    model = tiny.model(hidden_size=128, intermediate_size=128, initializer_range=0.1)
    with ma.Generator(gguf_files.of_llama(model, tmp_path / "q8.gguf", "Q8_0")) as llm:
        assert llama_cpp.llama_model_size(llm.model.pointer) < 1.1 * model.num_parameters()
        (result,) = llm.generate([[5, 6, 7]], max_tokens=1, logprobs=0)
        jsonschema.validate(llm.submit("a", tiny.SCHEMA).result().value, tiny.SCHEMA)
    logprobs = model(torch.tensor([[5, 6, 7]])).logits[0, -1].log_softmax(-1).detach()
    assert result.logprobs[0].logprob == pytest.approx(float(logprobs[result.tokens[0]]), abs=0.2)


def stock_greedy(path, prompts, count):
    """llama-cpp-python's own decoding, each prompt from nothing."""
    stock = llama_cpp.Llama(str(path), n_ctx=2048, verbose=False, n_threads_batch=1, **gguf_files.EXACT)
    for prompt in prompts:
        stock.reset()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(stock.ctx), True)
        tokens = []
        while len(tokens) < count and tokens[-1:] != [tiny.STOP]:
            stock.eval(tokens[-1:] or prompt)
            tokens.append(int(np.argmax(llama_cpp.llama_get_logits_ith(stock.ctx, -1)[: tiny.SIZE])))
        yield tokens


@pytest.mark.parametrize("kind", ["llama", "gemma", "mamba"])
@pytest.mark.parametrize(
    "options", [{}, {"max_sequences": 3, "max_step_tokens": 700}], ids=["wide", "narrow"]
)
def test_a_growing_cache_with_shared_prefixes_changes_no_token(path, tmp_path, kind, options):
    path = path if kind == "llama" else getattr(gguf_files, f"of_{kind}")(tmp_path / "model.gguf")
    rng = random.Random(0)
    stems = [[rng.randrange(2, 300) for _ in range(length)] for length in (40, 300, 650)]
    prompts = [rng.choice(stems)[: rng.choice([35, 999])] + tail for tail in tiny.prompts(24)]
    with load(path, **options) as llm:
        results = [*llm.generate(prompts[:16], max_tokens=6), *llm.generate(prompts[16:], max_tokens=6)]
        statistics, context = llm.statistics(), llm._loop.engine.runner._context
    assert [result.tokens for result in results] == list(stock_greedy(path, prompts, 6))
    assert context.is_recurrent if kind == "mamba" else context.num_cells > 512
    assert statistics.cached_tokens > statistics.prompt_tokens / 4


@pytest.mark.parametrize(("count", "num_cells"), [(20, 2048), (50, 4096)])
def test_answers_go_on_when_the_cache_changes_its_kernel_or_type(path, model, monkeypatch, count, num_cells):
    prompts = [[*range(2, 300), *tail] for tail in tiny.prompts(count)]
    with ma.Generator(path, draft=path, model_options={"n_threads": 1}) as llm:
        context = llm._loop.engine.runner._context
        monkeypatch.setattr(f"{context.__module__}._MAX_WIDE_BYTES", 2 * 2048 * context.bytes_per_cell)
        results = llm.generate(prompts, max_tokens=24, min_tokens=24, logprobs=0)
        assert (context.num_cells, context._is_wide(num_cells)) == (num_cells, num_cells == 2048)
    for prompt, result in zip(prompts, results, strict=True):
        logprobs = model(torch.tensor([prompt + result.tokens])).logits[0, -25:-1].log_softmax(-1)
        expected = logprobs[range(24), result.tokens].tolist()
        assert [entry.logprob for entry in result.logprobs] == pytest.approx(expected, abs=0.25)


def test_a_job_keeps_its_prefix_and_no_more(path):
    stem = list(range(2, 300))
    with load(path) as llm:
        results = [llm.submit(stem + tail, max_tokens=9).result() for tail in tiny.prompts(30)]
        assert llm._loop.engine.runner._context.num_cells == 512
    assert min(result.statistics.cached_tokens for result in results[1:]) >= len(stem)


def test_only_what_was_reused_counts_as_cached(path):
    first, second = ([*range(2, 100), *[token] * 40] for token in (7, 8))
    with load(path) as llm:
        results = [llm.submit(prompt, max_tokens=2).result() for prompt in (first, second, first)]
    assert [result.statistics.cached_tokens for result in results] == [0, 98, 98]
    assert results[0].tokens == results[2].tokens


def test_another_salts_cells_are_never_reused(path):
    first, second = ([*range(2, 100), *[token] * 40] for token in (7, 8))
    with load(path) as llm:
        asked = [(first, "a"), (second, "a"), (first, "b"), (first, "a")]
        results = [llm.submit(prompt, max_tokens=2, cache_salt=salt).result() for prompt, salt in asked]
    assert [result.statistics.cached_tokens for result in results] == [0, 98, 0, 98]


def test_a_recurrent_model_takes_jumps_and_refuses_drafts(tmp_path):
    path = gguf_files.of_mamba(tmp_path / "model.gguf")
    with ma.Generator(path) as llm:
        for result in llm.generate([[5]] * 3, tiny.SCHEMA):
            jsonschema.validate(result.value, tiny.SCHEMA)
        assert llm.statistics().jumped_tokens > llm.statistics().drafted_tokens == 0
    with pytest.raises(ValueError, match="recurrent"):
        ma.Generator(path, draft="lookup")


def test_a_job_can_tell_one_file_from_another(path, model, tmp_path):
    same = gguf_files.of_llama(model, tmp_path / "same.gguf")
    other = gguf_files.of_llama(tiny.model(seed=1, max_position_embeddings=2048), tmp_path / "other.gguf")
    digests = [load(each).identity()["weights"] for each in (path, same, other)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "magic"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "magic"),
        (lambda data: data[: len(data) // 2], "corrupted or incomplete"),
        (lambda data: data.replace(b"llama", b"alpac"), "unknown model architecture"),
        (None, "no such file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(path, tmp_path, spoil, cause):
    bad = tmp_path / "bad.gguf"
    if spoil is not None:
        bad.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"bad.gguf.*{cause}"):
        ma.Generator(bad)


@pytest.mark.parametrize(
    "options", [{"n_threads": 0}, {"n_gpu_layers": "all"}, {"flash_attn": "on"}, {"type_k": 99}]
)
def test_a_bad_option_is_named(path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ma.Generator(path, model_options=options)


def test_an_option_of_transformers_is_honoured_with_a_note(tmp_path, caplog):
    pytest.importorskip("accelerate")
    path = gguf_files.of_llama(tiny.model(vocab_size=len(tiny.tokenizer())), tmp_path / "model.gguf")
    with ma.Generator(path, dtype="float32") as llm:
        assert isinstance(llm.model, torch.nn.Module) and "leave out dtype" in caplog.text
