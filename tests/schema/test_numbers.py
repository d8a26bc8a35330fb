"""Number shapes and their spellings, against exact fractions and Python's floats."""

import json
import math
import operator
import random
import re
from decimal import Decimal
from fractions import Fraction

import pytest

import maskahead as ma
from maskahead.grammars import ir
from maskahead.grammars.ir.program import encode_regex
from maskahead.grammars.runtime.explain import accepts
from maskahead.grammars.schema import numbers as n
from tests.support import random_walk

BOUNDS = [0, 1, -1, 7, 10, 99, 100, 255, -128, 65535, 0.5, -0.25, 0.1, 19.99, 1e-06, 2.5e-07, 1e16, 1e23]
BOUNDS += [2**53 + 1, 2**63 - 1, -(2**63), 3.4028234663852886e38, 1.7976931348623157e308, 5e-324]
STEPS = [1, 2, 3, 5, 7, 10, 15, 256, 1000, 86400, 0.5, 0.1, 0.01, 0.25, 2.5, 2.125, 1e-08, 5e-06]
COMPARISONS = {
    ">=": (operator.ge, lambda value: n.at_least(value, False)),
    ">": (operator.gt, lambda value: n.at_least(value, True)),
    "<=": (operator.le, lambda value: n.at_most(value, False)),
    "<": (operator.lt, lambda value: n.at_most(value, True)),
}


def shape_of(*rules):
    shape = n.ALL_NUMBERS
    for kind, value in rules:
        make = {"%": n.multiple_of, "!%": n.not_multiple_of}.get(kind) or COMPARISONS[kind][1]
        shape = shape and shape.meet(make(value))
    return shape


def is_valid(text, rules):
    exact, parsed = Fraction(text), json.loads(text)
    if parsed in (math.inf, -math.inf) or (parsed == 0) != (exact == 0):
        return False
    for kind, value in rules:
        written = Fraction(repr(value))
        if kind == "%":
            holds = exact % written == 0 and Fraction(repr(parsed)) % written == 0
        elif kind == "!%":
            holds = exact % written != 0 and Fraction(repr(parsed)) % written != 0
        else:
            holds = COMPARISONS[kind][0](exact, written) and COMPARISONS[kind][0](parsed, value)
        if not holds:
            return False
    return True


def random_rules(rng):
    rules = [
        (rng.choice(kinds), rng.choice(BOUNDS)) for kinds in ([">=", ">"], ["<=", "<"]) if rng.random() < 0.6
    ]
    if rng.random() < 0.6:
        rules.append(("%", rng.choice(STEPS)))
    if rng.random() < 0.2:
        rules.append(("!%", rng.choice([1, 2, 3, 0.5, 0.1])))
    return rules


def nearby_values(rng, rules):
    values = [0, 0.0, -0.0, 1, 10.0, 1e-06, 1.5e300, 1e16, 0.30000000000000004, 3.141592653589793]
    for _, value in rules:
        values += [value, float(value), math.nextafter(value, 1e309), math.nextafter(value, -1e309)]
        values += [int(value) + offset for offset in (-1, 0, 1)]
        for factor in (-3, 2, 7, 10, 11, rng.randint(1, 999), 10**20):
            product = Decimal(repr(value)) * factor
            values += [float(product), int(product)]
    return [value for value in values if value not in (math.inf, -math.inf)]


def is_promised(value, rules):
    """Whether the value is within the digits that the docs promise."""
    kinds = dict(rules)
    if "!%" in kinds:
        return abs(value) < 10**10 and len(Decimal(repr(value)).as_tuple().digits) < 14
    if Decimal(repr(kinds.get("%", 1))).normalize().as_tuple().digits != (1,):
        return abs(value) < 10**15
    return isinstance(value, float) or abs(value) < 10**64


@pytest.mark.parametrize("seed", range(4))
def test_spellings_are_sound_and_natural(seed):
    rng = random.Random(seed)
    for _ in range(60):
        rules = random_rules(rng)
        shape = shape_of(*rules)
        try:
            spelling = shape and encode_regex(n.spell(shape))
        except ma.GrammarError:
            kinds = dict(rules)
            assert "%" in kinds and ("!%" in kinds or max(map(abs, kinds.values())) > 10**15), rules
            continue
        for value in nearby_values(rng, rules):
            text = json.dumps(value)
            if is_valid(text, rules) and is_promised(value, rules):
                assert shape.contains(value) and accepts(spelling, text), (rules, text)
            point = text if "." in text or "e" in text else text + "."
            for variant in (
                text,
                point + "0",
                point + "0" * 18 + "1",
                point + "9" * 19,
                f"{Decimal(text):E}",
            ):
                if shape and len(variant.partition("e")[2]) < 5 and accepts(spelling, variant):
                    assert is_valid(variant, rules), (rules, variant)


