import json
import lzma
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@cache
def shared_cases(filename):
    path = DATA / filename
    if not path.exists():
        pytest.skip(f"{filename} is not in ../shared/data", allow_module_level=True)
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def allowed_ids(matcher):
    mask = matcher.vocabulary.new_mask()
    matcher.fill_mask(mask)
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def allowed(matcher):
    return set(allowed_ids(matcher).tolist())


def random_walk(matcher, rng, max_tokens):
    """Tokens drawn under the mask up to a stop token, which is left out. None if there was none in time.

    Punctuation is favoured, or a walk would hardly ever leave a string.
    """
    vocabulary, tokens = matcher.vocabulary, []
    for _ in range(max_tokens + 1):
        choices = allowed_ids(matcher)
        assert len(choices), f"empty mask after {vocabulary.decode(tokens)!r}"
        if matcher.is_complete and rng.random() < 0.5:
            return tokens
        if rng.random() < 0.35:
            closing = choices[_closers(vocabulary)[choices]]
            choices = closing if len(closing) else choices
        token = int(choices[rng.randrange(len(choices))])
        if token in vocabulary.stop_tokens and matcher.is_complete:
            return tokens
        assert matcher.accept(token), (
            f"{token} is in the mask after {vocabulary.decode(tokens)!r}, yet refused"
        )
        tokens.append(token)
    return None


@cache
def _closers(vocabulary):
    texts = map(vocabulary.token_bytes, range(vocabulary.size))
    return np.array([any(byte in b'"]},)' for byte in text) for text in texts])


def assert_masks_match_accept(matcher, rng, num_steps):
    """Along a random walk, each mask is what trying every token byte by byte gives."""
    for _ in range(num_steps):
        tried = set()
        for token in range(matcher.vocabulary.size):
            if matcher.accept(token):
                tried.add(token)
                matcher.rollback()
        so_far = matcher.vocabulary.decode(matcher.cursor.last_tokens(matcher.num_tokens))
        wrong = allowed(matcher) ^ tried
        assert not wrong, (
            so_far,
            [(matcher.vocabulary.token_bytes(t), t in tried) for t in sorted(wrong)[:9]],
        )
        if random_walk(matcher, rng, 0) is not None:
            return


def skip_before(package, version, why):
    """For `make test-lowest`: the test needs what an older release that we support does not have."""
    if Version(metadata.version(package)) < Version(version):
        pytest.skip(f"before {version}, {package} {why}")
