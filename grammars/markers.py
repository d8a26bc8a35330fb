"""Markers, such as `</think>`, and the free text that runs up to them.

Where a marker holds the name of one of the vocabulary's special tokens, that token stands in its place.
Free text never spells a marker that it must avoid, not even out of ordinary tokens, so whoever reads the
decoded output finds the markers where the grammar put them.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from . import ir, rx
from .errors import GrammarError

if TYPE_CHECKING:
    from .vocabulary import Vocabulary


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


def token_id(token: str | int, vocabulary: Vocabulary, pointer: str | None = None) -> int:
    """The id of a special token's name or of an ordinary token's text."""
    if isinstance(token, int):
        if not 0 <= token < vocabulary.size:
            cause = f"token id {token} is out of range: this vocabulary has ids 0 to {vocabulary.size - 1}"
            raise GrammarError(cause, fix="use an id from this model's tokenizer", pointer=pointer)
        return token
    found = vocabulary.special_tokens.get(token)
    if found is None:
        found = vocabulary._index[0].get(token.encode())
    if found is None:
        from difflib import get_close_matches

        near = get_close_matches(token[:100], vocabulary.special_tokens, n=1)
        raise GrammarError(
            f"this vocabulary has no token named {token!r:.100}",
            fix=f"did you mean {near[0]!r}?" if near else "give it as text, or see vocabulary.special_tokens",
            pointer=pointer,
        )
    return found


class Arm(NamedTuple):
    """A marker and what it leads to. Free text is left as soon as its first `trigger_chars` are written."""

    marker: str
    following: ir.Expr = ir.EMPTY
    trigger_chars: int | None = None  # None: all of it


def one_of(arms: Sequence[Arm]) -> ir.Expr:
    return ir.Deferred(
        lambda vocabulary: _factored([(_atoms(arm.marker, vocabulary), arm.following) for arm in arms])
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

    def build(vocabulary: Vocabulary | None) -> ir.Expr:
        # Triggers that begin alike share one terminal, so a mask costs the same for one or for hundreds.
        groups: dict[tuple[bool, str], list[tuple[str, Arm]]] = {}
        for trigger, arm in zip(triggers, arms, strict=True):
            head = trigger if vocabulary is None else vocabulary._split_special(arm.marker)[0][: len(trigger)]
            alone = trigger in overlapped and head == trigger
            groups.setdefault((alone, head if alone else head[:1]), []).append((head, arm))
        ways = []
        for (alone, _), group in groups.items():
            heads = [head for head, _ in group]
            shared = heads[0][: _num_shared(min(heads), max(heads))]
            regex = rx.concat(text, rx.Text(shared)) if shared else text
            if alone:
                first = rx.Shortest(rx.concat(rx.ANYTHING, rx.words(avoid)))
                regex = rx.intersection(first, rx.concat(rx.ANYTHING, rx.Text(shared)))
            rests = [(_atoms(arm.marker[len(shared) :], vocabulary), arm.following) for _, arm in group]
            terminal = ir.Terminal(regex, max_tokens=budget(max_tokens, vocabulary))
            ways.append(ir.sequence(terminal, _factored(rests)))
        return ir.choice(*ways)

    return ir.Deferred(build)


def budget(max_tokens: int | None, vocabulary: Vocabulary | None) -> int | None:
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


def _atoms(text: str, vocabulary: Vocabulary | None) -> list[int]:
    if vocabulary is None:
        return list(text.encode())
    atoms: list[int] = []
    for index, piece in enumerate(vocabulary._split_special(text)):
        atoms += [_TOKEN + vocabulary.special_tokens[piece]] if index % 2 else piece.encode()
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
        return ir.choice(*[ir.sequence(_spelled(atoms), following) for atoms, following in arms])
    spellings = [atoms for atoms, _ in arms]
    shared = spellings[0][: _num_shared(min(spellings), max(spellings))]
    branches: dict[tuple[int, ...], list[tuple[list[int], ir.Expr]]] = {}
    for atoms, following in arms:
        rest = atoms[len(shared) :]
        branches.setdefault(tuple(rest[:1]), []).append((rest, following))
    ways = [_factored(branch, levels - 1 if first else 0) for first, branch in branches.items()]
    return ir.sequence(_spelled(shared), ir.choice(*ways))


def _num_shared(first: Sequence[object], last: Sequence[object]) -> int:
    """How far two sequences begin alike. What sorts between them begins so too."""
    pairs = enumerate(zip(first, last, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(last)))
