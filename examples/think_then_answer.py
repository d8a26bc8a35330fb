"""Let the model think freely for up to 60 tokens, then hold it to a typed answer."""

from typing import Literal

from pydantic import BaseModel

import maskahead as ma


class Verdict(BaseModel):
    sentiment: Literal["positive", "negative"]


llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")
grammar = ma.text(until="</think>", max_tokens=60) + ma.json_schema(Verdict)

prompt = "Is this review positive or negative? Think first.\n\nThe soup was cold and the waiter was rude."
(result,) = llm.generate([prompt], grammar, max_tokens=100)

print("Thinking:", result.reasoning)
print("Answer:", repr(result.value))
