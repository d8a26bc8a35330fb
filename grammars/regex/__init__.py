"""`regex`, `choice` and `fsm`: the grammars that are a single terminal."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from .. import ir
from ..errors import GrammarError, TooManyStatesError, UnsatisfiableError
from ..grammar import Grammar, PartialReader, Rereader
from ..ir import rx
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from ..runtime.explain import is_empty
from ..turns import gives_way
from .charsets import inverted as inverted
from .charsets import merged as merged
from .parser import parse_pattern as parse_pattern
from .parser import parse_python as parse_python
from .parser import parse_terminal as parse_terminal

if TYPE_CHECKING:
    from interegular import FSM

_MAX_HINT_CHARS = 1_000  # a longer hint would crowd out the prompt


@public
@gives_way
def regex(pattern: str | re.Pattern[str], flags: int = 0, *, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """The texts that match `pattern` in full, in Python's syntax with ASCII `\\d`, `\\s` and `\\w`."""
    if not isinstance(flags, int):
        raise TypeError(f"flags are those of the re module, such as re.IGNORECASE, not {flags!r:.40}")
    if isinstance(pattern, re.Pattern):
        # `re.compile` sets UNICODE by itself, so there it says nothing of what the author wants.
        flags |= pattern.flags & ~int(re.UNICODE)
        pattern = pattern.pattern
    if not isinstance(pattern, str):
        raise TypeError(f"regex() takes a str, or a pattern compiled from one, not {type(pattern).__name__}")
    language = parse_python(pattern, flags, limits)
    _require_text(
        language, "the regex", "look for an empty class, or anchors and lookarounds that clash", limits
    )
    match language:
        case rx.Repeat(rx.Chars() as chars, low, high) if (high or low) > 1:
            # As a length, the count stays out of the automaton, and all counts share their masks.
            root = ir.Terminal(rx.Repeat(chars, 0, None), min_chars=low, max_chars=high)
        case _:
            root = ir.Terminal(language)
    hint = f"Answer with text that matches this regular expression: {pattern}"
    recipe, source = partial(regex, pattern, flags, limits=limits), pattern
    return Grammar(root, recipe, hint=_if_short(hint), locator=lambda error, _: error.in_text(source, 0))


@public
@gives_way
def choice(strings: Iterable[str] | type[enum.Enum], *, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """Exactly one of `strings`, unquoted. Given an Enum of strings, the answer's value is the member."""
    if isinstance(strings, str | bytes):
        raise TypeError(f"choice() takes a list of strings, not one string: write choice([{strings[:40]!r}])")
    if get_origin(strings) is Literal:
        strings = get_args(strings)
    members = strings if isinstance(strings, enum.EnumMeta) else None
    given: list[Any] = list(islice(strings, limits.max_choices + 1))
    if len(given) > limits.max_choices:
        raise limits.exceeded("max_choices", "the number of choices")
    words: dict[bytes, str] = {}
    num_bytes = 0
    for index, item in enumerate(given):
        text = item.value if isinstance(item, enum.Enum) else item
        if not isinstance(text, str):
            raise TypeError(f"choice {index} is {text!r}, not a str: convert it, or use a Literal type")
        try:
            word = text.encode()
        except UnicodeEncodeError:
            raise GrammarError(f"choice {index} holds a lone surrogate", fix="remove it") from None
        words[word] = text
        num_bytes += len(word)
        if num_bytes > limits.max_source_bytes:
            raise limits.exceeded("max_source_bytes", "the text of the choices")
    if not words:
        raise UnsatisfiableError(
            "unsatisfiable: there is nothing to choose from", fix="give at least one string"
        )
    texts = tuple(words.values())
    root, recipe = ir.Words(tuple(words)), partial(choice, members or texts, limits=limits)
    hint = _if_short("Answer with exactly one of these:\n" + "\n".join(texts))
    if members is None:
        return Grammar(root, recipe, hint=hint)
    return _EnumChoice(root, recipe, hint, given)


class _EnumChoice(Grammar):
    def __init__(
        self, root: ir.Expr, recipe: partial[Grammar], hint: str | None, members: list[enum.Enum]
    ) -> None:
        super().__init__(root, recipe, hint=hint)
        self._members = {member.value: member for member in members}

    def parse(self, text: str) -> enum.Enum:
        if text not in self._members:
            raise ValueError(f"{text!r} is not one of the choices")
        return self._members[text]

    def partial_reader(self) -> PartialReader:
        return Rereader(lambda text: None)


@public
def fsm(automaton: FSM | tuple[Any, ...], *, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """The texts that an `interegular.FSM` accepts."""
    if isinstance(automaton, tuple) and automaton[:1] == ("moves and finals",):  # from a pickle
        return _automaton(rx.Automaton(*automaton[1:]))
    from interegular.fsm import FSM, anything_else

    if not isinstance(automaton, FSM):
        kind = type(automaton).__name__
        raise TypeError(f"fsm() takes an interegular.FSM, not {kind}: a parsed pattern has .to_fsm()")
    if len(automaton.states) > limits.max_states:
        raise limits.exceeded("max_states", "the size of the automaton")
    named: dict[int, list[tuple[int, int]]] = {}
    for symbol, key in automaton.alphabet.items():
        if symbol is anything_else:
            continue
        if isinstance(symbol, str) and len(symbol) == 1:
            named.setdefault(key, []).append((ord(symbol), ord(symbol)))
        elif not isinstance(symbol, str):  # a longer string, such as the upper case of ß, is never read
            raise GrammarError(f"the automaton's symbol {symbol!r} is not a character", fix="use characters")
    if anything_else in automaton.alphabet:
        unnamed = inverted(merged(pair for pairs in named.values() for pair in pairs))
        named.setdefault(automaton.alphabet[anything_else], []).extend(unnamed)
    chars = {key: merged(pairs) for key, pairs in named.items()}

    order, numbers = [automaton.initial], {automaton.initial: 0}
    moves = []
    num_moves = 0
    for state in order:
        row: list[tuple[int, int, int]] = []
        for key, target in automaton.map.get(state, {}).items():
            if numbers.setdefault(target, len(order)) == len(order):
                order.append(target)
            row += [(first, last, numbers[target]) for first, last in chars.get(key, ())]
        moves.append(tuple(sorted(row)))
        num_moves += len(row)
        if num_moves > limits.max_work:
            raise limits.exceeded("max_work", "the number of the automaton's transitions")
    finals = frozenset(numbers[state] for state in automaton.finals if state in numbers)
    language = rx.Automaton(tuple(moves), finals)
    _require_text(language, "the automaton", "give it a final state that the initial one leads to", limits)
    return _automaton(language)


def _automaton(language: rx.Automaton) -> Grammar:
    # The recipe holds our copy: interegular's `anything_else` is no longer itself once unpickled.
    return Grammar(ir.Terminal(language), partial(fsm, ("moves and finals", language.moves, language.finals)))


def _require_text(language: rx.Regex, what: str, fix: str, limits: Limits) -> None:
    try:
        empty = is_empty(language)
    except TooManyStatesError:
        if limits.max_states > DEFAULT_LIMITS.max_states:
            return  # this search has the default limit, so the question is left to the caller's vocabulary
        error = DEFAULT_LIMITS.exceeded("max_states", f"the search for a text that matches {what}")
        error.fix = f"{error.fix}, both here and to the Vocabulary"
        raise error from None
    if empty:
        raise UnsatisfiableError(f"unsatisfiable: no text matches {what}", fix=fix)


def _if_short(hint: str) -> str | None:
    return hint if len(hint) <= _MAX_HINT_CHARS else None
