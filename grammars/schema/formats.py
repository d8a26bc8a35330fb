"""The string formats of JSON Schema drafts 4 to 2020-12, as plain regexes.

What a format accepts is valid both by its RFC and for `jsonschema`'s checker. Where those two differ,
or the format is not regular, it accepts a subset, and `outer` is a superset to use under negation.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

from ..ir import rx
from ..regex import parse_python


@dataclass(frozen=True, slots=True, eq=False)
class Format:
    """The texts of `regex` that have `min_chars` to `max_chars` characters."""

    regex: rx.Regex
    min_chars: int
    max_chars: int | None
    exact: bool
    """Whether those are all the valid strings."""
    outer: rx.Regex
    """Holds every valid string, whatever its length. It is `regex` if the format is exact."""


def _format(inner: str | rx.Regex, outer: str | None = None, max_chars: int | None = None) -> Format:
    regex = parse_python(inner) if isinstance(inner, str) else inner
    return Format(regex, 0, max_chars, outer is None, parse_python(f"(?s){outer}") if outer else regex)


# RFC 3339. Python has no year 0 and no second 60, so only `outer` has them.
_YEAR = r"(?:[1-9]\d{3}|0(?:[1-9]\d\d|0(?:[1-9]\d|0[1-9])))"
_FOURS = r"(?:0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_MONTH_DAY}|(?:\d\d{_FOURS}|{_FOURS}00)-02-29)"
_ANY_DATE = rf"(?:{_DATE}|0000-(?:{_MONTH_DAY}|02-29))"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"
_ANY_TIME = rf"{_CLOCK}:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"
_DURATION_TIME = r"T\d+(?:H(?:\d+M(?:\d+S)?)?|M(?:\d+S)?|S)"
_DURATION = rf"P(?:\d+(?:W|(?:Y(?:\d+M(?:\d+D)?)?|M(?:\d+D)?|D)(?:{_DURATION_TIME})?)|{_DURATION_TIME})"

# RFC 3986, section 3.2.2.
_HEX = "[0-9A-Fa-f]"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_H16 = f"{_HEX}{{1,4}}"


def _ipv6(most: int = 7) -> str:
    """An address in which `::` leaves at most so many groups written."""

    def elided(after: int) -> str:
        return f"(?:{_H16}(?::{_H16}){{0,{most - after - 1}}})?::" if after < most else "::"

    heads = [f"(?:{_H16}:){{6}}", *(f"{elided(n)}(?:{_H16}:){{{n - 2}}}" for n in range(2, most + 1))]
    return f"(?:(?:{'|'.join(heads)})(?:{_H16}:{_H16}|{_IPV4})|{elided(1)}{_H16}|{elided(0)})"


# RFC 3987: the characters that an IRI adds, anywhere and in its query.
_UCS = "\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U000e1000-\U000efffd" + "".join(
    f"{chr(plane << 16)}-{chr(plane << 16 | 0xFFFD)}" for plane in range(1, 14)
)
_PRIVATE = "\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd"
_ENCODED = f"%{_HEX}{{2}}"


def _uri(*, international: bool, relative: bool) -> Format:
    def pattern(wide: str, private: str, version: str) -> str:
        def char(extra: str) -> str:
            return rf"(?:[\w.~!$&'()*+,;=\-{wide}{extra}]|{_ENCODED})"

        literal = rf"\[(?:{_ipv6()}|{version}{_HEX}+\.[\w.~!$&'()*+,;=:\-]+)\]"
        path = f"{char(':@/')}*"
        authority = rf"//(?:{char(':')}*@)?(?:{literal}|{char('')}*)(?::\d*)?(?:/{path})?"
        rooted = f"/(?:{char(':@')}{path})?"
        scheme = r"[A-Za-z][A-Za-z0-9+.\-]*:"
        if relative:
            start = (
                f"(?:{scheme})?(?:{authority}|{rooted})?|{scheme}{char(':@')}{path}|{char('@')}+(?:/{path})?"
            )
        else:
            start = f"{scheme}(?:{authority}|{rooted}|{char(':@')}{path})?"
        return rf"(?:{start})(?:\?{char(':@/?' + private)}*)?(?:#{char(':@/?')}*)?"

    if not international:
        return _format(pattern("", "", "v"), pattern("", "", "[vV]"))
    shown = _UCS.replace("\xa0-\ud7ff", "\xa0-\u200d\u2010-\u2029\u202f-\ud7ff")  # 4.1 bars bidi controls
    return _format(pattern(shown, _PRIVATE, "v"), pattern(_UCS, _PRIVATE, "[vV]"))


def _uri_template() -> Format:
    """RFC 6570, less what the checker refuses: prefixes of four digits, and names that start with %."""
    variable = rf"\w(?:\.?(?:\w|{_ENCODED}))*(?::[1-9]\d{{0,2}}|\*)?"
    literal = rf"[!#$&(-;=?-\[\]_a-z~{_UCS}{_PRIVATE}]|{_ENCODED}"
    expression = rf"\{{[+#./;?&]?{variable}(?:,{variable})*\}}"
    return _format(f"(?:{literal}|{expression})*", r"(?:[^{}]|\{[^}]+\})*")


# RFC 1123. Labels in other scripts keep to lower-case letters that RFC 5892 allows in any position and
# order, and to lengths whose Punycode fits in 63 bytes.
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9\-]{0,61}[A-Za-z0-9])?"
_ASCII_LABEL = r"[A-Za-z0-9](?:-?[A-Za-z0-9]){0,30}"  # no "--", which would have to be Punycode
_LETTERS = "a-z0-9ß-öø-ÿāăąćčďđēėęěğīįıķĺļľłńņňōőœŕřśşšţťūůűųźżžșțά-ία-ώа-џґ"
_SYLLABLES = "ก-ฮぁ-ゖァ-ヺー一-龥가-힣"
_WIDE_LABEL = f"[{_LETTERS}]{{1,16}}|[{_LETTERS}]{{1,8}}-[{_LETTERS}]{{1,8}}|[{_LETTERS}{_SYLLABLES}]{{1,11}}"
_IDN_LABEL = f"(?:{_ASCII_LABEL}|{_WIDE_LABEL})"
_IDN_HOSTNAME = (
    rf"{_ASCII_LABEL}(?:\.{_ASCII_LABEL})*|{_IDN_LABEL}(?:\.{_IDN_LABEL}){{0,2}}(?:\.{_ASCII_LABEL})?"
)


def _email(*, international: bool) -> Format:
    """RFC 5321's Mailbox, or RFC 6531's. The checker asks only for an @."""
    wide = "\xa0-\U0010ffff" if international else ""
    atom = rf"[\w!#$%&'*+/=?^`{{|}}~\-{wide}]+"
    local = rf'(?:{atom}(?:\.{atom})*|"(?:[ !#-\[\]-~{wide}]|\\[ -~])+")'
    label = r"[A-Za-z0-9]+(?:-+[A-Za-z0-9]+)*"
    if international:
        label = f"(?:{label}|{_WIDE_LABEL})"
    return _format(rf"{local}@(?:{label}(?:\.{label})*|\[(?:{_IPV4}|IPv6:{_ipv6(6)})\])", ".*@.*")


def _regex() -> Format:
    """What both ECMA-262 and Python read: the common syntax, with groups nested up to four deep."""
    escape = rf"\\(?:[dDsSwWfnrtv^$\\.*+?()\[\]{{}}|/\-]|x{_HEX}{{2}}|u{_HEX}{{4}})"
    alphabets = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
    spans = "|".join(f"{first}-[{first}-{letters[-1]}]" for letters in alphabets for first in letters)
    member = rf"(?:[^\\\[\]^\-]|{escape}|{spans})"
    atom = parse_python(rf"[^\\^$*+?()\[\]{{}}|]|{escape}|\[\^?-?{member}(?:{member}|\^)*-?\]")
    ordered = [rf"{n},[{n}-9]" for n in range(10)] + [rf"{n}\d,[{n + 1}-9]\d" for n in range(1, 9)]
    counts = "|".join([r"\d{1,4},?", r"\d,[1-9]\d{1,3}", r"\d\d,[1-9]\d{2,3}", *ordered])
    quantifier = parse_python(rf"(?:(?:[*+?]|\{{(?:{counts})\}})\??)?")
    bare, opening, looking = map(parse_python, (r"[$^|]|\\[bB]", r"\((?:\?:)?", r"\(\?[=!]"))
    body = rx.Repeat(rx.union(bare, rx.concat(atom, quantifier)), 0, None)
    for _ in range(4):
        inside = rx.concat(body, rx.Text(")"))
        repeatable = rx.union(atom, rx.concat(opening, inside))
        body = rx.Repeat(
            rx.union(bare, rx.concat(repeatable, quantifier), rx.concat(looking, inside)), 0, None
        )
    return _format(body, r"(?:(?:[^*+?)\\]|\\.)(?:[^\\]|\\.)*)?")


_POINTER = r"(?:/(?:[^~]|~[01])*)?"  # RFC 6901

_BUILDERS: dict[str, Callable[[], Format]] = {
    "date": partial(_format, _DATE, _ANY_DATE),
    "time": partial(_format, _TIME, _ANY_TIME),
    "date-time": partial(_format, f"{_DATE}[Tt]{_TIME}", f"{_ANY_DATE}[Tt]{_ANY_TIME}"),
    "duration": partial(_format, _DURATION, r"[+-]?[Pp].*[DMYWHSdmywhs]"),
    "email": partial(_email, international=False),
    "idn-email": partial(_email, international=True),
    "hostname": partial(_format, rf"{_LABEL}(?:\.{_LABEL})*", rf"{_LABEL}(?:\.{_LABEL})*\.?", 253),
    "idn-hostname": partial(_format, _IDN_HOSTNAME, r"[A-Za-z0-9.\-\x80-\U0010ffff]+", 253),
    "ipv4": partial(_format, _IPV4),
    "ipv6": lambda: _format(_ipv6()),
    "uri": partial(_uri, international=False, relative=False),
    "uri-reference": partial(_uri, international=False, relative=True),
    "iri": partial(_uri, international=True, relative=False),
    "iri-reference": partial(_uri, international=True, relative=True),
    "uuid": partial(_format, f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
    "uri-template": _uri_template,
    "json-pointer": partial(_format, _POINTER),
    # The checker refuses any digit after a 0, as in 100.
    "relative-json-pointer": partial(
        _format, f"(?:0|[1-9]+0?)(?:#|{_POINTER})", rf"(?:0|[1-9]\d*)(?:[+-]\d+)?(?:#|{_POINTER})"
    ),
    "regex": _regex,
}
FORMATS: Mapping[str, Callable[[], Format]] = {name: cache(build) for name, build in _BUILDERS.items()}
