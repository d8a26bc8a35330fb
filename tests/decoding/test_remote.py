"""`Remote` against a scripted server on loopback. tests/engines/remote.py has the real ones."""

import asyncio
import json
import math
import re
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated

import pydantic
import pytest
from typer.testing import CliRunner

import maskahead as ma
from maskahead.integrations.cli import app

KEY = "sk-of-this-test"


class Person(pydantic.BaseModel):
    name: str
    age: int | None = pydantic.Field(le=120)

    @pydantic.field_validator("name")
    @classmethod
    def is_known(cls, name):
        assert name != "Nobody", "there is no such person"
        return name


MARIA, TEXT = Person(name="María", age=34), '{"name": "María", "age": 34}'


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(self.server.listing, json.dumps({"data": [{"id": "small", "owned_by": self.server.owner}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        text = self.server.answer(body["messages"][-1]["content"])
        if isinstance(text, int):  # as some proxies do, it quotes the key
            return self.send(text, json.dumps({"error": {"message": f"no, {self.headers['authorization']}"}}))
        pieces = re.findall(r"\w+|\W", text)
        ending = {"finish_reason": {"…": "length", "†": "abort"}.get(text[-1], "stop")}
        if body.get("stream"):
            choices = [*({"delta": {"content": piece}} for piece in pieces), *[ending][: text[-1] != "~"]]
            return self.send(200, "".join(f"data: {json.dumps({'choices': [it]})}\n\n" for it in choices))
        if body.get("logprobs") and self.server.odds is not None:
            odds = [(piece, math.log(self.server.odds.get(piece, 1))) for piece in [*pieces, "<end>"]]
            ending["logprobs"] = {"content": [{"token": piece, "logprob": it} for piece, it in odds]}
        self.send(200, json.dumps({"choices": [{"message": {"content": text}, **ending}]}))

    def send(self, status, text):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.listing = 200
        server.owner, server.bodies, server.odds, server.answer = "vllm", [], None, lambda prompt: TEXT
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def llm(server):
    with ma.Remote(server.url, api_key=KEY, max_retries=0) as llm:
        yield llm


def asking(llm, constraint=Person, **options):
    return ma.structured(llm, constraint, prompt="{text}", **options)(lambda text: None)


def test_a_batch_goes_at_once(server, llm):
    together = threading.Barrier(4, timeout=60)
    server.answer = lambda prompt: together.wait() * "" + TEXT
    assert asking(llm).batch(list("abcd"), progress=False) == [MARIA] * 4
    body = server.bodies[0]
    assert (body["model"], body["temperature"], body["repetition_penalty"]) == ("small", 0, 1)
    assert body["response_format"]["json_schema"]["schema"] == ma.json_schema(Person).schema
    server.answer = lambda prompt: TEXT
    assert asyncio.run(asking(llm).acall("a")) == llm.generate(["a"], Person)[0].value == MARIA


def test_max_requests_holds_for_all_callers_together(server):
    def answer(prompt):
        in_flight.append(prompt)
        counts.append(len(in_flight))
        time.sleep(0.01)
        in_flight.remove(prompt)
        return TEXT

    async def gathered():
        return await asyncio.gather(*map(asking(llm).acall, "abcdefgh"))

    in_flight, counts, server.answer = [], [], answer
    llm = ma.Remote(server.url, api_key=KEY, max_requests=2)
    assert asyncio.run(gathered()) == [MARIA] * 8 and max(counts) <= 2


def test_callers_take_turns_and_a_validator_may_ask(server):
    class Checked(Person):
        @pydantic.model_validator(mode="after")
        def asks(self):
            assert llm.generate(["inner"], Person)[0].value == MARIA
            return self

    llm, queued = ma.Remote(server.url, api_key=KEY, max_requests=1), threading.Event()
    server.answer = lambda prompt: queued.wait(60) and TEXT
    futures = [llm.submit(prompt, Person, caller=prompt) for prompt in [*["job"] * 5, "call"]]
    queued.set()
    assert [future.result(60).value for future in futures] == [MARIA] * 6
    assert [body["messages"][0]["content"] for body in server.bodies].index("call") <= 2
    assert llm.submit("a", Checked).result(60).error is None


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"name": "a", "age": 121}', "did not keep to the constraint"),
        ('{"name": "a", "age": "3"}', "did not keep to the constraint"),
        ('{"name": "a", "age": 3, "more": 1}', "did not keep to the constraint"),
        (f"Sure! {TEXT}", "did not keep to the constraint"),
        ('{"name": "Nobody", "age": 3}', "no such person"),
        ('{"name": "…', "cut off"),
        (400, "request was refused"),
    ],
)
def test_a_bad_answer_is_its_rows_error(server, llm, text, told):
    server.answer = lambda prompt: text if prompt == "bad" else TEXT
    good, bad = asking(llm).batch(["good", "bad"], progress=False)
    assert good == MARIA and told in str(bad) and KEY not in str(bad)
    *partial, last = llm.stream("bad", Person)
    assert told in str(last.result.error) and last.value is None
    assert not any("121" in chunk.text or "Sure" in chunk.text for chunk in partial)


def test_an_outage_leaves_rows_to_the_next_run(server, tmp_path):
    def run():
        llm = ma.Remote(server.url, api_key=KEY, max_retries=0, max_requests=1)
        return asking(llm).batch(list("abc"), output=tmp_path / "job", progress=False)

    reordered = '\n{\n  "age": 34,\n  "name": "María"\n}\n'
    for status in (503, 429, 401):
        server.answer = lambda prompt, status=status: reordered if prompt == "a" else status
        with pytest.raises(ma.UnavailableError, match=str(status)) as raised:
            run()
        assert KEY not in "".join(traceback.format_exception(raised.value))
        assert [line["index"] for line in ma.read_job(tmp_path / "job")] == [0]
    server.answer = lambda prompt: 400 if prompt == "a" else TEXT
    assert run() == [MARIA] * 3 and KEY not in (tmp_path / "job").read_text()


def test_what_the_server_lacks_or_aborts_fails_no_row_for_good(server, tmp_path):
    def run(**options):
        llm = ma.Remote(server.url, "small", api_key=KEY, **options)
        return asking(llm, ma.regex("a+")).batch(["a"], output=tmp_path / "job")

    server.listing, server.answer = 405, lambda prompt: "a†"
    for options, told in [({}, "pass server="), ({"server": "vllm"}, "abort")]:
        with pytest.raises(ma.UnavailableError, match=told):
            run(**options)
    server.answer = lambda prompt: "aa"
    assert run(server="vllm") == ["aa"]


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "sk-'of\\this\"-test"},
        {"api_key": "x"},
        {"api_key": "unused", "default_headers": {"Authorization": f"Bearer {KEY}"}},
    ],
)
def test_any_key_is_cut_out_of_an_error(server, options):
    server.answer = lambda prompt: 401
    error = ma.Remote(server.url, **options).generate(["a"])[0].error
    assert "no, Bearer [the key]" in str(error)
    with pytest.raises(TypeError, match="as a string"):
        ma.Remote(server.url, api_key=pydantic.SecretStr(KEY))


