"""Both adapters, called as TensorRT-LLM's source calls them. The engine itself needs a GPU."""

import enum
import json
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers

import maskahead as ma
from maskahead.integrations.tensorrt_llm import LogitsProcessor, register
from tests.engines import cases
from tests.engines.cases import MODEL, PHONE, allowed_in, assert_phone

DECODER = "tensorrt_llm._torch.pyexecutor.guided_decoder"
GuideType = enum.Enum("GuideType", "JSON JSON_SCHEMA REGEX EBNF_GRAMMAR STRUCTURAL_TAG")
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "<ok>"}}
WIDTH = 49_152 + 64


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def factory(tokenizer):
    decoder = SimpleNamespace(XGrammarMatcherFactory=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, DECODER, decoder)
        register()
    config = SimpleNamespace(
        tokenizer_str=tokenizer.backend_tokenizer.to_str(), stop_token_ids=[tokenizer.eos_token_id]
    )
    return decoder.XGrammarMatcherFactory(config, WIDTH, max_num_draft_tokens=2)


def guide(kind, text):
    return SimpleNamespace(guide_type=GuideType[kind], guide=text)


@pytest.mark.parametrize(
    ("kind", "text", "good", "bad"),
    [
        ("JSON", None, '{"a": [1]}', "a"),
        ("JSON_SCHEMA", json.dumps(cases.SCHEMAS[1]), '{"mood": "très las"}', '{"mood": "bad"}'),
        ("REGEX", PHONE, "(012) 345-6789", "(012) 345"),
        ("EBNF_GRAMMAR", cases.GBNF, "SELECT age;", "SELECT id;"),
        ("EBNF_GRAMMAR", cases.LARK, "SELECT age;", "SELECT id;"),
        ("STRUCTURAL_TAG", json.dumps(TAG), "<ok>", "<no>"),
    ],
)
def test_each_kind_of_guide(factory, tokenizer, kind, text, good, bad):
    bitmask = torch.empty(3, WIDTH // 32, dtype=torch.int32)

    def writes(answer):
        matcher = factory.create(guide(kind, text))
        for token in [*tokenizer.encode(answer), tokenizer.eos_token_id]:
            matcher.fill_next_token_bitmask(bitmask, 2)
            is_allowed = token in allowed_in(bitmask[2].numpy())
            assert matcher.accept_token(token) == is_allowed
            if not is_allowed:
                break
        return matcher.is_terminated()

    assert writes(good) and not writes(bad)


def test_drafts_are_taken_back_over_the_requests_own_stop_token(factory, tokenizer):
    one, two = tokenizer.convert_tokens_to_ids(["1", "2"])
    matcher = factory.create(guide("REGEX", "1|2"), [5])
    assert [matcher.accept_token(token) for token in (one, tokenizer.eos_token_id, 5)] == [True, False, True]
    assert matcher.is_terminated()
    matcher.rollback(2)
    assert not matcher.is_terminated() and matcher.accept_token(two)


def test_mistakes_are_raised_for_the_engine_to_report(factory, monkeypatch):
    with pytest.raises(ma.GrammarError, match="/properties/age/type"):
        factory.create(guide("JSON_SCHEMA", json.dumps(cases.MALFORMED)))
    monkeypatch.setitem(sys.modules, DECODER, SimpleNamespace())
    with pytest.raises(RuntimeError, match="cannot plug into"):
        register()


def test_interleaved_requests_with_chunked_prompts_and_reordered_beams(tokenizer):
    torch.manual_seed(0)
    processor = pickle.loads(pickle.dumps(LogitsProcessor(ma.regex(PHONE), MODEL)))
    requests = {7: [[500, 501]], 8: [[502]]}
    for _ in range(3):  # the chunks before the last, whose logits are dropped
        processor(7, torch.zeros(1, 1, WIDTH), requests[7], None, None)
    for _ in range(16):
        for request_id, beams in requests.items():
            logits = torch.randn(len(beams), 1, WIDTH)
            processor(request_id, logits, beams, None, None)
            parents = torch.randint(len(beams), (2,)).tolist()
            beams[:] = [[*beams[i], int(logits[i, 0].softmax(-1).multinomial(1))] for i in parents]
    for beams, prompt_length in zip(requests.values(), [2, 1], strict=True):
        for beam in beams:
            assert beam[-1] == tokenizer.eos_token_id
            assert_phone(tokenizer.decode(beam[prompt_length:], skip_special_tokens=True))


@pytest.mark.parametrize(
    "outputs", [[""], ["1", "1"], ["12"], ["x"]], ids=["late", "again", "draft", "forbidden"]
)
def test_stale_tokens_end_the_request(tokenizer, caplog, outputs):
    processor = LogitsProcessor(ma.regex(r"\d+"), MODEL)

    def _execute_logit_post_processors(request, output):
        logits = torch.zeros(1, 1, WIDTH)
        processor(7, logits, [[500, *tokenizer.encode(output)]], None, None)
        return logits.flatten().isfinite().nonzero().flatten().tolist()

    _execute_logit_post_processors(SimpleNamespace(is_generation_in_progress_state=False), "")
    for output in outputs:
        allowed = _execute_logit_post_processors(
            SimpleNamespace(is_generation_in_progress_state=True), output
        )
    assert allowed == [tokenizer.eos_token_id]
    assert "disable_overlap_scheduler" in caplog.text
