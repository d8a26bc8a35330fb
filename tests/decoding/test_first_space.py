"""SentencePiece models begin with a token such as `▁{"`, whose space the decoder drops."""

import json
import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import maskahead as ma
from maskahead.integrations.constraints import JsonStyle, RequestCompiler
from maskahead.integrations.transformers import LogitsProcessor
from tests.support import allowed, assert_masks_match_accept, random_walk

SCHEMA = {"type": "object", "properties": {"n": {"const": True}}, "required": ["n"]}
SCHEMA |= {"additionalProperties": False}


@pytest.fixture(params=["strip", "metaspace"], scope="module")
def tokenizer(request):
    names = ["<unk>", "</s>", "▁", "▁▁", *map(chr, range(33, 127)), '▁{"', '{"', "▁n", "▁yes", "no"]
    core = Tokenizer(models.Unigram([(name, -1.0) for name in names], unk_id=0))
    if request.param == "metaspace":
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
    else:
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        core.decoder = decoders.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", eos_token="</s>")


def generator_that_likes(tokenizer, *pieces):
    """Its model likes these best, in this order, whatever came before."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=1, bos_token_id=None, **shape)
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights.zero_()
    model.model.embed_tokens.weight.fill_(1)
    model.model.norm.weight.fill_(1)
    for rank, piece in enumerate(pieces):
        model.lm_head.weight[tokenizer.convert_tokens_to_ids(piece)] = 1 / (rank + 1)
    return ma.Generator(model, tokenizer, cache_bytes=1 << 20)


def test_the_processor_allows_the_tokenizers_own_cut(tokenizer):
    processor, tokens = LogitsProcessor(SCHEMA, tokenizer), [5, *tokenizer.encode('{"n": true}'), 1]
    assert tokenizer.convert_ids_to_tokens(tokens[1]) == '▁{"'
    for length in range(1, len(tokens)):
        scores = processor(torch.tensor([tokens[:length]]), torch.zeros(1, len(tokenizer)))[0]
        assert scores[tokens[length]].isfinite()
        assert not scores[tokenizer.convert_tokens_to_ids(["▁n", "▁▁"])].isfinite().any()


@pytest.mark.parametrize(
    "grammar",
    [ma.json_schema(SCHEMA), ma.choice(["yes", "no"]), ma.regex("n?"), ma.lark('start: start "n" | "{"')],
)
def test_whatever_finishes_decodes_to_a_text_of_the_grammar(tokenizer, grammar):
    compiled = ma.compile(grammar, ma.Vocabulary.from_tokenizer(tokenizer))
    walks = [random_walk(compiled.matcher(), random.Random(seed), 40) for seed in range(30)]
    assert all(grammar.matches(tokenizer.decode(walk)) for walk in walks)
    assert any(compiled.vocabulary.decode(walk).startswith(b" ") for walk in walks)
    assert_masks_match_accept(compiled.matcher().fork(), random.Random(0), 4)


def test_a_space_that_the_grammar_asks_for_is_text(tokenizer):
    with generator_that_likes(tokenizer, "▁▁", "▁yes", "</s>") as llm:
        assert not ma.compile(ma.regex(" yes"), llm.vocabulary).matcher().skips_first_space
        assert llm.generate(["Well?"], ma.regex(" (yes|no)"))[0].text == " yes"


def test_the_generator_leaves_the_space_out(tokenizer):
    with generator_that_likes(tokenizer, '▁{"', "▁yes", "</s>", "no") as llm:
        result = llm.generate(["Which?"], SCHEMA, fields=True)[0]
        assert tokenizer.convert_ids_to_tokens(result.tokens[0]) == '▁{"'
        assert (result.text, result.value, list(result.fields)) == ('{"n": true}', {"n": True}, ["/n"])
        assert "".join(chunk.delta for chunk in llm.stream("Which?", SCHEMA)) == result.text
        assert llm.generate(["Well?"], ma.regex("yes|no"), stop=" ")[0].value == "yes"
        ranked = llm.generate(["Well?"], ma.choice(["no", "yes"]), rank=True)[0]
        assert (ranked.text, ranked.tokens[0]) == ("yes", tokenizer.convert_tokens_to_ids("▁yes"))


def test_a_server_keeps_the_space_so_only_json_may_have_it(tokenizer):
    compiler = RequestCompiler(ma.Vocabulary.from_tokenizer(tokenizer), JsonStyle("compact"))
    spaced = set(tokenizer.convert_tokens_to_ids(['▁{"', "▁yes", "▁"]))
    assert len(allowed(compiler.compile("json", json.dumps(SCHEMA)).matcher()) & spaced) == 2
    assert not allowed(compiler.compile("regex", "yes|no").matcher()) & spaced
