"""Extraction from a dozen texts with a shared one-example prompt, against transformers with XGrammar.

Both sides get the same weights, prompts and schema, decode greedily in one batch, and start with nothing
cached. Compiling the schema is inside the time; loading the model and reading the vocabulary are outside.

    python -m benchmarks.extraction
"""

import argparse
import json
import statistics
import time
from typing import Literal

import pydantic
import xgrammar
from xgrammar.contrib.hf import LogitsProcessor

import maskahead as ma
from benchmarks.workloads import MODEL

MAX_TOKENS = 96


class Customer(pydantic.BaseModel, extra="forbid"):
    name: str
    city: str


class Ticket(pydantic.BaseModel, extra="forbid"):
    customer: Customer
    product: str
    category: Literal["delivery", "billing", "defect", "question"]
    wants_refund: bool


SYSTEM = (
    "Turn the customer's email into a support ticket. Answer with one JSON object: customer (name and city), "
    "product, category (delivery, billing, defect or question) and wants_refund (true or false)."
)
EXAMPLE = (
    "Hello, this is Nora Lind from Oslo. The kettle that I bought last week leaks, and I want my money back.",
    Ticket(
        customer=Customer(name="Nora Lind", city="Oslo"),
        product="kettle",
        category="defect",
        wants_refund=True,
    ),
)
TEXTS = [
    "Hi, I'm Tom Baker in Leeds. My desk lamp has still not arrived after three weeks. Where is it?",
    "This is Ana Souza from Porto. You charged me twice for the blender. Please refund one payment.",
    "Ken Mori here, writing from Osaka. Does the travel backpack fit under an airline seat?",
    "My name is Lea Roth and I live in Bern. The headphones crackle on the left side. Can you repair them?",
    "Omar Aziz, Cairo. The coffee grinder came with a cracked lid, so I would like a refund.",
    "Good morning from Lyon, this is Marc Petit. The invoice for my monitor shows the wrong tax rate.",
    "I am Sara Kim from Seoul. The courier left my keyboard at the wrong address yesterday.",
    "Hello, Ivan Petrov from Sofia here. Is the rain jacket available in a larger size?",
    "This is Mia Jones in Denver. The toaster stopped working after two days and I want my money back.",
    "Raj Patel from Pune writing. My discount code was not applied to the office chair.",
    "Hi, Eva Novak from Prague. The tracking number for my bicycle pump does not work.",
    "I'm Luis Vega, from Lima. The zip on the sleeping bag broke the first time that I used it.",
]


def messages(text):
    turns = [("system", SYSTEM), ("user", EXAMPLE[0]), ("assistant", json.dumps(EXAMPLE[1].model_dump()))]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", text)]]


def ours(model, tokenizer, **options):
    with ma.Generator(model, tokenizer, **options) as llm:
        start = time.perf_counter()
        results = llm.generate([messages(text) for text in TEXTS], Ticket, max_tokens=MAX_TOKENS)
        return time.perf_counter() - start, [result.text for result in results]


def theirs(model, tokenizer):
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.config.vocab_size)
    start = time.perf_counter()
    grammar = xgrammar.GrammarCompiler(info).compile_json_schema(Ticket, any_whitespace=False)
    inputs = tokenizer.apply_chat_template(
        [messages(text) for text in TEXTS], add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(model.device)
    output = model.generate(
        **inputs, max_new_tokens=MAX_TOKENS, do_sample=False, logits_processor=[LogitsProcessor(grammar)]
    )
    texts = tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return time.perf_counter() - start, texts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    loaded = ma.Generator(arguments.model)
    model, tokenizer = loaded.model, loaded.tokenizer
    tokenizer.padding_side = "left"
    sides = {
        "transformers + XGrammar": lambda: theirs(model, tokenizer),
        "maskahead": lambda: ours(model, tokenizer),
        "maskahead, no jump-forward": lambda: ours(model, tokenizer, jump_forward=False),
    }
    rounds = [{name: run() for name, run in sides.items()} for _ in range(arguments.rounds)]
    base = statistics.median(each["transformers + XGrammar"][0] for each in rounds)
    reference = rounds[0]["transformers + XGrammar"][1]
    for name in sides:
        seconds = statistics.median(each[name][0] for each in rounds)
        same = sum(a == b for a, b in zip(rounds[0][name][1], reference, strict=True))
        print(f"{name:27} {seconds:6.2f} s  {base / seconds:5.2f}x  {same} of {len(TEXTS)} texts the same")


if __name__ == "__main__":
    main()
