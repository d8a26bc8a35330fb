"""The IR as rules. Every text of the rules is a text of the IR, and what is left out is noted."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from .. import ir
from ..errors import GrammarError
from .frames import NO_OTHERS, FrameRules
from .rules import Arm, Builder, Rule, Symbol
from .terminals import Terminals

_FIRST_NAMED = 1 << 30
_ONE_ITEM = "GBNF cannot compare two values, so an array under uniqueItems keeps at most one item"


class _Names:
    """Stands in for a vocabulary. Engines match a special token by its name, so a name is written as text."""

    size = _FIRST_NAMED

    def __init__(self, vocabulary: ir.TokenNames | None) -> None:
        self._vocabulary = vocabulary
        self.names: dict[int, str] = {}

    def token_id(self, token: str | int, pointer: str | None = None) -> int:
        if isinstance(token, int) and self._vocabulary is None:
            cause = f"token {token} has a spelling only in a vocabulary"
            raise GrammarError(cause, fix="give it by name, or export compiled.grammar", pointer=pointer)
        if isinstance(token, int) and self._vocabulary is not None:
            token = self._vocabulary.decode([token]).decode(errors="surrogateescape")
        self.names[number := _FIRST_NAMED + len(self.names)] = str(token)
        return number

    def split_special(self, text: str) -> list[str]:
        return [text]

    def decode(self, tokens: Iterable[int]) -> bytes:
        return "".join(self.names[token] for token in tokens).encode(errors="surrogateescape")


class Lowering:
    def __init__(
        self, builder: Builder, vocabulary: ir.TokenNames | None, max_states: int, keeps_others: bool
    ) -> None:
        self.losses: list[tuple[str, ir.Expr]] = []
        self.current: ir.Expr = ir.EMPTY
        self._builder, self._keeps_others = builder, keeps_others
        self.terminals, self._names = Terminals(builder, max_states), _Names(vocabulary)
        self._rules: dict[ir.Expr, Rule] = {}
        self._parents: dict[ir.Expr, ir.Expr] = {}
        self._order: list[ir.Expr] = []

    def lower(self, root: ir.Expr) -> Rule:
        self.current = root
        start = Rule("root", [(self._symbol(root),)])
        for node in self._order:
            self.current = node
            self._rules[node].arms = self._arms(node)
        return start

    def path(self, node: ir.Expr) -> list[ir.Expr]:
        """From `node` up to the root."""
        path = [node]
        while self._parents[path[-1]] is not path[-1]:
            path.append(self._parents[path[-1]])
        return path

    def is_fatal(self, node: ir.Expr) -> bool:
        """Once the rules are pruned: whether nothing from `node` up to the root has a text left."""
        return not any(self._rules[each].arms for each in self.path(node))

    def _symbol(self, node: ir.Expr) -> Symbol:
        if node not in self._rules:
            self._rules[node] = self._builder.blank(node.name if isinstance(node, ir.Rule) else "")
            self._parents[node] = self.current
            self._order.append(node)
        return self._rules[node]

    def _narrow(self, node: ir.Expr, loss: str) -> None:
        self.losses.append((loss, node))

    def _arms(self, node: ir.Expr) -> list[Arm]:
        match node:
            case ir.Words(words) if all(map(ir.is_text, words)):
                return [(word.decode(),) for word in words]
            case ir.Terminal(max_tokens=None):
                return [self.terminals.lower(node, partial(self._narrow, node))]
            case ir.Terminal():
                raise GrammarError("GBNF cannot count tokens", fix="leave out max_tokens")
            case ir.Sequence(parts):
                return [tuple(map(self._symbol, parts))]
            case ir.Choice(arms):
                return [(self._symbol(arm),) for arm in arms]
            case ir.Repeat(body, low, high):
                return [(self._builder.repeat(self._symbol(body), low, high),)]
            case ir.Rule(_, body):
                return [(self._symbol(body),)]
            case ir.Deferred(build):
                return [(self._symbol(build(self._names)),)]
            case ir.Tokens(ids, False) if all(map(self._names.names.get, ids)):
                return [(self._symbol(ir.Words(tuple(self._names.decode([each]) for each in ids))),)]
            case ir.Frame():
                return self._frame(node)
            case ir.Unique(is_comma=False):
                return [("[",)]
            case ir.Unique():
                self._narrow(node, _ONE_ITEM)
                return []
        raise GrammarError(
            "GBNF has only text, and this part is made of tokens or bytes", fix="write it as text"
        )

    def _frame(self, frame: ir.Frame) -> list[Arm]:
        narrow, named = partial(self._narrow, frame), [key for key, _, _ in frame.fields]
        keys: list[Arm | None] = [None] * len(frame.extras)
        if self._keeps_others or not named:
            keys = [self.terminals.lower(terminal, narrow, named) for terminal, _ in frame.extras]
        elif keys:
            narrow(NO_OTHERS)
        return FrameRules(frame, keys, self._builder, self._symbol, narrow).arms()
