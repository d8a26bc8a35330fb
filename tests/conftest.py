import pytest

import maskahead as ma
from tests.support import SMOLLM


@pytest.fixture(scope="session")
def smollm_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM)


@pytest.fixture(scope="session")
def smollm_vocabulary(smollm_tokenizer):
    return ma.Vocabulary.from_tokenizer(smollm_tokenizer)


@pytest.fixture(scope="session")
def byte_vocabulary():
    return ma.Vocabulary([bytes([byte]) for byte in range(256)], size=257, stop_tokens=[256])
