"""A typed answer from mlx-lm."""

from mlx_lm import generate, load
from pydantic import BaseModel, Field

from maskahead.integrations.mlx_lm import LogitsProcessor


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


model, tokenizer = load("HuggingFaceTB/SmolLM2-135M-Instruct")
messages = [{"role": "user", "content": "Ada Lovelace is 36. Give her name and age as JSON."}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)

text = generate(model, tokenizer, prompt, logits_processors=[LogitsProcessor(Person, tokenizer)])
print(repr(Person.model_validate_json(text)))
