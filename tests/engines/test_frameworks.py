"""The recipes under the real frameworks: on the real model, and then each through a tool exchange."""

import asyncio
import socket
import sys
import types

import pytest

from tests.engines import environment

environment.use(environment.FRAMEWORKS)

import dspy
import instructor
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from pydantic_ai import Agent, NativeOutput

import maskahead as ma
from tests.decoding import tiny
from tests.test_docs import BLOCK, ROOT

PAGE = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
QUESTION = "How old is Maria?"
MARIA = '{"name": "Maria", "age": 57}'


def age_of(name: str) -> int:
    """Look up a person's age."""
    return {"Maria": 57}[name]


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def script(prompt):
    """It knows the age only from the tool's result."""
    if "57" not in prompt.rpartition(QUESTION)[2]:
        return {call("age_of", '{"name": "Maria"}'): 1}
    return {
        MARIA: 4,
        call("final_result", MARIA): 1,
        call("Person", MARIA): 1,
        call("PartialPerson", MARIA): 1,
    }


def run_page(patch, runs):
    page = types.ModuleType("page")
    patch.setitem(sys.modules, "page", page)
    for block in BLOCK.finditer(PAGE):
        exec("\n".join(filter(runs, block[2].splitlines())), vars(page))
    return page


def test_the_recipes_run(monkeypatch):
    run_page(monkeypatch, lambda line: True).llm.close()


@pytest.fixture(scope="module")
def page():
    """What the recipes set up, on the scripted model."""
    with tiny.scripted(script) as llm, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ma, "Generator", lambda name: llm)
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
        yield run_page(
            patch, lambda line: not line.startswith(("assert", "completion =", "person =", "(call,)"))
        )


def test_instructor(page):
    class age_of(instructor.OpenAISchema):
        name: str

    asker, chat = instructor.from_openai(page.local), [{"role": "user", "content": QUESTION}]
    wanted, completion = asker.create_with_completion(model="any", messages=chat, response_model=age_of)
    message = completion.choices[0].message
    assert wanted.name == "Maria"
    chat += [
        message.model_dump(exclude_none=True),
        {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "57"},
    ]
    assert asker.create(model="any", messages=chat, response_model=page.Person).age == 57
    *_, last = asker.create_partial(model="any", messages=chat, response_model=page.Person)
    assert last.age == 57
    in_json = instructor.from_openai(page.async_local, mode=instructor.Mode.JSON_SCHEMA)
    assert asyncio.run(in_json.create(model="any", messages=chat, response_model=page.Person)).age == 57


@pytest.mark.parametrize("output", [lambda it: it, NativeOutput], ids=["tool", "native"])
def test_pydantic_ai(page, output):
    agent = Agent(page.agent_model, output_type=output(page.Person), tools=[age_of])

    async def answers():
        async with agent.run_stream(QUESTION) as stream:
            return await stream.get_output(), await agent.run(QUESTION)

    streamed, whole = asyncio.run(answers())
    assert streamed == whole.output == page.Person(name="Maria", age=57)
    assert len(whole.all_messages()) >= 4


def test_langchain(page):
    chat = [("user", QUESTION), page.chat.bind_tools([age_of]).invoke(QUESTION)]
    (made,) = chat[1].tool_calls
    chat.append({"role": "tool", "tool_call_id": made["id"], "content": str(age_of(**made["args"]))})
    maria = page.Person(name="Maria", age=57)
    for method in ("json_schema", "function_calling"):
        typed = page.chat.with_structured_output(page.Person, method=method)
        assert typed.invoke(chat) == asyncio.run(typed.ainvoke(chat)) == list(typed.stream(chat))[-1] == maria
    agent = create_agent(page.chat, [age_of], response_format=ProviderStrategy(page.Person))
    assert agent.invoke({"messages": [("user", QUESTION)]})["structured_response"] == maria


def test_dspy(page):
    class Plan(dspy.Signature):
        question: str = dspy.InputField()
        tools: list[dspy.Tool] = dspy.InputField()
        calls: dspy.ToolCalls = dspy.OutputField()

    (made,) = dspy.Predict(Plan)(question=QUESTION, tools=[dspy.Tool(age_of)]).calls.tool_calls
    answer = dspy.Predict("question, found -> name: str, age: int")(
        question=QUESTION, found=age_of(**made.args)
    )
    assert (answer.name, answer.age) == ("Maria", 57)
