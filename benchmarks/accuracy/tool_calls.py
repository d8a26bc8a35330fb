"""How often tool calls are valid, and right, with and without the constraint, on the same prompts.

python -m benchmarks.accuracy.tool_calls --model HuggingFaceTB/SmolLM2-360M-Instruct --rows 200
"""

import argparse
import json
import re
from contextlib import suppress

import jsonschema

import maskahead as ma
from benchmarks.corpus import add_data_argument
from benchmarks.workloads import MODEL

TYPES = {"dict": "object", "float": "number", "tuple": "array"}
MAX_TOKENS = 128


def as_json_schema(schema):
    """BFCL has its own names for types, and takes no argument that a function does not list."""
    result = {key: value for key, value in schema.items() if key not in ("type", "optional")}
    if schema.get("type", "any") != "any":
        result["type"] = TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        result["items"] = as_json_schema(schema["items"])
    if "properties" in schema:
        result["properties"] = {name: as_json_schema(each) for name, each in schema["properties"].items()}
        result["additionalProperties"] = False
    return result


def first_call(text):
    """Leniently: the first JSON object anywhere in the text that has a name, whatever surrounds it."""
    for start in re.finditer(r"\{", text):
        with suppress(ValueError):
            found = json.JSONDecoder().raw_decode(text, start.start())[0]
            if isinstance(found.get("name"), str):
                return found["name"], found.get("arguments", found.get("parameters", {}))
    return None


def fits(value, wanted):
    """As BFCL scores: an object lists each key's right values, and "" among them lets the key be left out."""
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(any(fits(value.get(key, ""), each) for each in ways) for key, ways in wanted.items())
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(fits, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", value).lower() == re.sub(r"[ ,./\-_*^]", "", wanted).lower()
    return value == wanted


def answer(llm, row, tool_choice):
    definitions = [each | {"parameters": as_json_schema(each["parameters"])} for each in row["functions"]]
    turn = ma.tools(definitions, tool_choice=tool_choice or "auto", parallel=False, model=llm.tool_family)
    future = llm.submit(row["messages"], turn if tool_choice else None, tools=turn, max_tokens=MAX_TOKENS)
    return future, {each["name"]: each["parameters"] for each in definitions}


def report(llm, rows, label, tool_choice):
    made = valid = right = cut_off = 0
    for row, (future, schemas) in zip(rows, [answer(llm, row, tool_choice) for row in rows], strict=True):
        result = future.result()
        cut_off += result.finish_reason == "length"
        if tool_choice is None:
            call = first_call(result.text)
        else:
            call = next(
                ((it.name, it.arguments) for it in (result.value.calls if result.value else ())), None
            )
        if call is not None:
            name, arguments = call
            made += 1
            valid += name in schemas and jsonschema.Draft202012Validator(schemas[name]).is_valid(arguments)
            right += any(name in wanted and fits(arguments, wanted[name]) for wanted in row["answers"])
    print(
        f"{label:24} of {len(rows)}: {made} calls, {valid} valid, {right} right, {cut_off} cut off",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rows", type=int, default=40, help="spread evenly over the file")
    arguments = parser.parse_args()
    if not (path := arguments.data / "answers" / "bfcl.jsonl").is_file():
        raise SystemExit(
            f"{path} is missing. It holds a sample of the Berkeley Function Calling Leaderboard "
            "(ShishirPatil/gorilla), as lines of {messages, functions, answers}. Name the folder with --data."
        )
    lines = path.read_text(encoding="utf-8").splitlines()
    count = min(arguments.rows, len(lines))
    rows = [json.loads(lines[index * len(lines) // count]) for index in range(count)]
    with ma.Generator(arguments.model) as llm:
        report(llm, rows, "no constraint", None)
        for tool_choice in ("auto", "required"):
            report(llm, rows, f"tool_choice={tool_choice}", tool_choice)


if __name__ == "__main__":
    main()
