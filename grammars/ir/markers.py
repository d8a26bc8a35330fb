"""Markers, such as `</think>`, and the free text that runs up to them.

Where a marker holds the name of one of the vocabulary's special tokens, that token stands in its place.
Free text never spells a marker that it must avoid, not even out of ordinary tokens, so whoever reads the
decoded output finds the markers where the grammar put them.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from .. import ir
from ..errors import GrammarError
from . import rx

S = TypeVar("S", str, list[int])

# A token given by id has a name only in a vocabulary. Without one, any text of the usual shape stands for it.
ANY_NAME = rx.union(
    rx.concat(
        rx.Text("<"), rx.Repeat(rx.Chars(((0, 59), (61, 61), (63, rx.MAX_CHAR))), 1, None), rx.Text(">")
    ),
    rx.concat(rx.Text("["), rx.Repeat(rx.Chars(((65, 90), (95, 95), (47, 47))), 1, None), rx.Text("]")),
)


def check_text(text: str, what: str, pointer: str | None = None) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise GrammarError(
                f"{what} holds the lone surrogate U+{ord(text[error.start]):04X}, which no model can write",
                fix="remove it",
                pointer=pointer,
            ) from None
    return text


def spelling_of(token: str | int, vocabulary: ir.TokenNames) -> str:
    """How a token stands in decoded text."""
    return vocabulary.decode([vocabulary.token_id(token)]).decode(errors="replace")


class Arm(NamedTuple):
    """A marker and what it leads to. Free text is left as soon as its first `trigger_chars` are written."""

    marker: str
    then: ir.Expr = ir.EMPTY
    trigger_chars: int | None = None  # None: all of it


def one_of(arms: Sequence[Arm]) -> ir.Expr:
    return ir.Deferred(
        lambda vocabulary: _factored([(_atoms(arm.marker, vocabulary), arm.then) for arm in arms])
    )


def marker(text: str) -> ir.Expr:
    return ir.Deferred(lambda vocabulary: _spelled(_atoms(text, vocabulary))) if text else ir.EMPTY


def avoiding(markers: Sequence[str]) -> rx.Regex:
    """Any text that holds none of `markers`."""
    if not markers:
        return rx.ANYTHING
    return rx.Complement(rx.concat(rx.ANYTHING, rx.words(sorted(set(markers))), rx.ANYTHING))


def free_text(
    avoid: Sequence[str], arms: Sequence[Arm], *, first_match: bool = False, max_tokens: int | None = None
) -> ir.Expr:
    """Text that avoids `avoid`, then one of `arms`.

    With `first_match`, nothing in `avoid` may end inside the trigger either: "aa" then ends "aaa" early.
    The trigger is part of the text's terminal, which can then end at few places and so has cheap masks.
    The rest of the marker is not, so that grammars with other tools share those masks.
    """
    triggers = [arm.marker[: arm.trigger_chars] for arm in arms]
    overlapped = _overlapped(set(triggers), set(avoid)) if first_match else set()
    text = avoiding(avoid)

    def build(vocabulary: ir.TokenNames | None) -> ir.Expr:
        # Triggers that begin alike share one terminal, so a mask costs the same for one or for hundreds.
        groups: dict[tuple[bool, str], list[tuple[str, Arm]]] = {}
        for trigger, arm in zip(triggers, arms, strict=True):
            head = trigger if vocabulary is None else vocabulary.split_special(arm.marker)[0][: len(trigger)]
            alone = trigger in overlapped and head == trigger
            groups.setdefault((alone, head if alone else head[:1]), []).append((head, arm))
        ways = []
        for (alone, _), group in groups.items():
            shared = _shared_start([head for head, _ in group])
            regex = rx.concat(text, rx.Text(shared)) if shared else text
            if alone:
                first = rx.Shortest(rx.concat(rx.ANYTHING, rx.words(avoid)))
                regex = rx.intersection(first, rx.concat(rx.ANYTHING, rx.Text(shared)))
            rests = [(_atoms(arm.marker[len(shared) :], vocabulary), arm.then) for _, arm in group]
            terminal = ir.Terminal(regex, max_tokens=budget(max_tokens, vocabulary))
            ways.append(ir.sequence(terminal, _factored(rests)))
        return ir.choice(*ways)

    return ir.Deferred(build)


def budget(max_tokens: int | None, vocabulary: ir.TokenNames | None) -> int | None:
    """Without a vocabulary there are no tokens to count."""
    return None if vocabulary is None else max_tokens


def _overlapped(triggers: set[str], avoid: set[str]) -> set[str]:
    """The triggers inside which one of `avoid` may be completed, before their last character."""
    starts = {trigger[0] for trigger in triggers}
    tails = {text[cut:] for text in avoid for cut in range(1, len(text)) if text[cut] in starts}
    return {
        trigger
        for trigger in triggers
        if any(trigger[:cut] in tails for cut in range(1, len(trigger)))
        or any(map(trigger[:-1].__contains__, avoid))
    }


_TOKEN = 256  # an atom is a byte, or this plus a token's id


def _atoms(text: str, vocabulary: ir.TokenNames | None) -> list[int]:
    if vocabulary is None:
        return list(text.encode())
    atoms: list[int] = []
    for index, piece in enumerate(vocabulary.split_special(text)):
        atoms += [_TOKEN + vocabulary.token_id(piece)] if index % 2 else piece.encode()
    return atoms


def _spelled(atoms: list[int]) -> ir.Expr:
    if max(atoms, default=_TOKEN) < _TOKEN:
        return ir.Words((bytes(atoms),))
    parts: list[ir.Expr] = []
    for is_token, group in groupby(atoms, _TOKEN.__le__):
        run = list(group)
        parts += [ir.Tokens((atom - _TOKEN,)) for atom in run] if is_token else [ir.Words((bytes(run),))]
    return ir.sequence(*parts)


def _factored(arms: list[tuple[list[int], ir.Expr]], levels: int = 6) -> ir.Expr:
    """A choice with common beginnings written once, so that few arms are alive at a time."""
    if len(arms) < 2 or not levels:
        return ir.choice(*[ir.sequence(_spelled(atoms), then) for atoms, then in arms])
    shared = _shared_start([atoms for atoms, _ in arms])
    branches: dict[tuple[int, ...], list[tuple[list[int], ir.Expr]]] = {}
    for atoms, then in arms:
        rest = atoms[len(shared) :]
        branches.setdefault(tuple(rest[:1]), []).append((rest, then))
    ways = [_factored(branch, levels - 1 if first else 0) for first, branch in branches.items()]
    return ir.sequence(_spelled(shared), ir.choice(*ways))


def _shared_start(spellings: list[S]) -> S:
    first, last = min(spellings), max(spellings)  # what sorts between them begins as both do
    return first[: next((index for index in range(len(first)) if first[index] != last[index]), len(first))]