def test_a_row_that_breaks_the_server_holds_up_no_other(server, tmp_path):
    ask = asking(ma.Remote(server.url, api_key=KEY, max_retries=0, max_requests=1))
    server.answer = lambda prompt: 500 if prompt == "a" else TEXT
    with pytest.raises(ma.UnavailableError):
        ask.batch(list("abc"), output=tmp_path / "job")
    assert [line["index"] for line in ma.read_job(tmp_path / "job")] == [1, 2]
    with pytest.raises(ma.UnavailableError):
        ask.batch(["a"] * 200, output=tmp_path / "outage")
    assert len(server.bodies) < 150


def test_a_server_that_is_gone_or_breaks_off(server, llm):
    assert type(llm.generate(["\ud800"], Person)[0].error) is ValueError  # that row's fault, and no outage
    server.answer = lambda prompt: '{"name": "M~'
    *partial, last = llm.stream("a", Person)
    assert partial[-1].value == {"name": "M~"} and isinstance(last.result.error, ma.UnavailableError)
    server.shutdown()
    server.socket.shutdown(2)
    assert isinstance(llm.generate(["a"], Person)[0].error, ma.UnavailableError)


def test_confidence_nulls_and_spans(server, llm):
    server.odds = {"María": 0.5, "34": 0.05, "name": 0.01, "<end>": 0.5}
    result = asking(llm, quoted=True, min_confidence=0.1).result("María is 34.")
    name, age = result.fields.values()
    assert (result.value, [note.kind for note in result.notes]) == (
        Person(name="María", age=None),
        ["confidence", "null"],
    )
    assert (name.confidence, name.span, age.confidence) == (pytest.approx(0.5), (0, 5), pytest.approx(0.05))
    assert server.bodies[0]["response_format"]["json_schema"]["schema"]["x-source"] == "María is 34."
    assert "did not keep" in str(asking(llm, quoted=True).result("Ana is 34.").error)
    server.answer = lambda prompt: "34"
    assert asking(llm, int).result("a").fields[""].confidence == pytest.approx(0.025)
    server.odds["d"], server.answer = 0.1, lambda prompt: "d"  # which the stop token's name has too
    assert asking(llm, ma.choice(list("abcd"))).result("a").fields[""].confidence == pytest.approx(0.05)
    server.odds, server.answer = None, lambda prompt: "34"
    assert "needs log-probabilities" in str(asking(llm, int).result("a").error)


