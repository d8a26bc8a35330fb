"""A typed answer from TensorRT-LLM. It needs a GPU, and has not been run."""

from pydantic import BaseModel, Field
from tensorrt_llm import LLM, SamplingParams

from maskahead.integrations.tensorrt_llm import LogitsProcessor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


if __name__ == "__main__":
    llm = LLM(MODEL, disable_overlap_scheduler=True)
    # The schema, because the engine's workers cannot import a class from this script.
    params = SamplingParams(
        max_tokens=60, logits_processor=LogitsProcessor(Person.model_json_schema(), MODEL)
    )
    output = llm.generate("Ada Lovelace is 36. Her name and age as JSON: ", params)
    print(repr(Person.model_validate_json(output.outputs[0].text)))
