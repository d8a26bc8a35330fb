"""What users store: pickled grammars and job files. Run under a release, it writes that release's fixtures.

python -m tests.release.stored tests/release/COMMIT
python -m tests.release.surface > tests/release/COMMIT/surface.json
"""

import datetime
import enum
import pickle
import re
import sys
from pathlib import Path

import interegular
from pydantic import BaseModel, Field

import maskahead as ma
from tests.decoding import tiny


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Parcel(BaseModel):
    """What was sent."""

    size: Size = Field(description="by its longest side")
    sent: datetime.date
    labels: list[bool] = Field(max_length=2)
    grams: int | None = Field(None, ge=1, le=99)


def weigh(grams: int) -> str:
    """Weigh a parcel."""
    return f"{grams} g"


CALL = '<tool_call>\n{"name": "weigh", "arguments": {"grams": 3}}\n</tool_call>'
PARCEL = '{"size": "small", "sent": "2024-06-08", "labels": [true]}'
PARCEL_VALUE = Parcel(size=Size.SMALL, sent=datetime.date(2024, 6, 8), labels=[True])
TAG = {"type": "tag", "begin": "<n>", "content": {"type": "json_schema", "json_schema": {"type": "integer"}}}
ANCHORED = {
    "type": "object",
    "properties": {"colour": {"$ref": "#shade"}},
    "required": ["colour"],
    "additionalProperties": False,
    "$defs": {"shade": {"$anchor": "shade", "enum": ["crimson", "cobalt"]}},
}
DEFINITION = {"name": "weigh", "parameters": {"type": "object", "properties": {"grams": {"type": "integer"}}}}

# A maker of the grammar, a text that fits, its value, and a text that does not fit.
GRAMMARS = {
    "schema": (
        lambda: ma.json_schema(
            {"items": {"$ref": "urn:n"}, "type": "array"},
            whitespace="compact",
            registry={"urn:n": {"type": "integer"}},
            limits=ma.Limits(max_depth=64),
        ),
        "[1,2]",
        [1, 2],
        "[1, 2]",
    ),
    "type": (lambda: ma.json_schema(Parcel, key_order="any"), PARCEL, PARCEL_VALUE, "{}"),
    "regex": (lambda: ma.regex("a+", re.IGNORECASE), "aA", "aA", "b"),
    "choice": (lambda: ma.choice(["yes", "no"]), "no", "no", "maybe"),
    "enum": (lambda: ma.choice(Size), "large", Size.LARGE, "huge"),
    "fsm": (lambda: ma.fsm(interegular.parse_pattern("a[^b]c+").to_fsm()), "axcc", "axcc", "abc"),
    "lark": (lambda: ma.lark('start: "n=" N\n%declare N', N=ma.json_schema(int)), "n=4", "n=4", "n=x"),
    "gbnf": (lambda: ma.gbnf('top ::= "a" top?', root="top"), "aa", "aa", "ab"),
    "literal": (lambda: ma.literal("just so"), "just so", "just so", "just"),
    "token": (lambda: ma.token("<|start|>"), "<|start|>", "<|start|>", "<|end|>"),
    "token by id": (lambda: ma.token(1), "<|start|>", "<|start|>", "start"),
    "text": (lambda: ma.text(until=ma.token("<|start|>"), max_tokens=9), "so<|start|>", "so", "so"),
    "sequence": (lambda: ma.text(until="!") + " " + ma.json_schema(bool), "hm! true", True, "hm!true"),
    "alternatives": (lambda: ma.json_schema(int) | "none", "7", 7, "some"),
    "repeat": (lambda: ma.json_schema(int).repeat(1, 2, separator=";"), "1;2", [1, 2], "1;2;3"),
    "tools": (
        lambda: ma.tools([weigh], tool_choice="required", parallel=False),
        CALL,
        ma.Reply([ma.ToolCall("weigh", {"grams": 3})]),
        "No call.",
    ),
    "definitions": (
        lambda: ma.tools([DEFINITION], response=Parcel),
        PARCEL,
        ma.Reply([], response=PARCEL_VALUE),
        CALL.replace("3", "null"),
    ),
    "structural tag": (lambda: ma.structural_tag({**TAG, "end": "</n>"}), "<n>5</n>", "<n>5</n>", "<n></n>"),
}

PROMPTS = ["one", [{"role": "user", "content": "zwei \u2028 \u4e09"}], [5, 6, 7], "too long " * 300]
IDS = ["a", 2, None, "d"]
JOBS = {
    "free": lambda: None,
    "schema": lambda: tiny.SCHEMA,
    "anchor": lambda: ANCHORED,
    "type": lambda: Parcel,
    "regex": lambda: ma.regex("[a-z]{3}"),
    "choice": lambda: ma.choice(["yes", "no"]),
    "gbnf": lambda: ma.gbnf('root ::= "a" | "b"'),
    "thinking": lambda: ma.text(until="</think>", max_tokens=3) + ma.json_schema(list[bool] | None),
    "tools": lambda: ma.tools([weigh], tool_choice="required", parallel=False),
}
NOTES = ["a small one", "a large one"]


def generator():
    return ma.Generator(tiny.model(max_position_embeddings=1024), tiny.tokenizer(), max_context=700)


def run_job(llm, name, path, prompts=PROMPTS):
    return ma.run_job(llm, prompts, JOBS[name](), output=path, ids=IDS, label="tiny", max_tokens=120)


def run_batch(llm, path, notes=NOTES):
    @ma.structured(llm, system="Be brief.", examples=[("a letter", PARCEL_VALUE)], max_tokens=120)
    def parcel(note: str, carrier: str = "post") -> Parcel:
        """Describe {note}."""

    return parcel.batch(notes, output=path)


def write(folder):
    for kind in ("grammars", "jobs"):
        (folder / kind).mkdir(parents=True)
    for name, (make, *_) in GRAMMARS.items():
        (folder / "grammars" / f"{name.replace(' ', '-')}.pickle").write_bytes(pickle.dumps(make()))
    with generator() as llm:
        for name in JOBS:
            run_job(llm, name, folder / "jobs" / f"{name}.jsonl")
        run_batch(llm, folder / "jobs" / "decorator.jsonl")


if __name__ == "__main__":
    from tests.release import stored  # pickles must name this module, not __main__

    stored.write(Path(sys.argv[1]))
