"""Every format type of a structural tag, its wrappings, and what is refused."""

import json
import pickle
import random

import pytest
import xgrammar

import maskahead as ma
from tests.support import allowed, skip_before
from tests.tags.walks import compare


def const(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def token(name):
    return {"type": "token", "token": name}


def whole(fields):
    return {"type": "structural_tag", "format": fields}


TEXT = {"type": "any_text"}
DIGITS = {"type": "regex", "pattern": "[0-9]{1,2}"}
TAGS = [tag("<a1>", DIGITS, "</a>"), tag("<a2>", TEXT, ["</a>", ";"]), tag("[b", const("b"), "]")]
TOKEN_TAGS = [tag(token("<a1>"), DIGITS, token("</a>")), tag(token("[b"), {"type": "any_tokens"}, token(";"))]
TOKENS = tuple(
    text.encode() for text in [*"<>/[];ab12 ", "<a1>", "</a>", "[b", "<a", "a>", "aa", "b]<", "ab", "><"]
)
FLAGS = [{"at_least_one": one, "stop_after_first": stop} for one in (False, True) for stop in (False, True)]
FORMATS = [
    const("ab"),
    const(""),
    DIGITS,
    {"type": "grammar", "grammar": 'root ::= "a" root "b" | "1"'},
    {"type": "grammar", "syntax": "lark", "grammar": 'start: "a"+ /[12]/'},
    {"type": "json_schema", "json_schema": {"enum": [1, 12]}},
    {"type": "any_text", "excludes": ["aa", "<a1>", "b]"]},
    tag("<a1>", TEXT, "aa"),
    tag("", {"type": "any_text", "excludes": ["<"]}, "</a>"),
    tag("[", {"type": "any_text", "max_chars": 3}, "]"),
    tag("[", {"type": "sequence", "elements": [DIGITS, TEXT]}, "]"),
    tag("[", {"type": "triggered_tags", "triggers": ["<a"], "tags": TAGS[:2]}, "]"),
    {"type": "or", "elements": [const("a"), const("ab"), DIGITS]},
    *({"type": kind, "content": TAGS[0]} for kind in ("optional", "plus", "star")),
    *({"type": "repeat", "min": 2, "max": high, "content": const("ab")} for high in (2, 4, -1)),
    *({"type": "triggered_tags", "triggers": ["<a", "[b"], "tags": TAGS} | flags for flags in FLAGS),
    {"type": "triggered_tags", "triggers": ["<a"], "tags": TAGS[:2], "excludes": ["bb", "[b"]},
    {"type": "triggered_tags", "triggers": ["aa"], "tags": [tag("aab", DIGITS, ";")]},
    *({"type": "tags_with_separator", "tags": TAGS, "separator": " "} | flags for flags in FLAGS),
    *(
        {"type": "dispatch", "rules": [["<a", DIGITS], ["[", const("]")]], "loop": loop}
        for loop in (True, False)
    ),
    {
        "type": "sequence",
        "elements": [token("<a1>"), token(2), {"type": "exclude_token", "exclude_tokens": ["a", 0]}],
    },
    tag(token("<a1>"), {"type": "any_tokens", "exclude_tokens": ["ab"]}, token("</a>")),
    *(
        {"type": "token_triggered_tags", "trigger_tokens": ["<a1>", "[b"], "tags": TOKEN_TAGS} | flags
        for flags in FLAGS
    ),
    *(
        {"type": "token_dispatch", "rules": [["<a", DIGITS]], "exclude_tokens": [";"], "loop": loop}
        for loop in (True, False)
    ),
]


@pytest.mark.parametrize("fields", FORMATS, ids=lambda fields: fields["type"])
def test_masks_are_xgrammars(fields):
    if fields.get("syntax") == "lark":
        skip_before("xgrammar", "0.2.9", "has no Lark in tags")

    def explained(text, piece, ours):  # XGrammar takes the stop token for "any other token", and stops short
        return '"exclude_token"' in json.dumps(fields) and not piece and not ours

    assert compare(
        whole(fields), random.Random(1), walks=25, tokens=TOKENS, max_tokens=40, explained=explained
    )


def test_every_format_type_is_covered():
    skip_before("xgrammar", "0.2.9", "has fewer styles")
    from xgrammar import structural_tag as theirs

    from maskahead.grammars.tags.formats import Lowering
    from maskahead.grammars.tags.styles import STYLES

    kinds = theirs.Format.__args__[0].__args__
    assert {kind.model_fields["type"].default for kind in kinds} == set(Lowering._FORMATS)
    assert set(theirs.JSONSchemaFormat.model_fields["style"].annotation.__args__) == set(STYLES)


STRUCTURE = {"begin": "<f>", "schema": {"type": "integer"}, "end": "</f>"}
TRIGGERED = {
    "type": "triggered_tags",
    "triggers": ["<f"],
    "tags": [{"begin": "<f>", "content": {"json_schema": {"type": "integer"}}, "end": "</f>"}],
}
OBJECT = xgrammar.StructuralTag.from_legacy_structural_tag([xgrammar.StructuralTagItem(**STRUCTURE)], ["<f"])


@pytest.mark.parametrize(
    "given",
    [
        whole(TRIGGERED),
        TRIGGERED,
        json.dumps(whole(TRIGGERED)),
        json.dumps(whole(TRIGGERED)).encode("utf-16"),
        OBJECT,
        OBJECT.format,
        {"structures": [STRUCTURE], "triggers": ["<f"]},
        {
            "type": "structural_tag",
            "structures": [STRUCTURE | {"schema": '{"type": "integer"}'}],
            "triggers": ["<f"],
        },
    ],
)
def test_wrappings(given):
    grammar = pickle.loads(pickle.dumps(ma.structural_tag(given)))
    assert grammar.matches("a <f>12</f> b <f>3</f>")
    assert not grammar.matches("a <f>x</f>")


def test_a_special_tokens_name_means_the_token():
    texts = [bytes([byte]) for byte in range(256)]
    vocabulary = ma.Vocabulary(texts, stop_tokens=[256], special_tokens={"<f>": 257, "</f>": 258, "<g>": 259})
    matcher = ma.compile(ma.structural_tag(TRIGGERED), vocabulary).matcher()
    assert allowed(matcher) & {256, 257, 258, 259} == {256, 257}
    assert matcher.validate(list(b"a<f>")) == 2  # spelled out, it would look like a call and not be one
    assert matcher.accept_all([*b"a", 257, *b"12"])
    assert 258 in allowed(matcher)
    assert ord("<") not in allowed(matcher)


@pytest.mark.parametrize("content", [TEXT, {"type": "any_tokens"}])
def test_token_budgets(content, byte_vocabulary):
    fields = tag("[", content | {"max_tokens": 3}, "]" if content is TEXT else token(ord("]")))
    matcher = ma.compile(ma.structural_tag(fields), byte_vocabulary).matcher()
    assert matcher.accept_all(list(b"[abc"))
    assert allowed(matcher) == {ord("]")}


def nested(depth):
    fields = const("a")
    for _ in range(depth):
        fields = {"type": "optional", "content": fields}
    return fields


def doubled(times):
    fields = const("a")
    for _ in range(times):
        fields = {"type": "sequence", "elements": [fields, fields]}
    return fields


def circular():
    fields = {"type": "star"}
    fields["content"] = fields
    return fields


@pytest.mark.parametrize(
    ("given", "pointer", "words"),
    [
        (whole({"type": "tagg"}), "/format/type", "unknown format type"),
        (whole({"type": "const_string"}), "/format", "'value' is missing"),
        (whole(const(1)), "/format/value", "expected a string"),
        (whole(const("\ud800")), "/format/value", "surrogate"),
        (whole({"type": "or", "elements": []}), "/format/elements", "empty"),
        (whole({"type": "or", "elements": [const("a"), 3]}), "/format/elements/1", "expected an object"),
        ({"type": "structural_tag"}, "", "'format' is missing"),
        (TRIGGERED | {"triggers": ["<g"]}, "/tags/0/begin", "0 of the triggers"),
        (TRIGGERED | {"triggers": ["<", "<f"]}, "/tags/0/begin", "2 of the triggers"),
        (TRIGGERED | {"excludes": [""]}, "/excludes/0", "empty string"),
        ({"type": "repeat", "min": 3, "max": 2, "content": TEXT}, "/min", "min must be"),
        ({"type": "repeat", "min": 10**9, "max": -1, "content": TEXT}, "/min", "max_repeat"),
        (tag("", {"type": "regex", "pattern": "a("}, "x"), "/content/pattern", "line 1"),
        ({"type": "json_schema", "json_schema": {"minimum": "a"}}, "/json_schema/minimum", "minimum"),
        ({"type": "json_schema", "json_schema": {}, "style": "yaml"}, "/style", "unknown style"),
        ({"type": "any_text", "excludes": ["a" * 2000]}, "/excludes/0", "max_marker_chars"),
        ({"type": "or", "elements": [const("a")] * 70_000}, ..., "max_work"),
        (nested(20_000), None, "max_depth"),
        ("[" * 200_000, None, "max_depth"),
        (circular(), None, "max_depth"),
        (doubled(40), None, "max_source_bytes"),
        ('{"format": }', None, "line 1, column 12"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(given, pointer, words):
    with pytest.raises(ma.GrammarError) as caught:
        ma.structural_tag(given)
    assert words in str(caught.value)
    assert pointer is ... or caught.value.pointer == pointer


def test_deep_below_the_limit():
    assert ma.structural_tag(nested(120)).matches("a")


def test_an_unknown_token_is_named(byte_vocabulary):
    with pytest.raises(ma.GrammarError, match="/begin/token: this vocabulary has no token named '<nope>'"):
        ma.compile(ma.structural_tag(tag(token("<nope>"), TEXT, "x")), byte_vocabulary)


def test_a_misspelt_field_warns():
    with pytest.warns(ma.SchemaWarning, match="'exclude' means nothing"):
        ma.structural_tag({"type": "any_text", "exclude": ["a"]})


def test_a_dot_takes_a_line_break():
    assert ma.structural_tag({"type": "regex", "pattern": "a.*"}).matches("a\nb")


def test_xgrammar_is_not_given_a_schema_without_its_registry(byte_vocabulary):
    grammar = ma.json_schema({"$ref": "urn:count"}, registry={"urn:count": {"type": "integer"}})
    with pytest.raises(ma.GrammarError, match="registry"):
        ma.compile(grammar, byte_vocabulary, backend="xgrammar")


ID = {"id": {"type": "integer"}}
OPEN = {"type": "object", "properties": ID, "additionalProperties": True}


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        (
            {"properties": {**ID, "owner": OPEN}},
            '{"id": 1, "owner": {"id": 2, "more": 3}}',
            '{"id": 1, "more": 3}',
        ),
        ({**OPEN, "properties": {"a": {"properties": {"a": {}}}}}, '{"a": {}, "b": 1}', '{"a": {"b": 1}}'),
        ({"properties": ID, "$defs": {"unused": OPEN}}, '{"id": 1}', '{"id": 1, "more": 3}'),
        ({"properties": ID, "examples": [OPEN]}, '{"id": 1}', '{"id": 1, "more": 3}'),
        (
            {"allOf": [OPEN, {"properties": {"a": {"properties": ID}}}]},
            '{"id": 1, "b": 2}',
            '{"a": {"b": 2}}',
        ),
    ],
)
def test_opening_one_object_leaves_the_others_closed(schema, accepted, rejected):
    grammar = ma.structural_tag({"type": "json_schema", "json_schema": schema})
    assert grammar.matches(accepted) and not grammar.matches(rejected)
