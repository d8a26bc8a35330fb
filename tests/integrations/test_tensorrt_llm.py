"""The processor called as TensorRT-LLM's source calls it. The engine itself needs a GPU."""

import pickle

import torch

import maskahead as ma
from maskahead.integrations.tensorrt_llm import LogitsProcessor
from tests.engines.cases import MODEL, PHONE, assert_phone


def test_interleaved_requests_with_reordered_beams(smollm_tokenizer):
    torch.manual_seed(0)
    processor = pickle.loads(pickle.dumps(LogitsProcessor(ma.regex(PHONE), MODEL)))
    requests = {7: [[500, 501]], 8: [[502]]}
    for _ in range(16):
        for request_id, beams in requests.items():
            logits = torch.randn(len(beams), 1, len(smollm_tokenizer) + 64)
            processor(request_id, logits, beams, None, None)
            parents = torch.randint(len(beams), (2,)).tolist()
            beams[:] = [[*beams[i], int(logits[i, 0].softmax(-1).multinomial(1))] for i in parents]
    for beams, prompt_length in zip(requests.values(), [2, 1], strict=True):
        for beam in beams:
            assert beam[-1] == smollm_tokenizer.eos_token_id
            assert_phone(smollm_tokenizer.decode(beam[prompt_length:], skip_special_tokens=True))


def test_stale_tokens_end_the_request(smollm_tokenizer, caplog):
    processor = LogitsProcessor(ma.regex(PHONE), MODEL)
    for _ in range(2):
        logits = torch.zeros(1, 1, len(smollm_tokenizer))
        processor(7, logits, [[500, 501]], None, None)
    assert logits.flatten().isfinite().nonzero().flatten().tolist() == [smollm_tokenizer.eos_token_id]
    assert "disable_overlap_scheduler" in caplog.text
