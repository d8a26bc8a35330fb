"""The IR written out as XGrammar's EBNF, so that its engine runs what our front ends read."""

from __future__ import annotations

from .. import ir
from ..errors import GrammarError
from ..ir import rx
from ..vocab import Vocabulary

_Node = ir.Expr | rx.Regex | tuple[rx.Automaton, int]
_NOTHING = "[^\\x00-\\U0010ffff]"


class EbnfWriter:
    """One rule for each node, so shared nodes stay shared and nothing recurses."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._names: dict[_Node, str] = {}
        self._order: list[_Node] = []
        self.uses_special_tokens = False

    def write(self, root: ir.Expr) -> str:
        self._names, self._order = {}, []
        lines = [f"root ::= {self._name(root)}"]
        lines += (f"{self._names[node]} ::= {self._body(node)}" for node in self._order)
        return "\n".join(lines)

    def _name(self, node: _Node) -> str:
        if isinstance(node, rx.Chars):
            return _chars(node.ranges)
        if isinstance(node, rx.Text):
            return _quoted(node.text)
        if node not in self._names:
            self._names[node] = f"r{len(self._order)}"
            self._order.append(node)
        return self._names[node]

    def _body(self, node: _Node) -> str:
        match node:
            case ir.Sequence(parts) | rx.Concat(parts):
                return " ".join(map(self._name, parts)) or '""'
            case ir.Choice(arms) | rx.Union(arms):
                return " | ".join(map(self._name, arms)) or _NOTHING
            case ir.Repeat(body, low, high) | rx.Repeat(body, low, high):
                return self._name(body) + ("*" if (low, high) == (0, None) else _counts(low, high))
            case ir.Rule(_, body) | ir.Terminal(body, ir.Spelling.TEXT, 0, None, None):
                return self._name(body)
            case ir.Terminal(rx.Repeat(rx.Chars() as body, 0, None), ir.Spelling.TEXT, low, high, None):
                return self._name(body) + _counts(low, high)
            case ir.Deferred(build):
                return self._name(build(self._vocabulary))
            case ir.Words(words) if all(map(ir.is_text, words)):
                return " | ".join(_quoted(word.decode()) for word in words) or _NOTHING
            case ir.Tokens(ids, negated):
                self.uses_special_tokens = True
                return f"{'ExcludeToken' if negated else 'Token'}({', '.join(map(str, ids))})"
            case rx.Automaton():
                return self._name((node, 0))
            case (rx.Automaton(moves, finals) as automaton, int(state)):
                ways = [f"{_chars(((a, b),))} {self._name((automaton, to))}" for a, b, to in moves[state]]
                return " | ".join(ways + ['""'] * (state in finals)) or _NOTHING
            case _:
                raise GrammarError(
                    "XGrammar cannot run this: it has no lookarounds, lazy terminals or JSON inside Lark",
                    fix="use backend='native'",
                )


def _counts(low: int, high: int | None) -> str:
    return f"{{{low},{'' if high is None else high}}}"


def _escaped(point: int) -> str:
    return chr(point) if point < 128 and chr(point).isalnum() else f"\\U{point:08x}"


def _quoted(text: str) -> str:
    return '"' + "".join(_escaped(ord(char)) for char in text) + '"'


def _chars(ranges: rx.Ranges) -> str:
    return f"[{''.join(f'{_escaped(low)}-{_escaped(high)}' for low, high in ranges)}]" if ranges else _NOTHING
