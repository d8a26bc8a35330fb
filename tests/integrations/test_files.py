"""Files as people save them give the clean file's result, or a message with the cause and the line."""

import json
import re

import pytest

from maskahead import GrammarError
from maskahead.integrations.cli.constraint_files import read_grammar, read_schema
from maskahead.integrations.cli.prompts import Columns, PromptFile, rows_of
from maskahead.integrations.cli.text_files import FileError, read_rough_text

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


def read_prompts(path, columns=None, *, format=None, encoding=None):
    return rows_of(PromptFile(path, read_rough_text(path, encoding), format), columns or Columns())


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
        ("p.tsv", 'id\tprompt\n1\t"Hello, café ""one"""\n2\tTwo; three\n'),
        ("p.csv", 'id,prompt,note\n1,"Hello, café ""one"""\n2,Two; three\n'),
        ("p", json.dumps(PROMPTS, indent=2)),
        ("p.json", json.dumps(PROMPTS, indent=2).replace("\n]", ",\n]")),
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


def outcomes(path, **options):
    """Each row's id, and its prompt or None if it is broken."""
    return [(row.id, None if row.error else row.prompt) for row in read_prompts(path, **options)]


@pytest.mark.parametrize(
    "titles", ["Prompts for May\n", "Prompts for May,\nExported, today\n,\n", "Request,\n", "sep=,\nMay\n"]
)
def test_skipped_titles_are_reported(titles, write):
    with pytest.warns(UserWarning, match="read as the header"):
        assert [row.prompt for row in read_prompts(write("p.csv", titles + CSV))] == PROMPTS


def test_a_repeated_header_is_reported(write):
    with pytest.warns(UserWarning, match="line 3: this repeats the header"):
        assert outcomes(write("p.csv", "text\na\ntext\nb\n")) == [(None, "a"), (None, "b")]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        "id,type,body\n1,mail,a\n2,text,b\n3,mail,c\n",
        "id,type,body\n\n2,Text,b\n3,mail,c\n",
        "id,type,body\n1,text,b, and more\n2,mail,c\n3,mail,d\n",
        "Export\n\nid,type,body\n1,prompt,b\n3,mail,c\n",
        ",type,body\n0,text,a\n1,mail,b\n",
        "id,type,,body\n1,text,a,hello\n2,html,b,x\n",
        "id,,body\n1,text,hello\n2,html,x\n",
        'id,"Mail\ntype",body\n1,text,hello\n2,html,x\n',
        "column,type\nid,text\nage,integer\n",
        "type,body\n\ntext,a\n\nmail,b\n",
        "body\na\ntext\nb\n",
        'id,type,body\n1,mail,"a\n\ntext\nb"\n2,mail,c\n',
    ],
)
def test_a_data_row_is_never_the_header(text, separator, write):
    path = write("p.csv", text.replace(",", separator))
    with pytest.raises(FileError, match=r"may be the header.*--field"):
        read_prompts(path)


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "text",
    [
        "id,prompt\n1,a\n2,Dear Ada\nthank you\n3,b\n",
        "id,prompt\n1,a\n2,Dear Ada\n\nthanks, and\ngoodbye\n3,b\n",
        "id,prompt\n1,a\n2,Dear Ada\nthanks, Alan\n3,b\n",
        "prompt,id\na,1\nDear Ada\nthank you,2\nb,3\n",
        "prompt,id\na,1\nHello, Ada\nthank you,2\nb,3\n",
        "id,prompt,label\n1,a,x\n2,Dear Ada\nthank you,x\n3,b,x\n",
        "id,prompt,label\n1,a,x\n2,Dear Ada\nthanks, Alan,x\n3,b,x\n",
        "id,name,prompt\n1,x,a\n2,Ada\nLovelace,hello\n3,x,b\n",
        "id,prompt\n1,a\n2,one, two\n3,b\n",
        "prompt,id\na,1\none, two,2\nb,3\n",
        "id,prompt\n1,a\n2\n3,b\n",
        "id,prompt\n1,a\n2,caf\udce9\n3,b\n",
        '"id",prompt\n1,a\n2,"never closed\n3,b\n',
        '"id",prompt\n1,a\n2,"say "hi"\nto her, please"\n3,b\n',
    ],
)
def test_a_broken_record_is_one_row_with_its_id(text, separator, write):
    data = text.replace(",", separator).encode(errors="surrogateescape")
    assert outcomes(write("p.csv", data)) == [("1", "a"), ("2", None), ("3", "b")]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("prompt,label\na,x\nDear Ada\nthank you,x\n", [(None, "a"), (None, None)]),
        ("id,prompt\nx,a\ny,Dear Ada\nthank you, Alan\n", [("x", "a"), ("y", None)]),
        ('id,prompt\n1,"a"\nExported in May\n', [("1", "a"), (None, None)]),
        ('id,prompt\n1,a\n2,b\n"extra",c\n', [("1", "a"), ("2", "b"), ("extra", "c")]),
        ("id,prompt\nAda King,a\nAlan Turing,b\n", [("Ada King", "a"), ("Alan Turing", "b")]),
        ("id,prompt,note\nx,a\ny,b,seen\n", [("x", "a"), ("y", "b")]),
    ],
)
def test_where_a_row_ends_without_numbers_for_ids(text, rows, write):
    assert outcomes(write("p.csv", text)) == rows


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "text", ['id,text,"Customer\nname"\n1,hi,Ann\n', 'id,"Customer\n\nname",text\n1,Ann,hi\n']
)
def test_a_header_with_a_quoted_line_break(text, separator, write):
    assert outcomes(write("p.csv", text.replace(",", separator))) == [("1", "hi")]


