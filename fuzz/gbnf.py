"""Fuzz the GBNF parser: `python -m fuzz.gbnf SECONDS [SEED]`. Guided by atheris if it is installed.

Any text must give a `GrammarError` or a grammar within two seconds, and a grammar must have no dead end.
"""

from __future__ import annotations

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

try:
    import atheris
except ImportError:
    atheris = None

import numpy as np

with atheris.instrument_imports(include=["maskahead"]) if atheris else contextlib.nullcontext():
    import maskahead as ma
    from maskahead.grammars.cfg import gbnf, looks_like_gbnf

STOP = 256
VOCABULARY = ma.Vocabulary(
    [bytes([byte]) for byte in range(256)], stop_tokens=[STOP], special_tokens={"<think>": 257}
)
SEEDS = [
    'root ::= root "," [0-9] | [0-9]\n',
    'root ::= c\nc ::= c " or " c | "!" c | "p" | "(" c ")"\n',
    'root ::= gap "x" gap # comment\ngap ::= (pad | "\\n")*\npad ::= | " " pad\n',
    'root ::= [A-Z]{2} "-" [^\\x00-\\x20é\\]]{1,40} ("." [a-z]){2,} .?\n  | "\\u00e9\\U0001F600"',
    "root ::= <think> !<think>* <[257]> a.b\na.b ::= Token(1, 2) ExcludeToken(3) (= [a])\n",
    'root ::= a\na ::= "x" b | ""\nb[capture="b"] ::= [y-z] a | b "w"{0, -1}\n',
    'root ::= TagDispatch(("<f", r), loop_after_dispatch=false, excludes=("zz"))\nr ::= Regex("a+|b")',
    'root ::= TokenTagDispatch((7, r), excludes=(8))\nr ::= Substring("a", "bc")',
]
PIECES = [*'()[]{}|*+?"\\^-.,!<>#\n\r é', "::=", "root", " a ", "\na ::= ", '""', "{99999999}", "\\x", "(="]


def check(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    started = time.process_time()
    looks_like_gbnf(text)
    try:
        matcher = ma.compile(gbnf(text), VOCABULARY).matcher()
    except ma.GrammarError as error:
        assert str(error)
        return
    finally:
        assert time.process_time() - started < 2, f"slow on {text!r}"
    rng = random.Random(data)
    mask = VOCABULARY.new_mask()
    with contextlib.suppress(ma.MatcherError):
        for _ in range(12):
            matcher.fill_mask(mask)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            assert len(allowed), f"dead end in {text!r}"
            assert matcher.accept(int(rng.choice(allowed))), f"an allowed token is refused in {text!r}"


def mutate(rng: random.Random) -> bytes:
    text = rng.choice(SEEDS)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text) + 1)
        donor = rng.choice(SEEDS)
        piece = rng.choice(["", rng.choice(PIECES), donor[rng.randrange(len(donor)) :][: rng.randint(1, 20)]])
        text = text[:start] + piece * rng.choice([1, 1, 1, 2, 300]) + text[start + rng.choice([0, 0, 1, 4]) :]
    return text.encode()


def main() -> None:
    seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 60
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    rng = random.Random(seed)
    if atheris is None:
        deadline, runs = time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            check(mutate(rng))
            runs += 1
        print(f"{runs:,} inputs, no fault")
        return
    folder = Path(tempfile.mkdtemp(prefix="fuzz-gbnf-"))  # the corpus, and any input that fails
    for index, data in enumerate([*map(str.encode, SEEDS), *(mutate(rng) for _ in range(500))]):
        (folder / f"seed-{index}").write_bytes(data)
    options = [f"-max_total_time={seconds}", f"-seed={seed}", "-timeout=60", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(folder), *options], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
