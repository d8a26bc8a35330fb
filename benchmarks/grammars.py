"""Masks on context-free grammars, beside llguidance: `python -m benchmarks.grammars [masks|shapes|scaling]`.

A mask is one fill and one accept, called from Python, on the Llama 3 vocabulary. Each grammar starts with a
new vocabulary, so with empty caches, and every text is generated, is different and is replayed once.
"""

from __future__ import annotations

import json
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import llguidance
import numpy as np
from llguidance.gbnf_to_lark import gbnf_to_lark

import maskahead as ma
from benchmarks.corpus import llama_vocabulary
from benchmarks.peers import llguidance_tokenizer

JSON = r"""
root   ::= object
value  ::= object | array | string | number | ("true" | "false" | "null") ws
object ::= "{" ws (string ":" ws value ("," ws string ":" ws value)*)? "}" ws
array  ::= "[" ws (value ("," ws value)*)? "]" ws
string ::= "\"" char* "\"" ws
char   ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" hex hex hex hex)
hex    ::= [0-9a-fA-F]
number ::= "-"? ("0" | [1-9] digit*) ("." digit+)? ([eE] [-+]? digit+)? ws
digit  ::= [0-9]
ws     ::= [ \t\n]*
"""

SQL = r"""
start: query ";"
query: select | query "UNION" "ALL"? select
select: "SELECT" "DISTINCT"? columns "FROM" tables where? group? order? limit?
columns: column | columns "," column
column: "*" | expr ("AS" NAME)?
tables: table | tables "," table | tables ("LEFT" | "INNER")? "JOIN" table "ON" expr
table: NAME ("AS" NAME)? | "(" query ")" "AS" NAME
where: "WHERE" expr
group: "GROUP" "BY" exprs ("HAVING" expr)?
order: "ORDER" "BY" exprs ("ASC" | "DESC")?
limit: "LIMIT" NUMBER
exprs: expr | exprs "," expr
expr: conjunction | expr "OR" conjunction
conjunction: negation | conjunction "AND" negation
negation: test | "NOT" negation
test: sum | sum ("=" | "<>" | "<" | "<=" | ">" | ">=" | "LIKE") sum | sum "IN" "(" (exprs | query) ")"
    | sum "IS" "NOT"? "NULL"
sum: product | sum ("+" | "-") product
product: atom | product ("*" | "/") atom
atom: NAME ("." NAME)? | NAME "(" ("*" | exprs) ")" | NUMBER | STRING | "(" expr ")"
NAME: /[a-z_][a-z0-9_]*/
NUMBER: /[0-9]+(\.[0-9]+)?/
STRING: /'[^']*'/
%ignore /[ \t\n]+/
"""


