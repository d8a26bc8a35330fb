"""What the decorator does, from the command line. A scripted model makes the right output known."""

import csv
import io
import json
import sys

import pytest
from typer.testing import CliRunner

import maskahead as ma
from maskahead.decoding import generator
from maskahead.integrations.cli import app
from maskahead.integrations.cli.python_types import import_type
from tests.decoding import tiny
from tests.integrations.test_cli import records, run

MODELS = """
from __future__ import annotations
from pydantic import BaseModel, field_validator
from sizes import Size
print("loading")

class Order(BaseModel):
    item: str
    size: Size

    @field_validator("size")
    @classmethod
    def in_stock(cls, size):
        print("checking", size)
        if size == "large":
            raise ValueError("large is sold out")
        return size

    @field_validator("item")
    @classmethod
    def is_known(cls, item):
        return {"tea": "tea"}[item]

Orders = list[Order]
count = 3
"""
NAME = json.dumps({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]})
WORDS = '{"type": "array", "items": {"type": "string"}}'
TEMPLATE = 'From {Sender Name}: {body} {"a": 1}'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "shop").mkdir()
    for name, text in {
        "models.py": MODELS,
        "sizes.py": 'from typing import Literal\nSize = Literal["small", "large"]\n',
        "shop/__init__.py": "",
        "shop/base.py": "Count = int\n",
        "shop/types.py": "from .base import Count\nCounts = list[Count]\n",
        "json.py": "Flag = bool\n",
        "broken.py": "x = 1\nimport nowhere\n",
        "mails.csv": "ref,sender name,body\nA1,Ann,Hello {body}\nA2,,Call Bob\n",
        "mails.jsonl": '{"ref": "A1", "Sender Name": "Ann", "body": "Hello {body}"}\n'
        '{"ref": "A2", "Sender Name": null, "body": "Call Bob"}\n',
        "shown.csv": 'text,answer,reasoning\nA tea,"{""size"":""small"",""item"":""tea""}",It is tea.\n',
        "shown.jsonl": '{"text": "A tea", "answer": {"size": "small", "item": "tea"}, '
        '"reasoning": "It is tea."}',
        "wrong.csv": "text,answer\none,yes\ntwo,maybe\n",
    }.items():
        (tmp_path / name).write_text(text)
    yield
    for name in (
        "models",
        "sizes",
        "shop",
        "shop.base",
        "shop.types",
        "broken",
        "_json_types",
        "_models_types",
    ):
        sys.modules.pop(name, None)


@pytest.fixture
def generate(monkeypatch):
    def generate(answers, *arguments):
        llm = tiny.scripted(answers)
        monkeypatch.setattr(generator, "Generator", lambda *_, **__: llm)
        return run("generate", "-m", "scripted", *arguments)

    return generate


def sent(*arguments, stdin=None):
    status, output = run("generate", "--dry-run", *arguments, stdin=stdin)
    assert status == 0, output
    return [(row.get("id"), row["prompt"]) for row in records(output)]


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--version"], 0, f"maskahead {ma.__version__}\n"),
        (["check", "models.py:Order", '{"item": "tea", "size": "small"}'], 0, "The text fits"),
        (["check", "models.py:Order", '{"item": "tea", "size": "large"}'], 1, "large is sold out"),
        (["check", "models.py:Order", '{"item": "gin", "size": "small"}'], 1, "raised KeyError: 'gin'"),
        (["check", "models:Orders", "[]"], 0, "The text fits"),
        (["check", "shop/types.py:Counts", "[1]"], 0, "The text fits"),
        (["check", "shop.types:Counts", "[true]"], 1, "does not fit"),
        (["check", "json.py:Flag", "true"], 0, "The text fits"),
        (["check", "models.py"], 2, "models.py:Order"),
        (["check", "models.py:Ordre"], 2, "no 'Ordre', but it has Order"),
        (["check", "models.py:count"], 2, "not a type"),
        (["check", "missing.py:Order"], 2, "No such file"),
        (["check", "broken.py:Order"], 2, "broken.py, line 2: it cannot be imported"),
    ],
)
def test_types_and_the_version(arguments, status, expected):
    found, output = run(*arguments)
    assert (found, expected in output) == (status, True), output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-i", "mails.csv", "--template", "{body} {subjet}"], "no column 'subjet'"),
        (["-i", "mails.jsonl", "--template", "{body} {subjet}"], "no key 'subjet'"),
        (["-i", "mails.csv", "--template", "{bdy}"], "--template"),
        (["-i", "mails.csv", "--template", "body"], "in braces"),
        (["-i", "mails.csv", "--template", "{body}", "--source", "ref"], "--source is 'ref'"),
        (["-i", "mails.csv", "--template", "{body}", "--field", "body"], "leave out --field"),
        (["-i", "mails.csv", "--field", "body", "--id", "key"], "no column 'key'"),
        (["-i", "mails.csv", "--field", "body", "--csv", "./mails.csv"], "write over"),
        (["hi", "--csv", "no/folder.csv"], "No such file"),
        (["hi", "--template", "{a} {b}"], "need a file"),
        (["hi", "--choice", "yes", "--examples", "wrong.csv"], "wrong.csv, line 3: the answer does not fit"),
        (["hi", "--examples", "mails.csv", "--field", "body"], "no column 'answer'"),
        (["hi", "--choice", "yes", "--label", "no=never"], "--label 'no=never'"),
        (["hi", "--schema", "models.py:Order", "--label", '{"size": "small", "item": "gin"}=x'], "KeyError"),
        (["hi", "--quoted"], "need a --schema"),
        (["hi", "--schema", NAME, "--retries", "1"], "validators"),
        (["hi", "--min-confidence", "2"], "min_confidence"),
    ],
)
def test_mistakes_are_refused_before_a_model_loads(arguments, expected):
    status, output = run("generate", "-m", "./nowhere", *arguments)
    assert (status, expected in output) == (2, True), output