def test_walks_under_the_mask_end_in_a_member(byte_vocabulary):
    rng = random.Random(0)
    for _ in range(80):
        rules = [rule for rule in random_rules(rng) if rule[1] not in (86400, 2.125, 256)]
        shape = shape_of(*rules)
        if shape is None or not any(
            is_valid(json.dumps(value), rules) for value in nearby_values(rng, rules)
        ):
            continue
        compiled = ma.compile(ma.Grammar(ir.Terminal(n.spell(shape)), lambda: None), byte_vocabulary)
        for _ in range(5):
            text = bytes(token for token in random_walk(compiled.matcher(), rng, 400) if token < 256).decode()
            assert is_valid(text, rules), (rules, text)


@pytest.mark.parametrize(
    ("shape", "good", "bad"),
    [
        (
            n.ALL_NUMBERS,
            "-0 -0.0 2.50 1E5 12.5e-3 0e0 5e-324 1.7976931348623157e+308",
            "01 1. .5 +1 1e309 1e-400",
        ),
        (n.ALL_NUMBERS, "9" * 64 + " 0." + "1" * 32, "9" * 65 + " 0." + "1" * 33),
        (n.INTEGERS, "10.0 1e5 1.5e1 1.5e+300 -0.0", "1.5 1.25e1 1e-1"),
        (n.NON_INTEGERS, "0.5 -2.25 1e-06 3.141592653589793", "1 1.0 1e2 1.00000000000000000001"),
        (n.PLAIN_INTEGERS, "0 -12", "1.0 1e2"),
        (n.NOT_PLAIN_INTEGERS, "1.0 1e2 0.5", "1 -0"),
        (shape_of((">=", 0), ("<", 1)), "0 -0.0 1e-06 0.9999999999999999", "-0 1 0.99999999999999999"),
        (shape_of(("%", 0.01)), "19.99 0.070 -4 1e-2", "0.005 19.999"),
        (shape_of(("%", 5)), "1e+16 2.5e+300 15.0", "1.2e1 12"),
        (
            shape_of(("%", 3)),
            "9.0 9007199254740990.0 9007199254740993 3e+30",
            "9007199254740993.0 1.0000000000000000002e+19 9.007199254740993e+16",
        ),
        (shape_of(("%", 0.003)), "0.006 3000000000000.3 3000000000000000.0", "3000000000000000.003"),
        (shape_of(("%", 3), (">=", 2**53), ("<=", 2**53 + 9)), "9007199254740993", "9007199254740993.0"),
        (shape_of(("%", 1048576), (">=", 0), ("<=", 2**30)), "0 3145728 1073741824.0", "3145729"),
        (shape_of((">=", 10**100)), str(10**100) + " 1e101", "9" * 100),
        (n.exactly(Decimal("0.10000000000000000001")), "0.10000000000000000001", "0.1"),
    ],
)
def test_examples(shape, good, bad):
    assert [text for text in f"{good} {bad}".split() if accepts(n.spell(shape), text)] == good.split()


@pytest.mark.parametrize(
    "rules",
    [
        [(">", 1), ("<=", 1)],
        [(">=", 2), ("<=", 1)],
        [("%", 1), (">", 0), ("<", 1)],
        [("%", 4), ("!%", 2)],
        [("%", 2), ("%", 3), (">=", -5), ("<=", -1)],
        [("%", 1), ("!%", 2), ("!%", 3), (">=", 2), ("<=", 4)],
    ],
)
def test_meet_finds_empty_sets(rules):
    assert shape_of(*rules) is None
    assert shape_of(*rules[:-1]) is not None


def test_ranges_and_powers_of_ten_are_plain():
    for shape in (n.ALL_NUMBERS, n.INTEGERS, n.NON_INTEGERS, shape_of((">", 0), ("<=", 9.5), ("%", 0.01))):
        assert not re.search("Intersection|Complement|Multiple", repr(n.spell(shape)))


def test_unique_spellings():
    spelling = n.spell_uniquely(shape_of(("%", 1), (">=", -2)))
    texts = ["-2", "0", "10", "-0", "1.0", "1e1", "-3"]
    assert [text for text in texts if accepts(spelling, text)] == texts[:3]
    assert n.spell_uniquely(n.ALL_NUMBERS) is None
    assert n.spell_uniquely(n.multiple_of(0.5)) is None


@pytest.mark.parametrize(
    ("shape", "value", "texts"),
    [
        (n.ALL_NUMBERS, 2, "2 2.0"),
        (n.ALL_NUMBERS, 2.0, "2.0 2"),
        (n.ALL_NUMBERS, 1e-06, "1e-06 1e-6 0.000001"),
        (n.ALL_NUMBERS, 2**53 + 1, "9007199254740993"),
        (n.PLAIN_INTEGERS, 2.0, "2"),
        (n.NOT_PLAIN_INTEGERS, 2, "2.0"),
        (n.INTEGERS, 0.5, ""),
    ],
)
def test_spellings_of_one_value(shape, value, texts):
    assert n.spell_value(shape, value) == tuple(texts.encode().split())


@pytest.mark.parametrize(
    "make",
    [
        lambda: n.multiple_of(0),
        lambda: n.at_least(math.nan),
        lambda: n.at_most(10**5000),
        lambda: n.exactly(Decimal("1e-999999999")),
        lambda: n.spell(n.multiple_of(0.123456789)),
    ],
)
def test_refusals(make):
    with pytest.raises(ma.GrammarError):
        make()
