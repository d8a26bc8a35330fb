"""llguidance's dialect of Lark, beside llguidance itself."""

import json
import pickle
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import maskahead as ma
from maskahead.grammars.cfg import Overlap, looks_like_gbnf, overlapping_terminals
from maskahead.integrations.constraints import JsonStyle, RequestCompiler
from tests.support import allowed, random_walk

llguidance = pytest.importorskip("llguidance")

STOP, CALL, ARGS, THINK, END_THINK = range(256, 261)
NAMES = {"<|end|>": STOP, "<|call|>": CALL, "<|args|>": ARGS, "<think>": THINK, "</think>": END_THINK}
BYTES = [bytes([byte]) for byte in range(256)]
VOCABULARY = ma.Vocabulary(BYTES, stop_tokens=[STOP], special_tokens=NAMES)


class ByteTokenizer:
    eos_token_id, bos_token_id = STOP, None
    tokens = (*BYTES, *map(str.encode, NAMES))
    special_token_ids = tuple(NAMES.values())

    def __call__(self, text):
        return list(text.encode() if isinstance(text, str) else text)


THEIR_VOCABULARY = llguidance.LLTokenizer(llguidance.TokenizerWrapper(ByteTokenizer()))


def theirs(source):
    matcher = llguidance.LLMatcher(THEIR_VOCABULARY, source, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def tokens_of(text):
    parts = [text] if isinstance(text, str) else text
    return [token for part in parts for token in ([part] if isinstance(part, int) else part.encode())]


def they_take(start, tokens):
    matcher = start.deep_copy()
    return all(map(matcher.consume_token, tokens)) and matcher.is_accepting()


def we_take(compiled, tokens):
    matcher = compiled.matcher()
    return matcher.accept_all(tokens) and matcher.is_complete


PERMUTATIONS = """start: perm::0x0
perm::_: ""                   %if is_ones([0:3])
       | "a" perm::set_bit(0) %if bit_clear(0)
       | "b" perm::set_bit(1) %if not(bit_set(1))
       | "c" perm::bit_or(4)  %if is_zeros([2:3])"""
COUNTS = """start: list::0
list::_: "a" list::incr([0:2]) %if lt([0:2], 2)
       | "b" list::incr([2:4]) %if and(true, ne([2:4], 1))
       | "c" list::decr([0:2]) %if or(ge([0:2], 2), bit_count_gt(_, 60))
       | "" %if bit_count_le(_, 1)"""
TOOLS = """start: (add | echo)* TEXT
TEXT: /(.|\\n)*/
add_head[lazy]: TEXT "<f"
echo_head[lazy]: TEXT "<f"
add: add_head "=add>" %json {"type": "array", "items": {"type": "boolean"}} "</f>"
echo: echo_head "=echo>" /[0-9]+/ "</f>\""""
LISTED = {
    "grammars": [
        {"lark_grammar": "start: @outer"},
        {"name": "outer", "lark_grammar": 'start: "(" @inner ")" | @value'},
        {"name": "inner", "lark_grammar": 'start: "x" @outer?'},
        {"name": "value", "json_schema": {"type": "null"}},
    ]
}
SPACED = {
    "grammars": [
        {"lark_grammar": 'start: "(" "-" @inner\n%ignore " "'},
        {"name": "inner", "lark_grammar": 'start: "b"+'},
    ]
}

# A grammar, texts of it, and texts that are not. A number is a special token.
CASES = [
    ('start: "ha"{2,3} "b"{2} "c"{,1} D\nD: "d"{2,}', ["hahabbdd", "hahahabbcddd"], ["habbdd", "hahabbd"]),
    ('start: my-rule MY-END # why\nmy-rule: "a" -> b\nMY-END: "!" // so', ["a!"], ["a"]),
    (r'start: "\ud83d\ude00\/\b" "\x41" | ""', ["😀/\bA", ""], ["😀\\/\bA"]),
    ('start: "a" | ""', ["a", ""], ["b"]),
    (
        "%import common (INT, ESCAPED_STRING)\nstart: A{1}\nA: ESCAPED_STRING INT?",
        ['"a"', '"a"12'],
        ['"a"b"'],
    ),
    ('start: WORD\nWORD: /[a-z]+/ & ~"end"', ["en", "ends"], ["end", "A", ""]),
    ('start: A\nA: /a/ /b*/ & /.*b/ | "c"', ["ab", "c"], ["a", "cb"]),
    ('start: A\nA: ~"a"+ & /[ab]*/', ["aa", "b", ""], ["a"]),
    (r"start: A\nA: /[a \n]*/ & ~/(?s:.*)\n\n(?s:.*)/".replace(r"\nA", "\nA"), ["a\na\n"], ["a\n\na"]),
    (r"start: /[[:alpha:]&&[^a]][a-c--b][\w~~\d][--0][^\W\d]/{1}", ["bca-é", "Za_0a"], ["aca-é", "bba-é"]),
    (r"start: /\x{41}\u{e9}\pL\p{sc=Greek}\P{Lu}/", ["Aébαa"], ["AébαA", "Aé1αa"]),
    (
        r"start: /a(?i)b|c/ /(?<name>d)(?-u:\w)/{1} /\w\s/",
        ["aBd_ि ", "Cd1a\x85"],
        ["Abd_a ", "cdéa ", "cd_a\x1c"],
    ),
    ("start: /a b # c\n [ c]/x /e.f/is{1}", ["abcE\nf"], ["ab e.f"]),
    ("start: A{1}\nA: /^a$/ /^b|c$/", ["ab", "ac"], ["a"]),
    ('start: /a.*?b/{1} "\\n" /c+*/', ["abb\n", "ab\ncc"], ["a\n"]),
    (
        'start: %regex {"substring_chunks": ["abc", "de", "fg"]}',
        ["", "de", "abcdefg"],
        ["ab", "cde", "abcfg"],
    ),
    (
        'start: S\nS: %regex {"substring_words": "foo bar. b_1,, foo"} & /.+/',
        ["bar.", ". b_1,,"],
        ["ba", ",", ""],
    ),
    ('start: "<" %regex {"substring_chars": "abébab"} ">"', ["<>", "<ébab>", "<ab>"], ["<aba>"]),
    ('start: "x" %json {"type": "array"} "y"', ["x[]y", "x[ 1 ,\n2 ]y"], ["x []y", "x[] y", "x{}y"]),
    ('start: a | %json\n true\na: "!" %json {"enum": ["/", "#"]} // note', ['!"/"', "[1]"], ['!"a"']),
    ('start: %json {"x-guidance": {"whitespace_flexible": false}}', ['{"a":[1,2]}'], ["[1, 2]", "[ ]"]),
    (
        'start: %json {"x-guidance": {"whitespace_flexible": false, "item_separator": ", ?",\n'
        '"key_separator": ": "}}',
        ['{"a": [1,2, 3]}'],
        ['{"a":1}'],
    ),
    ('start: %json {"x-guidance": {"whitespace_pattern": "_{1,2}"}}', ["[_1__,2]"], ["[___1]", "[ 1]"]),
    ('start: "a" %lark {\n start: b "c"\n b: "b"\n %ignore " "\n} b\nb: "!"', ["ab c!"], ["a bc!", "abc !"]),
    ('start: "a" "-" %lark {\nstart: "b"+\n}\n%ignore " "', ["a -bb"], ["a-b b", "a-"]),
    (json.dumps(SPACED), ["( -b"], ["(-b b", "(-"]),
    ('%llguidance {}\nstart: "a" | "a" "b"\n%ignore " "', ["a ", "a b"], ["ab "]),
    ('start: "b"{1,2}\n%ignore " "', ["b ", "b b"], ["bb "]),
    ('start: "a" ("b" "c"{2})?\n%ignore " "', ["a ", "a bc c"], ["abcc ", "abc"]),
    (json.dumps(LISTED), ["null", "(x)", "(x(xnull))"], ["(null)"]),
    ('start: <|call|> "f" <[258]>', [[CALL, "f", ARGS]], [["<|call|>f", ARGS], [ARGS, "f", ARGS]]),
    ("start: <[97-98,259]> <[^97,258-259]>", ["ab", [THINK, CALL]], ["aa", "cb", ["a", ARGS]]),
    ('start: <[*]> "a"', ["ba", [THINK, "a"]], ["a"]),
    (
        "start: <think> /(.|\\n)*/ </think> /[0-9]/",
        [[THINK, "a</think>", END_THINK, "1"]],
        [[THINK, "</think>1"]],
    ),
    (
        'start: a b\na[capture]: "a" b\nb[capture="it", stop_capture="end", suffix="!"]: /.*/',
        ["a!x!"],
        ["a!!!"],
    ),
    ('start: head "!"\nhead[lazy]: /[a-z;]*;/', ["ab;!"], ["a;b;!"]),
    ('start: a "1"\na[lazy]: /[a-z]+/', ["a1"], ["ab1"]),
    ('start: a "b"\na[suffix=END]: /.*/\nEND: /[;,]/', ["x;b", ",b"], ["x;;b", "xb"]),
    ('start: a "b"\na[stop="!"]: /[a-z!]*/', ["a!b"], ["ab", "a!!b"]),
    ('start: a b\na: "<" c\nc[stop="!"]: /[a-z]*/\nb: "!x" | "!y"', ["<a!x", "<!y"], ["<a!!x"]),
    ('start: a "1"\na[stop=""]: /[a-z]*/', ["ab1", "1"], ["ab"]),
    ('start: a "1"\na[max_tokens=2]: /[a-z]*/', ["ab1", "1"], ["abc1"]),
    (TOOLS, ["a < b", "a<f=add>[true]</f>b<f=echo>1</f>"], ["a<f=add>[1]</f>", "<f=echo>1</f><f=x>", "a<f"]),
    ('%llguidance {}\nstart: "a" "b"\n%ignore " "', ["ab", "a  b"], [" ab", "ab "]),
    (
        '%llguidance {}\nstart: ("a" ";")+\n%ignore /\\s+/\n%ignore /#[^\\n]*/',
        ["a;\n", "a #a\n;"],
        [" a;", "a#;"],
    ),
    (
        '%llguidance {"no_forcing": true}\n%llguidance {"allow_initial_skip": true}\nstart: "a"\n%ignore " "',
        [" a"],
        ["a "],
    ),
    ('%llguidance {"ignore_once": true}\nstart: "A" "!"\n%ignore / {1,2}/', ["A!", "A  !"], ["A   !"]),
    (PERMUTATIONS, ["abc", "cab"], ["ab", "abca"]),
    (COUNTS, ["", "aa", "aac", "b"], ["aaa", "ab", "c", "bb"]),
]


@pytest.mark.parametrize(("source", "accepted", "rejected"), CASES, ids=range(len(CASES)))
def test_both_take_the_same_texts(source, accepted, rejected):
    assert not looks_like_gbnf(source)
    start = theirs(source)
    assert [text for text in accepted + rejected if they_take(start, tokens_of(text))] == accepted
    for spelling in (source, "\ufeff" + source.replace("\n", "\r\n")):
        compiled = ma.compile(pickle.loads(pickle.dumps(ma.lark(spelling))), VOCABULARY)
        assert [text for text in accepted + rejected if we_take(compiled, tokens_of(text))] == accepted


def their_walk(start, rng, alphabet):
    matcher, tokens = start.deep_copy(), []
    while len(tokens) < 40 and not (matcher.is_accepting() and rng.random() < 0.3):
        choices = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)).tolist()
        choices = [token for token in choices if token in alphabet]
        if not choices or not matcher.consume_token(token := rng.choice(choices)):
            break
        tokens.append(token)
    return tokens if matcher.is_accepting() else None


