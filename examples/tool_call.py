"""One turn in which the model must call a Python function, with arguments of the right types."""

from typing import Annotated, Literal

from pydantic import Field

import maskahead as ma


def get_weather(city: Annotated[str, Field(max_length=40)], unit: Literal["celsius", "fahrenheit"]) -> str:
    """Get the weather in a city."""
    return f"18 degrees {unit} and sunny in {city}"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


# A model this small has no tool training, so it is shown a call of each kind.
SHOWN = {
    "How warm is it in Rome, in celsius?": '"get_weather", "arguments": {"city": "Rome", "unit": "celsius"}',
    "What is 2 plus 5?": '"add", "arguments": {"a": 2, "b": 5}',
}
QUESTIONS = ["How warm is it in Oslo, in celsius?", "What is 17 plus 25?"]

messages = []
for question, call in SHOWN.items():
    messages.append({"role": "user", "content": question})
    messages.append({"role": "assistant", "content": f'<tool_call>\n{{"name": {call}}}\n</tool_call>'})

llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")
turn = ma.tools([get_weather, add], tool_choice="required", parallel=False)
prompts = [[*messages, {"role": "user", "content": question}] for question in QUESTIONS]

for question, result in zip(QUESTIONS, llm.generate(prompts, turn, max_tokens=100), strict=True):
    print(question)
    if result.error:
        print(f"  {result.error}")
        continue
    for call in result.value.calls:
        print(f"  {call.name}({call.arguments}) gives {call.run()!r}")
