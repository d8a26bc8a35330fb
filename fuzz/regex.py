"""Fuzzes both regex dialects by seeded mutation: `python -m fuzz.regex SECONDS [SEED]`.

A pattern must be parsed or refused with a `GrammarError`, within two seconds. Where `re` compiles it,
we must agree with `re` on texts made of its characters, or refuse it as one that cannot be enforced.
"""

from __future__ import annotations

import random
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable

from maskahead import GrammarError
from maskahead.grammars.ir import rx
from maskahead.grammars.ir.program import encode_regex
from maskahead.grammars.regex import parse_pattern, parse_python, parse_terminal
from maskahead.grammars.runtime.explain import accepts
from tests.regex.patterns import random_pattern

SYNTAX = r"""
    (?: (?= (?! (?<= (?<! (?P<n> (?<n> (?# (?i) (?x) (?s) (?m) (?a) (?i: (?x: (?-x: (?-i: (?> [^
    \b \B \A \Z \d \S \w \0 \1 \8 \07 \141 \x61 \x \u0061 \u{61} \U00000061 \ud83e \udd80 \cA \k
    \p{L} \P{sc=Greek} \p{ \pL \N{SPACE} \N{ \] \\ {2} {,2} {1,} {,} {0} {99999999} a-z
"""
FRAGMENTS = [*"()[]{}|*+?.^$\\-,:=!<>#&ab01_ \n\téİſ🦀\ud800", *SYNTAX.split()]
# Where the dialects differ in meaning, `re` is no oracle for ECMA-262.
DIALECT_BOUND = re.compile(r"\[\^?\]|\\[B4-7]|[^\0-\x7f]|\\u", re.ASCII)


def mutated(pattern: str, rng: random.Random) -> str:
    for _ in range(rng.randint(0, 4)):
        start = rng.randint(0, len(pattern))
        end = start + rng.choice([0, 0, 0, 1, 2])
        copied = pattern[rng.randint(0, start) : start]
        pattern = pattern[:start] + rng.choice([*rng.choices(FRAGMENTS, k=4), "", copied]) + pattern[end:]
    return pattern


def parsed(parse: Callable[[str], rx.Regex], pattern: str) -> rx.Regex | GrammarError:
    start = time.process_time()
    try:
        language = parse(pattern)
        encode_regex(language)
        return language
    except GrammarError as error:
        assert error.line is not None, "a refusal without a place"
        return error
    finally:
        assert time.process_time() - start < 2, "too slow"


def check(pattern: str, rng: random.Random) -> None:
    python, _, ecma = (parsed(parse, pattern) for parse in (parse_python, parse_terminal, parse_pattern))
    try:
        oracle = re.compile(pattern)
    except (re.error, OverflowError, ValueError):
        return
    if isinstance(python, GrammarError):
        assert re.search("cannot be enforced|exceeds the limit", python.cause), python
        return
    if re.search(r"\d{3}[,}]", pattern):  # `re` needs memory in step with a count
        return
    alphabet = [char for char in pattern if char.isascii()] + list("ab \n" * 3)
    for text in {"".join(rng.choices(alphabet, k=rng.randint(0, 4))) for _ in range(20)}:
        assert accepts(python, text) == bool(oracle.fullmatch(text)), f"Python, on {text!r}"
        if not isinstance(ecma, GrammarError) and "\n" not in text and not DIALECT_BOUND.search(pattern):
            assert accepts(ecma, text) == bool(oracle.search(text)), f"ECMA-262, on {text!r}"


def give_up(*_: object) -> None:
    raise TimeoutError


def main(seconds: float, seed: int) -> int:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, give_up)
    rng = random.Random(seed)
    deadline = time.monotonic() + seconds
    num_patterns = num_findings = num_abandoned = 0
    while time.monotonic() < deadline and num_findings < 20:
        start = random_pattern(rng, python=True, depth=rng.randint(0, 2))
        pattern = mutated(start, rng)
        num_patterns += 1
        signal.alarm(10)  # `re` can backtrack for hours
        try:
            check(pattern, rng)
        except (TimeoutError, GrammarError) as error:  # matching may meet the limit on states
            num_abandoned += 1
            print(f"abandoned {pattern!a}: {error!a}")
        except Exception as error:
            num_findings += 1
            print(f"finding {pattern!a}: {error!a}")
    signal.alarm(0)
    print(f"seed {seed}: {num_patterns:,} patterns, {num_abandoned} abandoned, {num_findings} findings")
    return 1 if num_findings else 0


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else random.randrange(10**6)))