def test_a_null_that_a_validator_refuses_is_explained(server, llm):
    def needed(age):
        assert age is not None
        return age

    server.odds, server.answer = {"34": 0.05}, lambda prompt: "34"
    result = asking(llm, Annotated[int | None, pydantic.AfterValidator(needed)], min_confidence=0.1).result(
        "a"
    )
    assert isinstance(result.error, pydantic.ValidationError) and result.text == "null"
    assert "became null: the model wrote 34" in result.notes[-1].message


def test_one_seed_gives_each_prompt_a_seed_of_its_own(server, llm):
    for prompt, seed in [("a", 1), ("b", 1), ("a", 2), ("a", 1)]:
        llm.generate([prompt], temperature=1, seed=seed)
    *seeds, again = (body["seed"] for body in server.bodies)
    assert len(set(seeds)) == 3 and again == seeds[0]


def test_retries_and_tools(server, llm):
    def age_of(name: str) -> int:
        return 34

    server.answer = lambda prompt: TEXT if "no such person" in prompt else '{"name": "Nobody", "age": 1}'
    with pytest.warns(ma.GenerationWarning, match="asked for again"):
        assert asking(llm, retries=1)("a") == MARIA
    call = '<tool_call>\n{"name": "age_of", "arguments": {"name": "María"}}\n</tool_call>'
    server.answer = lambda prompt: TEXT if "<tool_response>\n34" in prompt else call
    assert asking(llm, tools=[age_of])("a") == MARIA
    server.odds = {}
    assert [note.kind for note in asking(llm, tools=[age_of]).result("a").notes] == ["confidence"]
    assert "age_of" in server.bodies[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("owner", "read"),
    [
        ("vllm", lambda body: body["structured_outputs"]["grammar"]),
        ("sglang", lambda body: body["ebnf"]),
        ("llamacpp", lambda body: body["grammar"]),
    ],
)
def test_each_server_gets_a_grammar_in_its_own_field(server, llm, owner, read):
    server.owner, server.answer = owner, lambda prompt: prompt
    good, bad = llm.generate(["12", "12 "], ma.regex("[0-9]+"))
    assert good.value == "12" and bad.error is not None
    sent = ma.gbnf(read(server.bodies[0]))
    assert sent.matches("345") and not sent.matches("a")


