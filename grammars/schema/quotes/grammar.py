"""The grammar of a schema with quoted values, before it has a source and with one."""

from __future__ import annotations

from functools import cached_property, partial
from operator import methodcaller
from typing import Any

from ... import ir
from ...errors import GrammarError
from ...grammar import Grammar, Use
from ...ir.program import Program, flatten
from ..context import Context
from ..document import Document, in_plain_types, snapshot
from ..grammar import JsonGrammar, Origin, warn
from .narrowing import Marked, Narrowed
from .places import Places
from .source import Source


class QuotingGrammar(JsonGrammar):
    """Without a source it matches and reads text as if nothing were quoted, and cannot be compiled."""

    def __init__(
        self,
        document: Document,
        origin: Origin,
        quotes_all: bool,
        source: str | None = None,
        use: Use = "mask",
    ) -> None:
        self.document, self.options, self.origin = document, document.options, origin
        self.quotes_all, self.needs_source, self._use = quotes_all, source is None, use
        self._source = None if source is None else Source(source)
        root, context = self._lowered = document.lower(
            lowering=Marked if self._source is None else partial(Narrowed, self._source, quotes_all, use)
        )
        self._program, self.relaxed = flatten(root, None), tuple(context.relaxed)

    @classmethod
    def of(cls, document: Document, origin: Origin, quoted: bool, source: str | None) -> JsonGrammar:
        schema, limits = document.schema(), document.options.limits
        if (plain := in_plain_types(schema, limits)) is not None:
            document = document._replace(data=snapshot(schema := plain, limits))
        if isinstance(schema, dict):
            quoted = quoted or schema.get("x-quoted") == "all"
            source = schema.get("x-source") if source is None else source
        grammar = cls(document, origin, quoted)
        context: Context = grammar._lowered[1]
        if not (quoted or context.has_quotes):
            if source is not None:
                raise GrammarError(
                    "a source was given, but nothing is quoted", fix="pass quoted=True, or mark values"
                )
            return JsonGrammar(document, schema, origin)
        for note in context.first_warnings():
            warn(note)
        return grammar if source is None else grammar.with_source(source)

    @cached_property
    def schema(self) -> Any:
        """With all that a server needs to make this grammar again."""
        schema = self.document.schema()
        marks = {"x-quoted": "all"} if self.quotes_all else {}
        marks |= {} if self._source is None else {"x-source": self._source.text}
        return (schema if isinstance(schema, dict) else {}) | marks

    @cached_property
    def root(self) -> ir.Expr:  # type: ignore[override]
        return ir.Deferred(self._free_root) if self.needs_source else self._lowered[0]

    def program(self, vocabulary: ir.TokenNames | None = None) -> Program:
        if self.needs_source:
            self._free_root(vocabulary)
        return self._program

    def with_source(self, source: str, use: Use = "mask") -> QuotingGrammar:
        if not isinstance(source, str):
            raise TypeError(f"the source must be the text to quote from, not a {type(source).__name__}")
        if len(source) > self.options.limits.max_source_bytes:
            raise self.options.limits.exceeded("max_source_bytes", "the text to quote from")
        return QuotingGrammar(self.document, self.origin, self.quotes_all, source, use)

    def quoting(self) -> Grammar:
        return self if self.quotes_all else super().quoting()

    def spans(self, text: str) -> dict[str, tuple[int, int]]:
        return {} if self._source is None else self._places(text, self._source).spans

    def repeats(self, text: str) -> set[str]:
        return set() if self._source is None or "[" not in text else self._places(text, self._source).repeats

    def _places(self, text: str, source: Source) -> Places:
        return Places(text, source, self.document.outline(), self.quotes_all)

    def _free_root(self, vocabulary: ir.TokenNames | None) -> ir.Expr:
        if vocabulary is not None:
            raise GrammarError(
                "the schema has quoted values, but no text to quote them from",
                fix='pass ma.json_schema(..., source=text), or put the text in the root\'s "x-source"',
            )
        return self._lowered[0]

    def _maker(self) -> partial[JsonGrammar]:
        return partial(super()._maker(), quoted=self.quotes_all, source=self._source and self._source.text)

    def _remade(self, **changes: Any) -> Grammar:
        if self._source is None or self._use == "mask":
            return super()._remade(**changes)
        return super()._remade(**changes, source=None).with_source(self._source.text, self._use)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source is None or self._use == "mask":
            return super().__reduce__()
        return methodcaller("with_source", self._source.text, self._use), (super()._remade(source=None),)
