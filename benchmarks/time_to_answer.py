"""The time to a constrained answer, against a `llama-server` that was built for the machine.

All sides get the same prompts and schema, and decode greedily. A first turn, outside the time, leaves the
shared examples in each side's cache; after it no side sees a prompt twice. The sides take turns, and a ratio
is that of their total times. Each GGUF file is raced against the server on that file, and the default path
(a Hugging Face model on torch) against the server on the first file. For free tokens, the same generator
answers other rows with no constraint, in as many tokens as its constrained answers had. Linux only.

    python -m benchmarks.time_to_answer --server llama-server --gguf bf16.gguf q8_0.gguf
"""

import argparse
import json
import os
import shlex
import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import jsonschema

from benchmarks.contestants import Ours, Server
from benchmarks.corpus import add_data_argument
from benchmarks.snips_job import load_job
from benchmarks.workloads import MODEL

CELLS_PER_ROW = 768  # the longest prompt with its answer
TUNED = "-fa off --no-kv-unified"  # the fastest that were found: see docs/speed.md
COLUMNS = "at once|side|ms an answer|tokens|passes|valid|same|peak MB|against the server|against free tokens"


@dataclass(eq=False)
class Side:
    name: str
    contestant: Ours | Server
    rival: "Side | None" = None
    turns: list = field(default_factory=list)
    free_turns: list = field(default_factory=list)


def start_ours(arguments, stack):
    """Each generator by its name, with the file that its rival runs."""
    models = {path.stem: (path, path) for path in arguments.gguf if "gguf" in arguments.sides}
    if "torch" in arguments.sides:
        models["default path"] = arguments.model, arguments.gguf[0]
    variants = {"": {}, **({", no drafts": {"draft": False}} if "undrafted" in arguments.sides else {})}
    return {
        f"maskahead, {name}{suffix}": (stack.enter_context(closing(Ours(model, **options))), path)
        for name, (model, path) in models.items()
        for suffix, options in variants.items()
    }


def start_sides(arguments, ours, at_once, stack):
    threads = len(os.sched_getaffinity(0))
    options = (
        f"-np {at_once} -c {at_once * CELLS_PER_ROW} -t {threads} --cache-ram 0 {arguments.server_options}"
    )
    for path in arguments.gguf:
        if names := [name for name, (_, rival) in ours.items() if rival == path]:
            server = stack.enter_context(closing(Server(arguments.server, path, shlex.split(options))))
            yield (rival := Side(f"llama-server, {path.stem}", server))
            yield from (Side(name, ours[name][0], rival) for name in names)


def race(arguments, sides, schema, unseen, at_once):
    def take(count):
        if len(prompts := list(islice(unseen, count))) < count:
            raise SystemExit("the job has too few rows: lower --rows")
        return prompts

    first = take(at_once)
    for side in sides:
        side.contestant.warm_up(first, schema, at_once)
    for _ in range(0, arguments.rows, at_once):
        prompts = take(at_once)
        others = take(len(prompts)) if "free" in arguments.sides else None
        for side in sides:
            side.turns.append(side.contestant.turn(prompts, schema, at_once))
            if side.rival and others:
                side.free_turns.append(side.contestant.turn(others, None, at_once, side.turns[-1].lengths))


def cells(side, schema):
    values = [value_of(text, schema) for turn in side.turns for text in turn.texts]
    passes = sum(turn.passes for turn in side.turns) / len(values)
    peak, imports = side.contestant.memory()
    yield side.name
    yield f"{1000 * sum(turn.seconds for turn in side.turns) / len(values):,.0f}"
    yield f"{sum(sum(turn.lengths) for turn in side.turns) / len(values):.0f}"
    yield f"{passes:.1f}" if passes else ""
    yield f"{sum(value is not None for value in values) / len(values):.0%}"
    if side.rival is None:
        yield from ("", f"{peak:,.0f}", "", "")
        return
    theirs = [value_of(text, schema) for turn in side.rival.turns for text in turn.texts]
    yield f"{sum(a == b for a, b in zip(values, theirs, strict=True)) / len(values):.0%}"
    yield f"{peak - imports:,.0f} + {imports:,.0f}"
    yield speed(side.turns, side.rival.turns)
    yield speed(side.turns, side.free_turns) if side.free_turns else ""


def speed(turns, others):
    return f"{sum(turn.seconds for turn in others) / sum(turn.seconds for turn in turns):.2f}"


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def value_of(text, schema):
    try:
        jsonschema.validate(value := json.loads(text), schema)
    except (ValueError, jsonschema.ValidationError):
        return None
    return value


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--server", default="llama-server", help="the program")
    parser.add_argument("--server-options", default=TUNED, help="as in --server-options='-fa on'")
    parser.add_argument("--gguf", type=Path, nargs="+", required=True)
    parser.add_argument("--model", default=MODEL, help="the same model, for the default path")
    parser.add_argument(
        "--sides",
        nargs="*",
        default=["gguf", "torch", "free"],
        choices=["gguf", "torch", "free", "undrafted"],
    )
    parser.add_argument("--intent", default="GetWeather")
    parser.add_argument("--at-once", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rows", type=int, default=16, help="for each side, rounded up to whole turns")
    add_data_argument(parser)
    arguments = parser.parse_args()
    if shutil.which(arguments.server) is None:
        raise SystemExit(f"{arguments.server} is missing: build it for this machine, and pass it as --server")
    for path in arguments.gguf:
        if not path.is_file():
            raise SystemExit(f"{path} is missing: make it with llama.cpp's convert_hf_to_gguf.py")
    if "gguf" in arguments.sides and find_spec("llama_cpp") is None:
        raise SystemExit("llama-cpp-python is missing: install the llama-cpp extra, or pass --sides torch")
    job = load_job(arguments.data, arguments.intent)
    unseen = iter(job.prompts)
    with ExitStack() as generators:
        ours = start_ours(arguments, generators)
        print_row(COLUMNS.split("|"))
        print_row("---" for _ in COLUMNS.split("|"))
        for at_once in sorted(arguments.at_once):  # a peak of memory stays
            with ExitStack() as servers:
                sides = list(start_sides(arguments, ours, at_once, servers))
                race(arguments, sides, job.schema, unseen, at_once)
                for side in sides:
                    print_row([str(at_once), *cells(side, job.schema)])


if __name__ == "__main__":
    main()
