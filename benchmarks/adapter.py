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
CLOCKS = (time.perf_counter, time.process_time)  # on a busy machine, only the second means much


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
    """On each clock, in milliseconds. The calls take turns, so that all meet the same noise."""
    times = [[] for _ in calls]
    for _ in range(CALLS):
        for call, own in zip(calls, times, strict=True):
            starts = [clock() for clock in CLOCKS]
            if asyncio.iscoroutine(answer := call()):
                await answer
            own.append([clock() - start for clock, start in zip(CLOCKS, starts, strict=True)])
    return [[1000 * statistics.median(each) for each in zip(*own, strict=True)] for own in times]


def main():
    print(f"{'ms a call':24} {'client':>8} {'adapter':>8} {'client, CPU':>14} {'adapter, CPU':>14}")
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
                wall, cpu = (ours - its for ours, its in zip(whole, theirs, strict=True))
                print(f"{label:24} {theirs[0]:8.2f} {wall:8.2f} {theirs[1]:14.2f} {cpu:14.2f}", flush=True)


if __name__ == "__main__":
    main()
