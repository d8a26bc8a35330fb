"""Arguments in each schema style: whatever is written reads back valid, and XGrammar takes it too."""

import random

import jsonschema
import pytest
from xgrammar import Grammar
from xgrammar.testing import _is_grammar_accept_string

import maskahead as ma
from maskahead.grammars.limits import DEFAULT_LIMITS
from maskahead.grammars.tags.contents import SchemaPart
from maskahead.grammars.tags.schemas import Options
from maskahead.grammars.tags.styles import STYLES
from tests.support import skip_before
from tests.tags.test_families import special_vocabulary, walk


def holding(*schemas, **more):
    fields = {f"k{index}": schema for index, schema in enumerate(schemas)}
    return {"type": "object", "properties": fields, "required": list(fields)[:1], **more}


INTEGER = {"type": "integer"}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}}}
SCHEMAS = [
    holding({"type": "string", "minLength": 2, "maxLength": 4}, {"type": "string", "pattern": "^a.?$"}),
    holding({"type": ["string", "null"]}, {"enum": ["1", 2, "", " a", True, [1], {"a": "b"}]}),
    holding({"anyOf": [{"type": "string", "format": "date"}, {"type": "number", "maximum": 1}]}, {}),
    holding({"type": "array", "prefixItems": [INTEGER, holding(INTEGER)], "items": {"type": "string"}}),
    holding({"type": "array", "contains": {"const": 1}, "items": INTEGER}, additionalProperties=INTEGER),
    holding(INTEGER, INTEGER, INTEGER, dependentRequired={"k1": ["k2"]}),
    {
        "oneOf": [holding({"const": "a"}, INTEGER), holding({"const": "b"}, {"type": "string"})],
        "type": "object",
    },
    {"type": "object", "properties": {"a": INTEGER, "ab": INTEGER, 'a"&': INTEGER}, "minProperties": 1},
    TREE,
]


@pytest.fixture(scope="module")
def vocabulary():
    return special_vocabulary("kimi_k3")


@pytest.mark.parametrize("style", STYLES)
def test_what_is_written_reads_back_valid(style, vocabulary):
    rng = random.Random(style)
    for schema in SCHEMAS:
        options = Options(STYLES[style], rng.random() < 0.5, 1, ())
        part = SchemaPart(schema, options, None, True, DEFAULT_LIMITS)
        compiled = ma.compile(part, vocabulary)
        for _ in range(6):
            jsonschema.validate(part.parse(walk(compiled, rng)), schema)


def styled(style, schema, **options):
    return {"type": "json_schema", "style": style, "json_schema": schema, **options}


def qwen(*values):
    return "\n".join(f"<parameter=k{index}>{value}</parameter>" for index, value in enumerate(values))


STRING = {"type": "string"}
PAIR = holding(INTEGER, INTEGER)


@pytest.mark.parametrize(
    ("fields", "text", "ours", "theirs"),
    [
        (styled("qwen_xml", holding(STRING, INTEGER)), qwen("\na\n", "\n1\n"), True, True),
        (
            styled("qwen_xml", holding({"type": "array", "items": STRING})),
            qwen('["</parameter>"]'),
            True,
            True,
        ),
        (styled("qwen_xml", holding(STRING | {"maxLength": 2})), qwen("\nab\n"), True, True),
        (styled("qwen_xml", holding(STRING | {"maxLength": 2})), qwen("   ab"), False, True),
        (styled("qwen_xml", True), qwen("a", "b"), True, True),
        (styled("json", PAIR), '{"k0": 1, "x": 2}', False, False),
        (styled("json", PAIR | {"additionalProperties": True}), '{"k0": 1, "x": 2}', True, True),
        (styled("json", holding({"type": "object"})), '{"k0": {"x": 2}}', True, True),
        (styled("json", PAIR), '{"k0": 1.0}', False, False),
        (styled("json", PAIR, any_order=True), '{"k1": 1, "k0": 2}', True, True),
        (styled("json", PAIR, any_order=True), '{"k1": 1, "k1": 2}', False, True),
        (styled("json", PAIR, max_whitespace_cnt=2), '{"k0":  1}', True, True),
        (styled("json", PAIR, max_whitespace_cnt=2), '{"k0":   1}', False, False),
        (styled("json", {}, excludes=["<x"]), '[{"a": "<y"}]', True, True),
        (styled("json", {}, excludes=["<x"]), '[{"a": "<x"}]', False, False),
        (styled("json", {}, excludes=["<x"]), '[{"<x": 1}]', False, False),
        (styled("json", STRING, excludes=["n"]), '"\\n"', False, False),
        (styled("json", STRING | {"maxLength": 1}, excludes=["<x"]), '"ab"', False, True),
        (
            styled("gemma", holding(STRING, {"enum": [["a"]]})),
            '{k0:<|"|>"<|"|>,k1:[<|"|>a<|"|>]}',
            True,
            True,
        ),
    ],
)
def test_texts(fields, text, ours, theirs):
    tag = {"type": "structural_tag", "format": fields}
    assert ma.structural_tag(tag).matches(text) == ours
    if fields.get("style") == "gemma":
        skip_before("xgrammar", "0.2.9", "has no such style")
    assert _is_grammar_accept_string(Grammar.from_structural_tag(tag), text) == theirs


def search(query: str, limit: int, exact: bool | None, tags: list[str]):
    pass


def test_bare_values_take_their_parameters_types():
    values = {"query": "12", "limit": "12", "exact": "null", "tags": '["</parameter>"]'}
    arguments = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    text = f"<tool_call>\n<function=search>\n{arguments}</function>\n</tool_call>"
    (call,) = ma.tools([search], model="qwen_3_5").parse(text).calls
    assert call.arguments == {"query": "12", "limit": 12, "exact": None, "tags": ["</parameter>"]}


def test_what_a_style_cannot_enforce():
    fields = styled("gemma", holding({"type": "array", "items": STRING, "uniqueItems": True}))
    with pytest.raises(ma.GrammarError, match="uniqueItems"):
        ma.structural_tag(fields)
    relaxed = ma.structural_tag(fields, strict=False)
    assert relaxed.matches('{k0:[<|"|>a<|"|>,<|"|>a<|"|>]}')
    assert len(relaxed.relaxed) == 1
    with pytest.raises(ma.GrammarError, match="unsatisfiable"):
        ma.structural_tag(styled("qwen_xml", holding({"const": "</parameter>"})))
