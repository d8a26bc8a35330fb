"""The ways of answering a group of rows. All but the release's are sent the same prompts."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic
import pydantic_core
import torch
import transformers
import xgrammar
from xgrammar.contrib.hf import LogitsProcessor

import maskahead as ma

THINK = 200
PLAIN = {"leave_loops": False, "rank": False}
OPTIONS = {
    "plain mask": PLAIN,
    "default": {},
    "quoted": {"quoted": True, "fields": True},
    "quoted, min_confidence": {"quoted": True, "min_confidence": 0.1},
    "quoted, chunk_tokens": {"quoted": True, "chunk_tokens": 128},
    "think": {"think": THINK},
}


@dataclass
class Answer:
    value: Any = None
    """As JSON. None if the row gave nothing that parses."""
    fields: dict[str, tuple[Any, float]] = field(default_factory=dict)


def function_for(llm, group, constraint=None, **options):
    examples = [each if options.get("think") else (each[0], each[-1]) for each in group.examples]
    decorate = ma.structured(
        llm,
        constraint or group.type,
        prompt=group.prompt,
        examples=examples,
        max_tokens=group.max_tokens,
        **options,
    )
    return decorate(lambda text: None)


def answer_of(result):
    if result.error is not None:
        return Answer()
    return Answer(
        json.loads(result.text), {at: (it.value, it.confidence) for at, it in result.fields.items()}
    )


def decorated(llm, group, **options):
    function, texts = function_for(llm, group, **options), [text for text, _ in group.rows]
    if options.get("fields"):
        return [answer_of(result) for result in function.results(texts, progress=False)]
    values = function.batch(texts, progress=False)
    return [
        Answer(None if isinstance(it, Exception) else pydantic_core.to_jsonable_python(it)) for it in values
    ]


def prompts_of(llm, group, **options):
    function = function_for(llm, group, **options)
    return [function.messages(text) for text, _ in group.rows]


def release(llm, group):
    """The first release's description and a plain mask, which is all that it had."""
    system = ma.json_schema(group.type).describe(version=1)
    return decorated(llm, group, system=system, describe=False, **PLAIN)


def retries(llm, group):
    """A validator refuses a string that the text lacks. Rows that it still refuses keep their answer."""
    futures = []
    for (text, _), prompt in zip(group.rows, prompts_of(llm, group), strict=True):
        checked = Annotated[group.type, pydantic.AfterValidator(in_text(text))]
        futures.append(llm.submit(prompt, checked, retries=2, leave_loops=True, max_tokens=group.max_tokens))
    return [
        Answer(leniently(it.text) if it.finish_reason != "length" else None)
        for it in (each.result() for each in futures)
    ]


def in_text(text):
    def check(value):
        for path, string in strings_of(pydantic.TypeAdapter(Any).dump_python(value)):
            if string.lower() not in text.lower():
                fault = {
                    "type": "value_error",
                    "loc": path,
                    "input": string,
                    "ctx": {"error": "not in the text"},
                }
                raise pydantic.ValidationError.from_exception_data("answer", [fault])
        return value

    return check


def strings_of(value, path=()):
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings_of(member, (*path, step))


def unconstrained(llm, group, **options):
    max_tokens = group.max_tokens + options.get("think", 0)
    results = llm.generate(prompts_of(llm, group, **options), max_tokens=max_tokens)
    kind = pydantic.TypeAdapter(group.type).json_schema()["type"]
    return [Answer(leniently(result.text, kind)) for result in results]


def leniently(text, kind=None):
    """The first JSON in the text, even if cut off; else a list's lines, the last number, or the text."""
    if kind == "integer":
        numbers = re.findall(r"-?\d+", text.rpartition("Answer:")[2].replace(",", ""))
        return int(numbers[0 if "Answer:" in text else -1]) if numbers else None
    for start in re.finditer({"object": r"\{", "array": r"\[", "string": '"'}.get(kind, r"[\[{]"), text):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(text, start.start())[0]
        with suppress(ValueError):
            return pydantic_core.from_json(text[start.start() :], allow_partial=True)
    if kind == "array":
        lines = re.findall(r"^\s*(?:[-*]|\d+\.)\s*(.+)", text, re.MULTILINE) or re.split(
            r",| and ", text.rpartition(":")[2]
        )
        return [line.strip(" .\"'*\n") for line in lines if line.strip()]
    return text.strip(" .\n") if kind == "string" else None


def with_xgrammar(llm, group):
    model = transformers.AutoModelForCausalLM.from_pretrained(llm.model.name_or_path, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llm.model.name_or_path, padding_side="left")
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=llm.vocabulary.size)
    )
    schema = pydantic.TypeAdapter(group.type).json_schema()
    compiled = compiler.compile_json_schema(json.dumps(without_lookaheads(schema)), any_whitespace=False)
    prompts, answers = prompts_of(llm, group), []
    for start in range(0, len(prompts), 12):
        inputs = tokenizer.apply_chat_template(
            prompts[start : start + 12],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
            return_dict=True,
        )
        processors = [LogitsProcessor(compiled)]
        ids = model.generate(
            **inputs, logits_processor=processors, max_new_tokens=group.max_tokens, do_sample=False
        )
        for text in tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True):
            answers.append(Answer())
            with suppress(ValueError):
                answers[-1].value = json.loads(text)
    return answers


def without_lookaheads(schema):
    """Pydantic gives a `Decimal` a pattern that XGrammar cannot read."""
    if not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return [without_lookaheads(each) for each in schema]
    return {key: without_lookaheads(each) for key, each in schema.items() if key != "pattern"}


METHODS = {
    "no constraint": unconstrained,
    "no constraint, think": lambda llm, group: unconstrained(llm, group, think=THINK),
    "XGrammar": with_xgrammar,
    "release": release,
    "retries": retries,
    **{
        name: lambda llm, group, own=options: decorated(llm, group, **own)
        for name, options in OPTIONS.items()
    },
}
