"""The words of a grammar in llguidance's dialect of Lark, and how to tell that a text is in that dialect."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import GrammarError
from ..json_input import exact_number, json_fault
from ..limits import Limits
from .source import Budget, Source, shorten

_WORD = re.compile(
    r"""(?P<skip>[ \t]+ | (?://|\#)[^\n]* | \\[ ]*\r?\n) | (?P<newline>\r?\n\s*)
    | (?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*"i?) | (?P<regex>/[^/\\]*(?:\\[\s\S][^/\\]*)*/[imslux]*)
    | (?P<rule>_?[a-z](?:[_a-z0-9]|-(?!>))*) | (?P<terminal>_?[A-Z](?:[_A-Z0-9]|-(?!>))*)
    | (?P<number>0x[0-9a-fA-F]+ | [+-]?[0-9]+(?:\.(?!\.)[0-9]*)?(?:[eE][+-]?[0-9]+)?)
    | (?P<token><[^<>\s]+>) | (?P<reference>@[-\w]+) | %[a-z_]+ | -> | \.\. | ::=? | [\s\S]""",
    re.VERBOSE,
)
_WITH_JSON = ("%json", "%regex", "%llguidance", "%int_ranges")
_ONLY_HERE = frozenset([*_WITH_JSON, "%lark", "%if", "token", "reference", "&", "::"])
_BLANKS = re.compile(r"\s*")
_GRAMMAR_LIST = re.compile(r'\s*\{\s*"')
_DECODER = json.JSONDecoder(parse_float=exact_number)


class Word(str):
    """As a token of Lark's own lexer. Punctuation is its own `type`; `value` is the JSON after a keyword."""

    type: str
    start_pos: int
    value: Any = None


def word(text: str, kind: str, offset: int) -> Word:
    made = Word(text)
    made.type, made.start_pos = kind, offset
    return made


def is_grammar_list(text: str) -> bool:
    return bool(_GRAMMAR_LIST.match(text))


def has_extensions(text: str, limits: Limits) -> bool:
    """Whether `text` has syntax of llguidance's. None of it can stand in a grammar that Lark reads."""
    previous, before = "newline", ""
    for count, found in enumerate(_WORD.finditer(text)):
        kind = found.lastgroup or found[0]
        if kind in ("::=", '"', "/") or count > 2 * limits.max_work:
            return False  # an error in either dialect
        if kind == "skip" or (kind in "?!" and previous == "newline"):
            continue
        if (
            kind in _ONLY_HERE
            or (kind in ("rule", "terminal") and "-" in found[0])
            or (previous == "{" and kind in ("number", ","))
            or (previous == "~" and kind in ("string", "regex", "terminal", "(", "["))
            or (before, previous, kind) == ("newline", "rule", "[")
        ):
            return True
        previous, before = kind, previous
    return is_grammar_list(text)


def _scan(source: Source, budget: Budget) -> Iterator[Word]:
    text, offset = source.text, 0
    while found := _WORD.match(text, offset):
        made, offset = word(found[0], found.lastgroup or found[0], offset), found.end()
        if made.type in ('"', "/"):
            kind = "string" if made == '"' else "regex"
            raise source.error(made.start_pos, f"this {kind} is never closed", f"end it with {made}")
        try:
            budget.spend(0 if made.type == "skip" else 2 + len(made) // 32)
            if made.type in _WITH_JSON:
                made.value, offset = _json_at(source, made, offset, budget)
        except GrammarError as error:
            raise error if error.line else source.locate(made.start_pos, error) from None
        if made.type != "skip":
            yield made


def _json_at(source: Source, keyword: str, offset: int, budget: Budget) -> tuple[Any, int]:
    blanks = _BLANKS.match(source.text, offset)
    assert blanks
    try:
        return _DECODER.raw_decode(source.text, blanks.end())
    except json.JSONDecodeError as error:
        raise source.error(error.pos, f"what follows {keyword} is not JSON: {json_fault(error)}") from None
    except RecursionError:
        raise budget.limits.exceeded("max_depth", f"the nesting after {keyword}") from None
    except (ValueError, ArithmeticError) as error:
        raise GrammarError(f"what follows {keyword} cannot be read: {error}") from None


class Words:
    """A cursor. Line breaks in a row are one word, and none stands before a `|`."""

    def __init__(self, source: Source, budget: Budget) -> None:
        self.source = source
        self._words: list[Word] = []
        depth = 0
        for each in _scan(source, budget):
            depth += (each.type in ("(", "[", "{")) - (each.type in (")", "]", "}"))
            if depth > budget.limits.max_depth:
                raise source.locate(each.start_pos, budget.limits.exceeded("max_depth", "the nesting here"))
            after_break = bool(self._words) and self._words[-1].type == "newline"
            if after_break and each.type == "|":
                self._words[-1] = each
            elif not (after_break and each.type == "newline"):
                self._words.append(each)
        self._words += [word("", "end", len(source.text))] * 2
        self._next = 0

    def peek(self, ahead: int = 0) -> Word:
        return self._words[self._next + ahead]

    def take(self, *kinds: str) -> Word | None:
        found = self.peek()
        if found.type not in kinds:
            return None
        self._next += 1
        return found

    def expect(self, what: str, *kinds: str, fix: str | None = None) -> Word:
        """The next word, which is of one of `kinds`, or else is the punctuation `what`."""
        if (found := self.take(*kinds or (what,))) is None:
            wrong = self.peek()
            name = "end of line" if wrong.type in ("newline", "end") else repr(shorten(wrong))
            raise self.error(wrong, f"expected {what if kinds else repr(what)}, not {name}", fix)
        return found

    def error(self, at: Word, cause: str, fix: str | None = None) -> GrammarError:
        return self.source.error(at.start_pos, cause, fix)
