"""Text, bytes, and the types that are spelled as text: UUIDs, URLs, addresses."""

from __future__ import annotations

import string
import zoneinfo
from collections.abc import Callable
from dataclasses import replace

from .numbers import integer
from .patterns import PatternError, to_ecma
from .usage import LENGTHS, Core, Schema, Usage, counts, spelled

_TRIMMED = r"^(?:[^\s\x85](?:[\s\S]*[^\s\x85])?)?$"
_ASCII = r"^[\x00-\x7f]*$"

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_PREFIX4, _PREFIX6 = r"(?:/(?:3[0-2]|[12]?\d))?", r"(?:/(?:12[0-8]|1[01]\d|[1-9]?\d))?"
_GROUP = "[0-9a-fA-F]{1,4}"
_PORT = r"(?:[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_LABEL = "[a-z0-9]+(?:-[a-z0-9]+)*"  # no double hyphen, so no Punycode to get wrong
_HOST = rf"(?:(?:{_LABEL}\.)*(?=[a-z]){_LABEL}|{_IPV4})"  # a last label that is a number must be an address
_URL_CHAR = r"(?:[A-Za-z0-9._~!$&()*+,;=:@/-]|%[0-9A-Fa-f]{2})"
_EMAIL = (
    r"(?!.*\.(?:arpa|example|internal|invalid|local|localhost|onion|test)>?$)"
    rf"[A-Za-z0-9_%+'-]+(?:\.[A-Za-z0-9_%+'-]+)*@(?:{_LABEL}\.)+[a-z]{{2,}}"
)


def text(core: Core, usage: Usage) -> Schema:
    options = {**_text_options(usage), **core}
    schema = {"type": "string"} | counts(usage.constraints(options, *LENGTHS), "minLength", "maxLength")
    patterns = []
    if (pattern := core.get("pattern")) is not None:
        engine = core.get("regex_engine") or usage.config.get("regex_engine")
        try:
            patterns += to_ecma(pattern, rust=engine != "python-re")
        except PatternError as error:
            raise usage.refusal(f"the pattern {getattr(pattern, 'pattern', pattern)!r}: {error}") from None
        schema["x-spelling"] = f"text matching {getattr(pattern, 'pattern', pattern)}"
    if core.get("ascii_only"):
        patterns.append(_ASCII)
    # Where a check sees the string after Pydantic has changed it, write only strings that it leaves alone.
    checked_later = usage.distinct or bool(usage.checks)
    if options.get("strip_whitespace") and (patterns or "minLength" in schema or checked_later):
        patterns.append(_TRIMMED)
    if options.get("to_lower") and checked_later:
        patterns.append(r"^[\x00-@\[-\x7f\p{Ll}\p{Lo}]*$")
    elif options.get("to_upper") and checked_later:
        patterns.append(r"^[\x00-`{-\x7f\p{Lu}\p{Lo}]*$")
    if patterns:
        schema["pattern"] = patterns[0]
        schema.setdefault("x-spelling", "string")
    if patterns[1:]:
        schema["allOf"] = [{"pattern": pattern} for pattern in patterns[1:]]
    return schema


def _text_options(usage: Usage) -> Core:
    """What the config asks of every `str`, under the names that a `str` node has for them."""
    return {name[4:]: value for name, value in usage.config.items() if name.startswith("str_")}


def _configured(schema: Schema, usage: Usage) -> Schema:
    """For a type that Pydantic reads as a `str` first, so within the config's lengths and the checks'."""
    lengths = usage.constraints({"type": schema["x-spelling"], **_text_options(usage)}, *LENGTHS)
    lengths += [("max_length", schema["maxLength"])] if "maxLength" in schema else []
    return schema | counts(lengths, "minLength", "maxLength")


