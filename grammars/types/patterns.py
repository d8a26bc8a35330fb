"""A field's `pattern`, from Rust's or Python's dialect to ECMA-262.

The dialects and their Unicode versions disagree at the edges, so each class is taken from the safe side:
a subset where it lets text in, and a superset where it keeps text out. Whatever matches the result, then,
matches the original.
"""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
import warnings
from functools import cache
from importlib import import_module
from typing import Any

_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_ANY = r"[\s\S]"
_ASCII_CLASSES = {"DIGIT": "0-9", "SPACE": r"\t-\r ", "WORD": "0-9A-Za-z_"}
_SPACE = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SUPERSETS = {
    "DIGIT": r"\p{Nd}\p{Cn}",
    "SPACE": _SPACE + r"\x1c-\x1f",
    "WORD": r"\p{L}\p{M}\p{N}\p{Pc}\p{Cn}\u200c\u200d\u24b6-\u24e9\u{1f130}-\u{1f189}",
}
_POSIX = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f", "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~",
    "punct": r"!-/:-@\[-`{-~", "space": r"\t-\r ", "upper": "A-Z", "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_RUST_TOKEN = re.compile(r"\\[pPxuU]\{[^}]*\}|\\[pP].|\\b\{|\\.|\[:\^?\w+:\]|\[\^?\]?|\(\?<|&&|--|~~|.", re.S)
_PLACEHOLDERS = 0x10FE00  # private-use characters carry \p{...} through Python's parser


class PatternError(ValueError):
    pass


def to_ecma(pattern: str | re.Pattern[str], *, rust: bool) -> list[str]:
    """Patterns that, searched for together, imply a match of `pattern`."""
    properties: list[str] = []
    if isinstance(pattern, re.Pattern):
        source, flags = pattern.pattern, pattern.flags
    else:
        source, flags = _rust_to_python(pattern, properties) if rust else pattern, 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("error", DeprecationWarning)  # a flag in mid-pattern, on Python 3.10
            tree = _parser.parse(source, flags)
    except (re.error, DeprecationWarning, OverflowError) as error:
        raise PatternError(str(error)) from None
    writer = _Writer(properties, rust and not isinstance(pattern, re.Pattern))
    written = writer.sequence(tree, tree.state.flags, negated=False)
    # Only on ASCII text do the dialects agree on where a word ends.
    return [written, r"^[\x00-\x7f]*$"] if writer.has_boundary else [written]


def _rust_to_python(pattern: str, properties: list[str]) -> str:
    pieces = []
    in_class = False
    for token in _RUST_TOKEN.findall(pattern):
        if token[:2] in (r"\p", r"\P"):
            properties.append(token if "{" in token else f"{token[:2]}{{{token[2]}}}")
            token = chr(_PLACEHOLDERS + len(properties) - 1)
        elif token[:3] in (r"\x{", r"\u{", r"\U{"):
            token = rf"\U{int(token[3:-1], 16):08x}"
        elif token in (r"\<", r"\>", r"\b{"):
            raise PatternError(f"{token} is not supported")
        elif in_class and token[2:-2] in _POSIX:
            token = _POSIX[token[2:-2]]
        elif in_class and (token[0] == "[" or token in ("&&", "--", "~~")):
            raise PatternError(f"{token} inside a class is not supported")
        elif token[0] == "[":
            in_class = not token.endswith(":]")
        elif token == "]":
            in_class = False
        elif not in_class:
            token = {r"\z": r"\Z", "(?<": "(?P<"}.get(token, token)
        pieces.append(token)
    return "".join(pieces)


class _Writer:
    def __init__(self, properties: list[str], rust: bool) -> None:
        self.rust = rust
        self.properties = dict(enumerate(properties, _PLACEHOLDERS))
        self.has_boundary = False

    def sequence(self, nodes: Any, flags: int, negated: bool) -> str:
        return "".join(self.node(str(kind), argument, flags, negated) for kind, argument in nodes)

    def node(self, kind: str, argument: Any, flags: int, negated: bool) -> str:
        match kind:
            case "LITERAL" if not flags & re.I and argument not in self.properties:
                return _character(argument)
            case "LITERAL":
                return self.char_class([("LITERAL", argument)], flags, negated)
            case "NOT_LITERAL":
                return self.char_class([("NEGATE", None), ("LITERAL", argument)], flags, negated)
            case "IN":
                return self.char_class(argument, flags, negated)
            case "ANY":
                return _ANY if flags & re.S else r"[^\n]"
            case "BRANCH":
                return f"(?:{'|'.join(self.sequence(arm, flags, negated) for arm in argument[1])})"
            case "SUBPATTERN":
                _, added, removed, body = argument
                return f"(?:{self.sequence(body, (flags | added) & ~removed, negated)})"
            case "MAX_REPEAT" | "MIN_REPEAT":
                low, high, body = argument
                written = self.sequence(body, flags, negated)
                if len(body) != 1 or str(body[0][0]) not in ("LITERAL", "IN", "ANY", "SUBPATTERN"):
                    written = f"(?:{written})"
                count = f"{{{low},{'' if high == _parser.MAXREPEAT else high}}}"
                short = {"{0,}": "*", "{1,}": "+", "{0,1}": "?", f"{{{low},{low}}}": f"{{{low}}}"}
                return written + short.get(count, count)
            case "ASSERT" | "ASSERT_NOT":
                direction, body = argument
                opening = ("(?" if direction > 0 else "(?<") + ("=" if kind == "ASSERT" else "!")
                return f"{opening}{self.sequence(body, flags, negated != (kind == 'ASSERT_NOT'))})"
            case "AT":
                return self.anchor(str(argument), flags, negated)
            case "FAILURE":
                return "[]"
            case _:
                raise PatternError("backreferences, atomic groups and possessive repeats cannot be enforced")

    def anchor(self, kind: str, flags: int, negated: bool) -> str:
        if kind.endswith("BOUNDARY"):
            self.has_boundary = True
            return r"\b" if kind == "AT_BOUNDARY" else r"(?!^$)\B"  # Python has no \B in an empty text
        if negated and kind == "AT_BEGINNING" and flags & re.M:
            raise PatternError("a multi-line ^ inside a negative lookahead is not supported")
        if negated and kind == "AT_END":
            return r"(?=\n|$)" if flags & re.M else r"(?=\n?$)"
        return "^" if "BEGINNING" in kind else "$"

    def char_class(self, items: Any, flags: int, negated: bool) -> str:
        inverted = str(items[0][0]) == "NEGATE"
        wide = negated != inverted
        members, complements = "", []
        for kind, argument in items[inverted:]:
            if str(kind) == "CATEGORY":
                name = str(argument).rpartition("_")[2]
                is_complement = "NOT" in str(argument)
                if flags & re.A:
                    body = _ASCII_CLASSES[name]
                else:
                    body = _SUPERSETS[name] if wide != is_complement else _subset(name, self.rust)
                if is_complement:
                    complements.append(f"[^{body}]")
                else:
                    members += body
            elif argument in self.properties:
                if wide and flags & re.I:
                    raise PatternError(r"a negated \p{...} that ignores case is not supported")
                name = self.properties[argument]
                unassigned = _ranges("Cn") + r"\u{32400}-\u{effff}"  # later versions may put them anywhere
                if wide:
                    members += name + unassigned
                else:
                    complements.append(f"[^{name[:2].swapcase()}{name[2:]}{unassigned}]")
            else:
                low, high = argument if str(kind) == "RANGE" else (argument, argument)
                members += _character(low) if low == high else f"{_character(low)}-{_character(high)}"
                if flags & re.I:
                    members += "".join(map(_character, _other_cases(low, high, wide, bool(flags & re.A))))
        if not complements:
            return f"[^{members}]" if inverted else f"[{members}]"
        union = "|".join([f"[{members}]"] * bool(members) + complements)
        return f"(?:(?!{union}){_ANY})" if inverted else f"(?:{union})"


def _subset(name: str, rust: bool) -> str:
    if name == "WORD":
        return "_" + _ranges(("L", "Nd", "M") if rust else ("L", "Nd"))
    return _SPACE if name == "SPACE" else "0-9"


@cache
def _ranges(categories: str | tuple[str, ...]) -> str:
    """The characters of some categories by Python's own tables, which are the oldest in play."""
    ranges = []
    runs = itertools.groupby(
        range(0x32400), lambda code: unicodedata.category(chr(code)).startswith(categories)
    )
    for is_member, run in runs:
        if is_member:
            codes = list(run)
            ranges.append(f"{_character(codes[0])}-{_character(codes[-1])}")
    return "".join(ranges)


def _other_cases(low: int, high: int, wide: bool, ascii_only: bool) -> list[int]:
    if wide:
        groups = (group for group in _case_groups() if any(low <= code <= high for code in group))
        return sorted({code for group in groups for code in group})
    letters = map(chr, range(low, min(high, 0x7F if ascii_only else 0x52F) + 1))
    pairs = ((letter, letter.swapcase()) for letter in letters)
    return [ord(other) for letter, other in pairs if len(other) == 1 and other != letter == other.swapcase()]


@cache
def _case_groups() -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for code in range(0x1F000):
        if (char := chr(code)).lower() != char.upper():
            groups.setdefault(char.lower().upper().lower()[0], []).append(code)
    return list(groups.values())


def _character(code: int) -> str:
    char = chr(code)
    if char in r"^$\.*+?()[]{}|/":
        return "\\" + char
    if char != "-" and " " <= char <= "~":
        return char
    return rf"\x{code:02x}" if code < 0x100 else rf"\u{{{code:x}}}"
