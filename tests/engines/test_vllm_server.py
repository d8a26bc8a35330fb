"""A real vLLM server on loopback, with a real model, driven by the stock `openai` client.

Its tokenizer is fastokens'. The default one is covered by test_vllm.py.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import maskahead as ma
from tests.engines import cases, environment, remote

SERVE = f"""
    -m vllm.entrypoints.cli.main serve {cases.MODEL} --host 127.0.0.1 --dtype float32 --max-model-len 1024
    --max-num-seqs 8 --enforce-eager --kv-cache-memory-bytes 536870912 --gpu-memory-utilization 0.2
    --enable-auto-tool-choice --tool-call-parser hermes
    --logits-processors maskahead.integrations.vllm:LogitsProcessorV1
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("vllm") / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, *SERVE.split(), "--port", str(port)],
            env=os.environ | environment.VLLM | {"VLLM_USE_FASTOKENS": "1", "PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 900
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(1)
        assert "served by maskahead" in log.read_text() and "[fastokens]" in log.read_text()
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def chat(client, **options):
    return client.chat.completions.create(
        model=cases.MODEL, messages=cases.QUESTION, max_tokens=200, temperature=0, **options
    )


def answer(client, **options):
    (choice,) = chat(client, **options).choices
    assert choice.finish_reason == "stop"
    return choice.message.content


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def test_eight_schemas_at_once_beside_a_malformed_one(client):
    schemas = [*cases.SCHEMAS[:4], cases.MALFORMED, *cases.SCHEMAS[4:]]
    with ThreadPoolExecutor(len(schemas)) as threads:
        answers = [threads.submit(answer, client, response_format=response_format(each)) for each in schemas]
    with pytest.raises(openai.BadRequestError, match=r"maskahead.*/properties/age/type"):
        answers.pop(4).result()
    for text, schema in zip(answers, cases.SCHEMAS, strict=True):
        cases.assert_valid(text.result(), schema)


def test_streaming(client):
    chunks = list(chat(client, response_format=response_format(cases.PERSON), stream=True))
    assert len(chunks) > 3
    cases.assert_valid("".join(chunk.choices[0].delta.content or "" for chunk in chunks), cases.PERSON)


@pytest.mark.parametrize(
    "tool_choice", ["required", {"type": "function", "function": {"name": "save"}}], ids=str
)
def test_tool_call(client, tool_choice):
    tools = [{"type": "function", "function": {"name": "save", "parameters": cases.PERSON, "strict": True}}]
    (choice,) = chat(client, tools=tools, tool_choice=tool_choice, parallel_tool_calls=False).choices
    (call,) = choice.message.tool_calls
    assert call.function.name == "save"
    cases.assert_valid(call.function.arguments, cases.PERSON)


def test_regex_choice_and_grammar(client):
    cases.assert_phone(answer(client, extra_body={"structured_outputs": {"regex": cases.PHONE}}))
    assert answer(client, extra_body={"structured_outputs": {"choice": ["yes", "no"]}}) in ("yes", "no")
    for grammar in (cases.GBNF, cases.LARK):
        assert answer(client, extra_body={"structured_outputs": {"grammar": grammar}}) in cases.QUERIES


def test_logits_processor(client):
    schemas = cases.SCHEMAS[:3]  # they end at different steps, so rows move
    with ThreadPoolExecutor(len(schemas)) as threads:
        bodies = [{"vllm_xargs": {"maskahead_json": json.dumps(schema)}} for schema in schemas]
        texts = list(threads.map(lambda body: answer(client, extra_body=body), bodies))
    for text, schema in zip(texts, schemas, strict=True):
        cases.assert_valid(text, schema)
    with pytest.raises(openai.BadRequestError, match="maskahead"):
        answer(client, extra_body={"vllm_xargs": {"maskahead_regex": "(a"}})


def test_remote(client, tmp_path):
    with ma.Remote(str(client.base_url), api_key="unused") as llm:
        remote.check_all(llm, tmp_path)
