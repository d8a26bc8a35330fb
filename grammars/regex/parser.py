"""Python's and ECMA-262's regex syntax, read into `rx` in one pass with no recursion.

Only the language matters: captures are dropped, and a lazy quantifier matches what a greedy one does.
Whatever depends on captures or on the order of backtracking is refused.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from ..errors import GrammarError
from ..ir import rx
from ..limits import DEFAULT_LIMITS, Limits
from . import anchors, charsets
from .atoms import (
    ASCII,
    DOTALL,
    ECMA,
    ECMA_ESCAPE,
    IGNORECASE,
    MULTILINE,
    PYTHON_ESCAPE,
    UNICODE,
    VERBOSE,
    AtomReader,
    shorthand,
)
from .behind import MAX_ENDINGS, MAX_WIDTH, endings_of, without_behinds

_FLAG_LETTERS = {"i": IGNORECASE, "m": MULTILINE, "s": DOTALL, "x": VERBOSE, "a": ASCII, "u": UNICODE}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_DOTS = {
    0: rx.Chars(charsets.inverted(charsets.NEWLINE)),
    ECMA: rx.Chars(charsets.inverted(charsets.ECMA_NEWLINE)),
}


def _tokens(flags: int) -> re.Pattern[str]:
    """One token: the name of the group that matched is its kind."""
    escape = ECMA_ESCAPE if flags & ECMA else PYTHON_ESCAPE
    opening = "" if flags & ECMA else r"(?:\^?\]|(?!\^?\]))"  # for Python a ] that comes first is a member
    blank, skip = (
        (r" \t\n\r\f\v#", r"|[ \t\n\r\f\v]+|#[^\n\\]*(?:\\.[^\n\\]*)*") if flags & VERBOSE else ("", "")
    )
    return re.compile(
        rf"(?P<text>[^\\\[(){{|*+?.^${blank}]+)"
        rf"|(?P<anchor>[$^]|\\[AZzbB])"
        rf"|(?P<atom>\[{opening}[^\\\]]*(?:\\.[^\\\]]*)*\]|{escape})"
        rf"|(?P<count>(?:[*+?]|\{{(?:[0-9]+|[0-9]*,[0-9]*)\}})[?+]?)"
        rf"|(?P<skip>\(\?#[^)\\]*(?:\\.[^)\\]*)*\){skip})"
        rf"|(?P<open>\((?:\?(?:[:=!]|<[=!]|P?<[^>]{{0,200}}>|[a-zA-Z]{{0,20}}(?:-[a-zA-Z]{{1,20}})?[:)])?)?)"
        rf"|(?P<other>.)",
        re.DOTALL,
    )


_TOKENS = {flags: _tokens(flags).match for flags in (0, VERBOSE, ECMA, ECMA | VERBOSE)}


def parse_python(pattern: str, flags: int = 0, limits: Limits = DEFAULT_LIMITS) -> rx.Regex:
    """The texts that `re.fullmatch` accepts. `\\d`, `\\s` and `\\w` are ASCII without `re.UNICODE`."""
    return _Parser(pattern, _checked(flags), limits).parse(rx.EMPTY)


def parse_terminal(pattern: str, flags: int = 0, limits: Limits = DEFAULT_LIMITS) -> rx.Regex:
    """As `parse_python`, but a pattern with a lazy quantifier ends at its first match."""
    parser = _Parser(pattern, _checked(flags), limits)
    language = parser.parse(rx.EMPTY)
    return rx.Shortest(language) if parser.has_lazy else language


def parse_pattern(pattern: str, limits: Limits = DEFAULT_LIMITS) -> rx.Regex:
    """The strings in which an ECMA-262 search finds a match: JSON Schema's `pattern`."""
    return _Parser(pattern, ECMA, limits).parse(rx.ANYTHING)


def _checked(flags: int) -> int:
    flags = int(flags)
    if flags & ~sum(_FLAG_LETTERS.values()) or (flags & ASCII and flags & UNICODE):
        fix = "combine re.IGNORECASE, re.MULTILINE, re.DOTALL, re.VERBOSE, and re.ASCII or re.UNICODE"
        raise GrammarError(f"unsupported regex flags {flags:#x}", fix=fix)
    return flags


@dataclass(slots=True)
class _Group:
    """An open parenthesis, and the state outside it."""

    opening: str
    offset: int
    flags: int
    arms: list[rx.Regex]
    parts: list[rx.Regex]


def _sequence(parts: list[rx.Regex]) -> rx.Regex:
    return rx.Concat(tuple(parts)) if len(parts) > 1 else parts[0] if parts else rx.EMPTY


