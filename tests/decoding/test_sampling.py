"""Sampling options, streams and scores, against transformers' processors and the stock forward pass."""

import asyncio
import json
import math
import re

import jsonschema
import pytest
import torch
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import maskahead as ma
from maskahead.decoding.engine.batch import Prediction, Predictions, Row
from maskahead.decoding.engine.sampler import Sampler
from maskahead.decoding.engine.sequence import Sequence, noise_key
from maskahead.decoding.engine.text import Text
from maskahead.decoding.sampling import Sampling
from maskahead.overlap.device import Device
from tests.decoding import tiny


@pytest.fixture(scope="module")
def model():
    model = tiny.model()
    model.generation_config.eos_token_id = [tiny.STOP, 1]
    return model


@pytest.fixture(scope="module")
def llm(model):
    with ma.Generator(model, tiny.tokenizer()) as generator:
        yield generator


def stock_logprobs(model, prompt, answer):
    with torch.no_grad():
        return model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :].log_softmax(-1)


@pytest.mark.parametrize("vary", ["seed", "position", "prompt"])
@pytest.mark.parametrize(
    ("options", "warpers"),
    [
        ({}, []),
        ({"top_k": 5}, [TopKLogitsWarper(5)]),
        ({"top_p": 0.7}, [TopPLogitsWarper(0.7)]),
        ({"top_p": 0.0}, [TopKLogitsWarper(1)]),
        ({"min_p": 0.2}, [MinPLogitsWarper(0.2)]),
        (
            {"top_k": 9, "top_p": 0.9, "min_p": 0.1},
            [TopKLogitsWarper(9), TopPLogitsWarper(0.9), MinPLogitsWarper(0.1)],
        ),
    ],
)
def test_samples_follow_the_distribution(llm, options, warpers, vary):
    count = 8000
    logits = torch.randn(1, 23, generator=torch.Generator().manual_seed(0))
    logits[0, 5:11] = -math.inf
    expected = logits
    for warper in [TemperatureLogitsWarper(0.8), *warpers]:
        expected = warper(None, expected)
    expected = expected.softmax(-1)[0] * count

    sampling = Sampling(temperature=0.8, **options)

    def prediction(seed=0, position=0, prompt=0):
        sequence = Sequence(Text([0], sampling, llm.vocabulary, 9), sampling, noise_key(seed, 0, [prompt]))
        return Prediction(Row(sequence, 0, 1, [0]), 1 + position)

    predictions = Predictions([0] * count, {}, {at: prediction(**{vary: at}) for at in range(count)})
    tokens = Sampler(Device(), ()).sample(logits.repeat(count, 1), predictions, None).tokens
    seen = torch.bincount(tokens, minlength=23)
    assert ((seen - expected).abs() <= 4 * expected.sqrt()).all()


def test_presence_and_frequency_penalties(llm, model):
    prompt, expected = [9, 8, 7], []
    for _ in range(40):
        counts = torch.bincount(torch.tensor(expected, dtype=torch.long), minlength=tiny.SIZE)
        scores = stock_logprobs(model, prompt, expected)[-1] + 0.9 * (counts > 0) - 0.4 * counts
        scores[:2] = -math.inf
        expected.append(int(scores.argmax()))
    options = {"max_tokens": 40, "min_tokens": 40, "presence_penalty": -0.9, "frequency_penalty": 0.4}
    assert llm.generate([prompt], **options)[0].tokens == expected
    assert len(set(expected)) < 40


def test_seeds_and_n(llm):
    def texts(prompts, **options):
        return [tuple(r.tokens) for r in llm.generate(prompts, temperature=1.0, max_tokens=12, **options)]

    several = texts([[5], [6]], seed=3, n=3)
    assert len(set(several)) == 6
    assert several[::3] == texts([[5], [6]], seed=3)
    assert several[3:] == texts([[6]], seed=3, n=3)
    assert len(set(texts([[5]] * 8))) > 1


def test_min_tokens_yields_when_only_a_stop_is_allowed(model):
    with ma.Generator(model, tiny.tokenizer(), jump_forward=False) as llm:
        options = {"temperature": 50.0, "seed": 0, "n": 12}
        grammar = ma.regex("x{1,6}")
        assert min(len(result.text) for result in llm.generate([[5]], grammar, **options)) < 4
        assert min(len(r.text) for r in llm.generate([[5]], grammar, min_tokens=4, **options)) == 4
        assert {r.value for r in llm.generate([[5]], grammar, min_tokens=20, **options)} == {"xxxxxx"}


def test_an_answer_that_just_fits_is_whole(llm):
    whole, cut = llm.generate([[5], [5]], [ma.regex("[@#]{3}"), ma.regex("[@#]{4}")], max_tokens=3)
    assert (whole.finish_reason, whole.error, len(whole.value)) == ("stop", None, 3)
    assert (cut.finish_reason, cut.value, len(cut.text)) == ("length", None, 3)


def test_stop_strings(llm):
    grammar = ma.regex("[a-z]{1,60}")
    full = llm.generate([[5]], grammar, min_tokens=20)[0].text
    free = llm.generate([[7]], max_tokens=30)[0].text
    stop = re.findall("[ -~]{2}", free)[2]
    (result,) = llm.generate([[7]], max_tokens=30, stop=["never there", stop])
    assert (result.value, result.finish_reason) == (free[: free.index(stop)], "stop")
    assert "".join(chunk.delta for chunk in llm.stream([7], max_tokens=30, stop=stop)) == result.text
    stop = full[3:6]
    assert llm.generate([[5]], grammar, stop=stop)[0].value == full[: full.index(stop)]
    assert "stop string" in str(llm.generate([[5]], tiny.SCHEMA, stop="priority")[0].error)


