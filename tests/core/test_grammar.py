"""A grammar never changes, pickles by public names, reads streams, and is cached within one budget."""

import copy
import operator
import pickle
import pickletools
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
from pydantic import BaseModel

import maskahead as ma
from maskahead.grammars import MIB, Cache
from tests.release import stored

BYTES = [bytes([byte]) for byte in range(256)]
NAMED = ma.Vocabulary([*BYTES, b"hello"], special_tokens={"§end": 257}, size=259)


@pytest.mark.parametrize(
    ("make", "text", "value"),
    [
        (lambda: ma.token(0), "\0", "\0"),
        (lambda: ma.token(256) + ma.json_schema(int), "hello1", 1),
        (lambda: ma.token(258) + ma.json_schema(int), "1", 1),
        (lambda: ma.text(until=ma.token(257)) + ma.json_schema(int), "a <b> 1§end2", 2),
        (lambda: ma.json_schema(int).repeat(separator=ma.token(257)), "1§end2", [1, 2]),
        (lambda: ma.gbnf("root ::= <[257]> <[256]>"), "§endhello", "§endhello"),
        (lambda: ma.structural_tag({"type": "token", "token": 257}), "§end", "§end"),
    ],
)
def test_only_the_compiled_grammar_knows_a_vocabularys_names(make, text, value):
    grammar = make()
    bound = ma.compile(grammar, NAMED).grammar
    assert bound.matches(text) and bound.parse(text) == value
    assert not grammar.matches(text)
    assert pickle.dumps(bound) == pickle.dumps(grammar)


def test_changing_the_schema_that_a_grammar_shows_changes_nothing():
    given = {"properties": {"a": {"type": "null"}}}
    grammar, described = ma.json_schema(given), ma.json_schema(given).describe()
    given["properties"].clear(), grammar.schema["properties"].clear()
    assert grammar.describe() == described
    assert not pickle.loads(pickle.dumps(grammar)).matches('{"a": 1}')


def names_in(data):
    """The globals that a pickle names, but for the user's own. Protocol 2 spells them out."""
    names = {
        text.replace(" ", ".") for opcode, text, _ in pickletools.genops(data) if opcode.name == "GLOBAL"
    }
    return {name for name in names if not name.startswith("tests.")}


STANDARD = {
    "functools.partial",
    "_functools.reduce",
    "_operator.add",
    "_operator.or_",
    "operator.methodcaller",
}
STANDARD |= {"builtins.frozenset", "builtins.int", "builtins.bool", "re.RegexFlag"}


@pytest.mark.parametrize("name", stored.GRAMMARS)
def test_a_pickle_names_only_what_is_public(name):
    make, fitting, value, misfit = stored.GRAMMARS[name]
    data = pickle.dumps(make(), 2, fix_imports=False)
    assert names_in(data) - STANDARD <= {f"maskahead.{public}" for public in ma.__all__}
    loaded = pickle.loads(data)
    assert loaded.parse(fitting) == value and not loaded.matches(misfit)


@pytest.mark.parametrize("join", [operator.add, operator.or_])
def test_long_chains_and_deep_nests_pickle(join):
    chain = reduce(join, [ma.literal(str(number)) for number in range(5000)])
    assert pickle.loads(pickle.dumps(chain)).sample() == chain.sample()
    nest = reduce(lambda inner, _: join(inner, "a").repeat(1, 1), range(63), ma.literal("a"))
    assert pickle.loads(pickle.dumps(nest)).sample() == copy.deepcopy(nest).sample() == nest.sample()


@pytest.mark.parametrize("name", ["alternatives", "fsm", "gbnf", "structural-tag"])
def test_a_released_pickle_loads_where_nothing_is_imported_yet(name):
    path = Path(stored.__file__).parent / "a1118a6" / "grammars" / f"{name}.pickle"
    program = "import pickle, sys; it = pickle.load(sys.stdin.buffer); print(it.matches(it.sample()))"
    run = subprocess.run([sys.executable, "-c", program], input=path.read_bytes(), capture_output=True)
    assert run.stdout.strip() == b"True", run.stderr


def test_a_released_vocabulary_error_and_limits_load():
    vocabulary, error, limits = pickle.loads(
        Path(__file__).with_name("released.pickle").read_bytes()
    )  # by 0.1.0
    assert (vocabulary.encode("ab<x>"), vocabulary.stop_tokens) == ([0, 1, 2], (3,))
    assert (type(error), error.pointer, error.limit) == (ma.GrammarError, "/a", None)
    assert limits == vocabulary.limits == ma.Limits(max_states=7)


def spell(text):
    """The encoder in that pickle names this function."""
    return [ord(char) - ord("a") for char in text]


STREAMED = [
    (lambda: ma.text(until="</think>") + "\n" + ma.json_schema(list[str]), 'a </thin</think>\n["b", "c"]'),
    (lambda: "```" + ma.json_schema(dict) + "```", '```{"a": ["b`", 1]}```'),
    (lambda: ma.json_schema(list[int]).repeat(separator="\n") | "none", "[1, 2]\n[3]\n[]"),
    (lambda: ma.text() + ma.json_schema(list[str]), 'so [x] ["a"]'),
    (lambda: ma.text(until="!") + ma.text(until="??"), "a!b?c??"),
    (lambda: ma.tools([stored.weigh]), f"So <b>\n{stored.CALL}\n{stored.CALL}"),
    (lambda: ma.tools([stored.weigh], response=stored.Parcel), stored.PARCEL),
]


@pytest.mark.parametrize(("make", "text"), STREAMED)
def test_a_stream_is_read_as_each_prefix_is(make, text):
    grammar = make()
    reader = grammar.partial_reader()
    values = [reader.feed(char) for char in text]
    assert values == [grammar.partial_reader().feed(text[: end + 1]) for end in range(len(text))]
    assert values[-1]


def test_a_stream_reads_each_part_once():
    seen = []

    class Counted(BaseModel):
        def model_post_init(self, context):
            seen.append(self)

    reader = ma.json_schema(Counted).repeat(separator=";").partial_reader()
    assert len([reader.feed(char) for char in "{};" * 50][-1]) == 51
    assert len(seen) == 50


@pytest.fixture
def restored_limits():
    yield
    ma.limit_caches(ma.Limits())


def test_the_caches_of_a_process_share_one_budget(restored_limits):
    ma.limit_caches(ma.Limits(max_process_cache_bytes=MIB))
    ours, theirs, apart = Cache(), Cache(), Cache(100)
    ours.put("key", 1, 1000), theirs.put("key", 2, 1000), apart.put("key", 3, 100)
    assert (ours.get("key"), theirs.get("key")) == (1, 2)
    for number in range(200):
        ma.json_schema({"pattern": f"^a{number}", "minimum": number})
    assert 0 < ours.num_bytes <= MIB
    assert (ours.get("key"), theirs.get("key"), apart.get("key")) == (None, None, 3)


def test_the_work_that_counts_against_a_limit_does_not_depend_on_the_budget(restored_limits):
    pattern = {"patternProperties": {"^x": {"type": "integer"}}, "additionalProperties": False}
    schema = {"allOf": [pattern, copy.deepcopy(pattern)], "propertyNames": {"maxLength": 3}}
    work = ma.json_schema(schema).document.lower()[1].work
    ma.limit_caches(ma.Limits(max_process_cache_bytes=0))
    assert ma.json_schema(schema).document.lower()[1].work == work
    assert ma.json_schema(schema).matches('{"xy": 1}') and Cache().num_bytes == 0
