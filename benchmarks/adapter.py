"""What the `openai` adapter adds to a call: python -m benchmarks.adapter

The generator's answers are replayed, so that the model's time, which is a thousand times as long, does not
hide the adapter's in its noise. The client's own share is measured over a transport that does nothing.
"""

import asyncio
import statistics
import time
from concurrent.futures import Future

import httpx2
import openai
import pydantic

import maskahead as ma
from benchmarks.workloads import MODEL
from maskahead.integrations.openai import async_client, client

CALLS = 200


class Person(pydantic.BaseModel):
    name: str
    age: int


ASKED = {"model": MODEL, "messages": [{"role": "user", "content": "Extract the person: Maria is 34."}]}
SCHEMA = {"name": "Person", "schema": Person.model_json_schema() | {"additionalProperties": False}}
TOOLS = [openai.pydantic_function_tool(Person, name=f"save_{number}") for number in range(3)]
CASES = {
    "text": {},
    "response_format": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
    "three tools": {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
}


def replay(llm):
    """After one real answer, each request gets that answer at once."""
    done = Future()

    def submit(*args, **options):
        if not done.done():
            done.set_result(ma.Generator.submit(llm, *args, **options).result())
        return done

    llm.submit = submit


def idle(kind, http_kind, content):
    headers = {"content-type": "application/json"}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=content, headers=headers))
    return kind(base_url="http://idle.invalid", api_key="unused", http_client=http_kind(transport=transport))


async def medians(calls):
    """In milliseconds. The calls take turns, so that all meet the same noise."""
    times = [[] for _ in calls]
    for _ in range(CALLS):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            if asyncio.iscoroutine(answer := call()):
                await answer
            own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def main():
    print(f"{'ms a call':24} {'in all':>8} {'client':>8} {'adapter':>8}")
    with ma.Generator(MODEL) as llm:
        for name, case in CASES.items():
            replay(llm)
            request = ASKED | case | {"max_tokens": 48}
            content = client(llm).chat.completions.with_raw_response.create(**request).content
            clients = [
                *(client(llm), idle(openai.OpenAI, httpx2.Client, content)),
                *(async_client(llm), idle(openai.AsyncOpenAI, httpx2.AsyncClient, content)),
            ]
            calls = [lambda it=it, asked=request: it.chat.completions.create(**asked) for it in clients]
            times = asyncio.run(medians(calls))
            for label, (whole, theirs) in ((name, times[:2]), (f"{name}, async", times[2:])):
                print(f"{label:24} {whole:8.2f} {theirs:8.2f} {whole - theirs:8.2f}")


if __name__ == "__main__":
    main()
