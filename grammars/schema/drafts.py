"""Which keywords each draft has, and which unknown ones look like mistakes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from ..errors import GrammarError

APPLICATORS = frozenset(
    {"$ref", "$recursiveRef", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if"}
    | {"dependencies", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
)
"""Keywords that apply other subschemas to the same value."""
NUMBER_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
ARRAY_KEYWORDS = frozenset(
    {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"}
    | {"contains", "minContains", "maxContains"}
)
OBJECT_KEYWORDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "propertyNames", "required"}
    | {"minProperties", "maxProperties", "dependentRequired"}
)
SCALAR_KEYWORDS = NUMBER_KEYWORDS | STRING_KEYWORDS | {"type", "enum", "const", "nullable"}
KEYWORDS = APPLICATORS | SCALAR_KEYWORDS | ARRAY_KEYWORDS | OBJECT_KEYWORDS | {"x-quoted"}
_ANNOTATIONS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"}
    | {"$defs", "definitions", "title", "description", "default", "examples", "example", "deprecated"}
    | {"readOnly", "writeOnly", "contentEncoding", "contentMediaType", "contentSchema", "then", "else"}
)

_NEW_IN_6 = {"const", "contains", "propertyNames"}
_NEW_IN_2019 = {"$recursiveRef", "dependentRequired", "dependentSchemas", "minContains", "maxContains"}
_NEW_IN_2019 |= {"unevaluatedItems", "unevaluatedProperties"}
_NEW_IN_2020 = {"prefixItems", "$dynamicRef"}


@dataclass(frozen=True, slots=True, eq=False)
class Draft:
    name: str
    keywords: frozenset[str]
    known: frozenset[str]
    id_keywords: tuple[str, ...]
    ref_hides_siblings: bool
    plain_integers: bool


def _draft(name: str, lacks: set[str], id_keywords: tuple[str, ...] = ("$id",)) -> Draft:
    keywords = KEYWORDS - lacks
    return Draft(
        name,
        keywords,
        keywords | _ANNOTATIONS,
        id_keywords,
        "$dynamicRef" in lacks and "$recursiveRef" in lacks,
        name == "4",
    )


_NOT_IN_7 = _NEW_IN_2019 | _NEW_IN_2020 | {"nullable"}
UNDECLARED = _draft("2020-12", set(), ("$id", "id"))
"""For a schema that names no draft: 2020-12, with the older spellings and OpenAPI's `nullable`."""
_DRAFTS = {
    "04": _draft("4", _NOT_IN_7 | _NEW_IN_6 | {"if"}, ("id",)),
    "06": _draft("6", _NOT_IN_7 | {"if"}),
    "07": _draft("7", _NOT_IN_7),
    "2019-09": _draft("2019-09", _NEW_IN_2020 | {"nullable"}),
    "2020-12": _draft("2020-12", {"$recursiveRef", "nullable"}),
}
_DRAFTS["05"] = _DRAFTS["04"]
_DRAFT_URI = re.compile(r"https?://json-schema\.org/draft[-/](\d\d|\d{4}-\d\d)/(?:hyper-)?schema#?")


def draft_named(uri: object, pointer: str) -> Draft:
    match = _DRAFT_URI.fullmatch(uri) if isinstance(uri, str) else None
    if match and match[1] not in _DRAFTS:
        raise GrammarError(
            f"draft {match[1]} is not supported",
            pointer=f"{pointer}/$schema",
            fix="write the schema for draft 4, 6, 7, 2019-09 or 2020-12",
        )
    return _DRAFTS[match[1]] if match else UNDECLARED


def doubt_about_keyword(keyword: object, draft: Draft) -> str | None:
    """Why an unknown keyword may not be meant as an annotation."""
    if not isinstance(keyword, str) or len(keyword) > 32:
        return None
    if keyword in KEYWORDS:
        return f"draft {draft.name} has no such keyword; name a later draft in $schema, or none"
    meant = lookalike(keyword, KEYWORDS)
    return meant and f"did you mean {meant!r}?"


@lru_cache(maxsize=4096)  # of words up to 32 characters
def lookalike(word: str, known: frozenset[str]) -> str | None:
    """A known word that differs in case, in separators or by one slip. A leading `_` disables a word."""
    if word.startswith(("_", "x-")):
        return None
    word = _folded(word)
    spellings = _by_folded(known)
    if word in spellings:
        return spellings[word]
    close = (meant for folded, meant in spellings.items() if len(folded) > 4 and _one_slip(word, folded))
    return next(close, None)


def _folded(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "").replace(" ", "")


@lru_cache(maxsize=4)
def _by_folded(known: frozenset[str]) -> dict[str, str]:
    return {_folded(word): word for word in sorted(known)}


def _one_slip(a: str, b: str) -> bool:
    if abs(len(a) - len(b)) > 1:
        return False
    at = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[at:], b[at:]
    return a[1:] == b[1:] or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])
