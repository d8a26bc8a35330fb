"""The parts of GBNF that are not characters: tokens, and XGrammar's macros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import ir, rx
from ..errors import GrammarError
from ..regex import parse_python
from .nodes import Builder, Node
from .source import Source, shorten

if TYPE_CHECKING:
    from ..vocabulary import Vocabulary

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

    def find(name: int | str, vocabulary: Vocabulary) -> list[int]:
        if isinstance(name, int):
            if name >= vocabulary.size:
                cause = f"token id {name} is out of range: this vocabulary has ids 0 to {vocabulary.size - 1}"
                raise source.error(offset, cause, "use the ids of the model that will run")
            return [name]
        if name in vocabulary.special_tokens:
            return [vocabulary.special_tokens[name]]
        try:
            return [vocabulary._tokens.index(name.encode())]
        except ValueError:
            fix = f'give its id as <[123]>, or write "{shorten(name)}" in quotes to mean the text'
            raise source.error(offset, f"the vocabulary has no token {shorten(name)}", fix) from None

    def build(vocabulary: Vocabulary | None) -> ir.Expr:
        if vocabulary is not None:
            return ir.Tokens(tuple([token for name in names for token in find(name, vocabulary)]), negated)
        spelled = [name if isinstance(name, str) else f"<[{name}]>" for name in names]
        if not negated:
            return ir.Words(tuple([text.encode() for text in spelled]))
        # Without a vocabulary, any text that holds none of the names may be one token.
        return ir.Terminal(rx.Complement(rx.concat(rx.ANYTHING, rx.words(spelled), rx.ANYTHING)), min_chars=1)

    return builder.foreign(ir.Deferred(build))


def expand(
    builder: Builder, source: Source, offset: int, name: str, values: tuple[Any, ...], options: dict[str, Any]
) -> Node:
    """The meaning of the macro call `name(*values, **options)`."""
    if name in ("Token", "ExcludeToken") and values and _all(values, int) and not options:
        return tokens(builder, source, offset, values, negated=name == "ExcludeToken")
    if name == "Regex" and len(values) == 1 and _all(values, str) and not options:
        builder.budget.spend(len(values[0]) + 8)
        return builder.regex(parse_python(values[0], limits=builder.budget.limits))
    if name == "Substring" and _all(values, str) and not options:
        return _substring(builder, values)
    if name.endswith("TagDispatch") and options.keys() <= {"loop_after_dispatch", "excludes"}:
        kind = str if name == "TagDispatch" else int
        loops, excludes = options.get("loop_after_dispatch", True), options.get("excludes", ())
        if _all(values, tuple) and all(tuple(map(type, pair)) == (kind, Node) for pair in values):
            triggers = [trigger for trigger, _ in values]
            if type(loops) is bool and _all(excludes, kind) and "" not in (marks := [*triggers, *excludes]):
                if kind is str:
                    free, heads = _text_until(builder, triggers, marks)
                else:
                    free = builder.repeat(tokens(builder, source, offset, marks, negated=True), 0, None)
                    ends = [tokens(builder, source, offset, [token], negated=False) for token in triggers]
                    heads = [builder.sequence((free, end)) for end in ends]
                call = builder.choice(map(builder.sequence, zip(heads, [r for _, r in values], strict=True)))
                if loops:
                    return builder.sequence((builder.repeat(call, 0, None), free))
                return builder.choice((call, free))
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


def _text_until(builder: Builder, triggers: list[str], marks: list[str]) -> tuple[Node, list[Node]]:
    """Text without any of `marks`; and for each trigger, text that ends with it as its first mark."""
    builder.budget.spend(len(triggers) * len(marks))
    marked = rx.concat(rx.ANYTHING, rx.words(marks))
    first = rx.Shortest(marked)
    heads = [rx.intersection(first, rx.concat(rx.ANYTHING, rx.Text(trigger))) for trigger in triggers]
    free = rx.Complement(rx.concat(marked, rx.ANYTHING))
    return builder.foreign(ir.Terminal(free)), [builder.foreign(ir.Terminal(head)) for head in heads]
