"""What each construct of GBNF and Lark means."""

import pickle
import subprocess
import sys

import pytest

import maskahead as ma
from maskahead.grammars import ir
from maskahead.grammars.cfg import Overlap, gbnf, lark, looks_like_gbnf, overlapping_terminals
from maskahead.grammars.ir.walks import postorder
from tests.support import allowed, shared_cases

GBNF = [
    (r'root ::= "\x414\u00e9\U0001F600\t\"\\\[\0"', ['A4é😀\t"\\[\0'], ["\u0414"]),
    (r"root ::= [a\-c] [-x] [x-] [\]\[] [^^]", ["--x]a", "cx-[\n"], ["b-x]a", "a-x]^"]),
    ("root ::= [^] []?", ["\n", "😀"], ["", "ab"]),
    ('root ::= ws.* "!"\nws ::= " "', [" é!", " !"], ["!"]),
    ('root ::= a.b .\na.b ::= "x"', ["xy"], ["x"]),
    ('root ::=\n  "a"\n  "b" |\n  1st-rule_\n1st-rule_ ::=', ["ab", ""], ["a"]),
    ('root ::= "a"{2} "b"{ 1 , } "c"{0,1} "d"{1,-1}', ["aabd", "aabbcdd"], ["abd", "aabccd"]),
    ('root ::= "a"{2}{2} "b"+? "c"{0}', ["aaaa", "aaaabb"], ["aa", "aaaac"]),
    ('root ::= [a-z]{40,50} "."', ["a" * 40 + ".", "z" * 50 + "."], ["a" * 39 + ".", "a" * 51 + "."]),
    ('root ::= "#" # a "comment\n# b ::= "c"', ["#"], [""]),
    ('root ::= a "c"\na[capture="it"] ::= "a" (= "b")', ["ac"], ["abc"]),
    ('root ::= "ok" | never\nnever ::= "(" never', ["ok"], ["("]),
    ('root ::= Regex("a.")', ["ab", "a\n"], ["a"]),
    ('root ::= Token ("a")\nToken ::= "t"', ["ta"], ["a"]),
    ('root ::= <think> !</think>* </think> "!"', ["<think>a<b</think>!"], ["<think>a!"]),
]

LARK = [
    ('start: "a".."c" ("x" | "y")~2 ["!"] "z"~0..1', ["bxy", "axx!z"], ["dxy", "ax"]),
    ('start: A\nA.2: ("0".."9")~2..3 ["-"] "k"i', ["12k", "123-K"], ["1k", "1234k"]),
    (r'start: "\\" "\"" "\n" "\x41" /\//', ['\\"\nA/'], [""]),
    ("start: /a . # note\n b/sx", ["a\nb"], ["a . b"]),
    ("start: /a.b/is", ["A\nB"], ["ab"]),
    (r"start: /\w+/ /\S/", ["é_!"], ["a\u00a0"]),
    (
        'start: sep{"a", ","} | wrap{sep, B}\nsep{x, s}: x (s x)*\nwrap{t, x}: "(" t{x, "+"} ")"\nB: "b"',
        ["a,a", "(b+b)"],
        ["a+a", "(b,b)"],
    ),
    ('?start: _a -> first\n  // why\n\n  | b\n_a: "a" \\\n "a"\n!b.3: "b"', ["aa", "b"], ["a"]),
    (
        '%import common (INT, WORD)\nstart: INT WORD\n%extend INT: "#"\n%override WORD: "w"',
        ["1w", "#w"],
        ["1a"],
    ),
    ('start: a\na: "a"\n%extend a: "b"\n%override start: a a', ["ab"], ["a"]),
    ("start: STRING\n%import python.STRING", ["r'a\\'b'", '"x"'], ['"a"b"']),
    (
        "start: C\nC: C_COMMENT | CPP_COMMENT\n%import common (C_COMMENT, CPP_COMMENT)",
        ["/**/", "// a"],
        ["/**/*/"],
    ),
    ('start: /<.*?>/ "!"', ["<a>!"], ["<a>>!"]),
    (r"start: /<.*?>|[(|]+|a\|+/", ["<a>", "(|(", "a||"], ["<a>>"]),
    (r"start: /(<.*?>|a+)/is", ["<\n>", "aA"], ["<>>"]),
    (r"start: /(<.*?>|a+)!/", ["<>!", "aa!"], ["<>", "a"]),
    (r'start: /a(?!b)/ "b"', ["ab"], ["a"]),
    ('start: "a" "b"\n%ignore /#[^\\n]*/\n%ignore "\\n"', ["a#b\nb#c"], ["a#b", "#ab"]),
    ('start: "a"\nunused: /(x)\\1/ _INDENT\n%declare _INDENT', ["a"], ["xx"]),
]


