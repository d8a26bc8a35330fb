"""The sets of questions, and how their answers are scored. A row that has no value is simply wrong."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import pydantic

from benchmarks.accuracy import made_up

SOURCES = {
    "snips.jsonl": "sonos/nlu-benchmark, as lines of {intent, split, text, slots}",
    "banking77.jsonl": "PolyAI-LDN/task-specific-datasets, as lines of {split, text, label}",
    "gsm8k.jsonl": "openai/grade-school-math, as lines of {split, question, reasoning, answer}",
}


@dataclass
class Group:
    """Rows that share a prompt and a type. Each is a text and its right answer, as JSON values."""

    prompt: str
    type: Any
    rows: list[tuple[str, Any]]
    examples: list[tuple[Any, ...]] = field(default_factory=list)
    max_tokens: int = 1024


@dataclass
class Set:
    groups: list[Group]
    parts: Callable[[Any], Counter]
    """What is counted in an answer: precision, recall and F1 are over these."""
    methods: list[str]


def load(folder, name):
    path = folder / "answers" / name
    if not path.is_file():
        raise SystemExit(
            f"{path} is missing. It holds a sample of {SOURCES[name]}. Name the folder above with --data."
        )
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [row for row in rows if row["split"] == "train"], [row for row in rows if row["split"] == "test"]


def spread(rows, count):
    return [rows[index * len(rows) // count] for index in range(count)] if count < len(rows) else rows


def normal(value):
    text = str(value).strip().lower()
    return f"{float(text):g}" if re.fullmatch(r"-?\d{1,6}(\.\d+)?", text) and "." in text else text


def slots(value):
    pairs = value.items() if isinstance(value, dict) else ()
    return Counter((key, normal(each)) for key, each in pairs if each is not None)


def items(value):
    return Counter(map(normal, value if isinstance(value, list) else ()))


def order_fields(value):
    if not isinstance(value, dict):
        return Counter()
    listed = (
        [each for each in value["items"] if isinstance(each, dict)]
        if isinstance(value.get("items"), list)
        else []
    )
    return (
        slots({key: each for key, each in value.items() if key != "items"})
        + Counter(("name", normal(each.get("name"))) for each in listed)
        + Counter(("quantity", normal(each.get("name")), normal(each.get("quantity"))) for each in listed)
    )


def whole(value):
    return Counter([normal(value)])


PEERS = ["no constraint", "XGrammar", "release", "plain mask"]
EXTRACTING = [*PEERS, "default", "quoted", "quoted, min_confidence", "retries"]


def snips(folder, count, seed):
    """Each intent's slots are nullable strings. Its first three training rows are the examples."""
    by_intent = defaultdict(lambda: ([], []))
    for side, rows in enumerate(load(folder, "snips.jsonl")):
        for row in rows:
            by_intent[row["intent"]][side].append(row)
    groups = []
    for intent, (train, test) in by_intent.items():
        names = sorted({name for row in train + test for name in row["slots"]})
        model = pydantic.create_model(intent, **dict.fromkeys(names, (str | None, ...)))
        examples = [(row["text"], {**dict.fromkeys(names), **row["slots"]}) for row in train[:3]]
        rows = [
            (row["text"], row["slots"])
            for row in spread(train[3:] if seed else test, count // len(by_intent))
        ]
        groups.append(Group("Extract the slots from this request: {text}", model, rows, examples, 256))
    return Set(groups, slots, [each for each in EXTRACTING if each != "default"])


def orders(folder, count, seed):
    rows = [(text, order.model_dump(mode="json")) for text, order in made_up.orders(count, seed)]
    group = Group("Extract the order from this email:\n\n{text}", made_up.Order, rows, max_tokens=400)
    return Set([group], order_fields, EXTRACTING)


def lists(folder, count, seed):
    groups = [
        Group(
            f"List the {kind} in this text: {{text}}",
            list[str],
            list(made_up.mentions(kind, count // 3, seed)),
            max_tokens=200,
        )
        for kind in made_up.KINDS
    ]
    return Set(groups, items, [each for each in EXTRACTING if "confidence" not in each])


def reports(folder, count, seed):
    """With examples: without them the smaller model copies whole sentences, however long the text is."""
    examples = [
        (
            "The lift was out of order. Two buyers flew in from Madrid, and one from Accra.",
            ["Madrid", "Accra"],
        ),
        ("Lunch was served at noon. The budget was not discussed.", []),
        ("Our guest lives in Tallinn. She left before the vote.", ["Tallinn"]),
    ]
    group = Group(
        "List the cities in this text:\n\n{text}",
        list[str],
        list(made_up.reports(count, seed)),
        examples,
        max_tokens=200,
    )
    return Set([group], items, ["no constraint", "default", "quoted", "quoted, chunk_tokens"])


def banking77(folder, count, seed):
    train, test = load(folder, "banking77.jsonl")
    labels = Literal[tuple(sorted({row["label"] for row in train}))]
    examples = [(row["text"], row["label"]) for row in train[:8]]
    rows = [(row["text"], row["label"]) for row in spread(train[8:] if seed else test, count)]
    return Set(
        [Group("What does this customer want? {text}", labels, rows, examples, 32)],
        whole,
        [*PEERS, "default"],
    )


def gsm8k(folder, count, seed):
    train, test = load(folder, "gsm8k.jsonl")
    examples = [
        (row["question"], re.sub("<<.*?>>", "", row["reasoning"]), row["answer"]) for row in train[:3]
    ]
    rows = [(row["question"], row["answer"]) for row in spread(test[seed::2] if seed else test, count)]
    return Set([Group("{text}", int, rows, examples, 32)], whole, [*PEERS, "no constraint, think", "think"])


SETS = {each.__name__: each for each in (snips, orders, lists, reports, banking77, gsm8k)}
ROWS = {"snips": 160, "orders": 24, "lists": 24, "reports": 6, "banking77": 77, "gsm8k": 50}
