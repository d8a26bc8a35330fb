"""The parts of a pattern that stand for one character: escapes and classes, in both dialects."""

from __future__ import annotations

import re
import unicodedata

from ..cache import Cache
from ..errors import GrammarError
from ..ir import rx
from ..limits import Limits
from . import charsets

IGNORECASE, MULTILINE, DOTALL, UNICODE, VERBOSE, ASCII = map(int, (re.I, re.M, re.S, re.U, re.X, re.A))
ECMA = 1 << 20  # the dialect travels with the flags

_PROPERTY_WORK = 4_000  # finding a property's characters takes as long as parsing this many atoms
_CONTROLS = {"f": 0x0C, "n": 0x0A, "r": 0x0D, "t": 0x09, "v": 0x0B}
_SHORTHANDS = {"d": charsets.DIGIT, "w": charsets.WORD, "s": charsets.ASCII_SPACE}

# How far an escape reaches. A malformed one is cut after its letter, and `_escape` says what is wrong.
_HEX = "[0-9A-Fa-f]"
PYTHON_ESCAPE = (
    rf"\\(?:x{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}}|N\{{[^}}]{{1,100}}\}}|[pP]\{{[^}}]{{1,100}}\}}"
    r"|[0-7]{1,3}|.)"
)
ECMA_ESCAPE = (
    rf"\\(?:x{_HEX}{{2}}|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|[ux]\{{{_HEX}{{1,16}}\}}"
    r"|c[A-Za-z]|[pP](?:\{[^}]{1,100}\}|[A-Z])|[0-3][0-7]{0,2}|[4-7][0-7]?|.)"
)
_CLASS_ITEM = {
    dialect: re.compile(rf"({escape}|.)(?:-({escape}|.))?", re.DOTALL)
    for dialect, escape in ((0, PYTHON_ESCAPE), (ECMA, ECMA_ESCAPE))
}

_atoms: Cache[tuple[str, int], tuple[rx.Chars, int]] = Cache()


