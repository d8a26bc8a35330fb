"""The parts of GBNF that are not characters: tokens, and XGrammar's macros."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .. import ir
from ..errors import GrammarError
from ..ir import rx
from ..ir.markers import ANY_NAME, avoiding, spelling_of
from ..regex import parse_python
from .nodes import Builder, Node
from .source import Source

MACROS = {
    "Token": "Token(7, 8)",
    "ExcludeToken": "ExcludeToken(7, 8)",
    "Regex": 'Regex("[a-z]+")',
    "Substring": 'Substring("one ", "two")',
    "TagDispatch": 'TagDispatch(("<tag>", rule), loop_after_dispatch=true, excludes=("text"))',
    "TokenTagDispatch": "TokenTagDispatch((7, rule), loop_after_dispatch=true, excludes=(8))",
}


def tokens(
    builder: Builder, source: Source, offset: int, names: Sequence[int | str], *, negated: bool
) -> Node:
    """One of the tokens with these ids or names, or one token that is none of them."""

    def build(vocabulary: ir.TokenNames | None) -> ir.Expr:
        if vocabulary is not None:
            try:
                return ir.Tokens(tuple([vocabulary.token_id(name) for name in names]), negated)
            except GrammarError as error:
                raise source.locate(offset, error) from None
        words = spelled([name if isinstance(name, str) else f"<[{name}]>" for name in names])
        by_id = any(isinstance(name, int) for name in names)  # a result spells it by a name unknown here
        return ir.choice(words, ir.Terminal(ANY_NAME)) if by_id and not negated else words

    def spelled(texts: list[str]) -> ir.Expr:
        if negated:  # in plain text, whatever holds none of the names may be one token
            return ir.Terminal(avoiding(list(filter(None, texts))), min_chars=1)
        words = ir.Words(tuple([text.encode() for text in texts if text]))
        return words if all(texts) else ir.optional(words)

    return builder.embedded(ir.Deferred(build, lambda known: spelled([spelling_of(n, known) for n in names])))


def expand(
    builder: Builder, source: Source, offset: int, name: str, values: tuple[Any, ...], options: dict[str, Any]
) -> Node:
    """The meaning of the macro call `name(*values, **options)`."""
    if name in ("Token", "ExcludeToken") and values and _all(values, int) and not options:
        return tokens(builder, source, offset, values, negated=name == "ExcludeToken")
    if name == "Regex" and len(values) == 1 and _all(values, str) and not options:
        builder.budget.spend(len(values[0]) + 8)
        return builder.regex(parse_python(values[0], re.DOTALL, builder.budget.limits))
    if name == "Substring" and _all(values, str) and not options:
        return _substring(builder, values)
    if name.endswith("TagDispatch") and options.keys() <= {"loop_after_dispatch", "excludes"}:
        kind = str if name == "TagDispatch" else int
        loops, excludes = options.get("loop_after_dispatch", True), options.get("excludes", ())
        paired = _all(values, tuple) and all(tuple(map(type, pair)) == (kind, Node) for pair in values)
        if paired and type(loops) is bool and _all(excludes, kind):
            marks = [*(trigger for trigger, _ in values), *excludes]
            if "" not in marks:
                return _dispatch(builder, source, offset, values, marks, loops=loops, by_token=kind is int)
    raise GrammarError(f"{name} does not take these arguments", fix=f"write it like {MACROS[name]}")


def _all(values: Any, kind: type) -> bool:
    return type(values) is tuple and all(type(value) is kind for value in values)


def _substring(builder: Builder, chunks: Sequence[str]) -> Node:
    """Any run of neighbouring chunks."""
    builder.budget.spend(3 * len(chunks))
    runs = [builder.empty]
    for chunk in reversed(chunks):
        runs.append(builder.sequence((builder.text(chunk), builder.repeat(runs[-1], 0, 1))))
    return builder.choice(runs)


def _dispatch(
    builder: Builder,
    source: Source,
    offset: int,
    pairs: Sequence[tuple[Any, Node]],
    marks: list[Any],
    *,
    loops: bool,
    by_token: bool,
) -> Node:
    """Free text without any of `marks`, but for the triggers among them, each of which leads to its rule."""
    builder.budget.spend(len(pairs) * sum(len(str(mark)) for mark in marks) // 8)
    if by_token:
        free = builder.repeat(tokens(builder, source, offset, marks, negated=True), 0, None)
        ends = [tokens(builder, source, offset, [trigger], negated=False) for trigger, _ in pairs]
        heads = [builder.sequence((free, end)) for end in ends]
    else:
        free = builder.embedded(ir.Terminal(avoiding(marks)))
        first = rx.Shortest(rx.concat(rx.ANYTHING, rx.words(marks)))
        regexes = [rx.intersection(first, rx.concat(rx.ANYTHING, rx.Text(trigger))) for trigger, _ in pairs]
        heads = [builder.embedded(ir.Terminal(regex)) for regex in regexes]
    call = builder.choice(map(builder.sequence, zip(heads, [rule for _, rule in pairs], strict=True)))
    return builder.sequence((builder.repeat(call, 0, None), free)) if loops else builder.choice((call, free))