def named(name: str, usage: Usage, *, reads_text: bool) -> Schema:
    """One of `NAMED`."""
    schema = NAMED[name]()
    if name == "emailstr":
        return _configured(schema, usage)
    if reads_text:
        schema = _configured(schema, replace(usage, checks=()))
    if name == "bytesize" and not usage.is_key:
        size = integer({"type": "int", "ge": 0, "le": 2**53}, usage)
        return size if usage.checks or usage.distinct else {"anyOf": [size, schema]}
    usage.constraints({"type": name})
    if name != "ipv4address":
        usage.require_repeatable("addresses")
    return schema


def binary(core: Core, usage: Usage) -> Schema:
    lengths = counts(usage.constraints(core, *LENGTHS), "minLength", "maxLength")
    low, high = lengths.get("minLength", 0), lengths.get("maxLength")
    match usage.config.get("val_json_bytes"):
        case "hex":
            return spelled("hexadecimal bytes", f"(?:[0-9a-f]{{2}}){{{low},{'' if high is None else high}}}")
        case "base64":
            return spelled("base64", _base64("-_", low, high))
        case _:  # a length counts bytes, and only ASCII has one to a character
            return {"type": "string", **lengths, **({} if high is None else {"pattern": _ASCII})}


def encoded(core: Core, usage: Usage, encoder: str, *, is_text: bool) -> Schema:
    """`Base64Str` and its kin. Text is held to ASCII, which is sure to decode."""
    if (
        encoder not in ("Base64Encoder", "Base64UrlEncoder")
        or usage.checks
        or len(core.keys() - {"strict"}) > 1
    ):
        raise usage.refusal(f"{encoder} cannot be enforced with these constraints")
    for option in ("str_to_lower", "str_to_upper") if is_text else ("val_json_bytes",):
        if usage.config.get(option) not in (None, False, "utf8"):
            raise usage.refusal(f"{option} changes the text before {encoder} reads it", "unset the option")
    schema = spelled("base64", _base64("-_" if "Url" in encoder else "+/", 0, None, ascii_only=is_text))
    return _configured(schema, usage) if is_text else schema


def uuid(core: Core, usage: Usage) -> Schema:
    usage.constraints(core)
    digit = "[0-9a-f]"
    version, variant = (core["version"], "[89ab]") if core.get("version") else (digit, digit)
    return spelled(
        "UUID", f"{digit}{{8}}-{digit}{{4}}-{version}{digit}{{3}}-{variant}{digit}{{3}}-{digit}{{12}}"
    )


def url(core: Core, usage: Usage) -> Schema:
    usage.require_repeatable("URLs")
    schemes = core.get("allowed_schemes")
    user = "" if usage.is_strict(core) else r"(?:[A-Za-z0-9._~-]+(?::[A-Za-z0-9._~-]+)?@)?"
    hosts = f"{_HOST}(?::{_PORT})?"
    if core["type"] == "multi-host-url":
        hosts = f"{hosts}(?:,{hosts})*"
    tail = rf"(?:\?(?:{_URL_CHAR}|\?)*)?(?:#(?:{_URL_CHAR}|\?)*)?"
    named = [scheme.replace("+", r"\+").replace(".", r"\.") for scheme in schemes or () if scheme != "file"]
    options = []
    if named or not schemes:
        scheme = f"(?:{'|'.join(named)})" if named else "(?!file:)[a-z][a-z0-9+.-]{0,31}"
        options.append(f"{scheme}://{user}{hosts}(?:/{_URL_CHAR}*)?{tail}")
    if not core.get("host_required") and core["type"] == "url":
        if not schemes or "file" in schemes:
            options.append(f"file:///{_URL_CHAR}*")
        if not schemes:
            options.append(f"(?:mailto|tel|urn):(?!/){_URL_CHAR}+")
    schema = spelled("URL", f"(?:{'|'.join(options) or '[]'})")
    if lengths := usage.constraints(core, "max_length"):
        added = sum(len(str(core.get(name) or "")) + 1 for name in ("default_port", "default_path"))
        schema["maxLength"] = max(0, min(value for _, value in lengths) - added)
    return schema


