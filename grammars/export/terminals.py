"""Terminals as rules. A regex keeps its shape where GBNF has its operators, and is an automaton elsewhere."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from .. import ir
from ..ir import rx
from ..ir.walks import postorder
from .automata import accepts, less, with_lengths, without
from .derivatives import Automaton, automaton
from .rules import Arm, Builder, Class, Symbol

_SURROGATES = (0xD800, 0xDFFF)
_EVERY_CHAR = less(rx.ANY_CHAR.ranges, [_SURROGATES])
_NEED_ESCAPING = ((0, 31), (34, 34), (92, 92))
_HEX = Class(((48, 57), (65, 70), (97, 102)))
_PLAIN = (rx.Chars, rx.Text, rx.Concat, rx.Union, rx.Repeat)

TOO_LONG = "only the shorter of the valid texts are kept, since all would take too many rules"


class _Facts(NamedTuple):
    shortest: float
    longest: float
    looks_ahead: bool


@lru_cache(maxsize=1024)
def _tidy(ranges: rx.Ranges) -> rx.Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return less(tuple(merged), [_SURROGATES])


def _one_of(chars: str) -> Class:
    return Class(_tidy(rx.one_of(chars).ranges))


def _single(ranges: rx.Ranges) -> list[Arm]:
    is_one = len(ranges) == 1 and ranges[0][0] == ranges[0][1]
    return [(chr(ranges[0][0]) if is_one else Class(ranges),)] if ranges else []


class Terminals:
    def __init__(self, builder: Builder, max_states: int) -> None:
        self.drops_escapes = False
        """Whether some character has only the spelling that `json.dumps(ensure_ascii=False)` gives it."""
        self._builder, self._max_states = builder, max_states
        self._facts: dict[rx.Regex, _Facts] = {}
        self._automata: dict[rx.Regex, Automaton] = {}
        self._spellings: dict[tuple[rx.Ranges, ir.Spelling], list[Arm]] = {}
        self._known: dict[object, tuple[Arm, set[str]]] = {}
        self._losses: set[str] = set()

    def lower(
        self, terminal: ir.Terminal, narrow: Callable[[str], None], barred: Sequence[bytes] = ()
    ) -> Arm:
        """The texts of `terminal`, less those `barred`. `narrow` is told what else is left out."""
        regex, spelling, low, high = terminal.regex, terminal.spelling, terminal.min_chars, terminal.max_chars
        if (key := (regex, spelling, low, high, tuple(barred))) not in self._known:
            self._losses = set()
            body = self._body(regex, spelling, low, high, _values(barred, spelling))
            arm: Arm = (self._builder.choice([('"', body, '"')], "string"),) if spelling else (body,)
            self._known[key] = arm, self._losses
        arm, losses = self._known[key]
        for loss in sorted(losses):
            narrow(loss)
        return arm

    def _body(
        self, regex: rx.Regex, spelling: ir.Spelling, low: int, high: int | None, words: list[str]
    ) -> Symbol:
        facts = self._facts_of(regex)
        low, high = (
            low if low > facts.shortest else 0,
            None if high is None or high >= facts.longest else high,
        )
        is_bounded = bool(low) or high is not None
        is_cut = bool(words) and not self._automaton(regex).is_whole
        words = [word for word in words if accepts(self._automaton(regex), word)]
        fitted = self._fitted(regex, low, high) if is_bounded else regex
        if fitted and not (words or is_cut or facts.looks_ahead):
            return self._shaped(fitted, spelling)
        machine = without(self._automaton(regex), words) if words else self._automaton(regex)
        if is_bounded:
            machine = with_lengths(machine, low, high, self._max_states)
        return self._states(machine, spelling)

    def _automaton(self, regex: rx.Regex) -> Automaton:
        if regex not in self._automata:
            self._automata[regex] = automaton(regex, self._max_states)
        return self._automata[regex]

    def _facts_of(self, root: rx.Regex) -> _Facts:
        """The lengths are bounds, and exact for a plain regex."""
        for regex in postorder([root], lambda each: () if each in self._facts else rx.operands(each)):
            if regex not in self._facts:
                self._facts[regex] = _combine(regex, [self._facts[each] for each in rx.operands(regex)])
        return self._facts[root]

    def _fitted(self, regex: rx.Regex, low: int, high: int | None) -> rx.Regex | None:
        """Where only one repeat varies in length, its counts can hold the lengths."""
        parts, pending = [], [regex]
        while pending:
            if isinstance(part := pending.pop(), rx.Concat):
                pending += reversed(part.parts)
            else:
                parts.append(part)
        varying = [
            at for at, part in enumerate(parts) if self._facts[part].shortest != self._facts[part].longest
        ]
        if len(varying) != 1 or not isinstance(run := parts[varying[0]], rx.Repeat):
            return None
        step, longest, _ = self._facts[run.body]
        if step != longest or not 0 < step < math.inf:
            return None
        fixed = self._facts[regex].shortest - self._facts[run].shortest
        fewest = max(run.low, math.ceil((low - fixed) / step))
        most = min(
            it
            for it in (run.high, None if high is None else (high - fixed) // step, math.inf)
            if it is not None
        )
        parts[varying[0]] = rx.Repeat(run.body, fewest, None if most == math.inf else int(most))
        return rx.concat(*parts)

    def _shaped(self, root: rx.Regex, spelling: ir.Spelling) -> Symbol:
        builder, done = self._builder, dict[rx.Regex, Symbol]()
        for regex in postorder([root], lambda each: rx.operands(each) if isinstance(each, _PLAIN) else ()):
            match regex:
                case rx.Chars(ranges):
                    done[regex] = builder.choice(self._spelled(ranges, spelling), "char")
                case rx.Text(text) if ir.is_text(text.encode(errors="surrogatepass")):
                    done[regex] = json.dumps(text, ensure_ascii=False)[1:-1] if spelling else text
                case rx.Concat(parts):
                    done[regex] = builder.choice([tuple(done[part] for part in parts)])
                case rx.Union(arms):
                    done[regex] = builder.choice((done[arm],) for arm in arms)
                case rx.Repeat(body, low, high):
                    done[regex] = builder.repeat(done[body], low, high)
                case _:
                    done[regex] = self._states(self._automaton(regex), spelling)
        return done[root]

    def _states(self, machine: Automaton, spelling: ir.Spelling) -> Symbol:
        if not machine.is_whole:
            self._losses.add(TOO_LONG)
        rules = [self._builder.blank("s") for _ in machine.moves]
        for state, (rule, row) in enumerate(zip(rules, machine.moves, strict=True)):
            rule.arms = [(*arm, rules[to]) for ranges, to in row for arm in self._spelled(ranges, spelling)]
            rule.arms += [()] * (state in machine.finals)
        return rules[0]

    def _spelled(self, ranges: rx.Ranges, spelling: ir.Spelling) -> list[Arm]:
        """The ways to write one of some characters."""
        is_free = spelling is ir.Spelling.JSON and _tidy(ranges) == _EVERY_CHAR
        self.drops_escapes |= not is_free and spelling in (ir.Spelling.JSON, ir.Spelling.JSON_PLAIN_ASCII)
        if (key := (ranges, spelling)) not in self._spellings:
            ranges = _tidy(ranges)
            self._spellings[key] = self._in_json(ranges, spelling) if spelling else _single(ranges)
        return self._spellings[key]

    def _in_json(self, ranges: rx.Ranges, spelling: ir.Spelling) -> list[Arm]:
        builder, raw = self._builder, less(ranges, _NEED_ESCAPING)
        if spelling is ir.Spelling.JSON and ranges == _EVERY_CHAR:
            d, surrogate = _one_of("dD"), ("\\u", _one_of("dD"), _one_of("cdefCDEF"), _HEX, _HEX)
            codes = [
                (_one_of("0123456789abcefABCEF"), _HEX, _HEX, _HEX),
                (d, _one_of("01234567"), _HEX, _HEX),
                (d, _one_of("89abAB"), _HEX, _HEX, *surrogate),
            ]
            escape = builder.choice([(_one_of('"\\/bfnrt'),), ("u", builder.choice(codes))], "escape")
            return [*_single(raw), ("\\", escape)]
        endings: dict[str, str] = {}
        for first, last in less(ranges, raw):
            for text in (json.dumps(chr(code))[2:-1] for code in range(first, last + 1)):
                endings[text[:-1]] = endings.get(text[:-1], "") + text[-1]
        escapes = builder.choice(
            [(head, *_single(_one_of(lasts).ranges)[0]) for head, lasts in endings.items()]
        )
        # What most classes have in common is one rule, which keeps the many states for keys short.
        rare = [*_single(less(raw, [(0, 127)])), *[("\\", escapes)] * bool(endings)]
        return [*_single(less(raw, [(128, rx.MAX_CHAR)])), *[(builder.choice(rare, "rare"),)] * bool(rare)]


def _values(barred: Sequence[bytes], spelling: ir.Spelling) -> list[str]:
    texts = [word.decode(errors="surrogateescape") for word in barred]
    return [json.loads(text) for text in texts if text.startswith('"')] if spelling else texts


def _combine(regex: rx.Regex, operands: list[_Facts]) -> _Facts:
    shortests, longests = [each.shortest for each in operands], [each.longest for each in operands]
    looks = any(each.looks_ahead for each in operands)
    match regex:
        case rx.Chars():
            return _Facts(1, 1, False)
        case rx.Text(text):
            return _Facts(len(text), len(text), False)
        case rx.Concat():
            return _Facts(sum(shortests), sum(longests), looks)
        case rx.Union():
            return _Facts(min(shortests, default=0), max(longests, default=0), looks)
        case rx.Repeat(_, low, high):
            most = 0 if high == 0 or not longests[0] else longests[0] * (high or math.inf)
            return _Facts(low * shortests[0], most, looks)
        case rx.Intersection():
            return _Facts(max(shortests, default=0), min(longests, default=math.inf), False)
        case rx.Ahead():
            return _Facts(0, 0, True)
    return _Facts(0, math.inf, False)
