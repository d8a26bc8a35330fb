"""Seeded random patterns over a tiny alphabet, and every short text of it."""

import itertools
import random

ALPHABET = "ab \n"
TEXTS = ["".join(chars) for size in range(5) for chars in itertools.product(ALPHABET, repeat=size)]

_CHARS = ["a", "b", " ", r"\n", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s", r"[^\Sa]", "A"]
_COUNTS = ["*", "+", "?", "{2}", "{0,2}", "{2,}", "{1,3}", "{0}", "*?", "+?", "??"]
_ANCHORS = ["^", "$", r"\b", r"\B"]


def random_pattern(rng: random.Random, *, python: bool, depth: int = 3) -> str:
    def inner() -> str:
        return random_pattern(rng, python=python, depth=depth - 1)

    def piece() -> str:
        roll = rng.random()
        if roll < 0.15:
            return rng.choice(_ANCHORS + [r"\A", r"\Z"] * python)
        if roll < 0.22:
            return f"(?<{rng.choice('=!')}{''.join(rng.choices(_CHARS, k=rng.randint(1, 2)))})"
        if roll < 0.30 and depth:
            return f"(?{rng.choice('=!')}{inner()})"
        openings = ["(", "(?:", *["(?i:", "(?s:", "(?m:"] * python]
        atom = f"{rng.choice(openings)}{inner()})" if roll < 0.5 and depth else rng.choice(_CHARS)
        return atom + rng.choice(_COUNTS) * (rng.random() < 0.5)

    return "|".join("".join(piece() for _ in range(rng.randint(0, 3))) for _ in range(rng.choice([1, 1, 2])))
