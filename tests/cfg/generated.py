"""Seeded random grammars, spelled in both dialects, and a naive recognizer that shares no code with ours."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass

ALPHABET = "abé"


@dataclass
class Generated:
    rules: dict[str, tuple]  # the first is the start

    def gbnf(self):
        return "".join(f"{name} ::= {_spell(body, False)}\n" for name, body in self.rules.items())

    def lark(self):
        return "".join(f"{name}: {_spell(body, True)}\n" for name, body in self.rules.items())


def generate(seed):
    rng = random.Random(seed)
    names = ["root", "x", "y", "z"][: rng.randint(1, 4)]

    def atom(depth):
        roll = rng.random()
        if roll < 0.35:
            return ("ref", rng.choice(names))
        if roll < 0.65 or depth == 0:
            return ("text", "".join(rng.choices(ALPHABET, k=rng.choice([1, 1, 2]))))
        if roll < 0.75:
            return ("class", "".join(rng.sample(ALPHABET, 2)))
        if roll < 0.9:
            return ("repeat", atom(depth - 1), *rng.choice([(0, 1), (0, None), (1, None), (2, 2), (1, 3)]))
        return choice(depth - 1)

    def choice(depth):
        lengths = rng.choices([0, 1, 1, 2, 2, 2, 3], k=rng.randint(1, 3))
        return ("choice", [[atom(depth) for _ in range(length)] for length in lengths])

    return Generated({name: choice(2) for name in names})


def texts(alphabet, max_length):
    return ["".join(chars) for n in range(max_length + 1) for chars in itertools.product(alphabet, repeat=n)]


def _spell(expr, lark):
    match expr:
        case ("ref", name):
            return name
        case ("text", text):
            return f'"{text}"'
        case ("class", chars):
            return f"/[{chars}]/" if lark else f"[{chars}]"
        case ("repeat", body, low, high):
            counted = f"~{low}..{high}" if lark else f"{{{low},{high}}}"
            suffix = {(0, 1): "?", (0, None): "*", (1, None): "+"}.get((low, high), counted)
            return f"({_spell(body, lark)}){suffix}"
        case ("choice", arms):
            empty = "" if lark else '""'
            return "(" + " | ".join(" ".join(_spell(p, lark) for p in arm) or empty for arm in arms) + ")"


class Recognizer:
    """Earley's algorithm over bytes, on productions that all end: a prefix is viable while items remain."""

    def __init__(self, grammar):
        self.productions = {}
        for name, body in grammar.rules.items():
            self.productions[name] = [self._symbols(body)]
        ending = set()
        for _ in self.productions:
            ending |= {name for name, arms in self.productions.items() if any(_ends(a, ending) for a in arms)}
        self.productions = {n: [a for a in arms if _ends(a, ending)] for n, arms in self.productions.items()}
        self.satisfiable = "root" in ending
        self._charts = {}
        self._waiting = {}

    def _symbols(self, expr):
        name = f"#{len(self.productions)}"
        arms = self.productions[name] = []
        match expr:
            case ("ref", rule):
                arms.append((rule,))
            case ("text", text):
                arms.append(tuple(text.encode()))
            case ("class", chars):
                arms += [tuple(char.encode()) for char in chars]
            case ("repeat", body, low, None):
                one = self._symbols(body)
                arms += [one * low, (name, *one)]
            case ("repeat", body, low, high):
                one = self._symbols(body)
                arms += [one * count for count in range(low, high + 1)]
            case ("choice", choices):
                arms += [sum(map(self._symbols, arm), ()) for arm in choices]
        return (name,)

    def _items(self, prefix):
        if prefix not in self._charts:
            if prefix:
                before = self._items(prefix[:-1])
                items = {(n, rest[1:], start) for n, rest, start in before if rest[:1] == (prefix[-1],)}
            else:
                items = {("", ("root",), 0)}
            waiting = self._waiting[prefix] = defaultdict(list)
            empty = set()  # the rules found to match no bytes here
            agenda = list(items)
            for name, rest, start in agenda:
                found = []
                if not rest:
                    found = self._waiting[prefix[:start]][name]
                    if start == len(prefix):
                        empty.add(name)
                elif isinstance(rest[0], str):
                    waiting[rest[0]].append((name, rest[1:], start))
                    found = [(rest[0], arm, len(prefix)) for arm in self.productions[rest[0]]]
                    found += [(name, rest[1:], start)] * (rest[0] in empty)
                agenda += set(found) - items
                items.update(found)
            self._charts[prefix] = items
        return self._charts[prefix]

    def is_viable(self, prefix):
        return bool(self._items(prefix))

    def accepts(self, text):
        return ("", (), 0) in self._items(text)


def _ends(symbols, ending):
    return all(isinstance(symbol, int) or symbol in ending for symbol in symbols)
