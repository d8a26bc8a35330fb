"""The command line, on a small random-weight model."""

import json
import re

import jsonschema
import pytest
from typer.testing import CliRunner

from maskahead.integrations.cli import app
from tests.decoding import tiny

AGE = '{"type": "object", "properties": {"age": {"type": "integer", "minimum": 3}}, "required": ["age"]}'


def run(*arguments, stdin=None):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], stdin, catch_exceptions=False)
    return result.exit_code, result.output


def records(text):
    rows = [json.loads(line) for line in re.findall(r'\{"index".*', text)]
    return sorted(rows, key=lambda row: row["index"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny.model(max_position_embeddings=1024).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "schema.json": json.dumps(tiny.SCHEMA),
        "words.lark": 'start: "null" | NAME\nNAME: /[a-z]{1,5}/\n',
        "yes.gbnf": 'root ::= "yes" | "no"\n',
        "broken.gbnf": 'root ::= "yes" other\n',
        "age.json": '{\n  "age": 2\n}\n',
        "prompts.txt": "id,prompt\na,one\n",
        "prompts.csv": "id,prompt\na,one\nb,too,many\nc,three\n",
    }.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["check", AGE], 0, r'Enforced exactly.\nSample: \{"age": ?\d'),
        (["check", AGE, '{"age": 3}'], 0, "The text fits"),
        (["check", AGE, '{"age": true}'], 1, r"(?s)does not fit.*column 9.*\^"),
        (["check", AGE, "--file", "age.json"], 1, "line 2"),
        (["check", '{"type": "string", "minLength": 2, "maxLength": 1}'], 1, "Refused.*unsatisfiable"),
        (["check", '{"not": {"uniqueItems": true}}', "--no-strict"], 0, "except for:\n.*uniqueItems"),
        (["check", '{"type": "string", "maxlength": 2}'], 0, "warning.*maxLength"),
        (["check", '{"name": "string", "title": "string"}'], 0, "warning.*any JSON.*'name'"),
        (["check", '{"title": "anything", "x-note": 1}'], 0, "^Enforced exactly"),
        (["check", "words.lark", "abc"], 0, "(?s)Overlapping terminals.*'null'.*fits"),
        (["check", "yes.gbnf", "maybe"], 1, "does not fit"),
        (["check", "broken.gbnf"], 1, "Refused.*line 1"),
        (["check", "--regex", "[0-9]+", "42"], 0, "fits"),
        (["check", "missing.json"], 2, "missing.json: No such file"),
        (["check"], 2, "give a schema"),
        (["generate", "hello"], 2, "--model"),
        (["generate", "-m", "x", "--regex", "a", "--choice", "a", "hello"], 2, "one constraint"),
        (["generate", "-m", "x", "--regex", "(", "hello"], 2, "column 1"),
        (["generate", "-m", "x", "--schema", "words.lark", "hello"], 2, "--grammar"),
        (["generate", "-m", "x", "-i", "prompts.txt", "--field", "prompt"], 2, "--format csv"),
        (
            ["generate", "--dry-run", "-i", "prompts.csv", "--field", "id", "--field=prompt"],
            2,
            "--field takes",
        ),
        (["generate", "--dry-run", "-i", "prompts.csv", "--input", "prompts.txt"], 2, "--input takes"),
        (["check", "--regex", "a", "--regex", "b"], 2, "--regex takes"),
        (["generate", "--dry-run", "--max-tokens", "0", "--max-tokens", "5", "hi"], 0, '"hi"'),
        (["generate", "-m", "x", "--max-tokens", "0", "hello"], 2, "max_tokens"),
        (["generate", "-m", "./no/such/folder", "hello"], 2, "no/such/folder"),
        (["generate", "--dry-run", "--system", "Be brief.", "--schema", AGE, "hi"], 0, 'Be brief.*age.*"hi"'),
    ],
)
def test_messages(arguments, status, expected):
    found, output = run(*arguments)
    assert found == status, output
    assert re.search(expected, output), output


def test_what_is_sent(tmp_path):
    (tmp_path / "cafe.json").write_text('{"const": "café"}', encoding="utf-8")
    parts = [
        {"role": "system", "content": [{"type": "text", "text": "Née"}]},
        {"role": "user", "content": "é"},
    ]
    (tmp_path / "chat.json").write_text(json.dumps(parts, ensure_ascii=False), encoding="cp1252")
    status, output = run(
        "generate", "--dry-run", "--schema", "cafe.json", "-i", "chat.json", "--encoding=cp1252"
    )
    system, user = records(output)[0]["prompt"]
    assert (status, user) == (0, parts[1])
    assert re.fullmatch(r'(?s)Née\n\n.*"café".*', system["content"])


def test_generate_under_each_kind_of_constraint(model):
    status, output = run("generate", "-m", model, "--schema", "schema.json", "one", "two")
    assert status == 0
    assert [jsonschema.validate(row["value"], tiny.SCHEMA) for row in records(output)] == [None, None]
    for options in (["--regex", "yes|no"], ["--choice", "yes", "--choice", "no"], ["--grammar", "yes.gbnf"]):
        status, output = run("generate", "-m", model, *options, stdin="one\n\ntwo\n")
        assert [row["value"] in ("yes", "no") for row in records(output)] == [True, True]


def test_a_job_resumes_and_a_broken_row_fails_alone(model, tmp_path):
    command = ["generate", "-m", model, "--regex", "[a-z]{3}", "-i", "prompts.csv", "-o", "out.jsonl"]
    status, output = run(*command)
    whole = (tmp_path / "out.jsonl").read_text()
    assert status == 1
    assert "line 3" in output
    assert [(row.get("id"), row["error"] is None) for row in records(whole)] == [
        ("a", True),
        ("b", False),
        ("c", True),
    ]

    (tmp_path / "out.jsonl").write_text(whole[:-20])
    assert "2 from an earlier run, 1 failed" in run(*command)[1]
    assert records((tmp_path / "out.jsonl").read_text()) == records(whole)

    command[4] = "[a-z]{4}"
    status, output = run(*command)
    assert status == 2
    assert "another prompt, model or constraint" in output
