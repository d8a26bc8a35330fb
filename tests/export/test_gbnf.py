"""Exports, read back: they never have a text that the grammar lacks, and say so where they lack one."""

import json
import random
import re

import pytest
import xgrammar
from typer.testing import CliRunner

import maskahead as ma
from maskahead.integrations.cli import app
from tests.cfg import generated
from tests.regex.patterns import TEXTS, random_pattern
from tests.schema import generate, oracle
from tests.support import random_walk

VOCABULARY = generate.small_vocabulary()


def walks(grammar, rng, count):
    compiled = ma.compile(grammar, VOCABULARY)
    for _ in range(count):
        matcher = compiled.matcher()
        if random_walk(matcher, rng, 25) is None:
            assert matcher.accept_all(matcher.closing_tokens())
        yield VOCABULARY.decode(matcher.cursor.last_tokens(matcher.num_tokens)).decode()


def made(make, count):
    """Seeded grammars, less those that are refused."""
    for seed in range(count):
        rng = random.Random(seed)
        try:
            source, grammar = make(rng, seed)
        except ma.GrammarError:
            continue
        yield source, grammar, rng


def test_a_regex_keeps_its_language():
    def make(rng, seed):
        pattern = random_pattern(rng, python=True, depth=2)
        return pattern, ma.regex(pattern)

    for pattern, grammar, _ in made(make, 120):
        exported, compiled = ma.gbnf(grammar.to_gbnf()), re.compile(pattern, re.ASCII)
        texts = TEXTS[1:100] if r"\B" in pattern else TEXTS[:100]  # on no text, \B varies with Python
        assert [it for it in texts if exported.matches(it) != bool(compiled.fullmatch(it))] == [], pattern


def test_a_context_free_grammar_keeps_its_language():
    def make(rng, seed):
        rules = generated.generate(seed)
        return rules, ma.gbnf(rules.gbnf())

    texts = generated.texts(generated.ALPHABET, 4)
    for rules, grammar, _ in made(make, 120):
        exported = ma.gbnf(grammar.to_gbnf())
        assert [it for it in texts if exported.matches(it) != grammar.matches(it)] == [], rules.gbnf()


@pytest.mark.filterwarnings("ignore::maskahead.SchemaWarning")
def test_texts_of_a_generated_schemas_export_are_valid():
    def make(rng, seed):
        schema = generate.schema(rng)
        return schema, ma.json_schema(schema, key_order=rng.choice(["schema", "any"]))

    exported = 0
    for schema, grammar, rng in made(make, 70):
        try:
            gbnf = grammar.to_gbnf()
        except ma.GrammarError as error:
            assert error.pointer is not None
            continue
        exported, read = exported + 1, ma.gbnf(gbnf)
        for text in walks(read, rng, 4):
            assert grammar.matches(text) and not oracle.errors(schema, oracle.loads(text)), (schema, text)
        for text in () if gbnf.narrowed else walks(grammar, rng, 4):
            assert read.matches(text) or "\\" in text, (schema, text)
    assert exported > 35


def strings(**keywords):
    return {"type": "string", **keywords}


def closed(names, **keywords):
    properties = {name: {"const": 1} for name in names}
    return {"type": "object", "properties": properties, "additionalProperties": False, **keywords}


