"""`LogitsProcessor` under each way that transformers decodes, judged by `re` and `jsonschema`."""

import copy
import pickle
import re

import pytest
import torch
import transformers

import maskahead as ma
from maskahead.integrations.transformers import LogitsProcessor
from tests.engines.cases import MODEL, PERSON, PHONE, QUESTION, SCHEMAS, assert_phone, assert_valid

PROMPTS = ["Call me on", "The number that you asked me for yesterday is", "1 2 (012) 345-6789 1 2"]


def tiny_model(tokenizer, seed, extra_logits=0):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer) + extra_logits,
        n_embd=16,
        n_layer=1,
        n_head=2,
        initializer_range=0.5,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")


@pytest.fixture(scope="module")
def model(tokenizer):
    return tiny_model(tokenizer, 0, extra_logits=100)


def generate(model, tokenizer, prompts, processor, *, overlap=False, max_new_tokens=40, **options):
    torch.manual_seed(0)
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    ids = model.generate(
        **inputs,
        logits_processor=[processor],
        stopping_criteria=[processor.stopping_criterion] if overlap else None,
        max_new_tokens=max_new_tokens,
        **options,
    )
    return tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


MODES = {
    "greedy": {},
    "sampled": {"do_sample": True, "temperature": 1.5},
    "several samples": {"do_sample": True, "num_return_sequences": 3},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "sampled beams": {"num_beams": 3, "do_sample": True},
    "min_new_tokens past the end": {"min_new_tokens": 30},
    "every allowed token banned": {"suppress_tokens": list(range(3, 300))},
}


@pytest.mark.parametrize("mode", MODES)
def test_each_row_follows_its_own_constraint(model, tokenizer, mode):
    processor = LogitsProcessor([ma.regex(PHONE), SCHEMAS[1], ma.regex("[a-f]{2,9}")], tokenizer)
    texts = generate(model, tokenizer, PROMPTS, processor, **MODES[mode])
    copies = MODES[mode].get("num_return_sequences", 1)
    for index in range(copies):
        phone, mood, letters = texts[index::copies]
        assert_phone(phone)
        assert_valid(mood, SCHEMAS[1])
        assert re.fullmatch("[a-f]{2,9}", letters)
    assert generate(model, tokenizer, PROMPTS, processor, overlap=True, **MODES[mode]) == texts


@pytest.mark.parametrize("num_beams", [1, 3])
def test_output_equals_that_under_a_list_of_allowed_tokens(model, tokenizer, num_beams):
    options = ["north", "northwest", "south", "southeast", "east"]
    ids = {tokenizer.decode([token]): token for token in range(len(tokenizer))}
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    start = inputs.input_ids.shape[1]

    def allowed(_, sequence):
        text = tokenizer.decode(sequence[start:])
        rests = [option[len(text) :] for option in options if option.startswith(text)]
        tokens = [ids[rest[:end]] for rest in rests for end in range(1, len(rest) + 1) if rest[:end] in ids]
        return tokens + [tokenizer.eos_token_id] * (text in options or not tokens)

    expected = model.generate(
        **inputs, prefix_allowed_tokens_fn=allowed, num_beams=num_beams, max_new_tokens=12
    )
    processor = LogitsProcessor(ma.choice(options), tokenizer)
    actual = model.generate(**inputs, logits_processor=[processor], num_beams=num_beams, max_new_tokens=12)
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("drafts", ["assistant", "prompt lookup"])
def test_drafts_change_nothing(model, tokenizer, drafts, overlap):
    options = {"prompt_lookup_num_tokens": 4}
    if drafts == "assistant":
        options = {"assistant_model": tiny_model(tokenizer, 1, extra_logits=100)}
        options["assistant_model"].generation_config.assistant_confidence_threshold = 0.0
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer)
    for prompt in PROMPTS[1:]:
        plain = generate(model, tokenizer, [prompt], processor)
        assert generate(model, tokenizer, [prompt], processor, overlap=overlap, **options) == plain
        assert_phone(*generate(model, tokenizer, [prompt], processor, do_sample=True, **options))


def test_a_row_without_a_constraint_is_left_alone(model, tokenizer):
    processor = LogitsProcessor([None, ma.regex(PHONE)], tokenizer)
    inputs = tokenizer(PROMPTS[:2], return_tensors="pt", padding=True)
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True}
    free = model.generate(**inputs, **options)
    mixed = model.generate(**inputs, logits_processor=[processor], **options)
    assert mixed.sequences[0].tolist() == free.sequences[0].tolist()
    assert torch.equal(mixed.logits[0], free.logits[0])


def test_a_prompt_that_looks_like_a_continuation_starts_afresh(model, tokenizer):
    processor = LogitsProcessor(ma.regex(r"\d{4}"), tokenizer)
    prompt = "Count: "
    for _ in range(3):
        (text,) = generate(model, tokenizer, [prompt], processor)
        assert re.fullmatch(r"\d{4}", text)
        prompt += text[0]
    (cut,) = generate(model, tokenizer, [prompt], processor, max_new_tokens=2)
    assert re.fullmatch(r"\d{4}", *generate(model, tokenizer, [prompt + cut], processor))


