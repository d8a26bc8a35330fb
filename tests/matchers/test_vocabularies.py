"""Vocabularies read from real tokenizers, against those tokenizers' own encoding and decoding."""

import gc
import pickle
import random
import weakref
from functools import cache
from pathlib import Path

import pytest

import maskahead as ma
from tests.support import allowed

TEXT = 'Zoë said:  {"naïve": [1, 2.5]}\n\tdone 🦀 你好'


def transformers_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def mistral_file(name):
    return str(Path(pytest.importorskip("mistral_common").__file__).parent / "data" / name)


def mistral(name):
    path = mistral_file(name)
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.from_file(path)


def sentencepiece():
    return pytest.importorskip("sentencepiece").SentencePieceProcessor(mistral_file("tokenizer.model.v1"))


def byte_fallback():
    """The same pieces as a `tokenizers` model, set up as Llama 2's tokenizer.json is."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    processor = sentencepiece()
    pieces = [(processor.id_to_piece(i), -1.0) for i in range(processor.get_piece_size())]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def fastokens():
    """As vLLM loads a tokenizer under `VLLM_USE_FASTOKENS=1`."""
    package = pytest.importorskip("fastokens")
    package.patch_transformers()
    try:
        return LOADERS["smollm"]()
    finally:
        package.unpatch_transformers()


def llama():
    return pytest.importorskip("llama_models.llama3.tokenizer").Tokenizer.get_instance()


LOADERS = {
    "smollm": lambda: transformers_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "fastokens": fastokens,
    "gpt2": lambda: transformers_tokenizer("openai-community/gpt2"),
    "t5": lambda: transformers_tokenizer("google-t5/t5-small"),
    "llama": llama,
    "tiktoken": lambda: llama().model,
    "tekken": lambda: mistral("tekken_240718.json"),
    "mistral": lambda: mistral("mistral_instruct_tokenizer_240323.model.v3"),
    "sentencepiece": sentencepiece,
    "byte_fallback": byte_fallback,
}


@cache
def load(name):
    return LOADERS[name]()


@pytest.fixture(params=LOADERS)
def name(request):
    return request.param


def test_each_token_adds_what_the_tokenizer_decodes(name):
    tokenizer, rng = load(name), random.Random(name)
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer)
    options = {"clean_up_tokenization_spaces": False} if name in ("smollm", "fastokens", "gpt2", "t5") else {}
    lead = vocabulary.encode("a")
    for token in [*range(400), *rng.sample(range(vocabulary.size), 2000)]:
        text = vocabulary.token_bytes(token).decode(errors="replace")
        if text and "\ufffd" not in text:
            assert tokenizer.decode([*lead, token, *lead], **options) == f"a{text}a"


def test_the_encoder_spells_the_text_and_no_more(name):
    vocabulary = ma.Vocabulary.from_tokenizer(load(name))
    text = "Hello, the  world" if name == "t5" else TEXT + "".join(list(vocabulary.special_tokens)[:8])
    tokens = vocabulary.encode(text)
    assert b"".join(map(vocabulary.token_bytes, tokens)) == text.encode()
    assert all(map(vocabulary.token_bytes, tokens))
    assert len(vocabulary.encode(" the world")) == 2
    assert pickle.loads(pickle.dumps(vocabulary.encode))(text) == tokens


def test_a_first_token_is_allowed_if_what_it_decodes_to_fits(name):
    tokenizer = load(name)
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.drops_first_space == (name in ("t5", "mistral", "sentencepiece", "byte_fallback"))
    assert pickle.loads(pickle.dumps(vocabulary)).drops_first_space == vocabulary.drops_first_space
    (token,) = vocabulary.encode(" the")
    matcher = ma.compile(ma.regex("[a-z]+"), vocabulary).matcher()
    assert (token in allowed(matcher)) == (tokenizer.decode([token]) == "the")


def test_special_tokens_are_never_text(name):
    vocabulary = ma.Vocabulary.from_tokenizer(load(name))
    special = set(vocabulary.special_tokens.values())
    assert special
    assert allowed(ma.compile(ma.text(), vocabulary).matcher()) & special == set(vocabulary.stop_tokens)


def test_added_tokens_stop_tokens_and_wide_logits():
    tokenizer = LOADERS["gpt2"]()
    before = ma.Vocabulary.from_tokenizer(tokenizer)
    assert ma.Vocabulary.from_tokenizer(tokenizer) is before
    tokenizer.add_tokens(["<tool call>"])
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer, size=50_304, stop_tokens=[50_256, 198])
    assert vocabulary.special_tokens == {"<|endoftext|>": 50_256, "<pad>": 50_258}
    assert vocabulary.encode("a<tool call>") == [64, 50_257]
    assert max(allowed(ma.compile(ma.text(), vocabulary).matcher())) == 50_257
    assert 198 not in allowed(ma.compile(ma.regex(r"\n+"), vocabulary).matcher())
    assert ma.Vocabulary.from_tokenizer(tokenizer, size=50_257).size == 50_257  # no logits for the added ones
    with pytest.raises(ValueError, match="are the model and the tokenizer a pair"):
        ma.Vocabulary.from_tokenizer(tokenizer, size=32_000)


@pytest.mark.parametrize(
    ("kind", "content", "normalized"),
    [("byte_fallback", "<tool>", True), ("byte_fallback", "<tool>", False), ("gpt2", "café", True)],
)
def test_an_added_token_is_what_the_tokenizer_decodes(kind, content, normalized):
    from tokenizers import AddedToken

    tokenizer = LOADERS[kind]()
    tokenizer.add_tokens([AddedToken(content, normalized=normalized)])
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer)
    tokens = [*vocabulary.encode("a"), vocabulary.size - 1]
    assert vocabulary.decode(tokens).decode(errors="replace") == tokenizer.decode(tokens)
    matcher = ma.compile(ma.literal(f"a {content} b"), vocabulary).matcher()
    assert matcher.accept(tokens[0])
    forced = matcher.forced_tokens()
    assert vocabulary.decode(forced) == f" {content} b".encode()
    assert (tokens[-1] in forced) == content.isascii()


@pytest.mark.parametrize(
    ("text", "size"), [("a<x>", 6), ("ba", None)], ids=["a token without a logit", "no unknown token"]
)
def test_the_encoder_survives_what_the_tokenizer_cannot_cut(text, size):
    from tokenizers import Tokenizer, decoders, models

    pieces = ["</s>", "a", "ba", "<", "x", ">", "<x>"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces]))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(["</s>", "<x>"])
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer, size=size)
    assert text.encode().startswith(vocabulary.decode(vocabulary.encode(text)))
    assert vocabulary.encode("b") == []


@pytest.mark.parametrize("kind", ["gpt2", "sentencepiece", "byte_fallback"])
def test_a_vocabulary_dies_with_its_tokenizer(kind):
    tokenizer = LOADERS[kind]()
    vocabulary = weakref.ref(ma.Vocabulary.from_tokenizer(tokenizer))
    assert vocabulary() is ma.Vocabulary.from_tokenizer(tokenizer)
    del tokenizer
    gc.collect()
    assert vocabulary() is None


def word_pieces():
    from tokenizers import Tokenizer, decoders, models

    tokenizer = Tokenizer(models.WordPiece({"a": 0, "##b": 1}))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def word_suffixes():
    from transformers import CLIPTokenizer

    return CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1, "a": 2, "a</w>": 3}, merges=[])


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: ma.Vocabulary(["a"]), TypeError, "token 0 is 'a'"),
        (lambda: ma.Vocabulary({b"a": 0}), TypeError, "from_tokenizer"),
        (lambda: ma.Vocabulary([]), ValueError, "1 to"),
        (lambda: ma.Vocabulary([b"a"], size=10**12), ValueError, "1 to"),
        (lambda: ma.Vocabulary([b"a"], size=2.5), TypeError, "whole number"),
        (lambda: ma.Vocabulary([b"a"], stop_tokens=1), TypeError, "collection of token ids"),
        (lambda: ma.Vocabulary([b"a"], size=1, stop_tokens=[1]), ValueError, "out of range"),
        (lambda: ma.Vocabulary([b"a"], stop_tokens=[-1]), ValueError, "out of range"),
        (lambda: ma.Vocabulary([b"a"], special_tokens={1: "<s>"}), TypeError, "each name"),
        (lambda: ma.Vocabulary([b"a"], encode="utf-8"), TypeError, "function"),
        (lambda: ma.Vocabulary.from_tokenizer("gpt2"), TypeError, "from_pretrained"),
        (lambda: ma.Vocabulary.from_tokenizer(word_pieces()), ValueError, "not its tokens' bytes joined"),
        (lambda: ma.Vocabulary.from_tokenizer(word_suffixes()), ValueError, "not its tokens' bytes joined"),
    ],
)
def test_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        make()