def test_logprobs_are_the_models_own_also_where_tokens_were_forced(llm, model):
    prompt = tiny.prompts(1)[0]
    (result,) = llm.generate([prompt], tiny.SCHEMA, temperature=0.5, seed=1, logprobs=3)
    assert result.tokens == llm.generate([prompt], tiny.SCHEMA, temperature=0.5, seed=1)[0].tokens
    assert result.statistics.jumped_tokens > 0 and len(result.logprobs) == len(result.tokens)
    for entry, row in zip(result.logprobs[:-1], stock_logprobs(model, prompt, result.tokens), strict=False):
        assert entry.logprob == pytest.approx(float(row[entry.token]), abs=1e-3)
        assert list(entry.top) == row.topk(3).indices.tolist()


@pytest.mark.parametrize("max_tokens", [36, 42, 50])
def test_closing_ends_validly_within_the_limit(llm, max_tokens):
    schema = {**tiny.SCHEMA, "properties": {**tiny.SCHEMA["properties"], "name": {"type": "string"}}}
    options = {"temperature": 1.0, "seed": 0, "max_tokens": max_tokens}
    results = llm.generate(tiny.prompts(6), schema, at_limit="close", **options)
    assert "closed" in {result.finish_reason for result in results}
    for result, truncated in zip(results, llm.generate(tiny.prompts(6), schema, **options), strict=True):
        jsonschema.validate(result.value, schema)
        assert len(result.tokens) <= max_tokens
        assert bool(result.steered) == (result.finish_reason == "closed")
        assert truncated.text.startswith(result.text.removesuffix(result.steered))


def test_closing_needs_room(llm):
    assert "raise max_tokens" in str(
        llm.generate([[5]], tiny.SCHEMA, max_tokens=3, at_limit="close")[0].error
    )


def test_a_stream_comes_in_whole_characters(llm):
    chunks = list(llm.stream([5], ma.regex("[一-龥😀-😎]{6}"), temperature=1.0, seed=0))
    assert [chunk.result is not None for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert len(chunks) >= 6 and len(chunks[-1].result.tokens) > 18
    assert "".join(chunk.delta for chunk in chunks) == chunks[-1].text == chunks[-1].value
    assert not any("\ufffd" in chunk.text for chunk in chunks)


def test_a_stream_shows_no_value_that_could_still_change(llm):
    for seed in range(4):
        *chunks, last = llm.stream([5], tiny.SCHEMA, temperature=1.5, seed=seed)
        assert last.value == json.loads(last.text) and len(chunks) > 2
        for partial in (chunk.value or {} for chunk in chunks):
            assert last.value["name"].startswith(partial.get("name", ""))
            assert all(partial[key] == last.value[key] for key in ("priority", "count") if key in partial)


def test_a_big_schema_streams_the_same_values(llm):
    big = {**tiny.SCHEMA, "description": "long " * 2000}
    assert [c.value for c in llm.stream([5], big)] == [c.value for c in llm.stream([5], tiny.SCHEMA)]


def test_leaving_a_stream_or_cancelling_a_task_frees_the_row():
    with ma.Generator(tiny.model(max_position_embeddings=50_000), tiny.tokenizer()) as llm:
        endless = {"min_tokens": 40_000, "max_tokens": 40_000}
        stream = llm.stream([5], **endless)
        next(stream)
        stream.close()

        async def calls():
            task = asyncio.ensure_future(llm.acall([5], **endless))
            results = await asyncio.gather(*(llm.acall([token], bool) for token in range(5, 9)))
            task.cancel()
            return results

        assert all(isinstance(result.value, bool) for result in asyncio.run(calls()))
        assert tiny.settled(llm).output_tokens < 40_000


def test_classify_scores_whole_labels(llm, model):
    labels = ["the", "the other", "normal", "<|end|>"]
    prompts = [*tiny.prompts(3), [5] * 255]
    *results, too_long = llm.classify(prompts, labels)
    assert too_long.label is None and "no room" in str(too_long.error)
    for prompt, result in zip(prompts, results, strict=False):
        masses = []
        for label in labels:
            answer = tiny.tokenizer().encode(label[:1]) + tiny.tokenizer().encode(label[1:])
            answer = answer if label == "<|end|>" else tiny.tokenizer().encode(label)
            rows = stock_logprobs(model, prompt, answer).double()
            masses.append(float(rows[range(len(answer)), answer].sum().exp() * rows[-1, :2].exp().sum()))
        assert result.mass == pytest.approx(sum(masses), rel=1e-3)
        shares = [mass / sum(masses) for mass in masses]
        assert list(result.probabilities.values()) == pytest.approx(shares, rel=1e-3, abs=0)
        assert result.label == labels[masses.index(max(masses))]


def test_statistics_and_trace(model, tmp_path):
    with ma.Generator(model, tiny.tokenizer()) as llm:
        with llm.trace(tmp_path / "trace.json"):
            results = llm.generate(tiny.prompts(4), tiny.SCHEMA)
        statistics = llm.statistics(reset=True)
        assert llm.statistics().steps == 0
    assert statistics.requests == 4
    assert statistics.prompt_tokens == sum(map(len, tiny.prompts(4)))
    assert statistics.output_tokens == sum(len(result.tokens) for result in results)
    assert 0 < statistics.time_between_tokens.p50 <= statistics.time_between_tokens.p99
    assert statistics.time_to_first_token.mean > 0 and statistics.mask_wait_seconds > 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "forward" for event in events) == statistics.steps
    assert any(event["name"] == "masks" and event["dur"] >= 0 for event in events)