@pytest.mark.parametrize(
    ("front", "source", "accepted", "rejected"),
    [(gbnf, *row) for row in GBNF] + [(lark, *row) for row in LARK],
)
def test_language(front, source, accepted, rejected):
    assert looks_like_gbnf(source) == (front is gbnf)
    for spelling in (source, "\ufeff" + source.replace("\n", "\r\n")):
        grammar = pickle.loads(pickle.dumps(front(spelling)))
        assert [text for text in accepted + rejected if grammar.matches(text)] == accepted


def test_line_breaks_inside_gbnf_literals_are_text():
    grammar = gbnf('root ::= [^\r\n]+ end # comment\rend ::= "\r\n"')
    assert grammar.matches("a\r\n")
    assert not grammar.matches("a\r\r\n")
    assert not grammar.matches("a\n")


def test_reported_faults(smollm_tokenizer, smollm_vocabulary):
    cases = [case for case in shared_cases("reported-faults.jsonl") if case["kind"] in ("lark", "gbnf")]
    assert cases
    for case in cases:
        grammar = {"lark": lark, "gbnf": gbnf}[case["kind"]](case["spec"])
        for text in case["accept"] + case["reject"]:
            matcher = ma.compile(grammar, smollm_vocabulary).matcher()
            tokens = [
                *smollm_tokenizer.encode(text, add_special_tokens=False),
                smollm_vocabulary.stop_tokens[0],
            ]
            mask = smollm_vocabulary.new_mask()
            passes = True
            for token in tokens:
                matcher.fill_mask(mask)
                passes = bool(mask[0, token // 32] >> token % 32 & 1)
                assert matcher.accept(token) == passes
                if not passes:
                    break
            assert passes == grammar.matches(text) == (text in case["accept"]), (case["id"], text)


def test_tokens_by_name_and_id():
    vocabulary = ma.Vocabulary([b"a", b"b", b"<x>"], stop_tokens=[3], special_tokens={"<go>": 4, "<end>": 5})
    source = 'root ::= <go> !<[1]>* <end> <x> Token(0, 1) TokenTagDispatch((4, r), excludes=(0))\nr ::= "a"'
    matcher = ma.compile(gbnf(source), vocabulary).matcher()
    for token, expected in [
        (4, {4}),
        (0, {0, 2, 5}),
        (5, {0, 2, 5}),
        (2, {2}),
        (1, {0, 1}),
        (4, {1, 2, 3, 4}),
    ]:
        assert allowed(matcher) == expected
        assert matcher.accept(token)
    assert allowed(matcher) == {0}


@pytest.mark.parametrize(
    "grammar",
    [
        lark('start: "<|plan|>" /[a-z]+/'),
        lark('start: "a<|plan|>"{2}'),
        "a" + gbnf('root ::= "<|plan|>" [a-z]+'),
        lark("start: part", part=gbnf('root ::= "<|plan|>"')),
    ],
)
def test_a_literal_that_names_a_special_token_is_warned_of(grammar, recwarn):
    texts = [bytes([byte]) for byte in range(256)]
    ma.compile(grammar, ma.Vocabulary(texts, special_tokens={"<|other|>": 256}))
    assert not recwarn
    with pytest.warns(ma.SchemaWarning, match=r"<\|plan\|>"):
        ma.compile(grammar, ma.Vocabulary(texts, special_tokens={"<|plan|>": 256}))


def test_parts_fill_names_and_stay_text():
    source = 'start: "from" TABLE KEY rest\nKEY: "<" PREFIX /[0-9]/\nrest: "old"\n%declare TABLE\n%ignore " "'
    nested = gbnf('root ::= "(" root* ")"')
    grammar = lark(source, TABLE=ma.choice(['a"|"b', "t.*"]), PREFIX="[x]+\n", rest=nested)
    grammar = pickle.loads(pickle.dumps(grammar))
    assert grammar.matches('from a"|"b <[x]+\n1 (())')
    assert grammar.matches("fromt.*<[x]+\n1()")
    for text in ["from a <[x]+\n1()", "from t.* <x\n1()", "from t.* < [x]+\n1()", "from t.* <[x]+\n1 old"]:
        assert not grammar.matches(text)
    assert not grammar.matches("from t.* <[x]+\n1( )")


def test_imports_read_only_the_folders_given(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "pairs.lark").write_text(
        'pair: item "=" item\nitem: D\n%import .digits.D\n%ignore " "'
    )
    (tmp_path / "lib" / "digits.lark").write_text('D: "0".."9"', encoding="utf-16")
    (tmp_path / "loop.lark").write_text("%import loop.a -> b\na: b")
    monkeypatch.chdir(tmp_path)
    source = '%import .lib.pairs.pair\nstart: pair item\nitem: "!"'
    with pytest.raises(ma.GrammarError, match="cannot import lib/pairs"):
        lark(source)
    grammar = lark(source, import_paths=[tmp_path])
    assert grammar.matches("1=2!")
    assert not grammar.matches("1 =2!")
    with pytest.raises(ma.GrammarError, match="imports itself"):
        lark("%import loop.a\nstart: a", import_paths=[tmp_path])


def test_an_overridden_terminal_reaches_imported_rules_and_not_imported_terminals(tmp_path):
    (tmp_path / "lib.lark").write_text('pair: A B\nA: "a"\nB: A "b"')
    grammar = lark('%import lib (pair, A)\n%override A: "x"\nstart: pair', import_paths=[tmp_path])
    assert [text for text in ("aab", "xab", "xxb") if grammar.matches(text)] == ["xab"]


def leaves(grammar):
    def children(node):
        return getattr(node, "parts", getattr(node, "arms", [node.body] if hasattr(node, "body") else []))

    return [node for node in postorder([grammar.root], children) if isinstance(node, ir.Terminal | ir.Words)]


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ('root ::= word (" " word)*\nword ::= letter+\nletter ::= [a-c]', [ir.Terminal]),
        ('root ::= "\\"" rest\nrest ::= "\\"" | [^"] rest', [ir.Terminal]),
        ('root ::= root "," [0-9] | [0-9]', [ir.Terminal]),
        ('root ::= "a" odd | ""\nodd ::= "b" root | "c" odd', [ir.Terminal]),
        ('root ::= "up" | down\ndown ::= "down"', [ir.Words]),
        ("root ::= a root b | [x]\na ::= [0-9]+\nb ::= [0-9]+", [ir.Terminal, ir.Terminal]),
    ],
)
def test_characters_are_lifted_into_few_terminals(source, kinds):
    assert [type(leaf) for leaf in leaves(gbnf(source))] == kinds


