"""Typed answers for every row of a Ray dataset, from two actors."""

import ray
from pydantic import BaseModel, Field

from maskahead.integrations.ray import generate


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


people = ["Ada Lovelace is 36.", "Alan Turing is 41.", "Grace Hopper is 85.", "Emmy Noether is 53."]
dataset = ray.data.from_items([{"prompt": f"{text} Give the name and age as JSON."} for text in people])

answers = generate(dataset, "HuggingFaceTB/SmolLM2-135M-Instruct", Person, actors=2, batch_size=2)
for row in answers.iter_rows():
    print(row["output_error"] or repr(Person.model_validate_json(row["output_text"])))
