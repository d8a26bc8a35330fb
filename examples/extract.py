"""Extract nested objects from text with a small model. `make demo` runs this."""

from pydantic import BaseModel, Field

import maskahead as ma


class Address(BaseModel):
    city: str = Field(max_length=30)
    country: str = Field(max_length=30)


class Person(BaseModel):
    name: str = Field(max_length=40)
    age: int = Field(ge=0, le=120)
    job: str = Field(max_length=30)
    address: Address


llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")

EXAMPLES = [
    (
        "Maria Santos, 41, is an architect who lives in Porto, Portugal.",
        Person(
            name="Maria Santos", age=41, job="architect", address=Address(city="Porto", country="Portugal")
        ),
    ),
    (
        "From Oslo in Norway comes the baker Erik Dahl, who has just turned 58.",
        Person(name="Erik Dahl", age=58, job="baker", address=Address(city="Oslo", country="Norway")),
    ),
]


@ma.structured(llm, examples=EXAMPLES, max_tokens=120)
def extract(text: str) -> Person:
    """Extract the person from this text: {text}"""
    raise NotImplementedError


TEXTS = [
    "Kenji Watanabe is a 34-year-old nurse living in Osaka, Japan.",
    "At 67, Amara Okafor still works as a teacher in Lagos, Nigeria.",
    "Our new pilot, Lucas Meyer (29), is based in Hamburg, Germany.",
    "In Toronto, Canada, we met Priya Sharma, a dentist aged 45.",
]

for text, person in zip(TEXTS, extract.batch(TEXTS), strict=True):
    print(f"{text}\n  {person!r}")
