"""What `ma.Remote` must do on a real server that has SmolLM2-135M-Instruct."""

import runpy
import socket
import subprocess
import time
from pathlib import Path

import pydantic
import pytest

import maskahead as ma
from tests.engines import cases

DEMO = Path(__file__).parents[2] / "examples" / "extract.py"


class Person(pydantic.BaseModel):
    name: ma.Quoted[str]
    age: ma.Quoted[int]


def check_all(llm, folder):
    check_the_demos_job(llm, folder)
    check_quotes_and_confidence(llm)
    check_chats_and_grammars(llm)


def check_llama_server(program, model, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key of-this-test --ctx-size 4096 --parallel 4"
    options += " --threads 1 --no-context-shift"
    with subprocess.Popen([program, "--model", model, *options.split()], stderr=subprocess.DEVNULL) as server:
        try:
            llm, deadline = (
                ma.Remote(f"http://127.0.0.1:{port}/v1", api_key="of-this-test"),
                time.monotonic() + 300,
            )
            while error := llm.generate(["Ready?"], max_tokens=1)[0].error:
                assert server.poll() is None and time.monotonic() < deadline, error
            check_all(llm, folder)
        finally:
            server.kill()
    assert isinstance(llm.generate(["Still there?"])[0].error, ma.UnavailableError)


def check_the_demos_job(llm, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ma, "Generator", lambda name: llm)
        demo = runpy.run_path(str(DEMO))
    people = demo["extract"].batch(demo["TEXTS"], output=folder / "people.jsonl", progress=False)
    assert [person.age for person in people] == [34, 67, 29, 45]
    assert demo["extract"].batch(demo["TEXTS"], output=folder / "people.jsonl", progress=False) == people
    *partial, last = demo["extract"].stream(demo["TEXTS"][0])
    assert len(partial) > 3 and last.value == people[0]


def check_quotes_and_confidence(llm):
    text = "Zoë Åberg is 34 years old."
    (result,) = llm.generate(
        [f"Name and age, as JSON: {text}"], Person, source=text, fields=True, max_tokens=60
    )
    name = result.fields["/name"]
    assert (result.value.age, text[slice(*name.span)], result.notes) == (34, result.value.name, ())
    # After the mask, the only value that it allows would be certain.
    (forced,) = llm.generate(["What is the capital of France?"], ma.choice(["Bananas"]), fields=True)
    assert forced.value == "Bananas" and 0 < forced.fields[""].confidence < 1e-4


def check_chats_and_grammars(llm):
    def population(city: str) -> int: ...

    begun = [
        {"role": "user", "content": "When did people first land on the moon?"},
        {"role": "assistant", "content": "They landed in the year "},
    ]
    assert llm.generate([begun], ma.regex(r"\d{4}"))[0].value == "1969"
    assert list(llm.stream(begun, ma.regex(r"\d{4}")))[-1].value == "1969"
    turn = ma.tools([population], tool_choice="required", parallel=False)
    (call,) = llm.generate(["How many people live in Oslo?"], turn, max_tokens=60)[0].value.calls
    assert call.name == "population"
    good, long = llm.generate([cases.QUESTION, "word " * 5000], bool)
    assert isinstance(good.value, bool) and type(long.error) is ValueError
