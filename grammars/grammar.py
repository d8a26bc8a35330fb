"""`Grammar`: a language, and how to read a text of it back into a value; and what `+`, `|` and `repeat` make.

A grammar never changes once it is made, so threads and vocabularies can share it.

Where no part of a composed grammar has a value of its own, the value is the text, as for a regex. Otherwise
literal text and tokens are punctuation: a sequence gives the value of its one other part, or a tuple of them;
a choice, that of the first arm that fits; a repeat, a list. A leading `text(...)` is the reasoning, and is
kept apart.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from itertools import chain
from typing import Any, Literal, Protocol, TypeAlias

from . import ir
from .errors import GrammarError, UnsatisfiableError
from .ir.markers import check_text
from .language import Language, Locator
from .limits import DEFAULT_LIMITS, Limits
from .pickling import public
from .runtime.derivation import UNFINISHED, Chart, Composite, Derivation, Piece, Step

Use: TypeAlias = Literal["mask", "answer", "piece"]
"""What a quoting grammar is for. As a "mask" it alone keeps a list from repeating itself. An "answer" is left
to go back over its `repeats`. A "piece" of a document is an answer with null for what the source lacks."""


class PartialReader(Protocol):
    def feed(self, delta: str) -> Any:
        """The value so far, less whatever could still change meaning. Earlier values stay as they were."""


class Rereader:
    """A partial reader that hands all the text so far to a function."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read, self._text = read, ""

    def feed(self, delta: str) -> Any:
        self._text += delta
        return self._read(self._text)


class Grammar(Language):
    """What a model may write. Made by `json_schema`, `regex`, `choice` and the other front ends.

    A front end whose texts stand for values subclasses this and overrides the reading methods.
    """

    def __init__(
        self,
        root: ir.Expr,
        recipe: Callable[[], Grammar] | None = None,
        *,
        hint: str | None = None,
        locator: Locator | None = None,
    ) -> None:
        super().__init__(root, locator)
        self._recipe = recipe  # what is pickled: a `partial` of a public front end
        self._hint = hint

    def parse(self, text: str) -> Any:
        """The value of a whole text of the language. Raises what the user's own validators raise."""
        return text

    def partial_reader(self) -> PartialReader:
        """A reader for one text of the language that arrives in pieces."""
        return Rereader(str)

    def reasoning(self, text: str) -> str | None:
        """The free text that came before the answer, where the grammar has such a part."""
        return None

    def json_part(self, text: str) -> tuple[int, Any] | None:
        """Where the one JSON value in a text or its beginning starts, and the `Outline` of its schema."""
        return None

    def labels(self) -> list[str] | None:
        """Every text of the language, if it is a choice among some that are listed."""
        return [word.decode() for word in self.root.words] if isinstance(self.root, ir.Words) else None

    def quoting(self) -> Grammar:
        """This grammar with all its free strings, numbers and dates quoted."""
        raise GrammarError("only the values of a type or a schema can be quoted", fix="leave out quoted=True")

    @property
    def in_any_layout(self) -> Grammar:
        """For checking what another engine wrote: a schema's JSON may have any white space and key order."""
        return self

    def with_source(self, source: str, use: Use = "mask") -> Grammar:
        """This grammar with its quoted values coming from `source`."""
        return self

    def spans(self, text: str) -> dict[str, tuple[int, int]]:
        """Where in the source each quoted value of a text is, by JSON pointer."""
        return {}

    def repeats(self, text: str) -> set[str]:
        """The items of lists, in a text or its beginning, that only quote what earlier items have quoted."""
        return set()

    def describe(self, version: int | None = None) -> str | None:
        """A few lines for the prompt that tell the model what to write.

        Job files key their rows on `version=1`, so that wording never changes, faults and all.
        """
        return self._hint

    def bind(self, vocabulary: ir.TokenNames) -> Grammar:
        """This grammar, reading each token in it as the vocabulary spells it."""
        return self if isinstance(self.root, ir.Terminal | ir.Words) else self.bound_copy(vocabulary)

    def bound_copy(self, vocabulary: ir.TokenNames, **changes: Any) -> Grammar:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _bound_to=vocabulary, **changes)
        vars(bound).pop("_text_program", None)
        return bound

    def __add__(self, other: Grammar | str) -> Grammar:
        return concatenate(self, other)

    def __radd__(self, other: str) -> Grammar:
        return concatenate(other, self)

    def __or__(self, other: Grammar | str) -> Grammar:
        return alternate(self, other)

    def __ror__(self, other: str) -> Grammar:
        return alternate(other, self)

    def repeat(self, low: int = 0, high: int | None = None, *, separator: Grammar | str = "") -> Grammar:
        """`low` to `high` texts of this grammar, with `separator` between them."""
        return repeat(self, low, high, separator)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, ()


