"""mlx-lm's CPU build on SmolLM2, in an environment without torch."""

import mlx_lm
import pytest
from mlx_lm.sample_utils import make_sampler

import maskahead as ma
from maskahead.integrations.mlx_lm import LogitsProcessor
from tests.engines import cases


@pytest.fixture(scope="module")
def loaded():
    return mlx_lm.load(cases.MODEL)


def test_greedy_then_sampled_with_one_processor(loaded):
    model, tokenizer = loaded
    processors = [LogitsProcessor(cases.PERSON, tokenizer)]
    for prompt, temperature in [("Ada, 36, as JSON:", 0.0), ("Alan, 41, as JSON:", 1.0)]:
        sampler = make_sampler(temperature)
        text = mlx_lm.generate(model, tokenizer, prompt, logits_processors=processors, sampler=sampler)
        cases.assert_valid(text, cases.PERSON)


def test_with_a_draft_model(loaded):
    model, tokenizer = loaded
    processors = [LogitsProcessor(ma.regex(r"\d{3}-\d{3}"), tokenizer)]
    options = {"logits_processors": processors, "draft_model": model, "sampler": make_sampler(2.0)}
    text = mlx_lm.generate(model, tokenizer, "Dial ", **options)
    assert [len(part) for part in text.split("-") if part.isdigit()] == [3, 3]


def test_a_batch_with_a_constraint_for_each_sequence(loaded):
    from mlx_lm.generate import BatchGenerator

    model, tokenizer = loaded
    generator = BatchGenerator(model, stop_tokens=[[token] for token in tokenizer.eos_token_ids])
    processors = [[LogitsProcessor(each, tokenizer)] for each in (ma.choice(["yes", "no"]), cases.SCHEMAS[1])]
    prompts = [tokenizer.encode("Is it?"), tokenizer.encode("Her mood as JSON:")]
    outputs = {uid: [] for uid in generator.insert(prompts, logits_processors=processors)}
    while responses := generator.next_generated():
        for response in responses:
            outputs[response.uid].append(response.token)
    answer, mood = (tokenizer.decode(tokens, skip_special_tokens=True) for tokens in outputs.values())
    assert answer in ("yes", "no")
    cases.assert_valid(mood, cases.SCHEMAS[1])