@pytest.mark.parametrize(("source", "accepted", "rejected"), CASES, ids=range(len(CASES)))
def test_what_llguidance_writes_is_taken(source, accepted, rejected):
    start, compiled, rng = theirs(source), ma.compile(ma.lark(source), VOCABULARY), random.Random(0)
    alphabet = {token for text in accepted + rejected for token in tokens_of(text)}
    for _ in range(10):
        if (tokens := their_walk(start, rng, alphabet)) is not None:
            assert we_take(compiled, tokens), VOCABULARY.decode(tokens)
        random_walk(compiled.matcher(), rng, 10)  # meets no empty mask


def disagreements(source, alphabet, max_length):
    other, ours = theirs(source), ma.compile(ma.lark(source), VOCABULARY).matcher()
    texts = [list(text) for length in range(max_length + 1) for text in product(alphabet, repeat=length)]

    def differ(text):
        ours.rollback(ours.num_tokens)
        they_do = other.validate_tokens([*text, STOP]) > len(text)
        return they_do != (ours.accept_all(text) and ours.is_complete)

    return [bytes(text) for text in texts if differ(text)]


LAZY = 'TEXT: /[ab<>]*/\nSOME: /[ab<>]+/\nhead[lazy]: TEXT "<a"\nother[lazy]: TEXT "b>"\ncall: head "b"\n'


