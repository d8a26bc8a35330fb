"""Malformed grammars get a place and a cause; oversized ones get a limit's name, or work."""

import pytest

import maskahead as ma
from maskahead.grammars.cfg import gbnf, lark
from tests.support import allowed

ERRORS = [
    (gbnf, 'root ::= "a"\n  | missing', 2, 5, "rule 'missing' is not defined"),
    (gbnf, 'start ::= "a"', 1, 1, "rule 'root' is not defined"),
    (gbnf, "", 1, 1, "rule 'root' is not defined"),
    (gbnf, 'root ::= "a" list\nlist ::= "," list', 2, 1, "unsatisfiable: 'list' cannot end"),
    (gbnf, 'root ::= "a" none\nnone ::= []', 2, 1, "unsatisfiable: 'none' matches no text"),
    (gbnf, 'root ::= "a"\nroot ::= "b"', 2, 1, "defined twice"),
    (gbnf, 'root = "a"', 1, 1, "expected a rule"),
    (gbnf, 'root ::= "a\nb ::= "b"', 1, 10, "never closed"),
    (gbnf, "root ::= [a", 1, 10, "never closed"),
    (gbnf, 'root ::= ("a"\nb ::= "b"', 1, 10, "never closed"),
    (gbnf, 'root ::= "a")', 1, 13, "closes nothing"),
    (gbnf, 'root ::= * "a"', 1, 10, "nothing to repeat"),
    (gbnf, 'root ::= "a"{3,1}', 1, 13, "from 3 down to 1"),
    (gbnf, 'root ::= "a"{x}', 1, 13, "malformed count"),
    (gbnf, "root ::= [az-a]", 1, 12, "backwards"),
    (gbnf, r"root ::= [\d]", 1, 11, "unknown escape"),
    (gbnf, r'root ::= "\UFFFFFFFF"', 1, 11, "past the last character"),
    (gbnf, r'root ::= "\ud800"', 1, 10, "surrogate"),
    (gbnf, 'root ::= "\ud800"', 1, 11, "surrogate"),
    (gbnf, "root ::= 'a'", 1, 10, "double quotes"),
    (gbnf, 'root ::= a a ::= "a"', 1, 14, "line of its own"),
    (gbnf, 'root[max_tokens=3] ::= "a"', 1, 6, "'max_tokens' cannot be enforced"),
    (gbnf, 'root ::= Token("a")', 1, 10, "does not take these arguments"),
    (gbnf, 'root ::= Regex("(")', 1, 10, ""),
    (lark, 'start: "a"\n  | missing', 2, 5, "rule 'missing' is not defined"),
    (lark, "start: A\nA: B", 2, 4, "terminal 'B' is not defined"),
    (lark, 'other: "a"', 1, 1, "rule 'start' is not defined"),
    (lark, 'start: "a" list\nlist: "," list', 2, 1, "unsatisfiable: 'list' cannot end"),
    (lark, "start: A\nA: /[^\\s\\S]/", 2, 1, "unsatisfiable: 'A' matches no text"),
    (lark, 'start: "a"\nstart: "b"', 2, 1, "defined twice"),
    (lark, 'start: A\nA: "a" A?', 2, 1, "terminal 'A' contains itself"),
    (lark, 'start: A\nA: "a" start', 2, 8, "cannot contain the rule 'start'"),
    (lark, 'start: ("a"\n', 1, 12, "end of line before the closing )"),
    (lark, 'start "a"', 1, 7, "expected ':'"),
    (lark, 'start: "a"\n  "b"', 2, 3, "expected a definition"),
    (lark, 'start: "a" $', 1, 12, "unexpected '$'"),
    (lark, 'root ::= "a"', 1, 7, "ma.gbnf"),
    (lark, 'start: "' + "\\" * 200, 1, 8, "never closed"),
    (lark, r'start: "\xZZ"', 1, 8, "malformed escape"),
    (lark, 'start: "z".."a"', 1, 8, "malformed range"),
    (lark, 'start: "a"~3..1', 1, 11, "from 3 down to 1"),
    (lark, 'start: "a" /(b)\\1/', 1, 12, "reference"),
    (lark, 'start: t{"a", "b"}\nt{x}: x', 1, 8, "takes 1 template arguments, not 2"),
    (lark, "start: _INDENT\n%declare _INDENT _DEDENT", 2, 10, "indentation post-lexer"),
    (lark, "start: A\n%import common.A", 2, 16, "common does not define 'A'"),
    (lark, "start: A\n%import secrets.A", 2, 9, "cannot import secrets.lark"),
    (lark, 'start: "a"\n%extend b: "b"', 2, 9, "no 'b' to extend"),
]


@pytest.mark.parametrize(("front", "source", "line", "column", "cause"), ERRORS, ids=range(len(ERRORS)))
def test_error_names_place_and_cause(front, source, line, column, cause):
    for spelling in (source, "\ufeff" + source.replace("\n", "\r\n")):
        with pytest.raises(ma.GrammarError) as caught:
            front(spelling)
        assert (caught.value.line, caught.value.column) == (line, column)
        assert cause in str(caught.value)
        assert f"\n  {' ' * (column - 1)}^" in str(caught.value)