@pytest.mark.parametrize("name", ["mails.csv", "mails.jsonl"])
def test_a_template_over_columns(name, tmp_path):
    expected = [("A1", 'From Ann: Hello {body} {"a": 1}'), ("A2", 'From : Call Bob {"a": 1}')]
    assert sent("-i", name, "--template", TEMPLATE, "--id", "ref") == expected
    assert sent("--template", TEMPLATE, "--id", "ref", stdin=(tmp_path / name).read_text()) == expected
    assert (
        "'Sender Name' is empty in 1 rows"
        in run("generate", "--dry-run", "-i", name, "--template", TEMPLATE)[1]
    )


@pytest.mark.parametrize(
    "name", ["2024 sales", "customer's name", "Price, EUR", "Q1: why", "7", "#", 'a 5"\nnail']
)
def test_any_column_can_fill_a_template(name, tmp_path):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([["body", name], ["hi", "500"]])
    (tmp_path / "in.json").write_text(json.dumps([{"body": "hi", name: 500}]))
    place, text = f"{{{name}}}", ' {"a": 1} {2,3} {500} {}'
    for path in ("in.csv", "in.json"):
        assert sent("-i", path, "--template", "{body} " + place + text) == [(None, "hi 500" + text)]
        assert sent("--template", place, "--source", name, stdin=(tmp_path / path).read_text()) == [
            (None, "500")
        ]


def test_a_row_without_an_unusual_key_fails():
    lines = '{"body": "a"}\n{"body": "b", "2024": 5}\n{"body": "cut'
    lacking, whole, _ = records(run("generate", "--dry-run", "--template", "{body} {2024}", stdin=lines)[1])
    assert ("no key '2024'" in lacking["error"], whole["prompt"]) == (True, "b 5")


def test_a_template_of_one_place_takes_plain_text():
    assert sent("--template", "Say {it}!", "hi") == sent("--template", "Say {it}!", stdin="hi\n")
    assert sent("--template", "Say {it}!", "hi") == [(None, "Say hi!")]


@pytest.mark.parametrize("name", ["shown.csv", "shown.jsonl"])
@pytest.mark.parametrize("think", [0, 20])
def test_the_prompt_is_the_decorators(name, think):
    found = sent(
        *("--schema", "models.py:Order", "--examples", name, "--template", "Read: {text}"),
        *("--system", "Be exact.", "--think", think, "A cake"),
    )
    example = ("A tea", *["It is tea."] * bool(think), {"item": "tea", "size": "small"})
    with tiny.scripted({}) as llm:

        @ma.structured(
            llm, import_type("models.py:Order"), system="Be exact.", examples=[example], think=think
        )
        def read(text):
            """Read: {text}"""

        assert found == [(None, read.messages("A cake"))]


@pytest.mark.parametrize("saved_in", ["utf-8", "cp1252"])
def test_the_inputs_encoding_garbles_no_example(saved_in, tmp_path):
    (tmp_path / "in.csv").write_text("text\nthé\n", encoding="cp1252")
    (tmp_path / "ex.csv").write_text("text,answer\ncafé,sí\n", encoding=saved_in)
    ((_, chat),) = sent("-i", "in.csv", "--examples", "ex.csv", "--encoding", "cp1252")
    assert [message["content"] for message in chat] == ["café", "sí", "thé"]