@pytest.mark.parametrize(
    "source",
    [
        LAZY + "start: call* TEXT",
        LAZY + 'start: (call | other "a")+ TEXT?',
        LAZY + "start: call start | TEXT",
        LAZY + "start: calls TEXT\ncalls: calls call | call",
        LAZY + "start: call{0,2} TEXT | other",
        LAZY + "start: call? TEXT",
        'start: A | B "<"\nA: /[ab]+/ & ~/.*ab.*/\n'
        'B: %regex {"substring_chunks": [">", "ab", ">", "a"]} & />.*/',
        PERMUTATIONS.replace('"c"', '"<"'),
        COUNTS.replace('"c"', '"<"'),
    ],
    ids=range(9),
)
def test_every_short_text(source):
    assert disagreements(source, b"ab<>", 5) == []


@pytest.mark.parametrize(
    "body", ["(WORDS | call)*", "WORDS* call", "WORDS? call WORDS", "WORDS start | call | WORDS"]
)
def test_a_marker_cannot_be_slipped_past_in_two_halves(body):
    source = f'start: {body}\nWORDS: /[^!]+/\nhead[lazy]: /[^!]*<a/\ncall: head "!"'
    assert disagreements(source, b"a<!", 6) == []


@pytest.mark.parametrize("is_special", [True, False])
def test_llguidances_structural_tags(is_special):
    tags = [
        llguidance.StructTag(trigger="<|call|>", begin="<|call|>f", grammar={"type": "null"}, end=";"),
        llguidance.StructTag(trigger="<|call|>", begin="<|call|>g", grammar="start: /[0-9]/", end=";"),
    ]
    source = llguidance.StructTag.to_grammar(tags, assume_special=is_special)
    start, compiled = theirs(source), ma.compile(ma.lark(source), VOCABULARY)
    call = CALL if is_special else "<|call|>"
    texts = [["a", call, "fnull;b", call, "g1;"], ["a"], ["a", call, "f1;"], [call, "g1;", call]]
    assert [they_take(start, tokens_of(text)) for text in texts] == [True, True, False, False]
    assert [we_take(compiled, tokens_of(text)) for text in texts] == [True, True, False, False]