@pytest.mark.parametrize(
    ("text", "prompts", "lines"),
    [
        ('id,text\nT-1,a\nT-2,"Dear team\nHello, it broke\nThanks, Bo', ["a", None], "3 to 5"),
        (
            'text,label\n"Dear team\nthe "new" one, badly\nit jams, stops\nAnn",x\nb,x\n',
            [None, "b"],
            "2 to 5",
        ),
        ('text\na\n"Dear team\nthe "new" one\nit jams\nAnn"\nb\n', ["a", None, "b"], "3 to 6"),
        ('name,text\nAnn,"a 5" nail\nit bent, badly\nthanks, Ann"\nBo,b\n', [None, "b"], "2 to 4"),
        ('name,text\nAnn,"Hi\nhe said, "no"\nso, I left\nbye, Ann"\nBo,b\n', [None, "b"], "2 to 5"),
        ('text,label\n"the "new" one\nit jams, stops\n",x\nb,x\n', [None, "b"], "2 to 4"),
        ('name,text\nAnn,"never closed\nBo,a\nCy,"b"\nDi,c\n', [None, "b", "c"], "2 to 3"),
        ('name,text\nAnn,"Hi," she said\nBo,a\nCy,"b\nc"\n', [None, "a", "b\nc"], None),
        ('name,text\nAnn,"a 5" nail"\nBo,a\nCy,"a 6" nail"\nDi,b\n', [None, "a", None, "b"], None),
        ('id,text\n1,"never closed\n2,a\n3,b\n', [None, "a", "b"], None),
    ],
)
def test_no_piece_of_a_badly_quoted_cell_is_a_row(text, prompts, lines, write):
    rows = read_prompts(write("p.csv", text))
    assert [None if row.error else row.prompt for row in rows] == prompts
    assert re.findall(r"Lines (\d+ to \d+)", rows[prompts.index(None)].error) == ([lines] if lines else [])