@pytest.mark.parametrize(
    ("constraint", "answers", "taught"),
    [
        (
            ["--schema", '{"type": ["string", "integer", "null"]}'],
            ["5", "null", 5, None],
            '"5" "null" 5 null',
        ),
        (["--schema", '{"enum": ["true", true]}'], ["true", True], '"true" true'),
        (["--schema", '{"type": "integer"}'], ["5", 5], "5 5"),
        (["--regex", ".+"], ["5", "yes"], "5 yes"),
    ],
)
def test_a_json_examples_answer_keeps_its_type(constraint, answers, taught, tmp_path):
    (tmp_path / "ex.jsonl").write_text(
        "\n".join(json.dumps({"text": "a", "answer": each}) for each in answers)
    )
    ((_, chat),) = sent("hi", *constraint, "--examples", "ex.jsonl")
    assert [message["content"] for message in chat if message["role"] == "assistant"] == taught.split()


@pytest.mark.parametrize(
    ("item", "size", "cause"), [("gin", "small", "raised KeyError: 'gin'"), ("tea", "large", "sold out")]
)
@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_an_example_that_fails_a_validator_stops_the_command(item, size, cause, spell, tmp_path):
    (tmp_path / "ex.jsonl").write_text(
        json.dumps({"text": "a", "answer": spell({"item": item, "size": size})})
    )
    status, output = run(
        "generate", "--dry-run", "hi", "--schema", "models.py:Order", "--examples", "ex.jsonl"
    )
    assert (status, "ex.jsonl, line 1: a validator" in output, cause in output) == (2, True, True), output


def test_labels_are_explained_and_ranked(generate):
    choices = ["--choice", "a=b", "--choice", "no", "--label", "a=b=they are equal", "hi"]
    assert "The labels mean:\na=b: they are equal" in sent(*choices)[0][1][0]["content"]
    (row,) = records(generate({"a=b": 0.75, "no": 0.25}, *choices, "--fields")[1])
    assert row["probabilities"] == pytest.approx({"a=b": 0.75, "no": 0.25}, abs=0.01)


def test_validators_run_and_retries_get_past_them(generate):
    answers = {'{"item": "tea", "size": "large"}': 0.7, '{"item": "tea", "size": "small"}': 0.3}
    command = ["--schema", "models.py:Order", "A tea"]
    status, output = generate(answers, *command)
    assert (status, "sold out" in records(output)[0]["error"]) == (1, True)
    status, output = generate(answers, *command, "--retries", 1)
    (row,) = records(output)
    assert (status, row["value"], row["notes"][0]["kind"]) == (0, {"item": "tea", "size": "small"}, "retry")


@pytest.mark.parametrize(
    ("arguments", "starts"),
    [
        (["generate", "-m", "x", "hi", "--schema"], ['{"index": 0']),
        (["generate", "-m", "x", "hi", "--csv", "-", "--schema"], ["index,value.item", "0,tea,small"]),
        (["generate", "--dry-run", "hi", "--examples", "shown.csv", "--schema"], ['{"index": 0']),
        (["check", "--file", "-"], ["Enforced", "Sample", "The text fits"]),
    ],
)
def test_what_a_type_prints_goes_to_standard_error(arguments, starts, monkeypatch):
    answer = '{"item": "tea", "size": "small"}'
    monkeypatch.setattr(generator, "Generator", lambda *_, **__: tiny.scripted({answer: 1}))
    result = CliRunner().invoke(app, [*arguments, "models.py:Order"], answer)
    assert (result.exit_code, "loading\n" in result.stderr, "checking small" in result.stderr) == (
        0,
        True,
        True,
    )
    lines = result.stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


def test_values_are_quoted_from_the_source_column(generate):
    command = ["--schema", NAME, "-i", "mails.csv", "--template", TEMPLATE, "--source", "body", "--fields"]
    answers = {'{"name": "Ann"}': 0.8, '{"name": "Bob"}': 0.1, '{"name": "Hello"}': 0.1}
    assert [row["value"] for row in records(generate(answers, *command)[1])] == [{"name": "Ann"}] * 2
    first, second = records(generate(answers, *command, "--quoted")[1])
    assert (first["value"], second["value"]) == ({"name": "Hello"}, {"name": "Bob"})
    assert second["fields"]["/name"]["span"] == [5, 8]