@pytest.mark.parametrize("template", ["base", "think", "plain_text_think"])
@pytest.mark.parametrize("mode", ["auto", "required", "none"])
def test_what_vllm_sends_for_mistral_models(template, mode):
    """mistral-common's own templates, filled in as its `GrammarFactory` does."""
    folder = Path(pytest.importorskip("mistral_common").__file__).parent / "guidance" / "data"
    if not folder.exists():
        pytest.skip("this release of mistral-common makes no grammars")
    schema = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
    call = f"<[{CALL}]> SAFE_WS? {{}} <[{ARGS}]> SAFE_WS? %json {{}} SAFE_WS?"
    strict, loose = call.format('"add"', schema), call.format("/.+/", '{"type": "object"}')
    thoughts = ["", "<think>a < b</think>", "<think>a</think>b</think>", [THINK, "so", END_THINK]]
    answers = [
        "",
        "Hi.",
        ' {"n": 1}',
        '{"n": "1"}',
        [CALL, "add", ARGS, '{"n": 1}'],
        [CALL, "add", ARGS, "{}"],
    ]
    answers += [[CALL, " sub", ARGS, ' {"n":1}\n', CALL, "add", ARGS, '{"n": 1}'], ["Hi.", *answers[4]]]
    texts = [tokens_of(thought) + tokens_of(answer) for thought in thoughts for answer in answers]
    compiler, num_taken = RequestCompiler(VOCABULARY, JsonStyle()), 0
    render = (
        pytest.importorskip("jinja2").Template((folder / f"{template}_grammar.lark.jinja").read_text()).render
    )
    for calls, answer in [(strict, None), (f"({loose})+", None), (f"({strict} | {loose})+", schema)]:
        tokens = {"begin_think_token": f"<[{THINK}]>", "end_think_token": f"<[{END_THINK}]>"}
        source = render(mode=mode, fcall="" if mode == "none" else calls, json_schema_str=answer, **tokens)
        start, compiled = theirs(source), compiler.compile("grammar", source)
        verdicts = [(we_take(compiled, text), they_take(start, text), text) for text in texts]
        assert [(VOCABULARY.decode(text), ours) for ours, other, text in verdicts if ours != other] == []
        num_taken += sum(ours for ours, _, _ in verdicts)
    assert num_taken


