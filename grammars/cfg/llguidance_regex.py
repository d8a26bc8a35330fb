"""A regex of Rust's `regex` crate, which llguidance uses, respelled for Python's syntax.

What only Python has, such as lookarounds, passes through, and so does what is malformed: it is refused later.
"""

from __future__ import annotations

import re

from ..errors import GrammarError
from ..ir import rx
from ..regex import inverted, merged, parse_python
from .source import Budget

_ESCAPE = r"\\(?:[xuUpPN]\{[^}]{1,100}\}|x\w\w|u\w{4}|U\w{8}|[pP]\w|.)"
_TOKEN = re.compile(
    rf"""(?P<escape>{_ESCAPE}) | \(\?(?P<flags>[imsuxRU]*(?:-[imsuxRU]+)?)[:)]
    | (?P<open>\((?:\?(?:<?[=!]|P?<[^>]{{1,200}}>|))?)
    | (?P<count>(?:[*+?]|\{{\s*[0-9]*\s*(?:,\s*[0-9]*\s*)?\}})\??) | .""",
    re.VERBOSE | re.DOTALL,
)
_IN_CLASS = re.compile(rf"{_ESCAPE}|\[:\^?[a-z]+:\]|\[\^?|&&|--|~~|.", re.DOTALL)
_BLANK = re.compile(r"(?:\s+|#[^\n]*)*")
_OPERATORS = ("&&", "--", "~~")
_UNICODE = {
    "d": r"\d",
    "s": r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000",
    "w": r"\p{Alphabetic}\p{M}\d\p{Pc}\u200c\u200d",
}
_ASCII = {
    **{"d": "0-9", "s": r"\t-\r ", "w": "0-9A-Za-z_", "alnum": "0-9A-Za-z", "alpha": "A-Za-z"},
    **{"ascii": r"\x00-\x7f", "blank": r"\t ", "cntrl": r"\x00-\x1f\x7f", "digit": "0-9", "graph": "!-~"},
    **{"lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~", "space": r"\t-\r ", "upper": "A-Z"},
    **{"word": "0-9A-Za-z_", "xdigit": "0-9A-Fa-f"},
}


def respelled(pattern: str, flags: str, budget: Budget) -> str:
    """A pattern without an outermost `|` or flags of its own, so that it can be joined to others."""
    return _Respelling(pattern, frozenset(flags + "u"), budget).whole()


