"""The ways in which model families write a tool's arguments, other than as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

_TYPES = ("string", "number", "boolean", "null", "array", "object")


@dataclass(frozen=True, slots=True, eq=False)
class Style:
    """An argument is `open key key_end label value close`. Strings are bare; other values are JSON."""

    open: str
    key_end: str
    close: str
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By JSON type, where the style says which type follows."""
    value_open: str = ""
    """Comes before the value, and may have whitespace before it."""
    escapes: tuple[tuple[str, str], ...] = ()
    """Of characters in keys."""
    nested: bool = False
    """Whether arrays and objects are elements too, rather than JSON."""
    item_open: str = ""
    own_lines: bool = False
    """Whether a line break at either end of a string is layout, and no part of it."""
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """Another spelling of `true`, `false` or `null`, where it is an argument's whole value."""

    def escape(self, key: str) -> str:
        for char, entity in self.escapes:
            key = key.replace(char, entity)
        return key

    def unescape(self, key: str) -> str:
        for char, entity in reversed(self.escapes):
            key = key.replace(entity, char)
        return key


def _deepseek(name: str) -> Style:
    labels = {kind: (f' string="{str(kind == "string").lower()}">',) for kind in _TYPES}
    return Style(f'<｜DSML｜{name} name="', '"', f"</｜DSML｜{name}>", labels)


_KIMI_LABELS = {kind: (f' type="{kind}"<|sep|>',) for kind in _TYPES}
_COHERE_TYPES = {"string": "raw", "array": "list", "object": "dict"}
_ENTITIES = (("&", "&amp;"), ('"', "&quot;"), ("<", "&lt;"), (">", "&gt;"))

MINIMAX_SPACE = "]<]minimax[>["
MINIMAX_M3 = Style(f"{MINIMAX_SPACE}<", ">", f"{MINIMAX_SPACE}</", nested=True)  # closes with the key and ">"
GEMMA = Style("", ":", '<|"|>', nested=True)  # JSON with bare keys, and `close` on both sides of a string
QWEN = Style("<parameter=", ">", "</parameter>", own_lines=True)
# Qwen's chat templates print a scalar with Python's `str`, so that is what its models have learnt.
QWEN_AS_TRAINED = replace(QWEN, synonyms={"true": "True", "false": "False", "null": "None"})

STYLES: dict[str, Style | None] = {
    "json": None,
    "qwen_xml": QWEN,
    "minimax_xml": Style('<parameter name="', '">', "</parameter>"),
    "glm_xml": Style("<arg_key>", "</arg_key>", "</arg_value>", value_open="<arg_value>"),
    "deepseek_xml": _deepseek("parameter"),
    "deepseek_v4_1_xml": _deepseek(" parameter"),
    "kimi_k3_xml": Style(
        '<|open|>argument key="', '"', "<|close|>argument<|sep|>", _KIMI_LABELS, escapes=_ENTITIES[:2]
    ),
    "cohere_xml": Style(
        '<cofl:value name="',
        '"',
        "</cofl:value>",
        {kind: (f' type="{_COHERE_TYPES.get(kind, "json")}">',) for kind in _TYPES},
        escapes=_ENTITIES,
        nested=True,
        item_open="<cofl:value",
    ),
    "minimax_m3_xml": MINIMAX_M3,
    "gemma": GEMMA,
}