def test_a_token_budget_lets_the_terminal_end():
    matcher = ma.compile(ma.lark('start: a\na[max_tokens=2, suffix="!"]: /[a-z]*/'), VOCABULARY).matcher()
    assert matcher.accept_all(list(b"ab"))
    assert allowed(matcher) == {ord("!")}


def test_the_dialect_keeps_what_only_lark_or_maskahead_has():
    source = 'start: pair{NAME}{2} @end\npair{x}: x "=" /(?!0)[0-9]/\n%declare NAME'
    grammar = ma.lark(source, NAME=ma.choice(["a", "b"]), end=".")
    assert [text for text in ("a=1b=2.", "a=0b=2.", "a=1.") if grammar.matches(text)] == ["a=1b=2."]
    assert overlapping_terminals('start: ("if" | NAME){2} @x REST\nNAME: /[a-z]+/') == [
        Overlap('"if"', "NAME", "if")
    ]


@pytest.mark.parametrize(
    ("source", "accepted", "rejected"),
    [
        ("start: /<.*?>/", "<a>", "<a>>"),
        (r'start: "\/"', "\\/", "/"),
        ("start: /[[:alpha:]]/", "a]", "b"),
        ('start: "a"\n%ignore " "', " a ", "b"),
        ('start: "<a>" "%json" /a{2}|&/ a->b // %json <b> x{2}\n  | \\\n a [a]\na: "~"~2', "~~", "~"),
        ('start: /<.*?>/\nunused: ""', "<a>", "<a>>"),
    ],
)
def test_a_grammar_that_lark_reads_has_larks_meaning(source, accepted, rejected):
    assert ma.lark(source).matches(accepted) and not ma.lark(source).matches(rejected)


