"""`maskahead generate`. It imports torch only after its inputs have been read and checked."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from enum import Enum
from typing import Annotated, Any, TextIO

import typer

from ...decoding.options import Options
from ...decoding.remote import Remote
from ...decoding.remote.requests import check_options
from ...decoding.results import UnavailableError
from ...decoding.tasks.jobs.files import JobError, read_job
from ...decoding.tasks.jobs.resuming import Job, spellings_of
from ...decoding.tasks.jobs.running import JobSummary, run
from ...decoding.tasks.task import Question, Task, form_of, grammar_of
from ...decoding.thinking import PLAIN
from .asking import Asking, columns_of, label_meanings, read_examples
from .constraint import JsonOptions, choose_constraint
from .csv_output import check_table_path, write_table
from .options import Choices, Encoding, ExtraKeys, KeyOrder, Order, Regex, Spacing, Strict, Whitespace
from .prompts import Columns, PromptFile, PromptRow, rows_of
from .reporting import UsageError, reported, warn
from .text_files import read_rough_text


class Format(str, Enum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"


class Server(str, Enum):
    vllm = "vllm"
    sglang = "sglang"
    llama_cpp = "llama.cpp"
    other = "other"


class AtLimit(str, Enum):
    truncate = "truncate"
    close = "close"


def _panel(title: str) -> Any:
    return lambda help, *names, **more: typer.Option(*names, help=help, rich_help_panel=title, **more)


_input, _prompt, _output = _panel("Input"), _panel("The prompt"), _panel("Output")
_answer, _sampling = _panel("Getting the answer right"), _panel("Sampling")


def generate(
    prompts: Annotated[
        list[str] | None, typer.Argument(help="Prompts, if there is no --input.", show_default=False)
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="A Hugging Face name, folder or GGUF file.")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(
            help="Ask this OpenAI-compatible server, whose key is in OPENAI_API_KEY.", metavar="URL"
        ),
    ] = None,
    server_kind: Annotated[
        Server | None, typer.Option(help="What that server is, if a proxy hides it.")
    ] = None,
    schema: Annotated[
        str | None,
        typer.Option(
            help="A JSON Schema (a JSON or YAML file, or JSON itself), or a type as models.py:Order."
        ),
    ] = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: Annotated[str | None, typer.Option(help="A Lark or GBNF file.")] = None,
    input: Annotated[
        str | None, _input("A file of prompts, or - for standard input.", "--input", "-i")
    ] = None,
    format: Annotated[Format | None, _input("The input's format, if its name does not say.")] = None,
    field: Annotated[str | None, _input("The CSV column or JSON key that holds the prompt.")] = None,
    id: Annotated[str | None, _input("The column or key to copy to the output, if it is not id.")] = None,
    encoding: Encoding = None,
    template: Annotated[str | None, _prompt("The prompt, with each {column} filled in from the row.")] = None,
    source: Annotated[
        str | None, _prompt("The template's column to quote from or cut up, if it is not the first.")
    ] = None,
    pictures: Annotated[
        list[str] | None, _prompt("A column of the template that names a picture's file.", "--picture")
    ] = None,
    system: Annotated[str | None, _prompt("An instruction to put before every prompt.")] = None,
    examples: Annotated[str | None, _prompt("A file like the input, with one more column: answer.")] = None,
    labels: Annotated[
        list[str] | None, _prompt("What an answer means, as LABEL=MEANING. Repeat it for each.", "--label")
    ] = None,
    describe: Annotated[bool, _prompt("Tell the model the form of the answer.")] = True,
    output: Annotated[str | None, _output("A JSON Lines file. A rerun resumes it.", "--output", "-o")] = None,
    table: Annotated[
        str | None, _output("Write the answers to this CSV file, or - for standard output.", "--csv")
    ] = None,
    retry_failed: Annotated[
        bool, _output("When resuming, try failed rows again even if nothing has changed.", "--retry-failed")
    ] = False,
    fields: Annotated[
        bool, _output("Add each value's confidence, span and alternatives.", "--fields")
    ] = False,
    quoted: Annotated[
        bool, _answer("Take every free string, number and date from the source.", "--quoted")
    ] = False,
    min_confidence: Annotated[float, _answer("A value below it becomes null, or is flagged.")] = 0.0,
    retries: Annotated[int, _answer("How often to try again when a type's validator refuses an answer.")] = 0,
    leave_loops: Annotated[
        bool, _answer("End a list or a string that repeats itself until max-tokens.")
    ] = True,
    chunk_tokens: Annotated[
        int | None, _answer("Read a longer source in pieces of this many tokens.")
    ] = None,
    think: Annotated[int, _answer("Reason freely for up to this many tokens before answering.")] = 0,
    max_tokens: Annotated[int, _sampling("The most tokens in one answer.")] = 1024,
    at_limit: Annotated[
        AtLimit, _sampling("With close, an answer that runs out of tokens gets a made-up, valid end.")
    ] = AtLimit.truncate,
    stop: Annotated[list[str] | None, _sampling("A text that ends the answer. Repeat it for each.")] = None,
    temperature: Annotated[float, _sampling("0 takes the likeliest token.")] = 0.0,
    top_k: Annotated[int, _sampling("Keep this many of the likeliest tokens. 0 keeps all.")] = 0,
    top_p: Annotated[float, _sampling("Keep the likeliest tokens that together are this probable.")] = 1.0,
    min_p: Annotated[float, _sampling("Drop tokens below this share of the best one's probability.")] = 0.0,
    repetition_penalty: Annotated[float, _sampling("Above 1, tokens that have come are less likely.")] = 1.0,
    seed: Annotated[int | None, _sampling("Makes sampling repeatable.")] = None,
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
        "at_limit": at_limit.value,
        "stop": tuple(stop or ()),
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "repetition_penalty": repetition_penalty,
        "seed": seed,
        "quoted": quoted,
        "fields": fields,
        "min_confidence": min_confidence,
        "retries": retries,
        "leave_loops": leave_loops,
        "think": think,
    }
    with reported(ValueError):
        sampling["rank"] = Options.of(sampling).sampling.may_rank
    stdout = sys.stdout  # for the answers alone: what a validator prints goes to standard error
    with reported(), redirect_stdout(sys.stderr):
        if server is not None and device is not None:
            raise UsageError("with --server the model runs elsewhere: leave out --device")
        if server is None and server_kind is not None:
            raise UsageError("--server-kind needs the server's address: give it with --server")
        if model is None and server is None and not dry_run:
            raise UsageError("name a model, as in --model HuggingFaceTB/SmolLM2-135M-Instruct")
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        constraint = choose_constraint(
            options, encoding, schema=schema, regex=regex, choices=choices, grammar=grammar
        )
        kind, given = (constraint.kind, constraint.grammar) if constraint else (None, None)
        if (quoted or chunk_tokens is not None) and kind not in ("schema", "type"):
            raise UsageError("--quoted and --chunk-tokens need a --schema")
        if retries and kind != "type":
            raise UsageError("--retries needs a type with validators, as in --schema models.py:Order")
        enforced = grammar_of(given, sampling)
        file = _prompt_file(prompts, input, format, encoding)
        columns = columns_of(field, id, template, source, pictures or [], file)
        rows = rows_of(file, columns) if file else _argument_rows(prompts or [], columns)
        instruction = "\n\n".join(filter(None, [system, label_meanings(labels or [], given)]))
        shown = [] if examples is None else read_examples(examples, columns, encoding, given)
        asking = Asking(columns, instruction, shown)
        _check_outputs(output, table, [input, examples, schema, grammar])
    for relaxation in given.relaxed if given else ():
        warn(f"not enforced: {relaxation}")
    for row in rows:
        if row.error:
            warn(f"line {row.line}: {row.error}")
    if dry_run:
        thinking = PLAIN if think else None
        _print_prompts(rows, asking.questions(rows, thinking), form_of(enforced, describe, thinking))
        raise typer.Exit(int(any(row.error for row in rows)))

    with reported(ValueError, OSError, RuntimeError, ImportError):
        generator = _model(model, server, server_kind, device, sampling)
    with redirect_stdout(sys.stderr), generator, reported(JobError, OSError, UnavailableError):
        with reported(ValueError):
            task = Task(generator, enforced, sampling, describe, chunk_tokens)
        questions = asking.questions(rows, generator.thinking if think else None)
        origin = constraint and constraint.source
        released = [json.dumps([name, origin], default=float) for name in spellings_of(str(model))]
        job = Job(task, questions, [row.id for row in rows], released_labels=released)
        summary = _run(job, output, table, retry_failed, stdout)
    if output is not None or summary.failed:
        print(
            f"{summary.total} rows: {summary.resumed} from an earlier run, {summary.failed} failed",
            file=sys.stderr,
        )
    if summary.noted:
        warn(f'the answers of {summary.noted} rows were changed or are in doubt: see their "notes"')
    raise typer.Exit(int(summary.failed > 0))


def _model(
    name: str | None, server: str | None, kind: Server | None, device: str | None, options: dict[str, Any]
) -> Any:
    if server is not None:
        check_options(Options.of(options))
        return Remote(server, name, server=None if kind is None else kind.value)

    from ...decoding.generator import Generator

    return Generator(name, device=device)


def _prompt_file(
    prompts: list[str] | None, path: str | None, format: Format | None, encoding: str | None
) -> PromptFile | None:
    if prompts and path is not None:
        raise UsageError("give prompts as arguments or with --input, not both")
    if prompts:
        return None
    if path is None and sys.stdin.isatty():
        raise UsageError("give prompts as arguments, with --input FILE, or on standard input")
    return PromptFile(path or "-", read_rough_text(path or "-", encoding), format and format.value)


def _argument_rows(prompts: list[str], columns: Columns) -> list[PromptRow]:
    if os.path.isfile(prompts[0]) and not (columns.template and columns.template.pictures):
        warn(f"the prompt is the name {prompts[0]!r} itself: to read that file, use --input")
    if len(columns.required) > (columns.template is not None):
        raise UsageError("--id, and a template of several columns, need a file: give it with --input")
    row = columns.lone_row if columns.template else PromptRow
    return [row(number, prompt) for number, prompt in enumerate(prompts, 1)]


def _check_outputs(output: str | None, table: str | None, inputs: list[str | None]) -> None:
    if output is not None and output.lower().endswith(".csv"):
        warn(f"{output} will hold JSON Lines: for a table, use --csv")
    if table is not None:
        if output is not None and (output == "-" or (os.path.exists(output) and not os.path.isfile(output))):
            raise UsageError("with --csv, --output must be a file")
        check_table_path(table, [output, *inputs])


def _run(job: Job, output: str | None, table: str | None, retry_failed: bool, stdout: TextIO) -> JobSummary:
    if table is None:
        lines = stdout.buffer if output is None or output == "-" else output
        return run(job, lines, progress=output is not None or not stdout.isatty(), retry_failed=retry_failed)
    with ExitStack() as stack:
        path = output or os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "rows.jsonl")
        try:
            summary = run(job, path, progress=True, retry_failed=retry_failed)
        except BaseException:
            if output is None and os.path.exists(path) and (finished := read_job(path)):
                write_table(finished, table, stdout.buffer)
                warn(f"the table has only {len(finished)} rows: with --output, a run can be resumed")
            raise
        write_table(read_job(path), table, stdout.buffer)
        return summary


def _print_prompts(rows: list[PromptRow], questions: list[Question | Exception], form: str | None) -> None:
    for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
        sent = (
            {"error": str(question)} if isinstance(question, Exception) else {"prompt": question.prompt(form)}
        )
        record = {"index": index, **({} if row.id is None else {"id": row.id}), **sent}
        sys.stdout.buffer.write(
            json.dumps(record, ensure_ascii=False, default=repr).encode(errors="backslashreplace") + b"\n"
        )
