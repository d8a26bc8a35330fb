"""`maskahead generate`. It imports torch only after its inputs have been read and checked."""

import json
import os
import sys
from enum import Enum
from functools import partial
from typing import Annotated, Any

import typer

from ...decoding.options import Options
from ...decoding.tasks.jobs.files import JobError
from ...decoding.tasks.jobs.resuming import Job, spellings_of
from ...decoding.tasks.jobs.running import run
from ...decoding.tasks.task import Question, Task, form_of, grammar_of
from ...decoding.thinking import PLAIN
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
    quoted: Annotated[
        bool, typer.Option("--quoted", help="Take every free string, number and date from the prompt.")
    ] = False,
    fields: Annotated[
        bool, typer.Option("--fields", help="Add each value's confidence, span and alternatives.")
    ] = False,
    min_confidence: Annotated[
        float, typer.Option(help="A value below it becomes null, or is flagged.")
    ] = 0.0,
    leave_loops: Annotated[
        bool, typer.Option(help="End a list or a string that repeats itself until max-tokens.")
    ] = True,
    chunk_tokens: Annotated[
        int | None, typer.Option(help="Read a longer prompt in pieces of this many tokens.")
    ] = None,
    think: Annotated[
        int, typer.Option(help="Reason freely for up to this many tokens before answering.")
    ] = 0,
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
        "quoted": quoted,
        "fields": fields,
        "min_confidence": min_confidence,
        "leave_loops": leave_loops,
        "think": think,
    }
    with reported(ValueError):
        Options.of(sampling)
    with reported():
        if model is None and not dry_run:
            raise UsageError("name a model, as in --model HuggingFaceTB/SmolLM2-135M-Instruct")
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        constraint = choose_constraint(
            options, encoding, schema=schema, regex=regex, choices=choices, grammar=grammar
        )
        enforced = grammar_of(constraint.grammar if constraint else None, sampling)
        rows = _prompt_rows(prompts, input, format, field, encoding)
    for relaxation in constraint.grammar.relaxed if constraint else ():
        warn(f"not enforced: {relaxation}")
    questions = [_question(row, system) for row in rows]
    for question in questions:
        if isinstance(question, Exception):
            warn(str(question))
    if dry_run:
        _print_prompts(rows, questions, form_of(enforced, describe, PLAIN if think else None))
        raise typer.Exit(int(any(row.error for row in rows)))

    from ...decoding.generator import Generator

    with reported(ValueError, OSError, RuntimeError, ImportError):
        generator = Generator(model, device=device)
    with generator, reported(JobError, OSError):
        with reported(ValueError):
            task = Task(generator, enforced, sampling, describe, chunk_tokens)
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
    if summary.noted:
        warn(f'the answers of {summary.noted} rows were changed or are in doubt: see "notes" in their lines')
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
    return ValueError(f"line {row.line}: {row.error}") if row.error else _asking(row.prompt, system)


def _asking(prompt: Any, system: str | None) -> Question:
    """The text that a chat is about is its last message."""
    last = {"content": prompt} if isinstance(prompt, str) else prompt[-1]

    def about(piece: str) -> Question:
        return _asking(
            piece if isinstance(prompt, str) else [*prompt[:-1], {**last, "content": piece}], system
        )

    source = last.get("content")
    return Question(partial(_prompt, prompt, system), source if isinstance(source, str) else None, about)


def _prompt(prompt: Any, instruction: str | None, form: str | None) -> Any:
    if not (system := "\n\n".join(filter(None, [instruction, form]))):
        return prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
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