def test_in_a_loop_of_ones_own(tokenizer):
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer)
    torch.manual_seed(0)
    for prompt in ["Hello", "Hello world", "Hello world", "Goodbye world"]:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        start = ids.shape[1]
        while ids[0, -1] != tokenizer.eos_token_id:
            token = processor(ids, torch.randn(1, len(tokenizer))).argmax(dim=-1, keepdim=True)
            ids = torch.cat([ids, token], dim=1)
        assert_phone(tokenizer.decode(ids[0, start:-1]))


@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))],
    ids=["copy", "deep", "pickle"],
)
def test_a_copy_is_independent_and_keeps_its_place(model, tokenizer, clone):
    def allowed_after(processor, text):
        scores = processor(torch.tensor([[500, *tokenizer.encode(text)]]), torch.zeros(1, len(tokenizer)))
        return set(tokenizer.convert_ids_to_tokens(scores[0].isfinite().nonzero().flatten().tolist()))

    processor = clone(LogitsProcessor(ma.regex("1[23]|45"), tokenizer))
    assert allowed_after(processor, "") == {"1", "4"}
    other = clone(processor)
    assert allowed_after(processor, "1") == {"2", "3"}
    assert allowed_after(other, "4") == {"5"}
    assert allowed_after(processor, "12") == {tokenizer.eos_token}
    texts = generate(model, tokenizer, PROMPTS, processor)
    assert generate(model, tokenizer, PROMPTS, clone(processor), overlap=True) == texts


def test_after_a_forbidden_token_only_the_end_is_allowed(tokenizer):
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer)
    scores = torch.zeros(1, len(tokenizer))
    processor(torch.tensor([[500]]), scores)
    masked = processor(torch.tensor([[500, 501]]), scores)
    assert masked[0].isfinite().nonzero().flatten().tolist() == [tokenizer.eos_token_id]


@pytest.mark.parametrize("stop", [0, 500, 49_200], ids=["special", "text", "past the tokenizer"])
def test_the_calls_own_stop_token_ends_the_text(model, tokenizer, stop):
    inputs = tokenizer("Yes?", return_tensors="pt")
    processor = LogitsProcessor(ma.regex("7"), tokenizer)
    for end in (stop, tokenizer.eos_token_id):
        ids = model.generate(**inputs, logits_processor=[processor], eos_token_id=end, max_new_tokens=9)
        assert ids[0, inputs.input_ids.shape[1] :].tolist() == [tokenizer.convert_tokens_to_ids("7"), end]


def test_a_stop_token_spells_no_text(model, tokenizer):
    processor = LogitsProcessor(ma.regex("17|2"), tokenizer)
    stop = tokenizer.convert_tokens_to_ids("7")
    texts = generate(model, tokenizer, PROMPTS, processor, eos_token_id=stop, suppress_tokens=[stop - 5])
    assert texts == ["27"] * 3


def test_a_tokenizer_without_an_end_takes_stop_tokens(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.eos_token = None
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer, stop_tokens=[2])
    assert processor.vocabulary.stop_tokens == (2,)
    assert_phone(*generate(model, tokenizer, PROMPTS[:1], processor))


def test_pipeline(model, tokenizer):
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer)
    prompts = ["Hello", "Hello(", "Hello world", *PROMPTS]
    for batch_size in (1, 4):
        results = pipeline(
            prompts, logits_processor=[processor], batch_size=batch_size, return_full_text=False
        )
        for (result,) in results:
            assert_phone(result["generated_text"])


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"forced_bos_token_id": 1}], ids=str)
def test_encoder_decoder(tokenizer, options):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), **sizes, decoder_start_token_id=0, eos_token_id=2
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    processor = LogitsProcessor(ma.regex(PHONE), tokenizer)
    for prompt in PROMPTS[:2]:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, logits_processor=[processor], max_new_tokens=40, **options)
        assert_phone(tokenizer.decode(ids[0], skip_special_tokens=True))


def test_mistakes_are_named(model, tokenizer):
    with pytest.raises(TypeError, match=r"ma\.choice"):
        LogitsProcessor(["yes", "no"], tokenizer)
    with pytest.raises(ma.GrammarError, match="unsatisfiable"):
        LogitsProcessor({"type": "integer", "minimum": 2, "maximum": 1}, tokenizer)
    with pytest.raises(ValueError, match="2 constraints for a batch of 4 prompts"):
        generate(model, tokenizer, ["a"] * 4, LogitsProcessor([int, bool], tokenizer))


def test_real_model(tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    processor = LogitsProcessor([PERSON, SCHEMAS[2]], tokenizer)
    person, birth = generate(model, tokenizer, [prompt, prompt], processor, overlap=True)
    assert_valid(person, PERSON)
    assert_valid(birth, SCHEMAS[2])
    assert "Ada" in person
