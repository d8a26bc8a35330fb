"""The four calls that a request makes, for pytest-benchmark: `pytest benchmarks/test_calls.py`."""

import itertools

import numpy as np
import pytest

import maskahead as ma
from benchmarks.corpus import generated_case, llama_vocabulary
from maskahead.overlap.apply import apply_mask


@pytest.fixture(scope="module")
def vocabulary():
    return llama_vocabulary()[0]


@pytest.fixture
def in_string(vocabulary):
    matcher = ma.compile({"type": "array", "items": {"type": "string"}}, vocabulary).matcher()
    assert matcher.accept_all(vocabulary.encode('["a'))
    return matcher


def test_compile(benchmark, vocabulary):
    schemas = (((generated_case(index)["schema"], vocabulary), {}) for index in itertools.count())
    assert benchmark.pedantic(ma.compile, setup=schemas.__next__, rounds=300).matcher().num_tokens == 0


def test_fill(benchmark, vocabulary, in_string):
    mask = vocabulary.new_mask()
    benchmark(in_string.fill_mask, mask)
    assert (mask != -1).any()


def test_accept(benchmark, vocabulary, in_string):
    assert benchmark.pedantic(in_string.accept, vocabulary.encode(" word"), rounds=200, iterations=100)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_apply(benchmark, vocabulary, in_string, dtype):
    mask, logits = vocabulary.new_mask(), np.zeros((1, vocabulary.size), dtype)
    in_string.fill_mask(mask)
    benchmark(apply_mask, logits, mask)
    assert np.isinf(logits).any()
