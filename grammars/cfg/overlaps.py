"""Lark terminals that can match the same text.

No longest match or priority picks between them here, so a keyword is also a name wherever both may stand.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import GrammarError
from ..limits import DEFAULT_LIMITS, Limits
from ..runtime.explain import accepts
from .dialects import read_lark
from .lark_reader import folder_names
from .lifting import as_regex
from .source import read_source


@dataclass(frozen=True, slots=True)
class Overlap:
    """Two terminals, by name or as they are spelled, and a text that both match."""

    first: str
    second: str
    example: str

    def __str__(self) -> str:
        return f"{self.first} and {self.second} both match {self.example!r}"


def overlapping_terminals(
    text: str,
    *,
    start: str = "start",
    import_paths: Iterable[str | os.PathLike[str]] = (),
    limits: Limits = DEFAULT_LIMITS,
    timeout: float = 10.0,
) -> list[Overlap]:
    """The overlaps that interegular finds among the terminals that `start` reaches.

    It passes over patterns that it cannot read, such as lookbehinds, and names left to be filled in.
    """
    patterns = read_lark(read_source(text, limits), start, folder_names(import_paths), limits, None).patterns
    names = list(patterns)
    request = [(str(pattern), pattern.literal) for pattern, _ in patterns.values()]
    # interegular builds whole automata and cannot be interrupted, so it runs where it can be stopped.
    command = [sys.executable, str(Path(__file__).with_name("overlap_search.py"))]
    try:
        reply = subprocess.run(
            command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, timeout=timeout, check=True
        )
    except subprocess.TimeoutExpired:
        cause = f"comparing the terminals takes longer than timeout={timeout:g} seconds"
        raise GrammarError(cause, fix="simplify the largest regex, or pass a higher timeout") from None
    overlaps = [
        Overlap(names[first], names[second], example) for first, second, example in json.loads(reply.stdout)
    ]
    regexes = {name: as_regex(node, {}) for name, (_, node) in patterns.items()}
    # interegular reads a lazy quantifier as a greedy one, so each example is checked.
    return [
        o for o in overlaps if accepts(regexes[o.first], o.example) and accepts(regexes[o.second], o.example)
    ]