def _ipv6() -> str:
    def groups(low: int, high: int) -> str:
        some = f"{_GROUP}(?::{_GROUP}){{{max(low, 1) - 1},{high - 1}}}"
        return "" if high == 0 else some if low else f"(?:{some})?"

    return f"(?:{'|'.join([groups(8, 8)] + [f'{groups(n, n)}::{groups(0, 7 - n)}' for n in range(8)])})"


def _ipv4_network() -> str:
    """Addresses whose bits past the prefix are zero."""
    options = [r"0\.0\.0\.0/0"]
    for length in range(1, 33):
        before, bits = divmod(length - 1, 8)
        octet = _OCTET if bits == 7 else f"(?:{'|'.join(map(str, range(0, 256, 128 >> bits)))})"
        options.append(r"\.".join([_OCTET] * before + [octet] + ["0"] * (3 - before)) + f"/{length}")
    return f"(?:{'|'.join(options)})"


def _ipv6_network() -> str:
    """Prefixes that cover all the groups written."""
    options = [f"{_ipv6()}/128", "::/0"]
    for count in range(1, 8):
        options.append(
            f"{_GROUP}(?::{_GROUP}){{{count - 1}}}::/(?:{'|'.join(map(str, range(16 * count, 128)))})"
        )
    return f"(?:{'|'.join(options)})"


def _base64(last_two: str, low: int, high: int | None, *, ascii_only: bool = False) -> str:
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + last_two

    def digit(zero_bits: int) -> str:
        chars = "".join(char for value, char in enumerate(alphabet) if not value & zero_bits)
        return "[" + chars.replace("-", r"\-") + "]"

    top = (32, 8, 2) if ascii_only else (0, 0, 0)  # where each byte's high bit falls
    block = digit(top[0]) + digit(top[1]) + digit(top[2]) + digit(0)
    ends = ["", f"{digit(top[0])}{digit(15)}==", f"{digit(top[0])}{digit(top[1])}{digit(3)}="]
    options = []
    for extra, end in enumerate(ends):
        least, most = max(0, -((extra - low) // 3)), None if high is None else (high - extra) // 3
        if most is None or least <= most:
            options.append(f"(?:{block}){{{least},{'' if most is None else most}}}{end}")
    return f"(?:{'|'.join(options) or '[]'})"


# Types whose validator is a function of Pydantic's, by the name of that function or of the type.
NAMED: dict[str, Callable[[], Schema]] = {
    "ipv4address": lambda: spelled("IPv4 address", _IPV4),
    "ipv6address": lambda: spelled("IPv6 address", _ipv6()),
    "ipvanyaddress": lambda: spelled("IP address", f"(?:{_IPV4}|{_ipv6()})"),
    "ipv4interface": lambda: spelled("IPv4 address/prefix", _IPV4 + _PREFIX4),
    "ipv6interface": lambda: spelled("IPv6 address/prefix", _ipv6() + _PREFIX6),
    "ipvanyinterface": lambda: spelled("IP address/prefix", f"(?:{_IPV4}{_PREFIX4}|{_ipv6()}{_PREFIX6})"),
    "ipv4network": lambda: spelled("IPv4 network/prefix", _ipv4_network()),
    "ipv6network": lambda: spelled("IPv6 network/prefix", _ipv6_network()),
    "ipvanynetwork": lambda: spelled("IP network/prefix", f"(?:{_ipv4_network()}|{_ipv6_network()})"),
    "emailstr": lambda: spelled("email address", _EMAIL) | {"maxLength": 64},
    "nameemail": lambda: spelled("Name <email>", f"[A-Za-z]+(?: [A-Za-z]+)* <{_EMAIL}>") | {"maxLength": 72},
    "bytesize": lambda: spelled("size such as 1.5GiB", r"\d{1,15}(?:\.\d{1,6})?(?:[KMGTPE]i?)?B"),
    "strisvalidianatz": lambda: {
        "enum": sorted(zoneinfo.available_timezones()),
        "x-spelling": "time zone name",
    },
}
