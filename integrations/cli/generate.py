"""`maskahead generate`. It imports torch only after its inputs have been read and checked."""

import json
import os
import sys
from enum import Enum
from functools import partial
from typing import Annotated, Any

import typer

from ...decoding.sampling import Sampling
from ...decoding.tasks.jobs.files import JobError
from ...decoding.tasks.jobs.resuming import Job, spellings_of
from ...decoding.tasks.jobs.running import run
from ...decoding.tasks.task import Question, Task
from .constraint import JsonOptions, choose_constraint
from .options import Choices, Encoding, ExtraKeys, KeyOrder, Order, Regex, Spacing, Strict, Whitespace
from .prompts import PromptRow, read_prompts
from .reporting import UsageError, reported, warn


class Format(str, Enum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"


def generate(
    prompts: Annotated[
        list[str] | None, typer.Argument(help="Prompts, if there is no --input.", show_default=False)
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="A Hugging Face name, folder or GGUF file.")
    ] = None,
    schema: Annotated[
        str | None, typer.Option(help="A JSON Schema: a JSON or YAML file, or JSON itself.")
    ] = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: Annotated[str | None, typer.Option(help="A Lark or GBNF file.")] = None,
    input: Annotated[
        str | None, typer.Option("--input", "-i", help="A file of prompts, or - for standard input.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="The input's format, if its name does not say.")
    ] = None,
    field: Annotated[
        str | None, typer.Option(help="The CSV column or JSON key that holds the prompt.")
    ] = None,
    encoding: Encoding = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A JSON Lines file. A rerun resumes it.")
    ] = None,
    retry_failed: Annotated[
        bool,
        typer.Option(
            "--retry-failed", help="When resuming, try failed rows again even if nothing has changed."
        ),
    ] = False,
    system: Annotated[str | None, typer.Option(help="An instruction to put before every prompt.")] = None,
    describe: Annotated[bool, typer.Option(help="Tell the model the form of the answer.")] = True,
    max_tokens: Annotated[int, typer.Option(help="The most tokens in one answer.")] = 1024,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    key_order: Order = KeyOrder.schema,
    whitespace: Spacing = Whitespace.spaced,
    extra_keys: ExtraKeys = True,
    strict: Strict = True,
    device: Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. A GPU if there is one.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be sent, and load no model.")
    ] = False,
) -> None:
    """Answer prompts under a constraint, and write a line of JSON for each as it finishes."""
    sampling: dict[str, Any] = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
    }
    with reported(ValueError):
        Sampling.of(sampling)
    with reported():
        if model is None and not dry_run:
            raise UsageError("name a model, as in --model HuggingFaceTB/SmolLM2-135M-Instruct")
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        constraint = choose_constraint(
            options, encoding, schema=schema, regex=regex, choices=choices, grammar=grammar
        )
        rows = _prompt_rows(prompts, input, format, field, encoding)
    for relaxation in constraint.grammar.relaxed if constraint else ():
        warn(f"not enforced: {relaxation}")
    questions = [_question(row, system) for row in rows]
    for question in questions:
        if isinstance(question, Exception):
            warn(str(question))
    if dry_run:
        _print_prompts(rows, questions, constraint.grammar.describe() if constraint and describe else None)
        raise typer.Exit(int(any(row.error for row in rows)))

    from ...decoding.generator import Generator

    with reported(ValueError, OSError, RuntimeError, ImportError):
        generator = Generator(model, device=device)
    with generator, reported(JobError, OSError):
        task = Task(generator, constraint.grammar if constraint else None, sampling, describe)
        source = constraint and constraint.source
        labels = [json.dumps([name, source], default=float) for name in spellings_of(str(model))]
        summary = run(
            Job(task, questions, [row.id for row in rows], released_labels=labels),
            sys.stdout.buffer if output in (None, "-") else str(output),
            progress=output is not None or not sys.stdout.isatty(),
            retry_failed=retry_failed,
        )
    if output is not None or summary.failed:
        print(
            f"{summary.total} rows: {summary.resumed} from an earlier run, {summary.failed} failed",
            file=sys.stderr,
        )
    raise typer.Exit(int(summary.failed > 0))


def _prompt_rows(
    prompts: list[str] | None,
    path: str | None,
    format: Format | None,
    field: str | None,
    encoding: str | None,
) -> list[PromptRow]:
    if prompts and path is not None:
        raise UsageError("give prompts as arguments or with --input, not both")
    if prompts:
        if os.path.isfile(prompts[0]):
            warn(f"the prompt is the name {prompts[0]!r} itself: to read that file, use --input")
        return [PromptRow(number, prompt) for number, prompt in enumerate(prompts, 1)]
    if path is None and sys.stdin.isatty():
        raise UsageError("give prompts as arguments, with --input FILE, or on standard input")
    return read_prompts(path or "-", format=format and format.value, field=field, encoding=encoding)


def _question(row: PromptRow, system: str | None) -> Question | Exception:
    return (
        ValueError(f"line {row.line}: {row.error}") if row.error else Question(partial(_prompt, row, system))
    )


def _prompt(row: PromptRow, instruction: str | None, form: str | None) -> Any:
    if not (system := "\n\n".join(filter(None, [instruction, form]))):
        return row.prompt
    messages = [{"role": "user", "content": row.prompt}] if isinstance(row.prompt, str) else row.prompt
    if messages[0]["role"] == "system":  # chat templates take only one
        system, messages = f"{messages[0]['content']}\n\n{system}", messages[1:]
    return [{"role": "system", "content": system}, *messages]


def _print_prompts(rows: list[PromptRow], questions: list[Question | Exception], form: str | None) -> None:
    for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
        sent = (
            {"error": str(question)} if isinstance(question, Exception) else {"prompt": question.prompt(form)}
        )
        record = {"index": index, **({} if row.id is None else {"id": row.id}), **sent}
        sys.stdout.buffer.write(
            json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        )
