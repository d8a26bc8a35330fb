"""Grammars of whole languages: many terminals, ignored text, left recursion and ambiguity, all at once."""

import random
from pathlib import Path

import pytest

import maskahead as ma
from tests.cfg.generated import generate, texts
from tests.cfg.test_agreement import earley, satisfiable
from tests.support import assert_masks_match_accept

FOLDER = Path(__file__).parents[2] / "benchmarks" / "languages"


@pytest.mark.parametrize("language", ["java", "sql", "statements"])
def test_masks_along_a_real_text_are_what_trying_each_token_gives(language):
    samples = [path.read_bytes() for path in sorted(FOLDER.glob(f"{language}.*.txt"))]
    rng, whole = random.Random(language), b"".join(samples)
    starts = rng.sample(range(len(whole)), 600)
    pieces = [bytes([byte]) for byte in range(256)] + [whole[at : at + rng.randint(2, 9)] for at in starts]
    vocabulary = ma.Vocabulary(pieces, stop_tokens=[len(pieces)])
    compiled = ma.compile(ma.lark((FOLDER / f"{language}.lark").read_text()), vocabulary)
    for sample in samples:
        matcher = compiled.matcher()
        for start in range(0, len(sample), 61):
            assert_masks_match_accept(matcher.fork(), rng, 1)
            assert matcher.accept_all(sample[start : start + 61])
        assert matcher.is_complete


IGNORED = ['" "', "/ +/", '/#[^ ]*/\n%ignore " "', "/#a*/", "/[ b]+/", "/#a* /", "/#b?/\n%ignore / +/"]
AWKWARD_TERMINALS = ['"k"', '" a"', "/ *b/", "/ +/", '"#"']


@pytest.mark.parametrize("seed", satisfiable(range(4000, 4024)))
def test_ignored_text_among_many_terminals_agrees_with_lark(seed):
    """With so many, the gap is one terminal that all share."""
    keywords = " | ".join([*(f'"k{n}"' for n in range(12)), AWKWARD_TERMINALS[seed % len(AWKWARD_TERMINALS)]])
    source = f"start: root? ({keywords})?\n{generate(seed).lark()}%ignore {IGNORED[seed % len(IGNORED)]}\n"
    parses, grammar = earley(source), ma.lark(source)
    for text in random.Random(seed).sample(texts("ab #", 4), 50):
        assert grammar.matches(text) == parses(text), (source, text)


@pytest.mark.parametrize(
    "rules",
    [
        'value: atom | value "+" value',
        'value: atom | "-" value | value "+" " "* value',
        'value: term | value "+" term\nterm: atom | "-" term | term "*" term',
    ],
)
def test_texts_with_the_same_future_meet_in_one_state(rules):
    source = f'start: value\n{rules}\natom: "x" | "(" value ")" | atom "[" value "]"'
    vocabulary = ma.Vocabulary([b"+x", b"+(x)", b"[x+x]", *(bytes([byte]) for byte in b"x+-*()[] ")])
    matcher, mask = ma.compile(ma.lark(source), vocabulary).matcher(), vocabulary.new_mask()
    assert matcher.accept(3)

    def machine_bytes_after(num_rounds):
        for token in [0, 1, 2] * num_rounds:
            matcher.fill_mask(mask)
            assert matcher.accept(token)
        return vocabulary.engine.num_bytes()[1]

    assert machine_bytes_after(5) == machine_bytes_after(300)
