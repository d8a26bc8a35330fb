"""The parts of llguidance's dialect that are not written in Lark: `%json`, `%regex` and special tokens."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .. import ir
from ..errors import GrammarError
from ..ir import rx
from ..ir.markers import ANY_NAME, check_text, spelling_of
from ..regex import merged, parse_python
from ..runtime.explain import accepts
from ..schema import LAYOUTS, Document, JsonGrammar, Layout, Options, Origin, json_schema, snapshot
from .gbnf_macros import tokens
from .llguidance_lexer import Word
from .llguidance_regex import respelled
from .nodes import Builder, Node
from .source import Budget, Source, shorten

_JSON_OPTIONS = {
    **dict.fromkeys(["item_separator", "key_separator", "whitespace_pattern"], str),
    **dict.fromkeys(["whitespace_flexible", "lenient", "coerce_one_of"], bool),
}
_CHUNKS = {"substring_words": re.compile(r"\s+|\w+|[^\s\w]+"), "substring_chars": re.compile(".", re.DOTALL)}
_IDS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_FEW_TOKENS = 4096
_MANY_TOKENS = 1 << 18  # the largest real vocabulary


def inline_json(schema: Any, budget: Budget) -> JsonGrammar:
    """As `json_schema` with flexible whitespace, or with the options under the schema's "x-guidance"."""
    if not isinstance(schema, dict | bool):
        raise GrammarError("%json takes a schema", fix='write it like %json {"type": "string"}')
    given = schema.get("x-guidance", {}) if isinstance(schema, dict) else {}
    if not isinstance(given, dict):
        raise GrammarError("x-guidance is an object of options", pointer="/x-guidance")
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if type(value) is not _JSON_OPTIONS.get(name):
            fix = f"remove it; the options are {', '.join(_JSON_OPTIONS)}"
            raise GrammarError(f"{name:.40}={value!r:.40} cannot be enforced", fix=fix, pointer="/x-guidance")
    is_flexible, limits = given.get("whitespace_flexible", True), budget.limits
    layout = _layout(given, LAYOUTS["flexible" if is_flexible else "compact"].gap, budget)
    options = Options(
        whitespace="flexible" if is_flexible else "compact",
        strict=not given.get("lenient"),
        limits=limits,
        layout=layout,
        is_json=layout is None,
    )
    document = Document(snapshot(schema, limits), None, options)
    grammar = JsonGrammar(document, schema, Origin(json_schema, None, str))
    budget.spend(8 + len(grammar.program()) // 128)
    return grammar


def _layout(given: dict[str, Any], gap: ir.Expr, budget: Budget) -> Layout | None:
    marks = {
        name: ir.Terminal(parse_python(respelled(pattern, "", budget), re.UNICODE, budget.limits))
        for name, pattern in given.items()
        if isinstance(pattern, str)
    }
    if not marks:
        return None
    if "item_separator" in marks and accepts(marks["item_separator"].regex, ""):
        raise GrammarError("item_separator may not be empty", fix='write ","', pointer="/x-guidance")
    gap = ir.optional(marks["whitespace_pattern"]) if "whitespace_pattern" in marks else gap
    colon, comma = marks.get("key_separator", ir.literal(":")), marks.get("item_separator", ir.literal(","))
    return Layout(gap, ir.sequence(gap, colon, gap), ir.sequence(comma, gap))


def substring(options: Any, budget: Budget) -> rx.Regex:
    """Any run of neighbouring chunks."""
    key, value = next(iter(options.items())) if isinstance(options, dict) and len(options) == 1 else ("", "")
    if key in _CHUNKS and isinstance(value, str):
        chunks = _CHUNKS[key].findall(value)
    elif key == "substring_chunks" and isinstance(value, list) and set(map(type, value)) <= {str}:
        chunks = list(filter(None, value))
    else:
        fix = 'give one of "substring_words": "...", "substring_chars": "..." and "substring_chunks": [...]'
        raise GrammarError("%regex does not take this", fix=fix)
    budget.spend(4 * len(chunks) + len(check_text("".join(chunks), "the text")) // 8)
    moves, lengths = _suffix_automaton(chunks)
    if all(len(chunk) == 1 for chunk in chunks):
        rows = [sorted([(ord(char), ord(char), target) for char, target in row.items()]) for row in moves]
        return rx.Automaton(tuple(map(tuple, rows)), frozenset(range(len(moves))))
    texts = {chunk: rx.Text(chunk) for chunk in chunks}
    rests: dict[int, rx.Regex] = {}
    for state in sorted(range(len(moves)), key=lengths.__getitem__, reverse=True):
        arms = [rx.concat(texts[chunk], rests[target]) for chunk, target in moves[state].items()]
        rests[state] = rx.union(rx.EMPTY, *arms)
    return rests[0]


def _suffix_automaton(chunks: Sequence[str]) -> tuple[list[dict[str, int]], list[int]]:
    """Each state's moves, and the length of the longest run that leads to it (Blumer et al., 1985)."""
    moves: list[dict[str, int]] = [{}]
    lengths, links, last = [0], [-1], 0

    def add(row: dict[str, int], length: int, link: int) -> int:
        moves.append(row)
        lengths.append(length)
        links.append(link)
        return len(moves) - 1

    for chunk in chunks:
        state, last = last, add({}, lengths[last] + 1, 0)
        while state >= 0 and chunk not in moves[state]:
            moves[state][chunk], state = last, links[state]
        if state < 0:
            continue
        target = links[last] = moves[state][chunk]
        if lengths[target] > lengths[state] + 1:
            clone = links[last] = links[target] = add(dict(moves[target]), lengths[state] + 1, links[target])
            while state >= 0 and moves[state].get(chunk) == target:
                moves[state][chunk], state = clone, links[state]
    return moves, lengths


def special_tokens(spelling: Word, source: Source, builder: Builder) -> Node:
    """`<name>`, `<[7]>`, `<[7-9,12]>`, `<[^7-9]>` or `<[*]>`."""
    if not (spelling.startswith("<[") and spelling.endswith("]>")):
        return tokens(builder, source, spelling.start_pos, [str(spelling)], negated=False)
    negated = spelling[2] in "^*"
    items = [] if spelling == "<[*]>" else list(filter(None, spelling[2:-2].removeprefix("^").split(",")))
    spans = [(int(ids[1]), int(ids[2] or ids[1])) for ids in map(_IDS.fullmatch, items) if ids]
    if (
        len(spans) < len(items)
        or any(low > high for low, high in spans)
        or not (spans or spelling == "<[*]>")
    ):
        fix = "write <[7]>, <[7-9,12]>, <[^7-9]> or <[*]>"
        raise GrammarError(f"malformed token ids {shorten(spelling)}", fix=fix)
    ranges = merged(spans)

    def ids_in(vocabulary: ir.TokenNames) -> tuple[int, ...]:
        try:
            vocabulary.token_id(ranges[-1][1] if ranges else 0)
        except GrammarError as error:
            raise source.locate(spelling.start_pos, error) from None
        edges = [-1, *[end for span in ranges for end in span], vocabulary.size]
        others = [(edges[at] + 1, edges[at + 1] - 1) for at in range(0, len(edges), 2)]
        return tuple(
            [token for low, high in (others if negated else ranges) for token in range(low, high + 1)]
        )

    def build(vocabulary: ir.TokenNames | None) -> ir.Expr:
        if vocabulary is not None:
            return ir.Tokens(ids_in(vocabulary))
        return ir.Terminal(rx.ANYTHING, min_chars=1) if negated else ir.Terminal(ANY_NAME)

    def as_text(vocabulary: ir.TokenNames) -> ir.Expr:
        if len(ids := ids_in(vocabulary)) > _FEW_TOKENS:
            return ir.Terminal(rx.ANYTHING)
        texts = [spelling_of(token, vocabulary).encode() for token in ids]
        words = ir.Words(tuple(filter(None, texts)))
        return words if all(texts) else ir.optional(words)

    num_listed = _MANY_TOKENS if negated else min(sum(high - low for low, high in ranges), _MANY_TOKENS)
    builder.budget.spend(num_listed // 128)
    return builder.embedded(ir.Deferred(build, as_text))
