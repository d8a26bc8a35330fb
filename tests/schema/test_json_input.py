"""However a schema arrives, it is read by one reader, and no digit is lost."""

import json
from decimal import Decimal

import pytest

import maskahead as ma
from maskahead.grammars import read_json, write_json
from maskahead.integrations.cli import app

BOUND = "0.10000000000000000001"
SCHEMA = f'{{"type": "number", "minimum": {BOUND}}}'
TAG = f'{{"type": "json_schema", "json_schema": {SCHEMA}}}'
LEGACY = {
    "structures": [{"begin": "<", "schema": SCHEMA, "end": ""}],
    "triggers": ["<"],
    "at_least_one": True,
}
WAYS = {
    "text": lambda: ma.json_schema(SCHEMA),
    "tag": lambda: ma.structural_tag(TAG),
    "tag in UTF-16": lambda: ma.structural_tag(TAG.encode("utf-16")),
    "tag with a mark": lambda: ma.structural_tag("\ufeff" + TAG),
    "tag as a dict": lambda: ma.structural_tag(json.loads(TAG, parse_float=Decimal)),
    "text in a tag": lambda: ma.structural_tag({"type": "json_schema", "json_schema": SCHEMA}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_bound_keeps_every_digit(way):
    grammar = WAYS[way]()
    assert grammar.matches("0.2") and not grammar.matches("0.1")


def test_the_older_tag_keeps_every_digit():
    grammar = ma.structural_tag(LEGACY)
    assert grammar.matches("<0.2") and not grammar.matches("<0.1")


@pytest.mark.parametrize("name", [None, "s.json", "s.yaml"])
def test_the_command_line_keeps_every_digit_of_a_bound(name, tmp_path):
    schema = SCHEMA
    if name:
        schema = tmp_path / name
        schema.write_text(SCHEMA if name == "s.json" else f"type: number\nminimum: {BOUND}\n")
    codes = [app(["check", str(schema), text], standalone_mode=False) or 0 for text in ("0.2", "0.1")]
    assert codes == [0, 1]


def test_what_is_written_is_read_back():
    value = {"a": [Decimal(BOUND), Decimal("-1e400"), 0.5, '"', BOUND]}
    assert read_json(write_json(value), "it") == value


@pytest.mark.parametrize("read", [ma.json_schema, ma.structural_tag])
@pytest.mark.parametrize(
    ("text", "words", "line", "limit"),
    [
        ('{\n// why\n"type": "string"}', "no comments", 2, None),
        ("{'type': 1}", "double quotes", 1, None),
        (b'{"a": "\xe9"}', "cannot be read", None, None),
        ("1" * 5000, "cannot be read", None, None),
        ("[" * 100_000, "nesting", None, "max_depth"),
        (" " * (4 << 20) + "{}", "size", None, "max_source_bytes"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_faults_are_told_alike(read, text, words, line, limit):
    with pytest.raises(ma.GrammarError, match=words) as caught:
        read(text)
    assert (caught.value.line, caught.value.limit) == (line, limit)
