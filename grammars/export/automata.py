"""An automaton less some words, or held to some lengths."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from ..ir import rx
from .derivatives import Automaton

# Where not all states fit, one step away from the shortest texts counts as so many characters of length.
# That keeps long ordinary e-mail addresses, say, rather than every short one with an IPv6 host.
_DETOUR_COST = 6


def less(ranges: rx.Ranges, removed: Iterable[tuple[int, int]]) -> rx.Ranges:
    for low, high in removed:
        pieces = [piece for a, b in ranges for piece in ((a, min(b, low - 1)), (max(a, high + 1), b))]
        ranges = tuple((a, b) for a, b in pieces if a <= b)
    return ranges


def _step(row: list[tuple[rx.Ranges, int]], code: int) -> int | None:
    return next((to for ranges, to in row if any(a <= code <= b for a, b in ranges)), None)


def accepts(machine: Automaton, text: str) -> bool:
    state: int | None = 0
    for char in text:
        state = None if state is None else _step(machine.moves[state], ord(char))
    return state in machine.finals


def without(machine: Automaton, words: list[str]) -> Automaton:
    """`machine` accepts each of `words`. The result has a state more for each of their prefixes."""
    prefixes = {"": 0}
    for word in words:
        for end in range(len(word)):
            prefixes.setdefault(word[: end + 1], len(prefixes))
    shift, barred = len(prefixes), set(words)
    next_codes: dict[str, list[int]] = {prefix: [] for prefix in prefixes}
    states = {"": 0}
    for prefix in list(prefixes)[1:]:
        next_codes[prefix[:-1]].append(ord(prefix[-1]))
        states[prefix] = _step(machine.moves[states[prefix[:-1]]], ord(prefix[-1])) or 0
    moves = []
    for prefix, codes in next_codes.items():
        singles = [(code, code) for code in codes]
        row: list[tuple[rx.Ranges, int]] = [((it,), prefixes[prefix + chr(it[0])]) for it in singles]
        moves.append(
            row + [(less(ranges, singles), to + shift) for ranges, to in machine.moves[states[prefix]]]
        )
    moves += [[(ranges, to + shift) for ranges, to in row] for row in machine.moves]
    finals = {
        at for prefix, at in prefixes.items() if states[prefix] in machine.finals and prefix not in barred
    }
    return Automaton(moves, finals | {state + shift for state in machine.finals}, machine.is_whole)


def _distances(starts: Iterable[int], successors: list[list[int]]) -> dict[int, int]:
    distances = dict.fromkeys(starts, 0)
    queue = list(distances)
    for state in queue:
        for to in successors[state]:
            if to not in distances:
                distances[to] = distances[state] + 1
                queue.append(to)
    return distances


def with_lengths(machine: Automaton, low: int, high: int | None, max_states: int) -> Automaton:
    """The texts with `low` to `high` characters, or as many of them as `max_states` have room for."""
    forward = [[to for _, to in row] for row in machine.moves]
    backward: list[list[int]] = [[] for _ in forward]
    for state, targets in enumerate(forward):
        for to in targets:
            backward[to].append(state)
    since_start, to_end = _distances([0], forward), _distances(machine.finals, backward)

    def after(state: int, length: int) -> list[tuple[rx.Ranges, tuple[int, int]]]:
        length = length + 1 if high is not None else min(length + 1, low)
        fitting = [(ranges, to) for ranges, to in machine.moves[state] if to in to_end]
        return [
            (ranges, (to, length)) for ranges, to in fitting if high is None or length + to_end[to] <= high
        ]

    numbers: dict[tuple[int, int], int] = {}
    queue, seen = [(0, (0, 0))], {(0, 0)}
    while queue and len(numbers) < max_states:
        _, pair = heapq.heappop(queue)
        numbers[pair] = len(numbers)
        for _, (to, length) in after(*pair):
            if (to, length) not in seen:
                seen.add((to, length))
                cost = length + to_end[to] + _DETOUR_COST * (since_start[to] + to_end[to])
                heapq.heappush(queue, (cost, (to, length)))
    moves = [[(ranges, numbers[to]) for ranges, to in after(*pair) if to in numbers] for pair in numbers]
    finals = {at for (state, length), at in numbers.items() if state in machine.finals and length >= low}
    return Automaton(moves, finals, machine.is_whole and not queue)
