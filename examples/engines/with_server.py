"""An ordinary OpenAI client. Start either server, then pass its address, such as http://127.0.0.1:8000/v1.

MASKAHEAD_VLLM=1 vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1
python -m sglang.launch_server --model-path HuggingFaceTB/SmolLM2-135M-Instruct --grammar-backend maskahead
"""

import sys

from openai import OpenAI
from pydantic import BaseModel, Field


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


client = OpenAI(base_url=sys.argv[1], api_key="unused")
reply = client.chat.completions.parse(
    model="HuggingFaceTB/SmolLM2-135M-Instruct",
    messages=[{"role": "user", "content": "Ada Lovelace is 36. Give her name and age as JSON."}],
    response_format=Person,
)
print(repr(reply.choices[0].message.parsed))
