"""The script of `overlapping_terminals`. JSON in: (pattern, literal) pairs. Out: (index, index, example)."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from itertools import combinations
from typing import Any


def _example(automaton: Any) -> str | None:
    """A shortest non-empty text of an interegular automaton, in printable characters where it can be."""
    chars: dict[Any, str] = {}
    for char in map(chr, [*range(97, 123), *range(32, 127), *range(32), 0xE000]):
        chars.setdefault(automaton.alphabet[char], char)
    for key, symbols in automaton.alphabet.by_transition.items():
        chars.setdefault(key, next((symbol for symbol in symbols if isinstance(symbol, str)), "\ue000"))
    queue = [(automaton.initial, "")]
    seen = set()
    for state, text in queue:
        if text and state in automaton.finals:
            return text
        for key, char in chars.items():
            target = automaton.map.get(state, {}).get(key)
            if target is not None and target not in seen:
                seen.add(target)
                queue.append((target, text + char))
    return None


def search(terminals: list[tuple[str, str | None]]) -> Iterator[tuple[int, int, str]]:
    import interegular

    # On syntax that it lacks, it raises all of these.
    unreadable: Any = (interegular.Unsupported, interegular.InvalidSyntax, AssertionError, AttributeError)
    unreadable += (LookupError, OverflowError, RuntimeError, TypeError, ValueError)
    automata = {}
    for index, (pattern, literal) in enumerate(terminals):
        if literal is None:
            try:
                automata[index] = interegular.parse_pattern(pattern).to_fsm()
            except unreadable:
                continue
    for first, second in combinations(automata, 2):
        if (example := _example(automata[first] & automata[second])) is not None:
            yield first, second, example
    spelled: dict[str, int] = {}
    for index, (_, literal) in enumerate(terminals):
        if literal is not None:
            yield from ((index, other, literal) for other in automata if automata[other].accepts(literal))
            if spelled.setdefault(literal, index) != index:
                yield spelled[literal], index, literal


if __name__ == "__main__":
    json.dump(list(search(json.load(sys.stdin))), sys.stdout)