class _Parser(AtomReader):
    def __init__(self, source: str, flags: int, limits: Limits) -> None:
        super().__init__(source, limits)
        self.flags = flags
        self.groups: list[_Group] = []
        self.arms: list[rx.Regex] = []  # the innermost group's finished alternatives
        self.parts: list[rx.Regex] = []  # and the one being read
        self.names: set[str] = set()
        self.edges = anchors.Edges()
        self.behinds: list[int] = []  # the offset of everything that looks back
        self.has_lazy = False

    def parse(self, margin: rx.Regex) -> rx.Regex:
        """The pattern's language, with `margin` on both sides of the match."""
        source, most = self.source, self.limits.max_source_bytes
        if 4 * len(source) > most and len(source[: most + 1].encode(errors="replace")) > most:
            raise self.limits.exceeded("max_source_bytes", "the regex")
        tree = self.edges.after(self.edges.before(self._tree(), margin), margin)
        if len(self.behinds) > self.edges.num_starts_dropped:
            return without_behinds(tree, partial(self.spend, offset=self.behinds[-1]))
        return tree

    def _tree(self) -> rx.Regex:
        source, position = self.source, 0
        previous = "nothing"  # the kind of token that a quantifier would repeat
        while token := _TOKENS[self.flags & (ECMA | VERBOSE)](source, position):
            kind, text, offset, position = token.lastgroup, token[0], position, token.end()
            if kind == "atom":
                self.parts.append(self.atom(text, offset, self.flags))
            elif kind == "count":
                self._quantify(text, offset, previous)
            elif kind == "text":
                self._text(text, offset)
            elif kind == "anchor":
                self.parts.append(self._anchor(text, offset))
            elif kind == "open":
                self._open(text, offset)
            elif text == ")":
                self._close(offset)
            elif text == "|":
                self.arms.append(_sequence(self.parts))
                self.parts, kind = [], "nothing"
            elif text == ".":
                self.parts.append(rx.ANY_CHAR if self.flags & DOTALL else _DOTS[self.flags & ECMA])
            elif text == "{":
                self.parts.append(rx.Text(text))
            elif text == "[":
                raise self.error(offset, "this [ is never closed", "add ], or write \\[ for a bracket")
            elif text == "\\":
                raise self.error(offset, "the regex ends in a backslash", "write \\\\ for a backslash")
            if kind and kind != "skip":
                previous = kind
            self.spend(1, offset)
        if self.groups:
            fix = "add ), or write \\( for a parenthesis"
            raise self.error(self.groups[-1].offset, "this ( is never closed", fix)
        return rx.union(*self.arms, _sequence(self.parts))

    def _text(self, text: str, offset: int) -> None:
        if self.flags & IGNORECASE:
            self.spend(len(text), offset)
            self.parts += [self.atom(char, offset, self.flags) for char in text]
        else:
            self.work += len(text) // 8
            self.parts.append(rx.Text(text))

    def _anchor(self, text: str, offset: int) -> rx.Regex:
        ecma, multiline = bool(self.flags & ECMA), self.flags & MULTILINE
        if text == "$" and multiline:
            return anchors.ECMA_LINE_END if ecma else anchors.LINE_END
        if text == "$" and not ecma:
            return anchors.END_OR_LAST_NEWLINE
        if text in ("$", r"\Z", r"\z"):
            return anchors.END
        self.behinds.append(offset)
        if text == "^" and multiline:
            return anchors.ECMA_LINE_START if ecma else anchors.LINE_START
        if text in ("^", r"\A"):
            return anchors.START
        word = shorthand("w", self.flags)
        self.spend(len(word) // 8, offset)
        return anchors.boundary(word, negated=text == r"\B", ecma=ecma)

    def _quantify(self, text: str, offset: int, previous: str) -> None:
        if previous == "count":
            raise self.error(offset, "a quantifier follows another", "put the first one in a group: (?:a+)*")
        if previous in ("nothing", "open", "anchor"):
            raise self.error(
                offset, f"nothing to repeat before {text[0]}", f"write \\{text[0]} for the character"
            )
        low, high = _COUNTS.get(text[0]) or self._counts(text, offset)
        body = self.parts.pop()
        if previous == "text" and type(body) is rx.Text and len(body.text) > 1:
            self.parts.append(rx.Text(body.text[:-1]))
            body = rx.Text(body.text[-1])
        mode = text[-1] if len(text) > 1 else ""
        self.has_lazy |= mode == "?"
        if mode == "+" and low != high:
            self.parts.append(self._possessive(body, low, high, offset))
        elif mode == "+":
            self.parts.append(rx.Repeat(self._one_char(body, offset), low, high))
        else:
            self.parts.append(body if low == high == 1 else rx.Repeat(body, low, high))

    def _counts(self, text: str, offset: int) -> tuple[int, int | None]:
        first, comma, last = text[1 : text.index("}")].partition(",")
        if not first and self.flags & ECMA:
            fix = f"write {{0,{last}}} for a count, or \\{{ for a brace"
            raise self.error(offset, f"{{,{last}}} is a count in some dialects and text in others", fix)
        if len(first) > 18 or len(last) > 18 or max(int(first or 0), int(last or 0)) > self.limits.max_repeat:
            raise self.exceeded("max_repeat", "this count", offset)
        low = int(first or 0)
        high = int(last) if last else None if comma else low
        if high is not None and high < low:
            raise self.error(
                offset, f"the count {{{low},{high}}} runs backwards", "put the lower number first"
            )
        return low, high

    def _one_char(self, body: rx.Regex, offset: int) -> rx.Chars:
        if type(body) is rx.Text and len(body.text) == 1:
            return rx.one_of(body.text)
        if type(body) is rx.Chars:
            return body
        cause = "a possessive quantifier cannot be enforced on more than one character"
        raise self.error(offset, cause, "drop the + that follows the quantifier")

    def _possessive(self, body: rx.Regex, low: int, high: int | None, offset: int) -> rx.Regex:
        """A run that stops only at its greatest count, or where the next character cannot continue it."""
        chars = self._one_char(body, offset)
        self.spend(len(chars.ranges), offset)
        stop = rx.Ahead(rx.optional(rx.concat(rx.Chars(charsets.inverted(chars.ranges)), rx.ANYTHING)))
        run = rx.concat(rx.Repeat(chars, low, high), stop)
        return run if high is None else rx.union(run, rx.Repeat(chars, high, high))

    def _open(self, text: str, offset: int) -> None:
        flags = self.flags
        if text == "(?":
            raise self._unknown_group(offset)
        if text[-1] == ">":
            self._name(text[text.index("<") + 1 : -1], offset)
        elif text[-1] in ":)" and text != "(?:":
            flags = self._inline_flags(text, offset)
        if text[-1] != ")":
            if len(self.groups) >= self.limits.max_depth:
                raise self.exceeded("max_depth", "the nesting of groups", offset)
            self.groups.append(_Group(text, offset, self.flags, self.arms, self.parts))
            self.arms, self.parts = [], []
        elif not flags & ECMA and (self.groups or self.arms or self.parts or "-" in text):
            fix = f"move them to the start, or give them a scope: {text[:-1]}:...)"
            raise self.error(offset, "flags without a scope can only be turned on, at the start", fix)
        self.flags = flags

    def _name(self, name: str, offset: int) -> None:
        if not (name.replace("$", "_") if self.flags & ECMA else name).isidentifier():
            raise self.error(offset, f"{name!r} cannot name a group", "use letters, digits and underscores")
        if name in self.names and not self.flags & ECMA:
            raise self.error(offset, f"two groups are named {name!r}", "rename one of them")
        self.names.add(name)

    def _inline_flags(self, text: str, offset: int) -> int:
        on, _, off = text[2:-1].partition("-")
        letters = set(on)
        known = letters <= _FLAG_LETTERS.keys() and set(off) <= set("imsx") - letters
        if not known or not on + off or letters >= {"a", "u"}:
            fix = "the flags are i, m, s and x, and one of a and u, which cannot be turned off"
            raise self.error(offset, f"unknown or clashing flags in {text}", fix)
        flags = self.flags & ~(ASCII | UNICODE) if letters & {"a", "u"} else self.flags
        flags |= sum(_FLAG_LETTERS[letter] for letter in letters)
        return flags & ~sum(_FLAG_LETTERS[letter] for letter in set(off))

    def _unknown_group(self, offset: int) -> GrammarError:
        rest = self.source[offset + 2 : offset + 4]
        if rest == "P=":
            return self.backreference(offset)
        if rest[:1] == ">":
            return self.error(offset, "an atomic group cannot be enforced", "use a plain group: (?:...)")
        if rest[:1] == "(":
            return self.error(offset, "a conditional group cannot be enforced", "write out both cases with |")
        if rest[:1] == "#":
            return self.error(offset, "this comment is never closed", "add )")
        return self.error(offset, f"unknown kind of group (?{rest}", "write \\( for a parenthesis")

    def _close(self, offset: int) -> None:
        if not self.groups:
            raise self.error(offset, "this ) closes nothing", "write \\) for a parenthesis")
        body = rx.union(*self.arms, _sequence(self.parts))
        group = self.groups.pop()
        if group.opening == "(?=":
            body = rx.Ahead(self.edges.after(body, rx.ANYTHING))
        elif group.opening == "(?!":
            body = rx.Ahead(rx.Complement(self.edges.after(body, rx.ANYTHING)))
        elif group.opening in ("(?<=", "(?<!"):
            body = self._lookbehind(body, group)
        self.flags, self.arms, self.parts = group.flags, group.arms, group.parts
        self.parts.append(body)

    def _lookbehind(self, body: rx.Regex, group: _Group) -> rx.Regex:
        endings = endings_of(body, partial(self.spend, offset=group.offset))
        if endings is None:
            fix = f"keep it to {MAX_ENDINGS} alternatives of up to {MAX_WIDTH} characters, with no assertions"
            raise self.error(group.offset, "this lookbehind cannot be enforced", fix)
        self.behinds.append(group.offset)
        return anchors.Behind("", endings, negated=group.opening == "(?<!")
