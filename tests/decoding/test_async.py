"""The awaited calls give what the blocking ones do, do no work on the event loop, and can be cancelled."""

import asyncio
import contextvars
import inspect
import json
import threading
from contextlib import aclosing

import pytest
from pydantic import BaseModel, field_validator

import maskahead as ma
from maskahead.decoding import compiling, prompts
from tests.decoding import tiny

LONG = json.dumps({"name": "the other one " * 9})


class Pet(BaseModel):
    name: str


def answers(prompt):
    return {LONG if "slow" in prompt else '{"name": "Rex"}': 0.6, "yes": 0.3, "no": 0.1}


@pytest.fixture
def llm():
    with tiny.scripted(answers) as llm:
        yield llm


def pet_function(llm, **options):
    @ma.structured(llm, **options)
    async def pet(text: str) -> Pet:
        """{text}"""

    return pet


async def listed(chunks):
    return [chunk async for chunk in chunks]


def test_awaited_calls_agree_with_blocking_ones(llm, tmp_path):
    pet, texts = pet_function(llm), ["one", "slow"]

    async def main():
        assert await pet("one") == (await pet.aresult("one")).value == Pet(name="Rex")
        assert (await pet.aresult("one")).fields["/name"].value == "Rex"
        assert await pet.abatch(texts) == await pet.abatch(texts, output=tmp_path / "job") == pet.batch(texts)
        assert await listed(pet.astream("slow")) == list(pet.stream("slow"))
        assert await listed(llm.astream("slow", Pet)) == list(llm.stream("slow", Pet))
        (found,) = await llm.aclassify(["one"], ["no", "yes"])
        assert found.probabilities == pytest.approx({"no": 0.25, "yes": 0.75}, abs=0.01)

    asyncio.run(main())


def test_errors_reach_the_task(llm):
    pet = pet_function(llm, max_tokens=3)

    async def main():
        assert isinstance((await pet.abatch(["one"]))[0], ma.GenerationError)
        assert (await pet.aresult("one")).error is not None
        for awaitable, error in [
            (pet("one"), ma.GenerationError),
            (pet(), TypeError),
            (listed(pet.astream("one")), ma.GenerationError),
            (listed(llm.astream("one", {"type": "strnig"})), ma.GrammarError),
            (llm.acall("one", max_tokens=0), ValueError),
            (llm.aclassify(["one"], []), ValueError),
            (llm.aclassify(["one"], ["a"], cache_salt=""), ValueError),
        ]:
            with pytest.raises(error):
                await awaitable

    asyncio.run(main())


def test_nothing_is_compiled_encoded_or_validated_on_the_event_loop(llm, monkeypatch):
    threads, user = {}, contextvars.ContextVar("user")

    def noted(name, function):
        def noting(*args, **kwargs):
            threads.setdefault(name, set()).add(threading.current_thread())
            return function(*args, **kwargs)

        return noting

    class Checked(BaseModel):
        name: str
        check = field_validator("name")(lambda name: noted("validate", str)(name))

    monkeypatch.setattr(compiling.Compiler, "compile", noted("compile", compiling.Compiler.compile))
    monkeypatch.setattr(prompts.PromptEncoder, "encode", noted("encode", prompts.PromptEncoder.encode))
    pet = pet_function(llm, constraint=Checked, prompt=noted("prompt", lambda text: f"{user.get()}: {text}"))

    async def main():
        user.set("Ann")
        assert (await pet("a")).name == (await pet.abatch(["a"]))[0].name == "Rex"
        await asyncio.gather(pet.aresult("a"), listed(pet.astream("a")), listed(llm.astream("a", Checked)))
        await asyncio.gather(llm.acall("a", Checked), llm.aclassify(["a"], ["yes", "no"]))

    asyncio.run(main())
    on_loop = {name: threading.current_thread() in seen for name, seen in threads.items()}
    assert on_loop == dict.fromkeys(["prompt", "compile", "encode", "validate"], False)


class Gate:
    """Holds the model in its first step on a slow prompt, and counts the steps on one."""

    def __init__(self):
        self.reached, self.opened, self.count = threading.Event(), threading.Event(), 0

    def __call__(self, prompt):
        if "slow" in prompt:
            self.count += 1
            self.reached.set()
            assert self.opened.wait(30)
        return answers(prompt)


@pytest.mark.parametrize("call", ["acall", "astream", "abatch", "job", "pieces"])
def test_cancelling_frees_the_row_before_its_first_token(call, tmp_path):
    gate, path = Gate(), tmp_path / "job.jsonl"

    async def main(pet):
        await pet.abatch(["one"], output=path)
        task = asyncio.ensure_future(
            {
                "acall": lambda: pet("slow"),
                "astream": lambda: listed(pet.astream("slow")),
                "abatch": lambda: pet.abatch(["slow"]),
                "job": lambda: pet.abatch(["one", "slow"], output=path),
                "pieces": lambda: listed(pet_function(llm, chunk_tokens=99).astream("slow")),
            }[call]()
        )
        assert await asyncio.to_thread(gate.reached.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await pet.abatch(["one"], output=path) == [Pet(name="Rex")]  # whole, and no longer locked
        gate.opened.set()

    with tiny.scripted(gate, draft=False) as llm:
        asyncio.run(main(pet_function(llm)))
        tiny.settled(llm)
    assert gate.count <= 2


def test_leaving_a_stream_frees_its_row():
    async def main():
        async with aclosing(llm.astream([5, 6], ma.regex("[a-z]{3000}"), max_tokens=3000)) as chunks:
            await anext(chunks)

    with ma.Generator(tiny.model(max_position_embeddings=4096), tiny.tokenizer()) as llm:
        asyncio.run(main())
        assert tiny.settled(llm).steps < 500


def test_an_async_def_is_a_coroutine_function(llm):
    class Shop:
        @ma.structured(llm)
        async def pet(self, text: str) -> Pet:
            """{text}"""

        @ma.structured(llm)
        def blocking(self, text: str) -> Pet:
            """{text}"""

    for function in (pet_function(llm), Shop().pet):
        assert inspect.iscoroutinefunction(function) and asyncio.iscoroutinefunction(function)
        assert list(inspect.signature(function).parameters) == ["text"]
        assert asyncio.run(function("one")) == Pet(name="Rex")
    assert not inspect.iscoroutinefunction(Shop().blocking)
