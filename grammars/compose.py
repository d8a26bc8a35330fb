"""Grammars made of grammars: `a + b`, `a | b` and `a.repeat()`.

Where no part has a value of its own, the value is the text, as for a regex. Otherwise literal text and
tokens are punctuation: a sequence gives the value of its one other part, or a tuple of them; a choice, that
of the first arm that fits; a repeat, a list. A leading `text(...)` is the reasoning, and is kept apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

from . import ir
from .derivation import UNFINISHED, Composite, Derivation, Piece, derive
from .errors import GrammarError
from .grammar import Grammar
from .limits import DEFAULT_LIMITS
from .text import Fixed, Text, check_count, literal

_Step = tuple[tuple[Grammar, ...], int | None]


def concatenate(*operands: Grammar | str) -> Grammar:
    return _within_limits(Concatenation(tuple(map(_operand, operands))))


def alternate(*operands: Grammar | str) -> Grammar:
    return _within_limits(Alternation(tuple(map(_operand, operands))))


def repeat(body: Grammar, low: int, high: int | None, separator: Grammar | str) -> Grammar:
    check_count(low, "low", DEFAULT_LIMITS)
    if high is not None:
        check_count(high, "high", DEFAULT_LIMITS)
        if high < low:
            raise GrammarError(f"unsatisfiable: at least {low} and at most {high} repeats", fix="swap them")
    return _within_limits(Repetition(body, low, high, _operand(separator)))


def _operand(operand: Grammar | str) -> Grammar:
    if isinstance(operand, str):
        return literal(operand)
    if not isinstance(operand, Grammar):
        raise TypeError(
            f"only grammars and strings compose, not {operand!r:.80}: wrap a type in ma.json_schema()"
        )
    return operand


def _within_limits(grammar: Combination) -> Grammar:
    if grammar._depth > DEFAULT_LIMITS.max_depth:
        raise DEFAULT_LIMITS.exceeded("max_depth", "the nesting of +, | and repeat()")
    if grammar._size > DEFAULT_LIMITS.max_work:
        raise DEFAULT_LIMITS.exceeded("max_work", "the number of parts composed")
    return grammar


def _has_value(grammar: Grammar) -> bool:
    if isinstance(grammar, Combination):
        return grammar._has_value
    return not isinstance(grammar, Piece) and type(grammar).parse is not Grammar.parse


def _may_reason(grammar: Grammar) -> bool:
    if isinstance(grammar, Combination):
        return grammar._reasons
    return type(grammar)._reasoning is not Grammar._reasoning


def _value(node: Derivation) -> Any:
    if isinstance(node.grammar, Combination):
        return node.grammar._read(node)
    return node.grammar.parse(node.text) if node.finished else node.grammar._parse_partial(node.text)


def _thinking(node: Derivation) -> str | None:
    if isinstance(node.grammar, Combination):
        return node.grammar._read_reasoning(node)
    return node.grammar._reasoning(node.text)


class Combination(Composite):
    """Takes constant time to make, however long the chain of operators that it extends."""

    def __init__(self, root: ir.Expr, operands: tuple[Grammar, ...]) -> None:
        self._root = root
        self._operands = operands
        self._has_value = False
        self._depth = self._size = 1
        for operand in operands:
            if operand.relaxed:
                self.relaxed = tuple(dict.fromkeys(self.relaxed + operand.relaxed))
            self._has_value = self._has_value or _has_value(operand)
            if isinstance(operand, Combination):
                self._depth = max(self._depth, operand._depth + (not self._absorbs(operand)))
            self._size += operand._size - 1 if isinstance(operand, Combination) else 1

    def _absorbs(self, operand: Grammar) -> bool:
        return type(operand) is type(self)

    @cached_property
    def _parts(self) -> tuple[Grammar, ...]:
        """The operands, with those of the same operator opened up."""
        parts, pending = [], list(reversed(self._operands))
        while pending:
            operand = pending.pop()
            if isinstance(operand, Combination) and self._absorbs(operand):
                pending += reversed(operand._operands)
            else:
                parts.append(operand)
        return tuple(parts)

    def parse(self, text: str) -> Any:
        if not self._reads_parts():
            return text
        node = self._derive(text, False)
        if node is None:
            raise ValueError(f"not a text of this grammar: {self.mismatch(text)}")
        return self._read(node)

    def _parse_partial(self, text: str) -> Any:
        if not self._reads_parts():
            return text
        node = self._derive(text, True)
        return None if node is None else self._read(node)

    def _reasoning(self, text: str) -> str | None:
        node = (self._derive(text, False) or self._derive(text, True)) if self._reasons else None
        return None if node is None else self._read_reasoning(node)

    def _reads_parts(self) -> bool:
        return self._has_value or self._reasons

    @cached_property
    def _reasons(self) -> bool:
        return any(map(_may_reason, self._parts))

    def _derive(self, text: str, partial: bool) -> Derivation | None:
        return derive(self, text, partial=partial)

    def _read(self, node: Derivation) -> Any:
        raise NotImplementedError

    def _read_reasoning(self, node: Derivation) -> str | None:
        return next((found for found in map(_thinking, node.children) if found is not None), None)


class Concatenation(Combination):
    def __init__(self, operands: tuple[Grammar, ...], root: ir.Expr | None = None) -> None:
        """`root` is a better spelling of the same language, where the caller has one."""
        super().__init__(root or ir.sequence(*[operand._root for operand in operands]), operands)

    def _steps(self, stage: int, num_chars: int, at_end: bool) -> Iterable[_Step]:
        return [(self._parts, None)]

    @cached_property
    def _valued(self) -> list[int]:
        return [index for index, part in enumerate(self._parts) if not isinstance(part, Fixed)]

    @cached_property
    def _thinks(self) -> bool:
        return len(self._valued) > 1 and isinstance(self._parts[self._valued[0]], Text)

    @cached_property
    def _reasons(self) -> bool:
        return self._thinks or any(map(_may_reason, self._parts))

    def _derive(self, text: str, partial: bool) -> Derivation | None:
        # "Think, then answer" is read again after every token of a stream, so it skips the search.
        *lead, last = self._parts
        if isinstance(last, Composite) or not all(map(_has_one_end, lead)):
            return derive(self, text, partial=partial)
        node, start = Derivation(self, text, finished=not partial), 0
        for part in lead:
            assert isinstance(part, Piece)
            end = next(iter(part._ends(text, start)), None)
            if end is None or (end == UNFINISHED and not partial):
                return None
            if end == UNFINISHED:
                node.children.append(Derivation(part, text[start:], finished=False))
                return node
            node.children.append(Derivation(part, text[start:end]))
            start = end
        node.children.append(Derivation(last, text[start:], finished=not partial))
        return node

    def _read(self, node: Derivation) -> Any:
        if not self._reads_parts():
            return node.text
        answer = self._valued[self._thinks :]
        begun = [node.children[index] for index in answer if index < len(node.children)]
        if not begun:
            return None
        if len(answer) == 1:
            return _value(begun[0])
        if self._has_value:
            return tuple(map(_value, begun))
        return "".join(child.text for child in node.children[answer[0] :])

    def _read_reasoning(self, node: Derivation) -> str | None:
        if not self._thinks:
            return super()._read_reasoning(node)
        return _value(node.children[self._valued[0]]) if self._valued[0] < len(node.children) else ""

    def _describe(self) -> str | None:
        lines = []
        for index, part in enumerate(self._parts):
            if self._thinks and index == self._valued[0]:
                lines.append(" ".join(filter(None, ["Think first.", part._describe()])))
            elif isinstance(part, Fixed):
                lines += [f"Write {part.spelling.strip()}"] if part.spelling.strip() else []
            elif hint := part._describe():
                lines.append(hint)
        return _joined(lines, "\nThen: ") if self._valued else None

    def __reduce__(self) -> tuple[Any, ...]:
        return concatenate, self._parts


def _has_one_end(part: Grammar) -> bool:
    if isinstance(part, Text):
        return isinstance(part.until, str)
    return isinstance(part, Fixed) and bool(part.spelling)


class Alternation(Combination):
    def __init__(self, operands: tuple[Grammar, ...], root: ir.Expr | None = None) -> None:
        super().__init__(root or ir.choice(*[operand._root for operand in operands]), operands)

    def _steps(self, stage: int, num_chars: int, at_end: bool) -> Iterable[_Step]:
        return (((part,), None) for part in self._parts)

    def _read(self, node: Derivation) -> Any:
        return _value(node.children[0]) if self._reads_parts() else node.text

    def _describe(self) -> str | None:
        hints = [
            f"Write {part.spelling}" if isinstance(part, Fixed) else part._describe() for part in self._parts
        ]
        return _joined([hint for hint in hints if hint], "\nOr: ")

    def __reduce__(self) -> tuple[Any, ...]:
        return alternate, self._parts


class Repetition(Combination):
    def __init__(self, body: Grammar, low: int, high: int | None, separator: Grammar) -> None:
        root: ir.Expr = ir.Repeat(body._root, low, high)
        if separator._root is not ir.EMPTY and high != 0:
            more = ir.sequence(separator._root, body._root)
            root = ir.sequence(body._root, ir.Repeat(more, max(low - 1, 0), high and high - 1))
            root = root if low else ir.optional(root)
        super().__init__(root, (body, separator))
        self._has_value = _has_value(body)
        self.body, self.low, self.high, self.separator = body, low, high, separator
        self._recipe = partial(repeat, body, low, high, separator)

    def _absorbs(self, operand: Grammar) -> bool:
        return False

    def _steps(self, stage: int, num_chars: int, at_end: bool) -> Iterator[_Step]:
        # Counts beyond the text's length differ only in empty repeats, so they are not told apart.
        low = min(self.low, num_chars + 2)
        unbounded = self.high is None or self.high > num_chars + 2
        done: list[_Step] = [((), None)] if stage >= low else []
        more: list[_Step] = []
        if unbounded or stage != self.high:
            following = min(stage + 1, max(low, 1)) if unbounded else stage + 1
            more.append(((self.separator, self.body) if stage else (self.body,), following))
        return chain(done, more) if at_end else chain(more, done)

    def _read(self, node: Derivation) -> Any:
        return list(map(_value, node.children[::2])) if self._reads_parts() else node.text

    def _describe(self) -> str | None:
        hint = self.body._describe()
        if hint is None:
            return None
        count = f"{self.low} or more" if self.high is None else f"{self.low} to {self.high}"
        between = self.separator.spelling if isinstance(self.separator, Fixed) else ""
        return f"{hint}\nWrite {count} of these" + (f", with {between!r} between them." if between else ".")


def _joined(hints: list[str], link: str) -> str | None:
    """Dozens of steps would fill the prompt and guide no model."""
    return link.join(hints) if 0 < len(hints) <= 16 else None
