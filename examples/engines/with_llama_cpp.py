"""A typed answer from a GGUF file: python with_llama_cpp.py MODEL.gguf"""

import sys

from llama_cpp import Llama
from pydantic import BaseModel, Field

from maskahead.integrations.llama_cpp import LogitsProcessor


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


llm = Llama(sys.argv[1], verbose=False)
messages = [{"role": "user", "content": "Ada Lovelace is 36. Give her name and age as JSON."}]

with LogitsProcessor(Person, llm) as processor:  # the block raises what llama-cpp-python would swallow
    reply = llm.create_chat_completion(messages, logits_processor=[processor])
print(repr(Person.model_validate_json(reply["choices"][0]["message"]["content"])))
