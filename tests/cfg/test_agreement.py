"""Generated grammars against Lark's parser, XGrammar and a naive recognizer."""

import random
import re

import lark as real_lark
import pytest

import maskahead as ma
from maskahead.grammars.cfg import gbnf, lark
from tests.cfg.generated import ALPHABET, Generated, Recognizer, generate, texts
from tests.support import allowed, random_walk

PIECES = [text.encode() for text in texts(ALPHABET, 2)[1:]]
PIECES += [b"\xc3", b"\xa9", b"a\xc3", b"\xa9b", b"\xa9\xc3", b"aba", b"bbbb", b"c"]
STOP = len(PIECES)


@pytest.fixture(scope="module")
def vocabulary():
    return ma.Vocabulary(PIECES, stop_tokens=[STOP])


def earley(text, start="start"):
    parser = real_lark.Lark(text, start=start, lexer="dynamic_complete", ambiguity="forest")

    def parses(sentence):
        try:
            parser.parse(sentence)
        except real_lark.UnexpectedInput:
            return False
        except RuntimeError as error:  # Lark's own fault on some texts, raised only when it has two parses
            assert "multiple start symbol items" in str(error)
        return True

    return parses


def check_walk(oracle, grammars, pieces, vocabulary, rng):
    matchers = [ma.compile(grammar, vocabulary).matcher() for grammar in grammars]
    prefix = b""
    for _ in range(6):
        viable = [token for token, piece in enumerate(pieces) if oracle.is_viable(prefix + piece)]
        expected = {*viable, len(pieces)} if oracle.accepts(prefix) else set(viable)
        assert [allowed(matcher) for matcher in matchers] == [expected] * len(matchers), prefix
        if not viable:
            break
        token = rng.choice(viable)
        assert all(matcher.accept(token) for matcher in matchers)
        prefix += pieces[token]


@pytest.mark.parametrize("seed", range(150))
def test_masks_are_exactly_the_viable_tokens(seed, vocabulary):
    generated = generate(seed)
    oracle = Recognizer(generated)
    if not oracle.satisfiable:
        with pytest.raises(ma.GrammarError, match="unsatisfiable"):
            gbnf(generated.gbnf())
        return
    grammars = [gbnf(generated.gbnf()), lark(generated.lark(), start="root")]
    check_walk(oracle, grammars, PIECES, vocabulary, random.Random(seed))


def satisfiable(seeds):
    return [seed for seed in seeds if Recognizer(generate(seed)).satisfiable]


@pytest.mark.parametrize("seed", satisfiable(range(1000, 1040)))
def test_both_dialects_agree_with_lark(seed):
    generated = generate(seed)
    parses = earley(generated.lark(), "root")
    as_lark, as_gbnf = lark(generated.lark(), start="root"), gbnf(generated.gbnf())
    for text in texts(ALPHABET, 3):
        assert as_lark.matches(text) == as_gbnf.matches(text) == parses(text), (generated.lark(), text)


@pytest.mark.parametrize("seed", satisfiable(range(2000, 2025)))
def test_ignored_text_agrees_with_lark(seed):
    ignores = ['" "', "/ +/", '/#[^ ]*/\n%ignore " "', "/#a*/", "/[ b]+/"]
    source = generate(seed).lark() + f"%ignore {ignores[seed % len(ignores)]}\n"
    parses, grammar = earley(source, "root"), lark(source, start="root")
    for text in random.Random(seed).sample(texts("ab #", 4), 50):
        assert grammar.matches(text) == parses(text), (source, text)


@pytest.mark.parametrize(
    "ignored",
    [";b?", ";[^ ]* ?", ";(;a|[^ ])*", " *(;a*| b+)", ";([^ ]+)?", ";(a+ ?)*", ";a{2,}", " .*? |;b+"],
)
def test_an_ignored_pattern_takes_all_that_it_can(ignored):
    source = f'start: "a" "b"\n%ignore /{ignored}/'
    parses, grammar = earley(source), lark(source)
    for text in texts("ab ;", 4):
        assert grammar.matches(text) == parses(text), text