def test_llama_server_gets_gbnf_where_that_says_it_all(server, llm):
    server.owner = "llamacpp"
    assert asking(llm, quoted=True)("María Paz is 34.") == MARIA
    sent = ma.gbnf(server.bodies[0]["grammar"])
    assert [sent.matches(TEXT.replace("María", it)) for it in ("María Paz", "Paz", "Mar", "Ana")] == [
        True,
        True,
        False,
        False,
    ]
    long = " ".join(map(str, range(3000)))
    assert "shorter source" in str(llm.generate([long], Person, quoted=True)[0].error)
    llm.generate(["a"], set[str])
    assert "response_format" in server.bodies[-1]


def test_a_server_without_our_plugin_is_asked_again_with_gbnf(server, llm):
    server.answer = lambda prompt: (
        TEXT.replace("María", "Ana") if "response_format" in server.bodies[-1] else TEXT
    )
    (result,) = llm.generate(["María is 34."], Person, quoted=True)
    assert (result.value, [note.kind for note in result.notes]) == (MARIA, ["retry"])
    sent = ma.gbnf(server.bodies[-1]["structured_outputs"]["grammar"])
    assert sent.matches(TEXT) and not sent.matches(TEXT.replace("María", "Ana"))


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        ({"type": "object", "properties": {"a": {"type": "null"}}}, {"extra_keys": False}),
        ({"$ref": "urn:name"}, {"registry": {"urn:name": {"type": "string"}}}),
        ({"type": "string", "pattern": r"(a)\1"}, {"strict": False}),
    ],
)
def test_what_a_schema_does_not_say_goes_as_gbnf(server, llm, schema, options):
    grammar = ma.json_schema(schema, **options)
    server.answer = lambda prompt: grammar.sample()
    assert llm.generate(["a"], grammar)[0].error is None
    assert server.bodies[0]["structured_outputs"]["grammar"] == grammar.to_gbnf()


def test_a_finished_turn_of_the_assistant_is_not_continued(server, llm):
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    options = {"chat_template_kwargs": {"continue_final_message": False}}
    server.answer = lambda prompt: TEXT.replace("María", "Nobody") if prompt == "b" else TEXT
    assert llm.generate([chat], Person, retries=1, **options)[0].value == MARIA
    assert server.bodies[-1]["messages"][:2] == chat
    continuing = ma.Remote(server.url, api_key=KEY, server="llama.cpp")
    assert "finished turn" in str(continuing.generate([chat], **options)[0].error)


def test_what_a_server_cannot_do_is_refused(server, llm):
    server.owner = "someone"
    for constraint, options in [(ma.regex("a"), {}), (Person, {"quoted": True}), (Person, {"top_k": 5})]:
        assert "pass server=" in str(llm.generate(["María is 34."], constraint, **options)[0].error)
    for options in ({"think": 5}, {"at_limit": "close"}, {"chunk_tokens": 100}):
        with pytest.raises(ValueError, match="use a Generator"):
            asking(llm, **options)("a")
    assert server.bodies == []
    assert asking(llm)("a") == MARIA and "top_k" not in server.bodies[0]
    for url, key in [
        ("localhost", KEY),
        (server.url.replace("//", f"//me:{KEY}@"), None),
        (server.url, f"{KEY}\nx"),
    ]:
        with pytest.raises(ValueError) as raised:
            ma.Remote(url, api_key=key)
        assert KEY not in str(raised.value)


def test_the_command_line(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    arguments = ["generate", "--server", server.url, "--schema", '{"type": "object"}', "Who?"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["value"] == json.loads(TEXT)
    assert CliRunner().invoke(app, [*arguments, "--server-kind", "llama.cpp"]).exit_code == 0
    assert "grammar" in server.bodies[-1]
    server.answer = lambda prompt: 401
    run = CliRunner().invoke(app, arguments)
    assert run.exit_code == 2 and "Bearer [the key]" in run.stderr
