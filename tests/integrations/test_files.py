"""Files as people save them give the clean file's result, or a message with the cause and the line."""

import json

import pytest

from maskahead import GrammarError
from maskahead.integrations.cli.constraint_files import read_grammar, read_schema
from maskahead.integrations.cli.prompt_files import read_prompts
from maskahead.integrations.cli.text_files import FileError

PROMPTS = ['Hello, café "one"', "Two; three"]
CSV = 'id,prompt\n1,"Hello, café ""one"""\n2,Two; three\n'
JSONL = "".join(json.dumps({"prompt": prompt}, ensure_ascii=False) + "\n" for prompt in PROMPTS)
SCHEMA = {"properties": {"200": {"enum": ["café", "NO", "12:30", "2024-01-02", "007", None], "maximum": 1e3}}}
YAML = "properties:\n  200:\n    enum: [café, NO, 12:30, 2024-01-02, 007, null]\n    maximum: 1e3\n"

SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank-rows": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
    "fenced": lambda text: f"```text\n{text}```\n".encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_format_however_it_was_saved(save, write):
    for name, text in [
        ("p.csv", CSV),
        ("p.jsonl", JSONL),
        ("p", JSONL),
        ("p.txt", "\n".join(PROMPTS) + "\n"),
    ]:
        assert [row.prompt for row in read_prompts(write(name, save(text)))] == PROMPTS, name
    for name, text in [("s.json", json.dumps(SCHEMA, indent=1) + "\n"), ("s.yaml", YAML), ("s", YAML)]:
        assert read_schema(write(name, save(text))) == SCHEMA, name
    for kind, text in [("gbnf", 'root ::= "é"\n'), ("lark", 'start: "é"\n')]:
        found, source = read_grammar(write("g.txt", save(text)))
        assert (found, source.strip()) == (kind, text.strip())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", 'id;prompt\n1;Hello, café "one"\n2;"Two; three"\n'),
        ("p.tsv", 'id\tprompt\n1\tHello, café "one"\n2\tTwo; three\n'),
        ("p.csv", 'sep=|\nprompt|id\nHello, café "one"|1\nTwo; three|2\n'),
        ("p.csv", "Prompts for May,\nExported, today\n,\n" + CSV + ",\nid,prompt\n"),
        ("p.csv", 'ID, Prompt ,\n1, "Hello, café ""one""" ,\n2, Two; three,\n'),
        ("p.csv", 'prompt\nHello, café "one"\nTwo; three\n'),
        ("p.json", json.dumps(PROMPTS)),
        ("p.json", json.dumps([{"text": prompt} for prompt in PROMPTS], indent=2)),
        ("p.jsonl", "\n".join(json.dumps({"Prompt": prompt}, indent=2) for prompt in PROMPTS)),
    ],
)
def test_other_layouts(name, text, write):
    assert [row.prompt for row in read_prompts(write(name, text))] == PROMPTS


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("p.csv", b'id,prompt\n1,a\n2,"never closed\n3,"b"\n', "quote"),
        ("p.csv", b"id,prompt\n1,a\n2,one, two\n3,b\n", "3 cells"),
        ("p.csv", b"id,prompt\n1,a\n2,\n3,b\n", "empty"),
        ("p.jsonl", b'\n"a"\n{"prompt": "cut\n"b"\n', "not JSON"),
        ("p.jsonl", b'\n"a"\n{"other": "x"}\n"b"\n', "--field"),
        ("p.jsonl", b'\n"a"\n{"prompt": 3}\n"b"\n', "a string or"),
        ("p.jsonl", b'\n"a"\n' + b"[" * 20_000 + b'\n"b"\n', "too deeply"),
        ("p.txt", b"\na\ncaf\xe9\nb\n", "--encoding"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_row_costs_that_row_alone(name, data, cause, write):
    first, broken, last = read_prompts(write(name, data))
    assert (first.prompt, last.prompt) == ("a", "b")
    assert broken.line == 3
    assert cause in broken.error


def test_fields_ids_messages_and_encodings(write):
    chat = [{"role": "user", "content": "a\u2028b"}]
    rows = read_prompts(write("p.jsonl", json.dumps({"id": 7, "messages": chat}, ensure_ascii=False) + "\n"))
    assert [(row.id, row.prompt) for row in rows] == [(7, chat)]
    rows = read_prompts(write("p.csv", b'body,id\n"caf\xe9\nau lait",x\n'), field="body", encoding="cp1252")
    assert [(row.id, row.prompt) for row in rows] == [("x", "café\nau lait")]


@pytest.mark.parametrize(
    ("read", "name", "data", "message"),
    [
        (read_prompts, "p.csv", b"a,b\n1,2\n", "line 1.*--field"),
        (read_prompts, "p.csv", b"prompt\n", "no prompts"),
        (read_prompts, "p.csv", b"PK\x03\x04...", "workbook"),
        (read_schema, "s.json", b'{\n"type": "string",\n}', "line [23].*comma"),
        (read_schema, "s.json", b'{\n// why\n"type": "string"}', "line 2.*comments"),
        (read_schema, "s.json", b'{"type": "string", "type": "null"}', "twice"),
        (read_schema, "s.json", b'{\n"const": "caf\xe9"}', "line 2.*UTF-8"),
        (read_schema, "s.json", b"[" * 20_000, "max_depth"),
        (read_schema, "s.yaml", b"a:\n\tb: 1\n", "line 2"),
        (read_schema, "s.yaml", b"type: string\ntype: 'null'\n", "line 2.*twice"),
        (read_schema, "s.yaml", b"a: !!python/name:os.getcwd\n", "line 1"),
        (read_schema, "s.yaml", "type:\xa0object\nrequired: []\n", "line 2.*no-break"),
        (read_schema, "s.yaml", b"just words\n", "a schema is an object"),
        (read_schema, "s.yaml", b"not: &a [*a, *a]\n", "max_source_bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_says_why(read, name, data, message, write):
    with pytest.raises((FileError, GrammarError), match=message):
        read(write(name, data))


def test_yaml_merge_keys(write):
    text = "a: &a {type: string, maxLength: 1}\nb:\n  <<: *a\n  maxLength: 2\n"
    assert read_schema(write("s.yaml", text))["b"] == {"type": "string", "maxLength": 2}
