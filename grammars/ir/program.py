"""The IR as the engine reads it: a flat list of nodes that refer to each other by index.

A program is plain bytes, so it is its own cache key and can come from another process.
`csrc/structure/program.cpp` reads it; the two files define the format together. It is never stored.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count, islice
from typing import Any, TypeAlias

from typing_extensions import assert_never

from .. import ir
from . import rx

Program: TypeAlias = bytes


class OneOff(bytes):
    """A program or a regex that holds one request's own text, and so is kept out of the shared caches."""


_UNBOUNDED = 0xFFFFFFFF
_WORDS, _TERMINAL, _TOKENS, _SEQUENCE, _CHOICE, _REPEAT, _FRAME, _UNIQUE = range(8)
_RX_CHARS, _RX_TEXT, _RX_CONCAT, _RX_UNION, _RX_AND, _RX_NOT = range(6)
_RX_REPEAT, _RX_SHORTEST, _RX_AHEAD, _RX_MULTIPLE, _RX_AUTOMATON, _RX_SPANS = range(6, 12)


@lru_cache(maxsize=64)
def bound(number: int | None) -> int:
    return _UNBOUNDED if number is None else min(number, _UNBOUNDED - 1)


def _regex_words(regex: rx.Regex, operands: list[int]) -> list[int]:
    match regex:
        case rx.Chars(ranges):
            return [_RX_CHARS, len(ranges), *[end for pair in ranges for end in pair]]
        case rx.Text(text):
            return [_RX_TEXT, len(text), *map(ord, text)]
        case rx.Concat():
            return [_RX_CONCAT, len(operands), *operands]
        case rx.Repeat(_, low, high):
            return [_RX_REPEAT, *operands, bound(low), bound(high)]
        case rx.Union():
            return [_RX_UNION, len(operands), *operands]
        case rx.Intersection():
            return [_RX_AND, len(operands), *operands]
        case rx.Complement():
            return [_RX_NOT, *operands]
        case rx.Shortest():
            return [_RX_SHORTEST, *operands]
        case rx.Ahead():
            return [_RX_AHEAD, *operands]
        case rx.Multiple(modulus):
            return [_RX_MULTIPLE, modulus]
        case rx.Automaton(moves, finals):
            out = [_RX_AUTOMATON, len(moves)]
            for state, row in enumerate(moves):
                out += (state in finals, len(row), *[value for move in row for value in move])
            return out
        case rx.Spans(text, _, max_blanks):
            return [_RX_SPANS, *operands, max_blanks, len(text) // 4]
        case _:
            assert_never(regex)


def encode_regex(root: rx.Regex) -> bytes:
    """Each node after its operands, the root last."""
    out = array("I")
    index: dict[rx.Regex, int] = {}
    kind = bytes
    stack: list[tuple[rx.Regex, tuple[rx.Regex, ...] | None]] = [(root, None)]
    while stack:
        regex, operands = stack.pop()
        if regex in index:
            continue
        if operands is None and (operands := rx.operands(regex)):
            stack.append((regex, operands))
            stack += [(operand, None) for operand in operands]
            continue
        out.fromlist(_regex_words(regex, [index[operand] for operand in operands]))
        if type(regex) is rx.Spans:
            out.frombytes(regex.text)
            kind = OneOff
        index[regex] = len(index)
    return kind(out.tobytes())


class _Numbering:
    """Gives a node the next index when it is first mentioned, without a call into Python."""

    def __init__(self, written: dict[ir.Expr, int] | None = None) -> None:
        self._num_written = len(written or ())
        self.indices = defaultdict(count(self._num_written).__next__, written or {})

    def nodes(self) -> Iterator[Any]:
        """In the order of their indices, with those that are mentioned meanwhile."""
        indices, num_given = self.indices, self._num_written
        while num_new := len(indices) - num_given:
            num_given += num_new
            yield from [*islice(reversed(indices), num_new)][::-1]


class Trace(_Numbering):
    """A numbering that can tell the way from a node back to the root."""

    def nodes(self) -> Iterator[Any]:
        self._parents: list[int] = [0]
        for index, node in enumerate(super().nodes()):
            yield node
            self._parents += [index] * (len(self.indices) - len(self._parents))

    def path(self, index: int) -> list[ir.Expr]:
        order = list(self.indices)
        path = [order[index]]
        while index:
            path.append(order[index := self._parents[index]])
        return path


class Preamble:
    """A part that many programs have, flattened once. It stands in front, in a branch that is never taken."""

    def __init__(self, part: ir.Expr) -> None:
        flatten(part, None, numbering=(inside := _Numbering()))
        never, root = ir.Sequence((ir.NOTHING, *inside.indices)), ir.Sequence(())
        numbers, words = _Numbering(), [0]
        self._strings: list[bytes] = []
        _write(ir.Choice((never, ir.Rule("root", root))), None, False, numbers, words, self._strings)
        # The stand-in for the root is numbered last, and has two words.
        self._words, self._indices = words[:-2], dict([*numbers.indices.items()][:-1])

    def flatten(self, root: ir.Expr) -> Program:
        """The same language as the function gives, for a grammar that needs no vocabulary."""
        if root in self._indices:
            return flatten(root, None)
        return _write(root, None, False, _Numbering(self._indices), self._words[:], self._strings[:])


def flatten(
    root: ir.Expr,
    vocabulary: ir.TokenNames | None,
    *,
    as_text: bool = False,
    numbering: _Numbering | None = None,
) -> Program:
    """The number of words, the words (nodes from the root on), then the byte strings in order of use.

    With `as_text` the program is for plain text, and the vocabulary only says how tokens are spelled.
    """
    return _write(root, vocabulary, as_text, numbering or _Numbering(), [0], [])


def _write(
    root: ir.Expr,
    vocabulary: ir.TokenNames | None,
    as_text: bool,
    numbers: _Numbering,
    out: list[int],
    strings: list[bytes],
) -> Program:
    index: Callable[[ir.Expr], int] = numbers.indices.__getitem__
    index(root)
    is_one_off = False
    # Comparing types takes half the time of a `match` here, and this loop is part of every first mask.
    for node in numbers.nodes():
        kind = type(node)
        if kind is ir.Sequence:
            out += _SEQUENCE, len(node.parts)
            out += map(index, node.parts)
        elif kind is ir.Words:
            out += _WORDS, len(node.words)
            out += map(len, node.words)
            strings += node.words
        elif kind is ir.Choice:
            out += _CHOICE, len(node.arms)
            out += map(index, node.arms)
        elif kind is ir.Terminal:
            if not node.encoded:
                node.encoded.append(encode_regex(node.regex))
            strings.append(node.encoded[0])
            is_one_off = is_one_off or type(strings[-1]) is OneOff
            out += (_TERMINAL, len(strings[-1]), node.spelling, bound(node.min_chars))
            out += (bound(node.max_chars), bound(node.max_tokens))
        elif kind is ir.Repeat:
            out += (_REPEAT, index(node.body), bound(node.low), bound(node.high))
        elif kind is ir.Frame:
            out += (_FRAME, index(node.colon), index(node.gap), index(node.comma), index(node.close))
            out += (node.num_ordered, bound(node.low), bound(node.high), node.distinct, len(node.fields))
            for key, required, values in node.fields:
                strings.append(key)
                out += len(key), required, len(values)
                out += map(index, values)
            out.append(len(node.extras))
            for terminal, value in node.extras:
                out += (index(terminal), index(value))
            out.append(len(node.condition))
            for operator, *operands in node.condition:
                out += (operator, len(operands), *operands)
        elif kind is ir.Rule:
            out += (_CHOICE, 1, index(node.body))
        elif kind is ir.Deferred and as_text and vocabulary and node.as_text:
            out += (_CHOICE, 1, index(node.as_text(vocabulary)))
        elif kind is ir.Deferred:
            out += (_CHOICE, 1, index(node.build(None if as_text else vocabulary)))
        elif kind is ir.Unique:
            out += (_UNIQUE, node.is_comma, node.is_ample)
        elif kind is ir.Tokens:
            out += (_TOKENS, node.negated, len(node.ids), *node.ids)
        else:
            raise TypeError(f"not a node of the IR: {node!r}")
    out[0] = len(out)
    program = array("I", out).tobytes() + b"".join(strings)
    return OneOff(program) if is_one_off else program