def test_what_is_not_used_is_reported():
    with pytest.warns(ma.SchemaWarning, match="temperature of rule 'a'"):
        assert ma.lark('start: a\na[temperature=0.5]: "a"').matches("a")
    with pytest.warns(ma.SchemaWarning, match="no option 'ignore_onse'"):
        ma.lark('%llguidance {"ignore_onse": true}\nstart: "a"')
    lenient = ma.lark(r'start: %json {"pattern": "(a)\\1", "x-guidance": {"lenient": true}}')
    assert [each.pointer for each in lenient.relaxed] == ["/pattern"]


ERRORS = [
    ('start: %json {"type": }', 1, 23, "not JSON"),
    ('start: "a"\n  | %json {"minLength": "1"}', 2, 5, "/minLength"),
    ("start: %json 1", 1, 8, "takes a schema"),
    ('start: %json {"x-guidance": {"json_allowed_escapes": "n"}}', 1, 8, "cannot be enforced"),
    ("start: A\nA: %json {}", 2, 4, "a terminal cannot contain %json"),
    ("start: A\nA: <think>", 2, 4, "a terminal cannot contain <think>"),
    ("start: <[9-1]>", 1, 8, "malformed token ids"),
    ('start: "a" & "b"', 1, 12, "terminals only"),
    ('start: A\nA: "a" & "b"', 2, 1, "unsatisfiable"),
    ('start: A\nA: ~(/a(?!b)/ ("b" & "b"))', 2, 4, "lookahead"),
    ('start: "a"{3,2}', 1, 11, "from 3 down to 2"),
    ('start: "a"{1000000000}', 1, 12, "max_repeat"),
    ('start: "a"{2} (', 1, 16, "expected ')'"),
    ('start: "a"{2}\n "b"', 2, 2, "expected a definition"),
    ('start: "a"{2} /[a/', 1, 15, "never closed"),
    ('start[eager]: "a"', 1, 7, "unknown attribute"),
    ('start[lazy, stop="a"]: "a"', 1, 13, "only one of"),
    ('start[lazy]: a\na: "a"', 1, 14, "cannot contain the rule 'a'"),
    ("start[max_tokens=3]: %json {}", 1, 18, "cut short"),
    ('start: %regex {"type": "number"}', 1, 8, "does not take this"),
    ("start: @other", 1, 8, "no grammar named 'other'"),
    ("start: %lark {\n start: a\n}", 2, 9, "rule 'a' is not defined"),
    ('start: a\na::_: "a"', 1, 8, "needs its parameter"),
    ('start: a::1\na: "a"', 1, 8, "has no parameter"),
    ('start: "a" %if true', 1, 12, "has no parameter"),
    ('start: a::0\na::_: "a" %if bit_set(64)', 2, 23, "from 0 to 63"),
    ('start: a::0\na::_: "a" a::incr(_) | ""', 2, 1, "max_work"),
    ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', 1, 1, "always UTF-8"),
    ("start: <a> " + "(" * 20_000, 1, 140, "max_depth"),
    ('{"type": "string"}', 1, 1, "ma.json_schema"),
]


@pytest.mark.parametrize(("source", "line", "column", "cause"), ERRORS, ids=range(len(ERRORS)))
def test_error_names_place_and_cause(source, line, column, cause):
    with pytest.raises(ma.GrammarError) as caught:
        ma.lark(source, limits=ma.Limits(max_work=20_000))
    assert (caught.value.line, caught.value.column) == (line, column)
    assert cause in str(caught.value)


@pytest.mark.parametrize("token", ["<|missing|>", "<[1-261]>", "<[^999]>"])
def test_an_unknown_token_is_refused_at_its_place(token):
    with pytest.raises(ma.GrammarError) as caught:
        ma.compile(ma.lark(f'start: "a" {token}'), VOCABULARY)
    assert (caught.value.line, caught.value.column) == (1, 12)