class _Respelling:
    def __init__(self, pattern: str, flags: frozenset[str], budget: Budget) -> None:
        self._pattern, self._flags, self._budget = pattern, flags, budget
        self._offset = 0

    def _next(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        if "x" in self._flags and (blank := _BLANK.match(self._pattern, self._offset)):
            self._offset = blank.end()
        found = syntax.match(self._pattern, self._offset)
        self._offset = found.end() if found else self._offset
        return found

    def whole(self) -> str:
        out: list[str] = []
        groups: list[tuple[int, frozenset[str]]] = []  # where each open one starts, and the flags outside it
        atom, was_count, has_bar = 0, False, False
        while found := self._next(_TOKEN):
            text, kind = found[0], found.lastgroup
            is_count = kind == "count" and (text[0] != "{" or any(map(str.isdigit, text)))
            if is_count:
                if was_count:  # Python would take `a*+` for a possessive run
                    self._budget.spend((len(out) - atom) // 8)
                    out[atom:] = ["(?:", *out[atom:], ")"]
                out.append(text[0] + "".join(text[1:].split()).removesuffix("?"))  # lazy or not, one language
            elif kind in ("flags", "open"):
                if not text.endswith(")"):
                    groups.append((len(out), self._flags))
                    out.append("(?:" if kind == "flags" or text.endswith(">") else text)
                on, _, off = (found["flags"] or "").partition("-")
                self._flags = self._flags.union(on).difference(off)
            elif text == ")":
                if not groups:
                    raise GrammarError("a ) in this regex closes nothing", fix="write \\) for a parenthesis")
                atom, self._flags = groups.pop()
                out.append(text)
            elif text == "|":
                has_bar |= not groups
                out.append(text)
            elif not (text in ("^", r"\A") and not groups and out[-1:] in ([], ["|"])):
                atom = len(out)
                out.append(self._atom(text, is_outermost=not groups))
            was_count = is_count
        return f"(?:{''.join(out)})" if has_bar else "".join(out)

    def _atom(self, text: str, is_outermost: bool) -> str:
        flags = self._flags
        if text in ("$", r"\z") and is_outermost and self._pattern[self._offset : self._offset + 1] in "|":
            return ""  # the end of this regex, and not of the terminal that it is a piece of
        if text in ("^", "$"):
            return f"(?m:{text})" if "m" in flags else text.replace("$", r"\Z")
        if text == ".":
            return "(?s:.)" if "s" in flags else r"[^\r\n]" if "R" in flags else text
        if text in (r"\<", r"\>"):
            raise GrammarError(f"in llguidance {text} is the edge of a word", fix=f"write {text[1]} alone")
        if text == "[":
            negated = self._pattern.startswith("^", self._offset)
            self._offset += negated
            text = self._class(negated, 0)
        elif shorthand := self._shorthand(text):
            return f"[{'^' * text[1].isupper()}{shorthand}]"
        else:
            text = _item(text)
        return f"(?i{'a' * ('u' not in flags)}:{text})" if "i" in flags else text

    def _shorthand(self, text: str) -> str | None:
        table = _UNICODE if "u" in self._flags else _ASCII
        return table.get(text[1].lower()) if len(text) == 2 and text[0] == "\\" else None

    def _class(self, negated: bool, depth: int) -> str:
        """The class that was just opened. Python has no operations on classes, so they are done here."""
        if depth > min(self._budget.limits.max_depth, 128):
            raise GrammarError("classes are nested too deep in this regex", fix="simplify it")
        operands: list[list[str]] = [[]]
        operators: list[str] = []
        can_start_range = False
        while (found := self._next(_IN_CLASS)) and (found[0] != "]" or not (operands[0] or operators)):
            text, items, is_char = found[0], operands[-1], False
            name = text.strip("[:^]") if text.startswith("[:") else ""
            if text in _OPERATORS and (operators or set(items) - {r"\-"} or text != "--"):
                operators.append(text)
                operands.append([])
            elif text == "--":
                items += [r"\-", r"\-"]
            elif members := self._shorthand(text) or (len(name) > 1 and _ASCII.get(name)):
                is_negated = text[1].isupper() or text[2:3] == "^"
                items.append(_spelled(self._ranges(f"[^{members}]")) if is_negated else members)
            elif text.startswith("["):
                self._offset = found.start() + 1 + text.startswith("[^")
                items.append(_spelled(self._ranges(self._class(text == "[^", depth + 1))))
            elif text == "-" and can_start_range and self._pattern[self._offset : self._offset + 1] != "]":
                last = self._next(_IN_CLASS)
                items[-1] += "-" + (_item(last[0]) if last else "")
            else:
                items.append(_item(text))
                is_char = text[:2] not in (r"\p", r"\P")
            can_start_range = is_char
        if found is None:
            raise GrammarError("a [ in this regex is never closed", fix="add ], or write \\[ for a bracket")
        members = "".join(operands[0])
        if operators:
            ranges, *others = [self._ranges(f"[{''.join(each)}]") if each else () for each in operands]
            for operator, other in zip(operators, others, strict=True):
                self._budget.spend((len(ranges) + len(other)) // 16)
                ranges = _combined(ranges, operator, other)
            members = _spelled(ranges)
        return f"[{'^' * negated}{members}]" if members else r"[\s\S]" if negated else r"[^\s\S]"

    def _ranges(self, python_class: str) -> rx.Ranges:
        flags = re.UNICODE | (re.IGNORECASE if "i" in self._flags else 0)
        chars = parse_python(python_class, flags, self._budget.limits)
        assert isinstance(chars, rx.Chars)
        self._budget.spend(1 + len(chars.ranges) // 4)
        return chars.ranges


def _item(text: str) -> str:
    """One character or property, in a class or outside one."""
    if not text.startswith("\\"):
        return re.escape(text)
    if code := re.fullmatch(r"\\[xuU]\{([0-9A-Fa-f]{1,8})\}", text):
        return f"\\U{code[1]:0>8}"
    if text[1:2] in ("p", "P") and len(text) > 2:
        name = re.sub("[- ]", "", text[2:].strip("{}")).replace(":", "=")
        return f"\\{text[1].swapcase() if '!=' in name else text[1]}{{{name.replace('!=', '=')}}}"
    return text


def _combined(left: rx.Ranges, operator: str, right: rx.Ranges) -> rx.Ranges:
    if operator == "~~":
        return merged(_combined(left, "--", right) + _combined(right, "--", left))
    return inverted(merged(inverted(left) + (right if operator == "--" else inverted(right))))


def _spelled(ranges: rx.Ranges) -> str:
    return "".join([f"{re.escape(chr(first))}-{re.escape(chr(last))}" for first, last in ranges])