@public
def literal(text: str, *, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """Exactly `text`, in ordinary tokens even where it looks like a special one."""
    if not isinstance(text, str):
        raise TypeError(f"literal() takes a string, not a {type(text).__name__}")
    if len(text) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the literal text")
    check_text(text, "the literal text")
    return Fixed(ir.literal(text), text, partial(literal, text, limits=limits))


class Fixed(Grammar, Piece):
    """A part with one spelling. It is punctuation: beside other parts it adds nothing to the value."""

    def __init__(self, root: ir.Expr, spelling: str, recipe: Callable[[], Grammar] | None = None) -> None:
        super().__init__(root, recipe)
        self.spelling = self.end_marker = spelling

    def ends(self, text: str, start: int) -> Iterable[int]:
        if text.startswith(self.spelling, start):
            return (start + len(self.spelling),)
        cut_short = len(text) - start < len(self.spelling) and self.spelling.startswith(text[start:])
        return (UNFINISHED,) if cut_short else ()


def concatenate(*operands: Grammar | str) -> Grammar:
    return _within_limits(Concatenation(tuple(map(_operand, operands))))


def alternate(*operands: Grammar | str) -> Grammar:
    return _within_limits(Alternation(tuple(map(_operand, operands))))


def repeat(body: Grammar, low: int, high: int | None, separator: Grammar | str) -> Grammar:
    check_count(low, "low", DEFAULT_LIMITS)
    if high is not None:
        check_count(high, "high", DEFAULT_LIMITS)
        if high < low:
            raise UnsatisfiableError(
                f"unsatisfiable: at least {low} and at most {high} repeats", fix="swap them"
            )
    return _within_limits(Repetition(body, low, high, _operand(separator)))


def check_count(count: int, name: str, limits: Limits) -> None:
    if isinstance(count, bool) or not isinstance(count, int):
        raise TypeError(f"{name} must be a whole number, not {count!r:.80}")
    if count < 0:
        raise GrammarError(f"{name} is {count}", fix="give a count from 0")
    if count > limits.max_repeat:
        raise limits.exceeded("max_repeat", name)


def _operand(operand: Grammar | str) -> Grammar:
    if not isinstance(operand, Grammar | str):
        raise TypeError(
            f"only grammars and strings compose, not {operand!r:.80}: wrap a type in ma.json_schema()"
        )
    return literal(operand) if isinstance(operand, str) else operand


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
    return type(grammar).reasoning is not Grammar.reasoning


def _value(node: Derivation, chart: Chart) -> Any:
    if not isinstance(node.part, Combination):
        return chart.value(node)
    return node.part.value_of(node, chart) if node.part._reads_parts() else node.text


def _reasoning(node: Derivation) -> str | None:
    part: Grammar = node.part
    return part.reasoning_of(node) if isinstance(part, Combination) else part.reasoning(node.text)


class Derived(Grammar):
    """A grammar that reads a text by finding which of its parts wrote what."""

    def derive(self, chart: Chart, text: str, partial: bool) -> Derivation | None:
        return chart.derive(self, text, partial=partial)

    def value_of(self, node: Derivation, chart: Chart) -> Any:
        raise NotImplementedError

    def reasoning_of(self, node: Derivation) -> str | None:
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        if (node := self.derive(chart := Chart(), text, False)) is None:
            raise ValueError(f"not a text of this grammar: {self.mismatch(text)}")
        return self.value_of(node, chart)

    def partial_reader(self) -> PartialReader:
        chart = Chart()
        return Rereader(lambda text: (node := self.derive(chart, text, True)) and self.value_of(node, chart))

    def reasoning(self, text: str) -> str | None:
        node = self.derive(Chart(), text, False) or self.derive(Chart(), text, True)
        return None if node is None else self.reasoning_of(node)


class Combination(Derived, Composite):
    """Takes constant time to make, however long the chain of operators that it extends."""

    def __init__(self, root: ir.Expr, operands: tuple[Grammar, ...]) -> None:
        super().__init__(root)
        self._operands = operands
        self._has_value = False
        self._depth = self._size = 1
        for operand in operands:
            if operand.relaxed:
                self.relaxed = tuple(dict.fromkeys(self.relaxed + operand.relaxed))
            if operand.token_like_literals:
                self.token_like_literals |= operand.token_like_literals
            self._has_value = self._has_value or _has_value(operand)
            self.needs_source = self.needs_source or operand.needs_source
            if isinstance(operand, Combination):
                self._depth = max(self._depth, operand._depth + (not self._absorbs(operand)))
            self._size += operand._size - 1 if isinstance(operand, Combination) else 1

    def _absorbs(self, operand: Grammar) -> bool:
        return type(operand) is type(self) is not Repetition

    @cached_property
    def parts(self) -> tuple[Grammar, ...]:
        """The operands, with those of the same operator opened up."""
        parts, pending = [], list(reversed(self._operands))
        while pending:
            operand = pending.pop()
            if isinstance(operand, Combination) and self._absorbs(operand):
                pending += reversed(operand._operands)
            else:
                parts.append(operand)
        return tuple(parts)

    def bind(self, vocabulary: ir.TokenNames) -> Grammar:
        parts = tuple(part.bind(vocabulary) for part in self.parts)
        return self if parts == self.parts else self.bound_copy(vocabulary, parts=parts)

    def locate(self, error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        return locate_in_parts(self.parts, error, path) or error

    def json_part(self, text: str) -> tuple[int, Any] | None:
        if (leaf := self._json_leaf(text)) is None:
            return None
        start, outline = leaf.part.json_part(leaf.text)
        return leaf.start + start, outline

    def spans(self, text: str) -> dict[str, tuple[int, int]]:
        return leaf.part.spans(leaf.text) if (leaf := self._json_leaf(text)) else {}

    def with_source(self, source: str, use: Use = "mask") -> Grammar:
        """A part among others is always a mask: an answer goes back only over a value that stands alone."""
        if not self.needs_source:
            return self
        return self._with_parts(
            [part.with_source(source) if part.needs_source else part for part in self.parts]
        )

    def _with_parts(self, parts: list[Grammar]) -> Grammar:
        return reduce(operator.or_ if isinstance(self, Alternation) else operator.add, parts)

    def _json_leaf(self, text: str) -> Derivation | None:
        node = self.derive(Chart(), text, False) or self.derive(Chart(), text, True)
        leaves = [it for it in (node.leaves() if node else ()) if isinstance(it.part, Grammar)]
        found = [it for it in leaves if it.part.json_part(it.text)]
        return found[0] if len(found) == 1 else None

    def _reads_parts(self) -> bool:
        return self._has_value or self._reasons

    @cached_property
    def _reasons(self) -> bool:
        return any(map(_may_reason, self.parts))

    def parse(self, text: str) -> Any:
        return super().parse(text) if self._reads_parts() else text

    def partial_reader(self) -> PartialReader:
        return super().partial_reader() if self._reads_parts() else Rereader(str)

    def reasoning(self, text: str) -> str | None:
        return super().reasoning(text) if self._reasons else None

    def reasoning_of(self, node: Derivation) -> str | None:
        return next((found for found in map(_reasoning, node.children) if found is not None), None)


def locate_in_parts(
    parts: Iterable[Grammar], error: GrammarError, path: list[ir.Expr]
) -> GrammarError | None:
    by_root = {part.root: part for part in parts}
    return next((by_root[node].locate(error, path) for node in reversed(path) if node in by_root), None)


class Concatenation(Combination):
    def __init__(self, operands: tuple[Grammar, ...], root: ir.Expr | None = None) -> None:
        """`root` is a better spelling of the same language, where the caller has one."""
        super().__init__(root or ir.sequence(*[operand.root for operand in operands]), operands)

    def steps(self, stage: int, num_chars: int, at_end: bool) -> Iterable[Step]:
        return [(self.parts, None)]

    @cached_property
    def _valued(self) -> list[int]:
        return [index for index, part in enumerate(self.parts) if not isinstance(part, Fixed)]

    @cached_property
    def _thinks(self) -> bool:
        return len(self._valued) > 1 and getattr(self.parts[self._valued[0]], "may_be_reasoning", False)

    @cached_property
    def _reasons(self) -> bool:
        return self._thinks or any(map(_may_reason, self.parts))

    @property
    def _markers(self) -> list[str]:
        """The marker that ends each part before the last, if each has one. Then no search is needed."""
        *lead, last = self.parts
        markers = [getattr(part, "end_marker", None) or "" for part in lead]
        return markers if all(markers) and not isinstance(last, Composite) else []

    def partial_reader(self) -> PartialReader:
        markers = self._markers
        if markers and self._reads_parts() and self._valued[self._thinks :] == [len(markers)]:
            return _AnswerReader(markers, self.parts[-1].partial_reader())
        return super().partial_reader()

    def derive(self, chart: Chart, text: str, partial: bool) -> Derivation | None:
        if not self._markers:
            return chart.derive(self, text, partial=partial)
        node, start = Derivation(self, 0, text, not partial), 0
        for part in self.parts[:-1]:
            assert isinstance(part, Piece)
            end = next(iter(part.ends(text, start)), None)
            if end is None or (end == UNFINISHED and not partial):
                return None
            if end == UNFINISHED:
                node.children.append(Derivation(part, start, text[start:], False))
                return node
            node.children.append(Derivation(part, start, text[start:end]))
            start = end
        node.children.append(Derivation(self.parts[-1], start, text[start:], not partial))
        return node

    def value_of(self, node: Derivation, chart: Chart) -> Any:
        answer = self._valued[self._thinks :]
        begun = [node.children[index] for index in answer if index < len(node.children)]
        if not begun:
            return None
        if len(answer) == 1:
            return _value(begun[0], chart)
        if self._has_value:
            return tuple(_value(child, chart) for child in begun)
        return "".join(child.text for child in node.children[answer[0] :])

    def reasoning_of(self, node: Derivation) -> str | None:
        if not self._thinks:
            return super().reasoning_of(node)
        return _value(node.children[self._valued[0]], Chart()) if self._valued[0] < len(node.children) else ""

    def describe(self, version: int | None = None) -> str | None:
        lines = []
        for index, part in enumerate(self.parts):
            if self._thinks and index == self._valued[0]:
                lines.append(" ".join(filter(None, ["Think first.", part.describe(version)])))
            elif isinstance(part, Fixed):
                lines += [f"Write {part.spelling.strip()}"] if part.spelling.strip() else []
            elif hint := part.describe(version):
                lines.append(hint)
        return _joined(lines, "\nThen: ") if self._valued else None

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce, (operator.add, self.parts)


class _AnswerReader:
    """Passes over the text up to each of some markers in turn, and hands the rest to the answer's reader."""

    def __init__(self, markers: list[str], answer: PartialReader) -> None:
        self._markers, self._answer, self._unread = markers[::-1], answer, ""

    def feed(self, delta: str) -> Any:
        while self._markers:
            before, marker, delta = (self._unread + delta).partition(self._markers[-1])
            if not marker:
                self._unread = before[-len(self._markers[-1]) :]
                return None
            self._unread = ""
            self._markers.pop()
        return self._answer.feed(delta)


class Alternation(Combination):
    def __init__(self, operands: tuple[Grammar, ...], root: ir.Expr | None = None) -> None:
        super().__init__(root or ir.choice(*[operand.root for operand in operands]), operands)

    def steps(self, stage: int, num_chars: int, at_end: bool) -> Iterable[Step]:
        return (((part,), None) for part in self.parts)

    def value_of(self, node: Derivation, chart: Chart) -> Any:
        return _value(node.children[0], chart)

    def describe(self, version: int | None = None) -> str | None:
        hints = [
            f"Write {part.spelling}" if isinstance(part, Fixed) else part.describe(version)
            for part in self.parts
        ]
        return _joined([hint for hint in hints if hint], "\nOr: ")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce, (operator.or_, self.parts)


class Repetition(Combination):
    """Its parts are the body and the separator."""

    def __init__(self, body: Grammar, low: int, high: int | None, separator: Grammar) -> None:
        root: ir.Expr = ir.Repeat(body.root, low, high)
        if separator.root is not ir.EMPTY and high != 0:
            more = ir.sequence(separator.root, body.root)
            root = ir.sequence(body.root, ir.Repeat(more, max(low - 1, 0), high and high - 1))
            root = root if low else ir.optional(root)
        super().__init__(root, (body, separator))
        self._has_value = _has_value(body)
        self.low, self.high = low, high

    def steps(self, stage: int, num_chars: int, at_end: bool) -> Iterator[Step]:
        # Counts beyond the text's length differ only in empty repeats, so they are not told apart.
        low = min(self.low, num_chars + 2)
        unbounded = self.high is None or self.high > num_chars + 2
        done: list[Step] = [((), None)] if stage >= low else []
        more: list[Step] = []
        if unbounded or stage != self.high:
            next_stage = min(stage + 1, max(low, 1)) if unbounded else stage + 1
            more.append((self.parts[::-1] if stage else self.parts[:1], next_stage))
        return chain(done, more) if at_end else chain(more, done)

    def _with_parts(self, parts: list[Grammar]) -> Grammar:
        return parts[0].repeat(self.low, self.high, separator=parts[1])

    def value_of(self, node: Derivation, chart: Chart) -> Any:
        return [_value(child, chart) for child in node.children[::2]]

    def describe(self, version: int | None = None) -> str | None:
        body, separator = self.parts
        if (hint := body.describe(version)) is None:
            return None
        count = f"{self.low} or more" if self.high is None else f"{self.low} to {self.high}"
        between = separator.spelling if isinstance(separator, Fixed) else ""
        return f"{hint}\nWrite {count} of these" + (f", with {between!r} between them." if between else ".")

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("repeat", self.low, self.high, separator=self.parts[1]), self.parts[:1]


def _joined(hints: list[str], link: str) -> str | None:
    """Dozens of steps would fill the prompt and guide no model."""
    return link.join(hints) if 0 < len(hints) <= 16 else None