@pytest.mark.parametrize(
    ("body", "prompts"),
    [
        ("1,hello, world,\n2,b,x\n", [None, "b"]),
        ("1,a,x,\n2,b,,\n", ["a", "b"]),
        ("1,a,x,\n2,b,x\n3,c,x,\n", ["a", "b", "c"]),
        ("1,a,x,\n2,hello, world,,\n3,c,x,\n", ["a", None, "c"]),
    ],
)
def test_an_empty_cell_too_many_passes_only_if_most_rows_have_it(body, prompts, write):
    assert [prompt for _, prompt in outcomes(write("p.csv", "id,text,label\n" + body))] == prompts


def test_a_tsv_need_not_quote(write):
    prompts = ['"Hi," she said', '"never closed', 'a 5" nail']
    for prompt in prompts:
        assert outcomes(write("p.tsv", f"id\tprompt\n1\t{prompt}\n2\tb\n")) == [("1", prompt), ("2", "b")]
        assert outcomes(write("p.tsv", f"prompt\n{prompt}\nb\n")) == [(None, prompt), (None, "b")]
    with pytest.warns(UserWarning, match="line 2: a quote here makes one row of 2 lines"):
        read_prompts(write("p.tsv", 'id\tprompt\n1\t"open\n2\tsize 5"\n'))


RECORDS = [{"id": id, "tags": ["x", "y"], "prompt": prompt} for id, prompt in enumerate("a?b", 1)]
LAYOUTS = {
    "lines": "\n".join(map(json.dumps, RECORDS)),
    "array of lines": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
    "indented array": json.dumps(RECORDS, indent=2),
    "indented values": "\n".join(json.dumps(record, indent="\t") for record in RECORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", ['"?",', '"cut', "'?'", '"two\n lines"', '"?", "prompt": "!"', "[3]"])
def test_no_piece_of_a_broken_json_record_is_a_row(layout, fault, write):
    path = write("p.json", LAYOUTS[layout].replace('"?"', fault))
    assert outcomes(path) == [(1, "a"), (2, None), (3, "b")]


@pytest.mark.parametrize("layout", ["{}\n{}\n{}\n", "[\n{},\n{},\n{}\n]\n", "[\n{},\n{},\n{}]"])
@pytest.mark.parametrize(
    "broken",
    [
        '{"id": 2, "text": "He wrote:\n"I quit"\nand left"}',
        '{"id": 2, "text": "Sent :]\n{"text": "piece"}\n", "label": "x"}',
        '{"id": 2, "text": "?", "tags": [\n"x",\n"y",\n]}',
        '{"id": 2, "text": "?", "tags": [\n"x",\n], "more": [\n"y"\n]}',
        '{"id": 2, "replies": [\n{"text": "x", "tags": [\n"y",\n]},\n{"id": 9, "text": "nested"},\n]}',
        '{"id": 2, "text": "a 5" nail"}',
    ],
)
def test_a_broken_json_record_ends_where_it_is_closed(layout, broken, write):
    text = layout.format('{"id": 1, "text": "a"}', broken, '{"id": 3, "text": "b"}')
    assert outcomes(write("p.json", text)) == [(1, "a"), (2, None), (3, "b")]


def test_broken_json_lines_cost_no_row_between_them(write):
    lines = ['{"text": "cut', '"a"', '{"text": "a 5" nail"}', '"b"', '"cut', '"c"', '{"text": "x",}', '"d"']
    rows = read_prompts(write("p.jsonl", "\n".join(lines)))
    assert [row.prompt for row in rows] == ["", "a", "", "b", "", "c", "", "d"]
    assert "the lines after it are read as rows" in rows[0].error


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_that_is_cut_off_anywhere_has_a_failed_row(indent, write):
    first, *others = (json.dumps(record, indent=indent or None) for record in RECORDS)
    rest = ",\n".join(others)
    if indent == 0:
        rest = rest.replace('["x", "y"]', '[\n"x",\n"y"\n]')
    for size in range(len(rest) + 1):
        *whole, last = outcomes(write("p.json", f"[\n{first},\n{rest[:size]}"))
        assert whole == [(1, "a"), (2, "?"), (3, "b")][: 1 + rest[:size].count("}")], size
        assert last[1] is None, size


def test_the_id_of_a_broken_json_line(write):
    lines = ['"a"', '{"prompt": "say "hi"", "id": "x"}', '{"about": {"id": 5}, "prompt": "cut', '{"id": 12']
    assert [row.id for row in read_prompts(write("p.jsonl", "\n".join(lines)))] == [None, "x", None, None]


@pytest.mark.parametrize(
    ("records", "field"),
    [
        ([{"id": 1, "role": "nurse", "text": "a"}, {"id": 2, "role": "cook", "text": "b"}], None),
        ([{"role": "user", "text": "a"}, {"role": "user", "text": "b"}], "text"),
        ([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], "content"),
    ],
)
def test_records_with_a_role_are_not_a_chat(records, field, write):
    rows = read_prompts(write("p.json", json.dumps(records)), field and Columns((field,)))
    assert [row.prompt for row in rows] == ["a", "b"]


def test_roles_however_they_were_typed(write):
    chat = [{"role": role, "content": "a"} for role in ("System", " user ", "Critic")]
    (row,) = read_prompts(write("p.json", json.dumps(chat)))
    assert [message["role"] for message in row.prompt] == ["system", "user", "Critic"]


def test_content_parts_become_text(write):
    def chat(content):
        return [{"role": "system", "content": content}, {"role": "user", "content": "hi"}]

    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    assert outcomes(write("p.json", json.dumps(chat(parts)))) == [(None, chat("Be brief.\nBe kind."))]
    others = [[{"type": "image_url", "image_url": {}}], parts[0], None, 7]
    rows = read_prompts(write("p.jsonl", "\n".join(map(json.dumps, ["a", *map(chat, others)]))))
    assert ["message 1 must be text" in row.error for row in rows[1:]] == [True] * len(others)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "iso2022_jp"])