@pytest.mark.parametrize(
    ("token", "cause"), [("<nope>", "no token named '<nope>'"), ("<[999]>", "999 is out of range")]
)
def test_unknown_token_is_named(token, cause, byte_vocabulary):
    with pytest.raises(ma.GrammarError, match=cause) as caught:
        ma.compile(gbnf(f'root ::= "a" {token}'), byte_vocabulary)
    assert (caught.value.line, caught.value.column) == (1, 14)


def test_wrong_arguments():
    with pytest.raises(TypeError, match="not bytes"):
        gbnf(b"root ::= [a]")
    with pytest.raises(TypeError, match=r"ma\.choice"):
        lark("start: A", A=["a"])
    with pytest.raises(ma.GrammarError, match="no rule or terminal 'B'"):
        lark("start: A", A="a", B="b")


def chain(link, last, length):
    return "".join(link.format(i=i, next=i + 1) + "\n" for i in range(length)) + last.format(i=length)


OVERSIZED = {
    "gbnf nesting": (gbnf, "root ::= " + "(" * 20_000 + '"a"' + ")" * 20_000, "max_depth"),
    "lark nesting": (lark, "start: " + "(" * 20_000 + '"a"' + ")" * 20_000, "max_depth"),
    "template nesting": (lark, "start: " + "t{" * 20_000 + '"a"' + "}" * 20_000, "max_depth"),
    "regex nesting": (lark, "start: /" + "(" * 20_000 + "a" + ")" * 20_000 + "/", "max_depth"),
    "gbnf count": (gbnf, 'root ::= "a"{1000000000}', "max_repeat"),
    "gbnf digits": (gbnf, 'root ::= "a"{1,' + "9" * 5000 + "}", "max_repeat"),
    "lark count": (lark, 'start: "a"~1..1000000000', "max_repeat"),
    "gbnf size": (gbnf, 'root ::= "' + "é" * 3_000_000 + '"', "max_source_bytes"),
    "gbnf choices": (gbnf, "root ::= " + "|".join(f'"{n}"' for n in range(100_001)), "max_choices"),
    "gbnf chain": (gbnf, "root ::= r0\n" + chain("r{i} ::= r{next}", "", 100_000), "max_work"),
    "lark chain": (lark, "start: r0\n" + chain("r{i}: r{next}", "", 100_000), "max_work"),
    "doubling terminals": (lark, "start: T0\n" + chain("T{i}: T{next} T{next}", 'T{i}: "a"', 60), "max_work"),
    "endless template": (lark, 'start: t{"a"}\nt{x}: x | t{w{x}}\nw{x}: x x', "max_work"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_limit_is_named(name):
    front, source, limit = OVERSIZED[name]
    with pytest.raises(ma.GrammarError, match=limit):
        front(source)


@pytest.mark.parametrize(("front", "head"), [(gbnf, "root ::= "), (lark, "start: ")])
def test_limits_can_be_lowered(front, head):
    with pytest.raises(ma.GrammarError, match="max_choices=2"):
        front(head + '"a" | "b" | "c"', limits=ma.Limits(max_choices=2))


LARGE = {
    "gbnf doubling": (gbnf, "root ::= r0\n" + chain("r{i} ::= r{next} r{next}", 'r{i} ::= "a"', 80)),
    "gbnf doubling choice": (
        gbnf,
        "root ::= r0\n" + chain('r{i} ::= r{next} "b" | r{next} r{next}', 'r{i} ::= "aaa"', 80),
    ),
    "lark doubling": (lark, "start: r0\n" + chain("r{i}: r{next} r{next}", 'r{i}: "a"', 80)),
    "gbnf chain": (gbnf, "root ::= r0\n" + chain('r{i} ::= "a" r{next}', 'r{i} ::= "a"', 10_000)),
    "gbnf left chain": (gbnf, "root ::= r0\n" + chain('r{i} ::= r{next} "a"', 'r{i} ::= "a"', 10_000)),
    "gbnf cycle": (gbnf, "root ::= r0\n" + chain('r{i} ::= "a" r{next}', 'r{i} ::= r0 | "a"', 5000)),
    "lark chain": (lark, "start: r0\n" + chain('r{i}: "a" r{next}', 'r{i}: "a"', 5000)),
    "terminal chain": (lark, "start: T0\n" + chain("T{i}: T{next}", 'T{i}: "aaa"', 5000)),
    "stacked counts": (gbnf, 'root ::= "a"' + "{2}" * 5000),
    "large count": (gbnf, 'root ::= ("a" | "aa"){99999999}'),
    "blank lines": (lark, "\n" * 200_000 + 'start: "aaa"' + " \n" * 200_000),
    "many choices": (gbnf, "root ::= " + "|".join(f'"aaa{n}"' for n in range(20_000))),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_grammars_below_the_limits_work(name, byte_vocabulary):
    front, source = LARGE[name]
    matcher = ma.compile(front(source), byte_vocabulary).matcher()
    for _ in range(3):
        assert allowed(matcher) == {ord("a")}
        assert matcher.accept(ord("a"))


@pytest.mark.parametrize(("front", "head"), [(gbnf, "root ::= "), (lark, "start: ")])
def test_a_raised_depth_limit_needs_no_python_stack(front, head):
    grammar = front(head + '("a" ' * 3000 + ")?" * 3000, limits=ma.Limits(max_depth=3000))
    assert grammar.matches("aaa")
