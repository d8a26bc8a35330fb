"""JSON's punctuation in each style of whitespace, and the spellings of scalars."""

from __future__ import annotations

from functools import cached_property
from json.encoder import encode_basestring, encode_basestring_ascii

from .. import ir
from ..cache import Cache
from ..ir import rx
from ..ir.program import Preamble
from . import numbers
from .shapes import EVERYTHING, FALSE, NULL, TRUE, Strings, Values

MAX_WHITESPACE = 64
"""Characters in one run under `whitespace="flexible"`: four-space indentation, 15 levels deep."""

CONSTANTS = {NULL: b"null", FALSE: b"false", TRUE: b"true"}
ANY_STRING = {spelling: ir.Terminal(rx.ANYTHING, spelling) for spelling in ir.Spelling}

_numerals: Cache[numbers.NumberShape, ir.Expr] = Cache()


class Layout:
    def __init__(self, gap: ir.Expr, colon: ir.Expr, comma: ir.Expr) -> None:
        self.gap, self.colon, self.comma = gap, colon, comma
        self.open_object, self.close_object = ir.sequence(ir.literal("{"), gap), ir.literal("}")
        self.open_array, self.close_array = ir.sequence(ir.literal("["), gap), ir.literal("]")
        self.any_value = ir.Rule("value")
        members = ((ANY_STRING[ir.Spelling.JSON], self.any_value),)
        any_object = ir.sequence(
            self.open_object, ir.Frame((), members, colon, gap, comma, self.close_object)
        )
        self.any_value.body = ir.choice(
            spell_scalars(EVERYTHING), any_object, self.array(self.any_value, 0, None)
        )

    @cached_property
    def preamble(self) -> Preamble:
        """Any value, as an open object has it, is two thirds of the nodes of a typical schema."""
        return Preamble(self.any_value)

    def array(self, item: ir.Expr, low: int, high: int | None) -> ir.Expr:
        return ir.sequence(self.open_array, self.items(item, low, high, first=True), self.close_array)

    def items(self, item: ir.Expr, low: int, high: int | None, *, first: bool) -> ir.Expr:
        """A run of items, each but the array's first after a comma."""
        if high == 0 or item is ir.NOTHING or (high is not None and low > high):
            return ir.NOTHING if low else ir.EMPTY
        later = ir.sequence(self.comma, item, self.gap)
        if not first:
            return ir.Repeat(later, low, high)
        run = ir.sequence(
            item, self.gap, ir.Repeat(later, max(low - 1, 0), None if high is None else high - 1)
        )
        return run if low else ir.optional(run)


def quoted(text: str) -> bytes:
    try:
        return encode_basestring(text).encode()
    except UnicodeEncodeError:  # a lone surrogate can only be written escaped
        return encode_basestring_ascii(text).encode()


def string_terminal(shape: Strings, spelling: ir.Spelling) -> ir.Terminal:
    if shape == EVERYTHING.strings[0]:
        return ANY_STRING[spelling]
    if spelling is ir.Spelling.JSON and any(language.has_plain_ascii for language in shape.languages):
        spelling = ir.Spelling.JSON_PLAIN_ASCII
    encoded = [shape.languages[0].code] if len(shape.languages) == 1 and not shape.without else []
    return ir.Terminal(shape.regex(with_lengths=False), spelling, shape.low, shape.high, encoded=encoded)


def spell_scalars(values: Values) -> ir.Expr:
    """The texts of the values that are neither arrays nor objects."""
    if values.lowered_scalars is not None:
        return values.lowered_scalars
    if not (values.constants or values.numbers or values.strings):
        values.lowered_scalars = ir.NOTHING
        return ir.NOTHING
    words = [text for bit, text in CONSTANTS.items() if values.constants & bit]
    arms: list[ir.Expr] = []
    for shape, only in values.numbers:
        if only is not None:
            words += [text for value in only for text in numbers.spell_value(shape, value)]
        else:
            arms.append(_numerals.get(shape) or _numerals.put(shape, ir.Terminal(numbers.spell(shape)), 8192))
    # No other schema will share an intersection's masks, so several are cheaper as one terminal.
    products: dict[tuple[int, int | None], list[rx.Regex]] = {}
    for strings in values.strings:
        if strings.only is not None:
            words += map(quoted, strings.only)
        elif len(strings.languages) > 1 and not strings.languages[-1].has_plain_ascii:
            products.setdefault((strings.low, strings.high), []).append(strings.regex(with_lengths=False))
        else:
            arms.append(string_terminal(strings, ir.Spelling.JSON))
    for (low, high), regexes in products.items():
        arms.append(ir.Terminal(rx.union(*regexes), ir.Spelling.JSON, low, high))
    if words:
        arms.append(ir.Words(tuple(words)))
    values.lowered_scalars = ir.choice(*arms)
    return values.lowered_scalars


_SPACE = ir.Terminal(rx.Repeat(rx.one_of(" \t\n\r"), 0, None), max_chars=MAX_WHITESPACE)
LAYOUTS = {
    "spaced": Layout(ir.EMPTY, ir.literal(": "), ir.literal(", ")),
    "compact": Layout(ir.EMPTY, ir.literal(":"), ir.literal(",")),
    "flexible": Layout(
        _SPACE, ir.sequence(_SPACE, ir.literal(":"), _SPACE), ir.sequence(ir.literal(","), _SPACE)
    ),
}
