"""Reads GBNF: the union of llama.cpp's dialect and XGrammar's EBNF.

A rule runs until the next `name ::=`, so line breaks mean nothing inside one. Where the dialects read the
same text differently (`\\x` and more than two digits), llama.cpp's reading holds.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..errors import GrammarError
from ..ir import rx
from ..regex import inverted, merged
from . import gbnf_macros
from .nodes import Builder, Node, Rule
from .source import SURROGATE, Source, shorten

# Each pattern can match a text in one way only, so none backtracks for long.
_NAME = r"[A-Za-z0-9_-]+"
_DOTTED = r"[A-Za-z0-9_.-]+"
_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_GAP = r"\s*(?:#[^\r\n]*(?:[\r\n]|\Z)\s*)*"
_ATTRIBUTES = rf'\[(?:[^"\[\]\n]|{_QUOTED}){{1,200}}\]'
_SPACE = re.compile(_GAP)
_HEAD = re.compile(rf"({_DOTTED})({_ATTRIBUTES})?{_GAP}::=")
_LINE_HEAD = re.compile(rf"^[ \t]*({_DOTTED})(?:{_ATTRIBUTES})?\s*::=", re.MULTILINE)
_LINE_END = re.compile(r"[\r\n]")
_WORD = re.compile(_NAME)
_LONG_WORD = re.compile(r"[A-Za-z0-9_.-]{1,256}")
_STRING = re.compile(_QUOTED)
_CLASS = re.compile(r"\[(\^?)([^\]\\]*(?:\\.[^\]\\]*)*)\]")
_CHAR = re.compile(r"\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|[^\\]")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_COUNTS = re.compile(r"\{\s*([0-9]+)\s*(?:(,)\s*(?:(-1|[0-9]+)\s*)?)?\}")
_TOKEN = re.compile(r"(!?)(<\[([0-9]{1,10})\]>|<[^>\n]*>)")
_SYMBOL = re.compile(
    rf'(?:"(?:[^"\\]|\\.)*"?|\[(?:[^\]\\]|\\.)*\]?|<[^>\n]*>?|\{{[^}}]*\}}?|{_NAME}|::=|[|)*+?.]|#.*){_GAP}'
)
_KEYWORD = re.compile(r"([a-z_]+)\s*=")
_ATTRIBUTE = re.compile(rf"([A-Za-z_]+)\s*(?:=\s*(?:{_QUOTED}|[^,\]]*))?")

_CONTROLS = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def starts_like_gbnf(text: str) -> bool:
    space = _SPACE.match(text)
    return space is not None and _HEAD.match(text, space.end()) is not None


@dataclass(slots=True)
class _Group:
    offset: int
    is_hint: bool = False  # XGrammar's `(= ...)` tells its compiler what follows, and constrains nothing
    arms: list[Node] = field(default_factory=list)
    parts: list[Node] = field(default_factory=list)


class Parser:
    def __init__(self, source: Source, builder: Builder) -> None:
        self._source = source
        self._text = source.text
        self._builder = builder
        self._limits = builder.budget.limits
        self._rules: dict[str, Rule] = {}
        self._at = 0
        self._multiline: dict[str, int] = {}
        self._names = set(_LINE_HEAD.findall(self._text))
        self._has_dotted_names = any("." in name for name in self._names)

    def parse(self, root: str) -> Rule:
        # Counting is ten times quicker than reading, so a text that is far too long is refused at once.
        most = self._limits.max_work
        if len(self._text) > most and (
            excess := next(islice(_SYMBOL.finditer(self._text), most, None), None)
        ):
            self._at = excess.start()
            self._spend(most + 1)
        while self._peek():
            self._rule()
        for rule in self._rules.values():
            if rule.body is None:
                name = shorten(rule.name)
                raise self._error(
                    f"rule '{name}' is not defined", f"add a line '{name} ::= ...'", rule.offset
                )
        if root not in self._rules:
            raise self._error(f"rule '{root}' is not defined", "define it, or name another with root=", 0)
        return self._rules[root]

    def _error(self, cause: str, fix: str | None = None, offset: int | None = None) -> GrammarError:
        return self._source.error(self._at if offset is None else offset, cause, fix)

    def _peek(self) -> str:
        """The next character that is neither space nor comment; empty at the end."""
        self._take(_SPACE)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _expect(self, pattern: re.Pattern[str], cause: str, fix: str) -> re.Match[str]:
        if found := self._take(pattern):
            return found
        raise self._error(cause, fix)

    def _spend(self, steps: int = 1) -> None:
        try:
            self._builder.budget.spend(steps)
        except GrammarError as error:
            raise self._source.locate(self._at, error) from None

    def _check_depth(self, depth: int) -> None:
        if depth > self._limits.max_depth:
            raise self._source.locate(self._at, self._limits.exceeded("max_depth", "the nesting here"))

    def _named(self, name: str, offset: int) -> Rule:
        if name not in self._rules:
            self._rules[name] = Rule(name, self._source, offset)
        return self._rules[name]

    def _rule(self) -> None:
        head = self._expect(_HEAD, "expected a rule", "write it as: name ::= ...")
        rule = self._named(head[1], head.start())
        if rule.body is not None:
            cause = f"rule '{shorten(rule.name)}' is defined twice"
            raise self._error(cause, "join the two with |", head.start())
        for attribute in _ATTRIBUTE.finditer(self._text, *head.span(2)) if head[2] else ():
            if attribute[1] != "capture":
                cause = f"the rule attribute '{attribute[1]}' cannot be enforced"
                raise self._error(cause, "remove it, or use ma.text(until=, max_tokens=)", attribute.start())
        self._spend(2)
        rule.offset = head.start()
        rule.body = self._body()

    def _body(self) -> Node:
        builder = self._builder
        groups = [_Group(self._at)]
        last_end = self._at
        while (char := self._peek()) and not self._at_head(last_end):
            group = groups[-1]
            if char == "|":
                self._spend()
                group.arms.append(builder.sequence(group.parts))
                group.parts = []
                self._at += 1
            elif char == "(":
                self._check_depth(len(groups))
                groups.append(_Group(self._at, self._text.startswith("(=", self._at)))
                self._at += 1 + groups[-1].is_hint
            elif char == ")":
                if len(groups) == 1:
                    raise self._error("this ')' closes nothing", 'remove it, or quote it as ")"')
                self._spend()
                groups.pop()
                groups[-1].parts.append(builder.empty if group.is_hint else self._close(group))
                self._at += 1
            elif char in "*+?{":
                if not group.parts:
                    raise self._error(
                        f"'{char}' has nothing to repeat", f'quote it as "{char}" if it is text'
                    )
                self._spend()
                group.parts[-1] = builder.repeat(group.parts[-1], *self._counts(char))
            else:
                self._spend()
                group.parts.append(self._element(char))
            last_end = self._at
        if len(groups) > 1:
            raise self._error("this '(' is never closed", "add the ')'", groups[-1].offset)
        return self._close(groups[0])

    def _at_head(self, last_end: int) -> bool:
        return bool(_LINE_END.search(self._text, last_end, self._at) and _HEAD.match(self._text, self._at))

    def _close(self, group: _Group) -> Node:
        if len(group.arms) >= self._limits.max_choices:
            error = self._limits.exceeded("max_choices", "the number of alternatives")
            raise self._source.locate(group.offset, error)
        return self._builder.choice([*group.arms, self._builder.sequence(group.parts)])

    def _counts(self, char: str) -> tuple[int, int | None]:
        if char in _REPEATS:
            self._at += 1
            return _REPEATS[char]
        found = self._expect(_COUNTS, "malformed count", "write {3}, {3,} or {3,5}")
        low = self._source.count(found.start(1), found[1], self._limits)
        if found[3] in (None, "-1"):
            return low, None if found[2] else low
        high = self._source.count(found.start(3), found[3], self._limits)
        if high < low:
            raise self._error(f"the count runs from {low} down to {high}", "swap the two", found.start())
        return low, high

    def _element(self, char: str) -> Node:
        start = self._at
        if char == '"':
            return self._builder.text(self._string())
        if char == "[":
            return self._class()
        if char in "<!":
            found = self._expect(_TOKEN, "malformed token", "write <name>, <[id]>, or either after !")
            token = int(found[3]) if found[3] else found[2]
            return gbnf_macros.tokens(self._builder, self._source, start, [token], negated=bool(found[1]))
        if name := self._name():
            if name in gbnf_macros.MACROS and name not in self._names and self._peek() == "(":
                return self._macro(name, start)
            return self._builder.ref(self._named(name, start))
        if char == ".":
            self._at += 1
            return self._builder.chars(rx.ANY_CHAR.ranges)
        if self._text.startswith("::=", start):
            raise self._error("unexpected '::='", "start each rule on a line of its own, with its name")
        raise self._error(f"unexpected {char!r}", "put literal text in double quotes")

    def _name(self) -> str | None:
        """A dot is part of a name (XGrammar) only if a rule has that name; otherwise it is any character."""
        dotted = self._has_dotted_names and _LONG_WORD.match(self._text, self._at)
        found = self._take(_LONG_WORD if dotted and "." in dotted[0] and dotted[0] in self._names else _WORD)
        return found[0] if found else None

    def _literal(self, pattern: re.Pattern[str], kind: str, closer: str) -> re.Match[str]:
        """It may span lines, as in llama.cpp. The first that does is blamed if one is left open."""
        found = self._take(pattern)
        if found is None:
            offset = self._multiline.get(kind, self._at)
            raise self._error(f"this {kind} is never closed", f"end it with {closer}", offset)
        if "\n" in found[0]:
            self._multiline.setdefault(kind, found.start())
        return found

    def _string(self) -> str:
        found = self._literal(_STRING, "string", '"')
        if "\\" not in found[0]:
            return found[0][1:-1]
        self._spend(found[0].count("\\") // 4)
        text = _ESCAPE.sub(lambda e: self._unescape(e[0], found.start() + 1 + e.start()), found[0][1:-1])
        if SURROGATE.search(text):
            raise self._error("a surrogate is not a character", "write it as \\U0001F600", found.start())
        return text

    def _class(self) -> Node:
        found = self._literal(_CLASS, "character class", "]")
        self._spend(len(found[2]) // 4)
        items = list(_CHAR.finditer(self._text, *found.span(2)))
        codes = [ord(self._unescape(item[0], item.start())) for item in items]
        ranges = []
        index = 0
        while index < len(items):
            last = index + 2 if index + 2 < len(items) and items[index + 1][0] == "-" else index
            if codes[last] < codes[index]:
                raise self._error("this range runs backwards", "swap its ends", items[index].start())
            ranges.append((codes[index], codes[last]))
            index = last + 1
        return self._builder.chars(inverted(merged(ranges)) if found[1] else merged(ranges))

    def _unescape(self, spelled: str, offset: int) -> str:
        if len(spelled) > 2:
            if int(spelled[2:], 16) > rx.MAX_CHAR:
                raise self._error(f"{spelled} is past the last character", "use \\U0010FFFF at most", offset)
            return chr(int(spelled[2:], 16))
        if len(spelled) == 1 or not spelled[1].isalnum():
            return spelled[-1]
        if spelled[1] not in _CONTROLS:
            fix = "write \\xHH, \\uHHHH or \\UHHHHHHHH, spell a class out as [0-9], or double the backslash"
            raise self._error(f"unknown escape {spelled}", fix, offset)
        return _CONTROLS[spelled[1]]

    def _macro(self, name: str, offset: int) -> Node:
        keywords: dict[str, Any] = {}
        arguments = self._arguments(keywords, 1)
        try:
            return gbnf_macros.expand(self._builder, self._source, offset, name, arguments, keywords)
        except GrammarError as error:
            raise self._source.locate(offset, error) from None

    def _arguments(self, keywords: dict[str, Any] | None, depth: int) -> tuple[Any, ...]:
        """A list in parentheses of strings, numbers, booleans, rules and such lists."""
        if depth > 2:
            raise self._error("arguments nest two deep at most", "remove these parentheses")
        values = []
        self._at += 1
        while self._peek() != ")":
            self._spend()
            if keywords is not None and (keyword := self._take(_KEYWORD)):
                keywords[keyword[1]] = self._argument(depth)
            else:
                values.append(self._argument(depth))
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != ")":
                raise self._error("expected ',' or ')'")
        self._at += 1
        return tuple(values)

    def _argument(self, depth: int) -> Any:
        char, start = self._peek(), self._at
        if char == '"':
            return self._string()
        if char == "(":
            return self._arguments(None, depth + 1)
        word = self._name()
        if word is None:
            raise self._error("expected a string, a number, true, false or a rule")
        if word in ("true", "false"):
            return word == "true"
        return (
            int(word) if word.isdigit() and len(word) <= 10 else self._builder.ref(self._named(word, start))
        )