def wide_expression(rng, depth):
    """A text that is both GBNF and, without its spaces, a regex; and its meaning over a, b and comma."""
    if depth == 0 or rng.random() < 0.2:
        text, chars = rng.choice(
            [("[a-z]", "ab"), ("[a-z]", "ab"), ("[^a]", "b,"), ("[,]", ","), ("[a]", "a")]
        )
        expr, counts = ("class", chars), [(1, 1), (1, None), (2, 9)]
    else:
        (left, one), (right, two) = wide_expression(rng, depth - 1), wide_expression(rng, depth - 1)
        text, arms = rng.choice([(f"({left} {right})", [[one, two]]), (f"({left}|{right})", [[one], [two]])])
        expr, counts = ("choice", arms), [(1, 1), (1, 1), (0, 1), (1, None), (1, 3)]
    low, high = rng.choice(counts)
    return f"{text}{{{low},{high or ''}}}", ("repeat", expr, low, high)


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_of_wide_classes_never_changes_the_masks(seed):
    rng = random.Random(seed)
    (shared, x), (outer, y) = wide_expression(rng, 1), wide_expression(rng, 2)
    oracle = Recognizer(Generated({"root": ("choice", [[x, ("text", ","), ("repeat", x, 0, 1), y]])}))
    pieces = [b"a", b"b", b",", b"ab", b"a,", b",b", b"b,b,", b"b" * 9]
    vocabulary = ma.Vocabulary(pieces, stop_tokens=[len(pieces)])
    as_lark = f'start: X "," X? /{outer}/\nX: /{shared}/\n%ignore "\\t"'
    as_lark = re.sub("/.*/", lambda found: found[0].replace(" ", ""), as_lark)
    grammars = [gbnf(f'root ::= x "," x? {outer}\nx ::= {shared}'), lark(as_lark)]
    check_walk(oracle, grammars, pieces, vocabulary, rng)


COMMON = {
    "ESCAPED_STRING": '"\\a\n',
    "SIGNED_NUMBER": "-1.e",
    "C_COMMENT": "/*\n",
    "CNAME": "_a1",
    "NEWLINE": "\r\n",
    "SQL_COMMENT": "-a\n",
}


@pytest.mark.parametrize("name", COMMON)
def test_common_terminals_agree_with_lark(name):
    source = f"start: {name}\n%import common.{name}"
    parses, grammar = earley(source), lark(source)
    for text in texts(COMMON[name], 6 if name == "C_COMMENT" else 4):
        assert grammar.matches(text) == parses(text), text


def test_what_finishes_under_the_mask_parses_with_lark(byte_vocabulary):
    source = r"""
    ?start: value
    ?value: "[" [_list{value}] "]" | "{" _list{pair} "}" | SIGNED_INT -> number | "null"i
    pair.2: /[a-c]{1,2}/ ":" value
    _list{item}: item | _list{item} "," item
    %import common.SIGNED_INT
    %ignore " "
    %ignore /#[a-z\[\]]*/
    """
    parses, compiled = earley(source), ma.compile(lark(source), byte_vocabulary)
    walks = [random_walk(compiled.matcher(), random.Random(seed), 120) for seed in range(80)]
    finished = [byte_vocabulary.decode(walk).decode() for walk in walks if walk is not None]
    assert len(finished) > 5
    assert all(map(parses, finished))


XGRAMMAR_SOURCES = [
    *(generate(seed).gbnf() for seed in satisfiable(range(3000, 3025))),
    'root ::= Substring("a", "bé", "a")',
    'root ::= Regex("(a|bé)+") x{0, -1}\nx ::= "b" (= "a")',
    'root ::= TagDispatch(("ab", r), loop_after_dispatch=true, excludes=("éé"))\nr ::= "é"',
    'root ::= TagDispatch(("aa", r), ("b", root), loop_after_dispatch=false)\nr ::= "b"+',
]


@pytest.mark.parametrize("source", XGRAMMAR_SOURCES, ids=range(len(XGRAMMAR_SOURCES)))
def test_gbnf_agrees_with_xgrammar(source):
    xgrammar = pytest.importorskip("xgrammar")
    source = source.replace("é", "c")  # XGrammar 0.2 refuses "a" for [éa]
    theirs = xgrammar.Grammar.from_ebnf(source)
    compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1).compile_grammar(theirs)
    ours, reprinted = gbnf(source), gbnf(str(theirs))
    for text in texts("abc", 4):
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        expected = matcher.accept_string(text) and matcher.is_terminated()
        assert ours.matches(text) == reprinted.matches(text) == expected, (source, text)