def test_an_encoding_garbles_no_constraint(encoding, write):
    word = "café" if encoding == "cp1252" else "茶"
    for saved_in in ("utf-8", encoding):
        assert read_schema(write("s.yaml", f"const: {word}".encode(saved_in)), encoding) == {"const": word}
        assert word in read_grammar(write("g.lark", f'start: "{word}"'.encode(saved_in)), encoding)[1]


def test_utf8_prompts_under_another_encoding_are_reported(write):
    with pytest.warns(UserWarning, match="also valid UTF-8"):
        assert outcomes(write("p.txt", "café"), encoding="cp1252") == [(None, "cafÃ©")]


def test_fields_ids_messages_and_encodings(write):
    chat = [{"role": "user", "content": "a\u2028b"}]
    rows = read_prompts(write("p.jsonl", json.dumps({"id": 7, "messages": chat}, ensure_ascii=False) + "\n"))
    assert [(row.id, row.prompt) for row in rows] == [(7, chat)]
    rows = read_prompts(
        write("p.csv", b'body,id\n"caf\xe9\nau lait",x\n'), Columns(("body",)), encoding="cp1252"
    )
    assert [(row.id, row.prompt) for row in rows] == [("x", "café\nau lait")]


@pytest.mark.parametrize(
    ("read", "name", "data", "message"),
    [
        (read_prompts, "p.csv", b"a,b\n1,2\n", "line 1.*--field"),
        (read_prompts, "p.csv", b"text,text\na,b\n", "two columns"),
        (read_prompts, "p.json", '[{"role": "nurse", "content": "a"}]', "--field.*messages"),
        (read_prompts, "p.json", '[{"id": 1, "role": "user", "content": "a"}]', "--field.*messages"),
        (read_prompts, "p.json", '[["a", "b"]]', "a string or"),
        (read_prompts, "p.json", json.dumps(RECORDS, indent=0).replace('"a"', '"a",'), "line [89].*comma"),
        (read_prompts, "p.json", '{"rows": [\n  "a",\n  "b",\n]}', "line [34].*comma"),
        (read_prompts, "p.txt", "“Hello”\nthere\n".encode("utf-16-le"), "--encoding"),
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