def test_a_chat_is_quoted_from_the_users_message(generate, tmp_path):
    roles = {"developer": "Be brief.", "user": "Call Bob", "assistant": "Ann"}
    chat = [{"role": role, "content": text} for role, text in roles.items()]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": chat}))
    command = ["--schema", '{"type": "string"}', "-i", "chat.jsonl", "--quoted"]
    assert [message["role"] for message in sent(*command)[0][1]] == ["system", "user", "assistant"]
    assert records(generate({'Ann"Ann"': 0.8, 'Ann"Bob"': 0.2}, *command)[1])[0]["value"] == "Bob"


def test_an_unsure_value_becomes_null(generate):
    schema = NAME.replace('"string"', '["string", "null"]')
    answers = {'{"name": "Ann"}': 0.4, '{"name": "Bob"}': 0.3, '{"name": "Cy"}': 0.3}
    (row,) = records(generate(answers, "--schema", schema, "--fields", "hi")[1])
    assert row["fields"]["/name"]["confidence"] == pytest.approx(0.4, abs=0.01)
    status, output = generate(answers, "--schema", schema, "--min-confidence", 0.5, "hi")
    assert (status, records(output)[0]["value"], "in doubt" in output) == (0, {"name": None}, True)


def test_loops_are_left_unless_that_is_turned_off(generate):
    answers, command = {json.dumps(["fox"] * 40): 1}, ["--schema", WORDS, "--max-tokens", 60, "hi"]
    assert records(generate(answers, *command)[1])[0]["value"] == ["fox"]
    assert "loop" in records(generate(answers, *command, "--no-leave-loops")[1])[0]["error"]


def test_thinking_comes_before_the_answer(generate):
    answers = {"It is red.\nAnswer:\nyes": 1}
    (row,) = records(generate(answers, "--regex", "yes|no", "--think", 30, "hi")[1])
    assert (row["reasoning"], row["value"]) == ("It is red.", "yes")


def test_the_source_column_is_read_in_pieces(generate, tmp_path):
    body = "The fox ran. " + "Nothing is here. " * 8 + "The dog slept."
    (tmp_path / "long.csv").write_text(f"kind,body\nanimals,{body}\n")

    def answers(prompt):
        assert "List animals in" in prompt and body not in prompt
        return {json.dumps([word for word in ("fox", "dog") if word in prompt]): 1}

    options = ["--template", "List {kind} in {body}", "--source", "body", "--chunk-tokens", 40]
    (row,) = records(generate(answers, "--schema", WORDS, "-i", "long.csv", *options)[1])
    assert row["value"] == ["fox", "dog"]


@pytest.mark.parametrize("lead", ["=", "+", "-", "@", "\t=", "\r=", " =", "＝", "\u200b="])
def test_no_cell_is_a_formula(lead, generate, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"id": f"{lead}A1", "text": "hi"}))
    answer = json.dumps({"name": f"{lead}SUM(1)", "n": -2, "=key": "-3.50"}, ensure_ascii=False)
    status, output = generate({answer: 1}, "--schema", "{}", "-i", "in.jsonl", "--csv", "out.csv")
    assert (status, "2 cells" in output) == (0, True)
    cells = {"value.name": f"'{lead}SUM(1)", "value.n": "-2", "value.=key": "-3.50"}
    assert table(tmp_path / "out.csv") == [{"index": "0", "id": f"'{lead}A1", **cells, "error": ""}]


def test_no_formula_hides_behind_another_separator(generate, tmp_path):
    generate({"a;=1+1": 1}, "hi", "--csv", "out.csv")
    assert (tmp_path / "out.csv").read_bytes().endswith(b'\r\n0,"a;=1+1",\r\n')


def test_a_table_has_every_row_in_order_and_resumes(generate, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\na,one\nb,too,many\nc,three\n")
    value = {"to": {"city": "Né, x"}, "to.city": 1, "tags": [True]}
    command = ["--schema", "{}", "-i", "in.csv", "-o", "job.jsonl", "--csv", "out.csv", "--fields"]
    assert generate({json.dumps(value, ensure_ascii=False): 1}, *command)[0] == 1
    first, broken, last = rows = table(tmp_path / "out.csv")
    assert [row["id"] for row in rows] == ["a", "b", "c"]
    assert (first["value.to.city"], first['value."to.city"'], last["value.tags"]) == ("Né, x", "1", "[true]")
    assert float(first["confidence.tags"]) > 0.9
    assert ("value" in first, broken["value.tags"], "3 cells" in broken["error"]) == (False, "", True)
    (tmp_path / "out.csv").unlink()
    assert "3 from an earlier run" in generate({}, *command)[1]
    assert table(tmp_path / "out.csv") == rows