class AtomReader:
    """Reads the atoms of one pattern, and keeps count of the work that the pattern takes."""

    def __init__(self, source: str, limits: Limits) -> None:
        self.source = source
        self.limits = limits
        self.work = 0
        self._seen: dict[tuple[str, int], rx.Chars] = {}

    def error(self, offset: int, cause: str, fix: str | None = None) -> GrammarError:
        return GrammarError.at(self.source, offset, cause, fix=fix)

    def exceeded(self, name: str, what: str, offset: int) -> GrammarError:
        return self.limits.exceeded(name, what).in_text(self.source, offset)

    def spend(self, work: int, offset: int) -> None:
        self.work += work
        if self.work > self.limits.max_work:
            raise self.exceeded("max_work", "the size of the regex", offset)

    def atom(self, text: str, offset: int, flags: int) -> rx.Chars:
        """The characters of a class, an escape or a literal character, found at `offset`."""
        key = (text, flags)
        if (chars := self._seen.get(key)) is not None:
            return chars
        if (cached := _atoms.get(key)) is not None:
            chars = cached[0]
            self.spend(cached[1], offset)  # so that a refusal never depends on the cache
        else:
            before = self.work
            chars = rx.Chars(self._ranges(text, offset, flags))
            size = 400 + 4 * len(text) + charsets.BYTES_PER_RANGE * len(chars.ranges)
            _atoms.put(key, (chars, self.work - before), size)
        self._seen[key] = chars
        return chars

    def _ranges(self, text: str, offset: int, flags: int) -> rx.Ranges:
        literals: list[tuple[int, int]] = []
        shorthands: list[tuple[int, int]] = []  # these have no other case

        def add(item: int | rx.Ranges, spelling: str) -> None:
            if isinstance(item, int):
                literals.append((item, item))
            else:
                (literals if spelling[1] in "pP" else shorthands).extend(item)
                self.spend(len(item) // 4, offset)

        self.spend(2, offset)
        negated = text.startswith("[^")
        if text[0] != "[":
            add(self._item(text, offset, flags, in_class=False), text)
        else:
            for match in _CLASS_ITEM[flags & ECMA].finditer(text, 1 + negated, len(text) - 1):
                at = offset + match.start()
                self.spend(1, at)
                first = self._item(match[1], at, flags, in_class=True)
                if match[2] is None:
                    add(first, match[1])
                    continue
                last = self._item(match[2], offset + match.start(2), flags, in_class=True)
                if isinstance(first, int) and isinstance(last, int):
                    if first > last:
                        fix = "put the lower character first, or write \\- for a hyphen"
                        raise self.error(at, f"the range {match[0]} runs backwards", fix)
                    literals.append((first, last))
                elif flags & ECMA:  # browsers read the hyphen of [\w-.] as itself
                    add(first, match[1])
                    add(last, match[2])
                    add(ord("-"), "-")
                else:
                    raise self.error(at, f"{match[0]} is not a range", "write \\- for a hyphen")
        if flags & IGNORECASE:
            alphabet = "ascii" if flags & ASCII else "ecma" if flags & ECMA else "python"
            variants = charsets.other_cases(charsets.merged(literals), alphabet)
            self.spend(len(variants) // 4, offset)
            literals += variants
        ranges = charsets.merged(literals + shorthands)
        return charsets.inverted(ranges) if negated else ranges

    def _item(self, text: str, offset: int, flags: int, *, in_class: bool) -> int | rx.Ranges:
        if len(text) == 1:
            return ord(text)
        letter = text[1]
        if letter in "dswDSW":
            ranges = shorthand(letter.lower(), flags)
            return ranges if letter.islower() else charsets.inverted(ranges)
        if letter in "pP" and len(text) > 2:
            self.spend(_PROPERTY_WORK, offset)
            found = charsets.unicode_property(text[3:-1] or text[2])
            if found is None:
                fix = "name a general category such as \\p{Lu}, or a script such as \\p{Script=Greek}"
                raise self.error(offset, f"{text} is not a Unicode property", fix)
            return found if letter == "p" else charsets.inverted(found)
        code = self._escape(text, offset, flags, in_class=in_class)
        if code > rx.MAX_CHAR:
            raise self.error(offset, f"{text} is past the last Unicode character, 10FFFF")
        return code

    def _escape(self, text: str, offset: int, flags: int, *, in_class: bool) -> int:
        letter, rest = text[1], text[2:]
        if not (letter.isascii() and letter.isalnum()):
            return ord(letter)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter == "b":  # outside a class the parser has taken it for a word boundary
            return 0x08
        if letter == "a" and not flags & ECMA:
            return 0x07
        if letter in "01234567" and (in_class or letter == "0" or len(text) == 4):
            if int(text[1:], 8) > 0xFF:
                raise self.error(offset, f"the octal escape {text} is past \\377")
            return int(text[1:], 8)
        if not in_class and (letter.isdigit() or letter == "k"):
            raise self.backreference(offset)
        if not rest:
            problem = "incomplete" if letter in ("xucpP" if flags & ECMA else "xuUNpP") else "unknown"
            raise self.error(offset, f"{problem} escape {text}", "write \\\\ for a backslash")
        if letter == "c":
            return ord(rest) % 32
        if letter == "N":
            try:
                return ord(unicodedata.lookup(rest[1:-1]))
            except (KeyError, TypeError, UnicodeError):
                raise self.error(offset, f"no character is named {rest[1:-1]!r}") from None
        if "\\" in rest:
            return 0x10000 + (int(rest[:4], 16) - 0xD800) * 0x400 + int(rest[6:], 16) - 0xDC00
        return int(rest.strip("{}"), 16)

    def backreference(self, offset: int) -> GrammarError:
        fix = "write out the alternatives, or check the repetition after generating"
        return self.error(offset, "a backreference cannot be enforced", fix)


def shorthand(letter: str, flags: int) -> rx.Ranges:
    """The characters of `\\d`, `\\s` or `\\w`."""
    if flags & ECMA:
        return charsets.ECMA_SPACE if letter == "s" else _SHORTHANDS[letter]
    return charsets.unicode_shorthand(letter) if flags & UNICODE else _SHORTHANDS[letter]