class Texts:
    """Seeded texts, whose words are drawn from the vocabulary."""

    def __init__(self, vocabulary: ma.Vocabulary) -> None:
        self.rng = random.Random(0)
        pieces = [vocabulary.token_bytes(token).strip() for token in range(30_000)]
        self.words = [piece.decode() for piece in pieces if piece.isalpha() and piece.islower()]

    def several(self, make: Callable[[], str], separator: str, most: int) -> str:
        return separator.join(make() for _ in range(self.rng.randint(1, most)))

    def word(self) -> str:
        return self.rng.choice(self.words)

    def name(self) -> str:
        return self.several(self.word, "_", 2)

    def value(self, depth: int) -> Any:
        rng = self.rng
        roll = rng.random()
        if depth and roll < 0.2:
            return self.object(depth - 1)
        if depth and roll < 0.4:
            return [self.value(depth - 1) for _ in range(rng.randint(0, 4))]
        if roll < 0.75:
            return self.several(self.word, " ", 8) + rng.choice(["", "", ".", "\n", ' "é" 東京'])
        return rng.choice([rng.randint(-99, 99_999), round(rng.random() * 100, 3), True, False, None])

    def object(self, depth: int) -> dict[str, Any]:
        return {self.name(): self.value(depth) for _ in range(self.rng.randint(1, 6))}

    def json(self) -> str:
        return json.dumps(self.object(3), ensure_ascii=False, indent=self.rng.choice([None, None, 2]))

    def sum(self, depth: int) -> str:
        forms = [
            self.name,
            self.name,
            lambda: f"{self.word()}.{self.name()}",
            lambda: str(self.rng.randint(0, 9999)),
            lambda: f"'{self.several(self.word, ' ', 3)}'",
            lambda: f"{self.word()}({self.several(lambda: self.sum(depth - 1), ', ', 2)})",
            lambda: f"{self.sum(depth - 1)} {self.rng.choice('+-*/')} {self.sum(depth - 1)}",
            lambda: f"({self.sum(depth - 1)})",
        ]
        return self.rng.choice(forms if depth > 0 else forms[:5])()

    def condition(self, depth: int) -> str:
        forms = [
            lambda: f"{self.sum(2)} {self.rng.choice(['=', '<>', '<', '>=', 'LIKE'])} {self.sum(1)}",
            lambda: f"{self.name()} IS NOT NULL",
            lambda: (
                f"{self.condition(depth - 1)} {self.rng.choice(['AND', 'OR'])} {self.condition(depth - 1)}"
            ),
            lambda: f"NOT ({self.condition(depth - 1)})",
            lambda: f"{self.name()} IN ({self.select(depth - 1)})",
        ]
        return self.rng.choice(forms if depth > 0 else forms[:2])()

    def select(self, depth: int) -> str:
        clauses = [f"SELECT {self.several(lambda: self.sum(2), ', ', 4)}", f"FROM {self.name()}"]
        optional = [
            lambda: f"LEFT JOIN {self.name()} AS {self.word()} ON {self.condition(0)}",
            lambda: f"WHERE {self.condition(depth)}",
            lambda: f"GROUP BY {self.several(self.name, ', ', 2)}",
            lambda: f"ORDER BY {self.sum(1)} DESC",
            lambda: f"LIMIT {self.rng.randint(1, 500)}",
        ]
        return self.rng.choice(" \n").join(clauses + [make() for make in optional if self.rng.random() < 0.5])

    def sql(self) -> str:
        return self.select(2) + ";"


