"""A typed answer from TensorRT-LLM. It needs a GPU, and has not been run."""

from pydantic import BaseModel, Field
from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.llmapi import GuidedDecodingParams

from maskahead.integrations.tensorrt_llm import register

register()  # not under the `if` below: the engine's workers import this script, and they need it


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


if __name__ == "__main__":
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", guided_decoding_backend="xgrammar")
    params = SamplingParams(
        max_tokens=60, guided_decoding=GuidedDecodingParams(json=Person.model_json_schema())
    )
    output = llm.generate("Ada Lovelace is 36. Her name and age as JSON: ", params)
    print(repr(Person.model_validate_json(output.outputs[0].text)))