def test_overlapping_terminals():
    source = (
        'start: NAME | HEX | INT | "if" | TABLE | STR\nNAME: /[f-z]+|a/\nHEX: /[0-9a-f]+/\nSTR: /<.*?>/\n'
    )
    found = overlapping_terminals(source + "%import common.INT")
    assert found == [Overlap("NAME", "HEX", "a"), Overlap("HEX", "INT", "0"), Overlap('"if"', "NAME", "if")]
    with pytest.raises(ma.GrammarError, match="timeout"):
        overlapping_terminals("start: /[ab]*a[ab]{40}/ | /a+/", timeout=0.5)


def test_gbnf_loads_neither_lark_nor_interegular():
    code = "import maskahead as ma, sys; ma.gbnf('root::='); print({'lark', 'interegular'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("end", ["</think>", "§end"])
def test_an_answer_is_read_after_tokens_given_by_id(end):
    grammar = ma.gbnf("root ::= <[256]> !<[257]>* <[257]>") + ma.json_schema(int)
    names = {"<think>": 256, end: 257}
    vocabulary = ma.Vocabulary(
        [bytes([byte]) for byte in range(256)], stop_tokens=[258], special_tokens=names
    )
    tokens = [256, *b"1 or 2", 257, *b"12"]
    compiled = ma.compile(grammar, vocabulary)
    assert compiled.matcher().accept_all(tokens)
    assert compiled.grammar.parse(vocabulary.decode(tokens).decode()) == (f"<think>1 or 2{end}", 12)
    assert grammar.matches("<[256]>a<[257]>1")
    assert not grammar.matches("<think>a1")