def replay_ours(compiled: ma.CompiledGrammar, tokens: list[int]) -> list[float]:
    """Microseconds for each token."""
    matcher, mask, times = compiled.matcher(), compiled.vocabulary.new_mask(), []
    for token in tokens:
        started = time.perf_counter_ns()
        matcher.fill_mask(mask)
        accepted = matcher.accept(token)
        times.append((time.perf_counter_ns() - started) / 1000)
        assert accepted and mask[0, token // 32] >> token % 32 & 1
    return times


def replay_llguidance(fresh: llguidance.LLMatcher, mask: Any, tokens: list[int]) -> list[float]:
    """`fresh` is reset and not copied, so that its lexer keeps what it has built."""
    fresh.reset()
    times, address, size = [], mask.ctypes.data, mask.nbytes
    for token in tokens:
        started = time.perf_counter_ns()
        fresh.unsafe_compute_mask_ptr(address, size)
        accepted = fresh.consume_token(token)
        times.append((time.perf_counter_ns() - started) / 1000)
        assert accepted, fresh.get_error()
    return times


def new_vocabulary(like: ma.Vocabulary) -> ma.Vocabulary:
    return ma.Vocabulary(
        [like.token_bytes(token) for token in range(like.size)], stop_tokens=like.stop_tokens
    )


def masks(num_texts: int = 200) -> None:
    vocabulary, encoding = llama_vocabulary()
    tokenizer, texts = llguidance_tokenizer(encoding, vocabulary), Texts(vocabulary)
    print(f"{'µs a mask':<26}{'mean':>8}{'p50':>8}{'p99':>8}{'first 10 texts':>16}")
    for name, grammar, theirs, make in [
        ("JSON, GBNF", ma.gbnf(JSON), gbnf_to_lark(JSON), texts.json),
        ("SQL, Lark", ma.lark(SQL), SQL, texts.sql),
    ]:
        runs = [encoding.encode_ordinary(make()) for _ in range(num_texts)]
        compiled, peer = (
            ma.compile(grammar, new_vocabulary(vocabulary)),
            llguidance.LLMatcher(tokenizer, theirs),
        )
        times: dict[str, list[float]] = {"maskahead": [], "llguidance": []}
        for tokens in runs:
            times["maskahead"] += replay_ours(compiled, tokens)
            times["llguidance"] += replay_llguidance(peer, vocabulary.new_mask(), tokens)
        early = sum(map(len, runs[:10]))
        for engine, each in times.items():
            p50, p99 = np.percentile(each, [50, 99])
            print(
                f"{name:<14}{engine:<12}{np.mean(each):8.1f}{p50:8.1f}{p99:8.1f}{np.mean(each[:early]):16.1f}"
            )
        ratio = np.mean(times["llguidance"]) / np.mean(times["maskahead"])
        print(f"{name:<14}{ratio:.1f} times lower, over {len(times['maskahead']):,} masks")


def shapes() -> None:
    """Small grammars whose speed depends on where they are cut into terminals. Five texts each."""
    vocabulary, encoding = llama_vocabulary()
    texts = Texts(vocabulary)
    keys = [texts.name() for _ in range(30)]
    record = ' ", " '.join(f'"\\"{key}\\": " string' for key in keys)

    def words(count: int) -> str:
        return " ".join(texts.word() for _ in range(count))

    def lines(count: int) -> str:
        return "".join(f"- {words(6)}\n" for _ in range(count))

    cases: list[tuple[str, str, Callable[[], str]]] = [
        ("30 strings", f'"{{" {record} "}}"', lambda: json.dumps({key: words(4) for key in keys})),
        ("long run", r'"<" [^<>]{10,900} ">"', lambda: f"<{words(90)}>"),
        ("counted lines", r'("- " [^\n]+ "\n"){1,50}', lambda: lines(40)),
        ("counted escapes", r'"<" ([^<>\\] | "\\" [<>]){10,900} ">"', lambda: f"<{words(90)}>"),
        ("no seam", '([a-z]{1,20} " "?){1,50}', lambda: words(20)),
    ]
    print("mean µs a mask, by the grammar's shape")
    for name, body, make in cases:
        source = f"root ::= {body}\n" + r'string ::= "\"" ([^"\\] | "\\" ["n])* "\""'
        runs = [encoding.encode_ordinary(make()) for _ in range(5)]
        compiled = ma.compile(ma.gbnf(source), new_vocabulary(vocabulary))
        print(f"{name:<18}{np.concatenate([replay_ours(compiled, tokens) for tokens in runs]).mean():9.1f}")


def scaling() -> None:
    vocabulary, encoding = llama_vocabulary()
    texts = Texts(vocabulary)
    ambiguous = ma.gbnf('root ::= root " or " root | "!" root | "p" | "q"')
    print("mean µs a mask, in each fifth of one text")
    for name, grammar, text in [
        ("JSON, long", ma.gbnf(JSON), json.dumps({"rows": [texts.object(1) for _ in range(250)]})),
        ("SQL, long", ma.lark(SQL), " UNION ".join(texts.select(1) for _ in range(250)) + ";"),
        ("JSON, 1,000 deep", ma.gbnf(JSON), '{"a": ' * 1000 + "1" + " }" * 1000),
        ("SQL, 1,000 deep", ma.lark(SQL), "SELECT " + "(a + " * 1000 + "1" + " )" * 1000 + " FROM t;"),
        ("ambiguous", ambiguous, " or ".join(texts.rng.choice(["p", "!q"]) for _ in range(200))),
    ]:
        times = replay_ours(ma.compile(grammar, new_vocabulary(vocabulary)), encoding.encode_ordinary(text))
        fifths = "".join(f"{part.mean():9.1f}" for part in np.array_split(np.array(times), 5))
        print(f"{name:<18}{len(times):>7,} tokens{fifths}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["masks", "shapes", "scaling"]:
        {"masks": masks, "shapes": shapes, "scaling": scaling}[part]()
