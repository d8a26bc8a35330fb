"""llama-cpp-python on SmolLM2, converted to GGUF by llama.cpp's own script."""

import random
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import llama_cpp
import pytest
from transformers import AutoTokenizer

import maskahead as ma
from maskahead.integrations.llama_cpp import LogitsProcessor, read_vocabulary
from tests.engines import cases, remote
from tests.engines.llama_grammars import LlamaGrammars

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "merges.txt"]


@pytest.fixture(scope="module")
def path():
    path = Path(sys.prefix, "smollm2-q8_0.gguf")
    if not path.exists():
        folder = huggingface_hub.snapshot_download(cases.MODEL, allow_patterns=FILES)
        script, partial = Path(sys.prefix, "bin", "convert_hf_to_gguf.py"), path.with_suffix(".part")
        subprocess.run(
            [sys.executable, script, folder, "--outtype", "q8_0", "--outfile", partial], check=True
        )
        partial.rename(path)
    return path


@pytest.fixture(scope="module")
def llm(path):
    return llama_cpp.Llama(str(path), n_ctx=512, n_threads=1, n_threads_batch=1, seed=0, verbose=False)


def chat(llm, processor, **options):
    reply = llm.create_chat_completion(cases.QUESTION, logits_processor=[processor], max_tokens=80, **options)
    return reply["choices"][0]["message"]["content"]


def test_vocabulary_equals_the_original_tokenizers(llm):
    original = ma.Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(cases.MODEL))
    vocabulary = read_vocabulary(llm)
    tokens = range(original.size)
    assert [vocabulary.token_bytes(token) for token in tokens] == [
        original.token_bytes(token) for token in tokens
    ]
    assert set(original.stop_tokens) <= set(vocabulary.stop_tokens)


@pytest.mark.parametrize("schema", cases.SCHEMAS[:4], ids=range(4))
def test_chat_and_reuse(llm, schema):
    processor = LogitsProcessor(schema, llm)
    for temperature in (0.0, 1.5):
        with processor:
            cases.assert_valid(chat(llm, processor, temperature=temperature), schema)
    for _ in range(2):
        cases.assert_valid(chat(llm, processor), schema)


def test_streaming_and_overlap_agree(llm):
    processor = LogitsProcessor(ma.regex(cases.PHONE), llm)
    with processor:
        chunks = llm("Call me on ", logits_processor=[processor], max_tokens=40, temperature=0, stream=True)
        text = "".join(chunk["choices"][0]["text"] for chunk in chunks)
    cases.assert_phone(text)
    assert llm.detokenize(list(processor.generate(llm.tokenize(b"Call me on "), temp=0))).decode() == text


def test_an_error_ends_the_text_and_is_raised(llm, monkeypatch):
    def hit_limit(*_):
        raise ma.MatcherError("max_states was exceeded")

    processor = LogitsProcessor(cases.PERSON, llm)
    monkeypatch.setattr("maskahead.integrations.follower.Follower.fill_mask", hit_limit)
    with pytest.raises(ma.MatcherError, match="max_states"), processor:
        text = chat(llm, processor)
    assert text == ""


def test_a_processor_that_was_dropped_is_reported(llm):
    processor = LogitsProcessor(cases.PERSON, llm)
    with pytest.raises(RuntimeError, match="logit_bias"), processor:
        llm("Hello", logits_processor=[processor], logit_bias={5: 1.0}, max_tokens=2)


@pytest.mark.parametrize(
    "grammar",
    [
        ma.json_schema({"properties": {"a": {"multipleOf": 3}, "b": {"maxLength": 3000}}, "type": "object"}),
        ma.json_schema({"properties": {f"k{index}": {"const": 1} for index in range(400)}, "type": "object"}),
        ma.regex(r"(?!.*ab)(a*b?)*c"),
        ma.gbnf('root ::= sum? sum "+" "1" | "1"\nsum ::= root | "(" root ")"'),
    ],
    ids=["counts", "many keys", "lookahead", "left recursion"],
)
def test_llama_cpps_own_matcher_keeps_to_an_export(llm, grammar):
    own, rng = LlamaGrammars(llm.model_path), random.Random(0)
    assert own.load(grammar.to_gbnf()) and own.matches(grammar.sample())
    for _ in range(10):
        text, is_whole = own.walk(rng, 20)
        assert grammar.matches(text) if is_whole else grammar.text_matcher().accept_all(text.encode())


def test_remote(path, tmp_path):
    remote.check_llama_server(Path(sys.prefix, "bin", "llama-server"), path, tmp_path)
