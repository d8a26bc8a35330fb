"""`structured(tools=...)`, on a model that follows a script."""

import asyncio
import contextvars
import json
import threading
from typing import Literal

import pydantic
import pytest

import maskahead as ma
from tests.decoding import tiny


class Total(pydantic.BaseModel):
    total: int


def call(name, **arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


def results_in(prompt):
    return [part.partition("\n")[0] for part in prompt.split("<tool_response>\n")[1:]]


@pytest.fixture(scope="module")
def model():
    with tiny.scripted({}) as llm:
        yield llm


@pytest.fixture
def asking(model):
    def asking(script, tools, constraint=Total, **options):
        """`script` gives the model's next turn from the results so far. It has an answer in reserve."""
        tiny.Script(model, lambda prompt: {'{"total": -1}': 1e-3, script(results_in(prompt)): 1})
        return ma.structured(model, constraint, prompt="{text}", tools=tools, **options)(lambda text: None)

    return asking


def add(a: int, b: int) -> int:
    return a + b


def summing(seen):
    if not seen:
        return f"{call('add', a=1, b=2)}\n{call('add', a=3, b=4)}"
    return call("add", a=int(seen[0]), b=int(seen[1])) if len(seen) == 2 else f'{{"total": {seen[2]}}}'


def test_calls_are_run_until_the_model_answers(asking, tmp_path):
    function = asking(summing, [add])
    result = function.result("Sum.")
    assert (result.value, result.notes, result.fields["/total"].value) == (Total(total=10), (), 10)
    assert [turn["content"] for turn in result.turns] == [None, "3", "7", None, "10"]
    assert [chunk.value for chunk in function.stream("Sum.")] == [Total(total=10)]
    assert function.batch(["a", "b"], output=tmp_path / "job", progress=False) == [Total(total=10)] * 2
    assert ma.read_job(tmp_path / "job")[0]["turns"] == result.turns
    with pytest.warns(ma.GenerationWarning, match="tools or max_turns have changed"):
        asking(summing, [add], max_turns=3).batch(["a", "b"], output=tmp_path / "job", progress=False)


@pytest.mark.parametrize(
    ("constraint", "text", "value"),
    [(str, "It is 3.", "It is 3."), (Literal["2", "3"], '"3"', "3"), (ma.regex("[0-9]!"), "3!", "3!")],
)
def test_any_kind_of_answer_may_follow(asking, constraint, text, value):
    assert asking(lambda seen: text if seen else call("add", a=1, b=2), [add], constraint)("Sum.") == value


def test_an_exception_goes_back_to_the_model(asking):
    tries = []

    def fetch() -> int:
        tries.append(1)
        return [None, None, 5][len(tries)] + 0

    function = asking(lambda seen: '{"total": 5}' if "5" in seen else call("fetch"), [fetch])
    with pytest.warns(ma.GenerationWarning, match="fetch raised TypeError"):
        assert function("Fetch.") == Total(total=5)
    tries.clear()
    assert function.result("Fetch.").turns[1]["content"].startswith("TypeError: unsupported operand")


@pytest.mark.parametrize(("options", "runs", "kind"), [({}, 1, "loop"), ({"leave_loops": False}, 3, "turns")])
def test_the_turns_are_bounded(asking, options, runs, kind):
    ran = []

    def poll() -> None:
        ran.append(1)

    result = asking(lambda seen: call("poll"), [poll], max_turns=3, **options).result("Wait.")
    assert (result.value, len(ran), [note.kind for note in result.notes]) == (Total(total=-1), runs, [kind])


@pytest.mark.parametrize("at_limit", ["truncate", "close"])
def test_a_call_that_was_cut_off_is_not_run(asking, at_limit):
    def say(text: str) -> None:
        pytest.fail("it ran")

    text = "".join(map(str, range(100)))
    result = asking(lambda seen: call("say", text=text), [say], max_tokens=90, at_limit=at_limit).result(
        "Hm."
    )
    assert "max_tokens" in str(result.error) and result.turns == []


def test_a_coroutine_runs_on_the_loop_that_awaits_the_answer(asking):
    user, seen_by_tool = contextvars.ContextVar("user", default=None), []

    async def add(a: int, b: int) -> int:
        seen_by_tool.append((asyncio.get_running_loop(), user.get()))
        return a + b

    function = asking(summing, [add])

    async def main():
        user.set("ada")
        assert [await function.acall("Sum."), *await function.abatch(["Sum."])] == [Total(total=10)] * 2
        assert set(seen_by_tool) == {(asyncio.get_running_loop(), "ada")}
        assert function("Sum.") == Total(total=10)  # blocks this loop, as in a notebook

    asyncio.run(main())


def test_cancelling_cancels_the_tool_and_a_slow_tool_holds_up_no_other_row(asking):
    async def main():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def hang() -> None:
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        task = asyncio.create_task(asking(lambda seen: call("hang"), [hang]).acall("Wait."))
        await started.wait()
        task.cancel()
        await asyncio.wait_for(cancelled.wait(), 30)

    asyncio.run(main())
    both = threading.Barrier(2, timeout=60)

    def meet() -> int:
        return both.wait()

    function = asking(lambda seen: f'{{"total": {seen[0]}}}' if seen else call("meet"), [meet])
    assert sorted(each.total for each in function.batch(["a", "b"], progress=False)) == [0, 1]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"tools": [{"name": "add"}]}, "only a definition"),
        ({"tools": add}, "takes a list"),
        ({"tools": [add], "max_turns": 0}, "max_turns"),
        ({"tools": [add], "chunk_tokens": 100}, "each piece"),
        ({"tools": [add], "constraint": ma.tools([add])}, "either as tools="),
    ],
)
def test_what_cannot_work_is_refused_at_once(asking, options, told):
    with pytest.raises((TypeError, ValueError), match=told):
        asking(summing, **options)