MANY = [f"k{index}" for index in range(400)]
EXACT = [
    (strings(maxLength=2), ["", "é\n", "😀\\"], ["abc", 1]),
    (strings(minLength=2_500, maxLength=70_001), ["a" * 2_500, "a" * 2_777], ["a" * 2_499]),
    (strings(maxLength=2_050), ["a" * 2_047, "a" * 2_050], ["a" * 2_051]),
    (strings(pattern="^x[a-z]+y$", maxLength=4), ["xay", "xaby"], ["xy", "xabcy"]),
    (strings(pattern="a.*b", minLength=3, maxLength=5), ["ab.", "..a.b"], ["ab", "bba", "a....b"]),
    (strings(pattern='^["\\\\\\x01é]$'), ['"', "\\", "\x01", "é"], ["\x02", "e"]),
    (strings(format="date"), ["2024-02-29"], ["2023-02-29"]),
    ({"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 10**6}, [0, 999_999], [8, 1_000_006]),
    ({"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True}, [[], [3, 1, 2]], [[1, 2, 1]]),
    ({"type": "object", "properties": {"ab": {"const": 1}}}, [{"ab": 1, "a": 2, "abc": 3}], [{"ab": 2}]),
    (
        closed("abc", minProperties=2, maxProperties=2),
        [{"a": 1, "c": 1}],
        [{"a": 1}, dict.fromkeys("abc", 1)],
    ),
    (closed("abc", dependentRequired={"a": ["c"]}), [{"b": 1}, {"a": 1, "c": 1}], [{"a": 1, "b": 1}]),
    (closed(MANY), [{}, {"k0": 1, "k399": 1}, {"k17": 1, "k32": 1}], [{"k400": 1}]),
    ({"enum": ['a"\n] | root ::= # \\', "-^"]}, ['a"\n] | root ::= # \\', "-^"], ["a"]),
]


@pytest.mark.parametrize(("schema", "valid", "invalid"), EXACT)
def test_what_gbnf_can_say_is_exact(schema, valid, invalid):
    gbnf = ma.json_schema(schema).to_gbnf()
    read = ma.gbnf(gbnf)
    assert gbnf.narrowed == ()
    assert [it for it in valid + invalid if read.matches(json.dumps(it, ensure_ascii=False))] == valid
    counts = [int(count) for pair in re.findall(r"[\w\]]\{(\d+),?(\d*)\}", gbnf) for count in pair if count]
    assert max(counts, default=0) <= 2_000  # llama.cpp would take a larger maximum for none


@pytest.mark.parametrize(("schema", "valid", "invalid"), EXACT[:-2])
def test_colibris_subset_is_of_bytes_and_has_no_counts(schema, valid, invalid):
    gbnf = ma.json_schema(schema).to_gbnf("colibri")
    rules = "".join(line for line in gbnf.splitlines(keepends=True) if not line.startswith("#"))
    outside = re.sub(r'"(?:[^"\\]|\\["\\nrtx])*"|\[(?:[^\]\\]|\\[\\nrtx])+\]', "", rules)
    assert gbnf.isascii() and re.fullmatch(r"[-a-z0-9:=|()?*+ \n]*", outside)
    assert outside.count("::=") + outside.count("(") + 2 * len(re.findall("[?*+]", outside)) <= 1_024
    read = ma.gbnf(gbnf)
    as_bytes = [json.dumps(it, ensure_ascii=False).encode().decode("latin-1") for it in valid + invalid]
    assert list(map(read.matches, as_bytes)) == [True] * len(valid) + [False] * len(invalid)


def test_xgrammar_reads_an_export_alike():
    gbnf = ma.regex("\x01a[\\]b]+").to_gbnf()
    info = xgrammar.TokenizerInfo([bytes([byte]) for byte in range(256)])
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info, max_threads=1).compile_grammar(gbnf))
    assert matcher.accept_string("\x01a]b") and not matcher.accept_string("a")


def test_a_class_in_bytes_has_just_its_characters():
    read = ma.gbnf(ma.regex("[\x7f-\u0801\ud7ff-\U00010040]").to_gbnf("colibri"))
    inside = [0x7F, 0x80, 0x7FF, 0x800, 0x801, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x1003F, 0x10040]
    codes = [*inside, 0x7E, 0x802, 0xD7FE, 0xD800, 0x10041]
    texts = {code: chr(code).encode(errors="surrogatepass").decode("latin-1") for code in codes}
    assert [code for code, text in texts.items() if read.matches(text)] == inside


@pytest.mark.parametrize(
    ("schema", "key_order", "kept", "lost"),
    [
        ({"type": "array", "items": strings(), "uniqueItems": True}, "schema", ["a"], ["a", "b"]),
        ({"items": closed("ab"), "uniqueItems": True}, "schema", [{"a": 1}], [{"a": 1}, {"b": 1}]),
        (closed("abcdef"), "any", {"a": 1, "f": 1}, {"f": 1, "a": 1}),
        (
            strings(format="email", maxLength=2_000),
            "schema",
            "ada.lovelace@mail.example.org",
            "a" * 1_900 + "@b",
        ),
    ],
)
def test_what_is_left_out_is_listed(schema, key_order, kept, lost):
    grammar = ma.json_schema({"type": "array", "prefixItems": [schema]}, key_order=key_order)
    gbnf = grammar.to_gbnf()
    (loss,) = gbnf.narrowed
    assert loss.startswith("at /prefixItems/0: ") and loss in gbnf.splitlines()[0]
    assert grammar.matches(json.dumps([lost]))
    assert ma.gbnf(gbnf).matches(json.dumps([kept])) and not ma.gbnf(gbnf).matches(json.dumps([lost]))


def test_a_key_cannot_end_the_comment_that_names_it():
    schema = {"properties": {'\nroot ::= "x"\r': {"items": strings(), "uniqueItems": True}}, "type": "object"}
    assert not ma.gbnf(ma.json_schema(schema).to_gbnf()).matches("x")


def test_quoted_values_keep_to_their_source():
    source = 'Ada  met Adam,\nand "Ada" met me.'
    unbound = ma.json_schema(ma.Quoted[str])
    grammar = unbound.with_source(source)
    read = ma.gbnf(grammar.to_gbnf())
    pieces = {source[a:b] for a in range(len(source)) for b in range(a, len(source) + 1)}
    texts = [json.dumps(it) for piece in pieces for it in (piece, " ".join(piece.split()), piece + "  a")]
    assert [text for text in texts if read.matches(text) != grammar.matches(text)] == []
    assert read.matches('"Ada met Adam"')
    with pytest.raises(ma.GrammarError, match="no source"):
        unbound.to_gbnf()


def test_what_was_relaxed_is_said():
    gbnf = ma.json_schema(strings(pattern=r"(a)\1"), strict=False).to_gbnf()
    assert "/pattern" in gbnf.splitlines()[0]


def test_composed_grammars_and_tools():
    def wait(seconds: int): ...

    thinking = ma.text(until=ma.token("</think>")) + ma.tools([wait], tool_choice="required", parallel=False)
    read = ma.gbnf(thinking.to_gbnf())
    text = 'Hm.</think><tool_call>\n{"name": "wait", "arguments": {"seconds": 3}}\n</tool_call>'
    assert (
        read.matches(text)
        and not read.matches(text.replace("3", "x"))
        and not read.matches("</think>" + text)
    )
    vocabulary = ma.Vocabulary([bytes([byte]) for byte in range(256)], special_tokens={"<x>": 256})
    assert ma.compile(ma.token(256) + "a", vocabulary).grammar.to_gbnf() == 'root ::= "<x>a"\n'


@pytest.mark.parametrize(
    ("grammar", "dialect", "words"),
    [
        (ma.text(until="!", max_tokens=9), "llama.cpp", "cannot count tokens"),
        (ma.token(7), "llama.cpp", "only in a vocabulary"),
        (ma.structural_tag({"type": "any_tokens"}), "llama.cpp", "made of tokens"),
        (
            ma.json_schema({"type": "array", "items": strings(), "uniqueItems": True, "minItems": 2}),
            "llama.cpp",
            "no valid text is left",
        ),
        (
            ma.json_schema({"type": "array", "uniqueItems": True, "minItems": 2}),
            "llama.cpp",
            "no valid text is left.*uniqueItems",
        ),
        (ma.json_schema(closed(MANY + [f"{key}b" for key in MANY])), "colibri", "more rules"),
    ],
)
def test_what_would_be_widened_is_refused(grammar, dialect, words):
    with pytest.raises(ma.GrammarError, match=words):
        grammar.to_gbnf(dialect)


def test_the_command():
    def run(*arguments):
        return CliRunner().invoke(app, ["export", *arguments], catch_exceptions=False)

    assert run("--regex", "é{2}").stdout == 'root ::= "\\u00E9"{2}\n'
    assert run("--choice", "é", "--dialect", "colibri").stdout == 'root ::= "\\xC3\\xA9"\n'
    narrowed = run('{"type": "array", "items": {"type": "string"}, "uniqueItems": true}')
    assert narrowed.exit_code == 0 and "warning: narrowed at the root" in narrowed.stderr
    assert [run().exit_code, run('{"type": "text"}').exit_code] == [2, 2]
