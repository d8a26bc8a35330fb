"""Rules as the text of a GBNF file. A short rule that is used once is written where it is used."""

from __future__ import annotations

import re
from collections import Counter

from .rules import Arm, Class, Rule, Symbol, reachable, used_by

_MAX_INLINE_CHARS = 160
_MAX_INLINE_DEPTH = 4
_MAX_INLINE_COUNT = 8  # llama.cpp unrolls counts, and limits the rules that come of one group
_SUFFIXES = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\"}


class Writer:
    """With `is_bytes`, characters stand for bytes."""

    def __init__(self, root: Rule, is_bytes: bool) -> None:
        self.num_rules = 0
        """As Colibri counts them: a group is one more, and a repeat two."""
        self._is_bytes = is_bytes
        self._rules = reachable(root)
        self._uses = Counter(used for rule in self._rules for used in used_by(rule))
        self._names = {root: "root"}
        self._stems: Counter[str] = Counter()
        self._inlined: dict[Rule, tuple[str, int]] = {}

    def write(self) -> str:
        bodies = {}
        counted = {rule.arms[0][0] for rule in self._rules if rule.counts and rule.counts not in _SUFFIXES}
        for rule in self._rules:
            body = self._body(rule)
            depth = 1 + max((self._inlined.get(each, ("", 0))[1] for each in used_by(rule)), default=0)
            is_short = len(body) <= _MAX_INLINE_CHARS and depth <= _MAX_INLINE_DEPTH
            is_few = max(count or 0 for count in rule.counts or [0]) <= _MAX_INLINE_COUNT
            if (
                self._uses[rule] == 1
                and is_short
                and is_few
                and rule not in counted
                and rule not in self._names
            ):
                self._inlined[rule] = body, depth if len(rule.arms) > 1 or rule.counts else depth - 1
            else:
                bodies[rule] = body
        self.num_rules += len(bodies)
        return "".join(f"{self._name(rule)} ::= {bodies[rule]}\n" for rule in reversed(bodies))

    def _name(self, rule: Rule) -> str:
        if rule not in self._names:
            stem = "-".join(re.findall("[a-z0-9]+", rule.name.lower()))[:24].lstrip("0123456789-") or "r"
            self._stems[stem] += 1
            self._names[rule] = f"{stem}-{self._stems[stem]}"
        return self._names[rule]

    def _body(self, rule: Rule) -> str:
        if rule.counts is None:
            return " | ".join(map(self._arm, rule.arms))
        (low, high), self.num_rules = rule.counts, self.num_rules + 2
        counts = f"{{{low}}}" if low == high else f"{{{low},{high or ''}}}"
        return self._symbol(rule.arms[0][0], is_operand=True) + _SUFFIXES.get(rule.counts, counts)

    def _arm(self, arm: Arm) -> str:
        return " ".join(self._symbol(symbol) for symbol in arm if symbol != "") or '""'

    def _symbol(self, symbol: Symbol, is_operand: bool = False) -> str:
        if isinstance(symbol, str):
            return '"' + "".join('\\"' if char == '"' else self._char(char, "") for char in symbol) + '"'
        if isinstance(symbol, Class):
            spans = (
                "-".join(self._char(chr(it), '[]^-"') for it in dict.fromkeys(pair)) for pair in symbol.ranges
            )
            return f"[{''.join(spans)}]"
        if symbol not in self._inlined:
            return self._name(symbol)
        needs_group = is_operand or len(symbol.arms) > 1
        self.num_rules += needs_group
        return f"({self._inlined[symbol][0]})" if needs_group else self._inlined[symbol][0]

    def _char(self, char: str, special: str) -> str:
        code = ord(char)
        if char in _ESCAPES or (32 <= code < 127 and char not in special):
            return _ESCAPES.get(char, char)
        if self._is_bytes:  # not otherwise, since XGrammar reads every hex digit after a \x
            return f"\\x{code:02X}"
        return f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"
