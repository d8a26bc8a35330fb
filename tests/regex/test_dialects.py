"""Both regex dialects, against `re`, interegular and (where it is installed) Node's RegExp."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import unicodedata

import interegular
import pytest
from lark import Lark

from maskahead import GrammarError, Limits
from maskahead.grammars import ir
from maskahead.grammars.grammar import Grammar
from maskahead.grammars.ir import rx
from maskahead.grammars.regex import parse_pattern, parse_python, parse_terminal
from maskahead.grammars.runtime.explain import accepts
from tests.regex.patterns import TEXTS, random_pattern


def accepted(language, texts):
    return [text for text in texts if accepts(language, text)]


@pytest.mark.parametrize("seed", range(4))
def test_random_python_patterns_agree_with_re(seed):
    rng = random.Random(seed)
    for _ in range(100):
        pattern = random_pattern(rng, python=True, depth=2)
        texts = TEXTS[:21] + rng.sample(TEXTS, 40)
        expected = list(filter(re.compile(pattern).fullmatch, texts))
        assert accepted(parse_python(pattern), texts) == expected, pattern


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_random_ecma_patterns_agree_with_node():
    rng = random.Random(1)
    cases = [
        (random_pattern(rng, python=False, depth=2), TEXTS[:5] + rng.sample(TEXTS, 40)) for _ in range(300)
    ]
    script = """const cases = JSON.parse(require("fs").readFileSync(0));
        const found = cases.map(([pattern, texts]) => texts.filter(t => new RegExp(pattern, "u").test(t)));
        console.log(JSON.stringify(found))"""
    plain = os.environ | {"LD_PRELOAD": ""}  # Node.js does not start under ThreadSanitizer
    run = subprocess.run(
        ["node", "-e", script], input=json.dumps(cases), capture_output=True, text=True, check=True, env=plain
    )
    for (pattern, texts), expected in zip(cases, json.loads(run.stdout), strict=True):
        assert accepted(parse_pattern(pattern), texts) == expected, pattern


@pytest.mark.parametrize("pattern", ["(a|b )*a{2,3}", r"[^a]+\n?|(ab?){2}", r"(?s).b.*"])
def test_agrees_with_interegular(pattern):
    oracle = interegular.parse_pattern(pattern).to_fsm()
    assert accepted(parse_python(pattern), TEXTS) == list(filter(oracle.accepts, TEXTS))


SYNTAX = [
    (r"[]a]+[^]]", ["]ab", "]a]", "a"]),
    (r"[a\-z][a-][-a][\]\\]", ["---]", "zaa\\", "b--]"]),
    (r"[\b][\1]\0\101\x41\u00e9\U0001F980\N{BULLET}\a", ["\b\1\0AAé🦀•\a", "b"]),
    (r"a{,2}b{,}c{d{}e{1,x}", ["aabbbc{d{}e{1,x}", "aaac{d{}e{1,x}", "c{d{}e{1,x}"]),
    ("(?x) a b + # comment\n [ #] \\  c {2}", ["abb# cc", "ab  cc", "a b# cc"]),
    ("(?x: a (?-x: b) ) c", ["a b c", "abc"]),
    (r"ab(?#note)*c", ["ac", "abbc", "ababc"]),
    (r"(?i)straße[k-m][^s]", ["STRAẞEKx", "ſtraße\u212ax", "STRASSEKx", "straßekſ"]),
    (r"(?ia)k[é]", ["Ké", "\u212aé", "kÉ"]),
    (r"(?i)a(?-i:b)", ["Ab", "AB"]),
    (r"(?m)^a$\n^b$", ["a\nb", "a\nb\n"]),
    (r"a$\n?", ["a", "a\n", "a\n\n"]),
    (r"(?u)\d\w\s\b.", ["٤é\xa0ü", "4e  "]),
    (r"\w+(?<!ing)", ["sing", "sang", "ng", "singe"]),
    (r"[a-z ]{3,1000000}(?<=ab|cd)x", ["zabx", "abx", "zzcdx", "zzadx"]),
    (r"(?:\b\w+\b ?){2,5}", ["ab", "a b", "a b c d e", "a b c d e f"]),
    (r"(?<=^)a(?<=^a)b(?<!^b)", ["ab", "b"]),
]
if sys.version_info >= (3, 11):
    SYNTAX += [(r"a*+ab|[bc]{1,2}+c|d?+d", ["aab", "bc", "bbc", "bcc", "d", "dd"])]


@pytest.mark.parametrize(("pattern", "texts"), SYNTAX)
def test_python_syntax(pattern, texts):
    expected = list(filter(re.compile(pattern).fullmatch, texts))
    assert 0 < len(expected) < len(texts)
    assert accepted(parse_python(pattern), texts) == expected


def test_ignoring_case_agrees_with_re_on_every_cased_character():
    cased = "".join(char for char in map(chr, range(0x1F000)) if char.lower() != char.upper())
    for char in cased:
        ranges = parse_python(char, re.IGNORECASE).ranges
        ours = [chr(code) for first, last in ranges for code in range(first, last + 1)]
        assert ours == re.findall(char, cased, re.IGNORECASE), unicodedata.name(char)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("b", ["abc", "\nb\n"], ["", "a"]),
        ("^a|b$", ["ax", "xb"], ["xa", "bx", "b\n"]),
        ("(^|,)a($|,)", ["a", "x,a,y"], ["xa", "ax"]),
        ("^.$", ["a", "🦀"], ["\n", "\r", "\u2028"]),
        (r"^\s\d\w$", ["\ufeff1_", "\xa00a"], ["\x851a", " ٤a", " 1é"]),
        (r"^\p{Lu}\p{Letter}\P{L}\pN$", ["Éж-٤"], ["éж-4", "Éжa4"]),
        (r"^[\p{Script=Greek}\p{sc=Han}]+$", ["αβ山"], ["a"]),
        (r"^\u{1F980}\uD83E\uDD80[\uD83E\uDD80-\uD83E\uDD8A]\x{41}\cJ\0$", ["🦀🦀🦊A\n\0"], ["🦀🦀🦋A\n\0"]),
        (r"^(?<year>\d{4})(?P<rest>-\d+)?$", ["2024", "2024-1"], ["24"]),
        (r"^[\w-.]\-\_\/{a}]$", ["--_/{a}]", ".-_/{a}]"], [",-_/{a}]"]),
        ("^[^]$|[]", ["\n", "]"], ["", "ab"]),
        (r"\A(?i)yes\z", ["YES"], ["yes\n", " yes"]),
        (r"^(?!\s*$)(?=.*\d).{2,}$", ["a1"], ["  ", "ab", "1"]),
        (r"(?<!\.|^)txt$", ["atxt"], ["txt", "a.txt"]),
        (r"(?<=a{1,3}b)c", ["aabc"], ["bc"]),
    ],
)
def test_ecma_search(pattern, good, bad):
    assert accepted(parse_pattern(pattern), good + bad) == good


@pytest.mark.parametrize("pattern", ["^a+$", "^a$|^b$", "(^a|b)(c$|d)", "^(a$|b$)", "^$", "(^a$)?", "^^a$$"])
def test_anchors_at_the_edges_leave_a_plain_regex(pattern):
    assert not re.search("Ahead|Behind|Complement|Intersection", repr(parse_pattern(pattern)))


@pytest.mark.parametrize("pattern", ["", ".*", "^.*", "[a-z]*", "a|b?", r"^\d*-?"])
def test_a_search_that_cannot_fail_is_anything(pattern):
    assert parse_pattern(pattern) is rx.ANYTHING


def test_lazy_terminals_end_at_their_first_match():
    (string,) = Lark("start: ESCAPED_STRING\n%import common.ESCAPED_STRING").terminals
    rng = random.Random(0)
    for pattern, opening in [(string.pattern.to_regexp(), '"'), (r"/\*(.|\n)*?\*/", "/*")]:
        texts = [opening + "".join(rng.choices('a"\\*/', k=rng.randint(0, 5))) for _ in range(500)]
        expected = [text for text in texts if (match := re.match(pattern, text)) and match[0] == text]
        assert expected
        assert accepted(parse_terminal(pattern), texts) == expected
    assert accepted(parse_terminal("a+"), ["a", "aa"]) == ["a", "aa"]


@pytest.mark.parametrize(
    ("pattern", "column", "cause"),
    [
        ("a(b", 2, "never closed"),
        ("ab)", 3, "closes nothing"),
        ("a[b", 2, "never closed"),
        ("a\\", 2, "backslash"),
        ("a|*", 3, "nothing to repeat"),
        ("^*", 2, "nothing to repeat"),
        ("a**", 3, "follows another"),
        ("a{3,2}", 2, "backwards"),
        ("[az-a]", 3, "backwards"),
        (r"a\q", 2, "unknown escape"),
        (r"[a\x4]", 3, "incomplete escape"),
        (r"\p{Nope}", 1, "not a Unicode property"),
        (r"\p{inf}", 1, "not a Unicode property"),
        (r"(a)\1", 4, "backreference"),
        (r"(?P<a>a)(?P=a)", 9, "backreference"),
        (r"(?<a>a)\k<a>", 8, "backreference"),
        ("(?>a)", 1, "atomic"),
        ("(a)?(?(1)b)", 5, "conditional"),
        ("(?:ab)*+", 7, "possessive"),
        ("a(?<=a*)", 2, "lookbehind"),
        (r"a(?<=a\b)", 2, "lookbehind"),
        ("(?P<1>a)", 1, "cannot name"),
        ("(?L)a", 1, "flags"),
        ("(?", 1, "unknown kind of group"),
    ],
)
@pytest.mark.parametrize("parse", [parse_python, parse_pattern])
def test_refusals_name_the_place(parse, pattern, column, cause):
    with pytest.raises(GrammarError, match=cause) as caught:
        parse(pattern)
    assert (caught.value.line, caught.value.column) == (1, column)
    assert caught.value.excerpt.endswith(" " * (column + 1) + "^")


@pytest.mark.parametrize(
    ("parse", "pattern"),
    [
        *[
            (parse_python, each)
            for each in ("[]", "[^]", r"[\w-a]", "a(?i)", r"\400", r"\N{x}", r"\U00110000")
        ],
        *[(parse_pattern, each) for each in ("a{,2}", r"\u{110000}", r"\a")],
    ],
)
def test_refusals_of_one_dialect(parse, pattern):
    with pytest.raises(GrammarError):
        parse(pattern)


OVER_A_LIMIT = {
    "nesting": ("(" * 20_000 + ")" * 20_000, "max_depth"),
    "count": ("a{1000000000}", "max_repeat"),
    "count of many digits": ("a{" + "9" * 10_000 + "}", "max_repeat"),
    "length": ("a" * 5_000_000, "max_source_bytes"),
    "text": ("a" * 4_000_000, "max_work"),
    "atoms": ("a?" * 1_000_000, "max_work"),
    "class": ("[" + "ab" * 1_000_000 + "]", "max_work"),
    "counted boundaries": (r"(?:a?\b){1000000}", "max_work"),
    "contexts": (".*(?<=a.{40})", "max_work"),
    "properties": ("".join(rf"[\p{{L}}{chr(0x4E00 + index)}]" for index in range(500)), "max_work"),
    "cases": ("(?i)" + "".join(f"[a-{chr(0x4E00 + index)}]" for index in range(5_000)), "max_work"),
}


@pytest.mark.parametrize("name", OVER_A_LIMIT)
def test_limits_hold_whatever_is_cached(name):
    pattern, limit = OVER_A_LIMIT[name]
    for parse in (parse_python, parse_python):
        with pytest.raises(GrammarError, match=limit):
            parse(pattern)


def test_depth_needs_no_recursion():
    language = parse_pattern("(?:" * 3_000 + r"^\ba" + "|b)" * 3_000, Limits(max_depth=3_000))
    assert accepted(language, ["a", "xb", "xa"]) == ["a", "xb"]


def test_counts_are_not_unrolled():
    language = parse_python("(ab){100000000}")
    assert isinstance(language, rx.Repeat)
    assert Grammar(ir.Terminal(language), lambda: None).mismatch("ababx").offset == 4
