"""The job that end-to-end speed is measured on: the slots of SNIPS requests, after three shared examples."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import maskahead as ma

NUM_EXAMPLES = 3
MAX_TOKENS = 256


@dataclass
class Job:
    schema: dict
    prompts: list
    """Chat messages, as the decorator writes them. No two are the same."""


def load_job(data, intent="GetWeather"):
    """Each of the intent's slots is a key, whose value is a string or null."""
    path = data / "answers" / "snips.jsonl"
    if not path.is_file():
        raise SystemExit(f"{path} is missing: pass the folder that holds answers/snips.jsonl as --data")
    rows = [row for row in map(json.loads, path.read_text("utf-8").splitlines()) if row["intent"] == intent]
    if not rows:
        raise SystemExit(f"{path} has no rows of the intent {intent!r}")
    slots = list(dict.fromkeys(slot for row in rows for slot in row["slots"]))
    schema = {
        "type": "object",
        "properties": {slot: {"type": ["string", "null"]} for slot in slots},
        "required": slots,
        "additionalProperties": False,
    }
    shown = [row for row in rows if row["split"] == "train"][:NUM_EXAMPLES]
    examples = [(row["text"], {slot: row["slots"].get(slot) for slot in slots}) for row in shown]

    @ma.structured(SimpleNamespace(submit=None), schema, examples=examples)  # only its prompts are used
    def extract(text):
        """Extract the details of this request: {text}"""

    texts = dict.fromkeys(row["text"] for row in rows if row not in shown)
    return Job(schema, [extract.messages(text) for text in texts])
