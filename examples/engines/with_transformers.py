"""A typed answer from `model.generate`, with masks made while the forward runs."""

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from maskahead.integrations.transformers import LogitsProcessor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)


tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
messages = [{"role": "user", "content": "Ada Lovelace is 36. Give her name and age as JSON."}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")

processor = LogitsProcessor(Person, tokenizer)
ids = model.generate(
    **inputs,
    logits_processor=[processor],
    stopping_criteria=[processor.stopping_criterion],
    max_new_tokens=60,
)
text = tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
print(repr(Person.model_validate_json(text)))
