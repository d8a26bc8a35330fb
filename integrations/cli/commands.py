"""The `maskahead` command. It exits with 0 if all is well, 1 if a row or a check failed, 2 on bad input.

Only `generate` imports torch, and only after its inputs have been read and checked.
"""

import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Annotated, Any

import typer

from ...grammars import GrammarError
from .constraint import Constraint, JsonOptions, UsageError, choose_constraint
from .prompt_files import PromptRow, read_prompts
from .text_files import FileError, read_text

app = typer.Typer(
    help="Exact, fast structured output for language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


class Format(str, Enum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"


class KeyOrder(str, Enum):
    schema = "schema"
    any = "any"


class Whitespace(str, Enum):
    spaced = "spaced"
    compact = "compact"
    flexible = "flexible"


Regex = Annotated[str | None, typer.Option(help="A regular expression in Python's syntax, matched in full.")]
Choices = Annotated[
    list[str] | None, typer.Option("--choice", help="One allowed answer. Repeat it for each.")
]
Order = Annotated[KeyOrder, typer.Option(help="The order of an object's keys.")]
Spacing = Annotated[Whitespace, typer.Option(help="The whitespace in JSON.")]
ExtraKeys = Annotated[bool, typer.Option(help="Allow keys that an open object's schema does not name.")]
Strict = Annotated[bool, typer.Option(help="Refuse a schema that cannot be enforced, rather than relax it.")]
Encoding = Annotated[str | None, typer.Option(help="The encoding of files that are not UTF-8 or UTF-16.")]


@app.command()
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
    from ...decoding.bulk import JobError, run_job
    from ...decoding.sampling import Sampling

    sampling: dict[str, Any] = {
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "seed": seed,
    }
    with _reported(ValueError):
        Sampling.of(sampling)
        if model is None and not dry_run:
            raise UsageError("name a model, as in --model HuggingFaceTB/SmolLM2-135M-Instruct")
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        constraint = choose_constraint(
            options, encoding, schema=schema, regex=regex, choices=choices, grammar=grammar
        )
        rows = _prompt_rows(prompts, input, format, field, encoding)
    for relaxation in constraint.grammar.relaxed if constraint else ():
        _warn(f"not enforced: {relaxation}")
    form = constraint.grammar._describe() if constraint and describe else None
    batch = [_prompt(row, "\n\n".join(filter(None, [system, form]))) for row in rows]
    for prompt in batch:
        if isinstance(prompt, Exception):
            _warn(str(prompt))
    if dry_run:
        _print_prompts(rows, batch)
        raise typer.Exit(int(any(row.error for row in rows)))

    from ...decoding.generator import Generator

    with _reported(ValueError, OSError, RuntimeError, ImportError):
        generator = Generator(model, device=device)
    with generator, _reported(JobError, OSError):
        summary = run_job(
            generator,
            batch,
            constraint and constraint.grammar,
            output=sys.stdout.buffer if output in (None, "-") else str(output),
            ids=[row.id for row in rows],
            label=json.dumps([model, constraint and constraint.source]),
            progress=output is not None or not sys.stdout.isatty(),
            **sampling,
        )
    if output is not None or summary.failed:
        print(
            f"{summary.total} rows: {summary.resumed} from an earlier run, {summary.failed} failed",
            file=sys.stderr,
        )
    raise typer.Exit(int(summary.failed > 0))


@app.command()
def check(
    constraint: Annotated[
        str | None,
        typer.Argument(
            help="A schema (JSON, or a JSON or YAML file), or a Lark or GBNF file.",
            metavar="[SCHEMA]",
            show_default=False,
        ),
    ] = None,
    text: Annotated[str | None, typer.Argument(help="A text to try against it.", show_default=False)] = None,
    file: Annotated[
        str | None, typer.Option(help="Take the text from this file, or - for standard input.")
    ] = None,
    regex: Regex = None,
    choices: Choices = None,
    encoding: Encoding = None,
    key_order: Order = KeyOrder.any,
    whitespace: Spacing = Whitespace.flexible,
    extra_keys: ExtraKeys = True,
    strict: Strict = True,
) -> None:
    """Say whether a constraint is enforced, show a sample, and mark where a text leaves it."""
    with _reported():
        if (regex is not None or choices) and text is None:
            constraint, text = None, constraint
        if text is not None and file is not None:
            raise UsageError("give the text as an argument or with --file, not both")
        if file is not None:
            text = read_text(file, encoding)
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        try:
            chosen = choose_constraint(options, encoding, either=constraint, regex=regex, choices=choices)
            if chosen is None:
                raise UsageError("give a schema or a grammar file, --regex or --choice")
            sample = chosen.grammar.sample()
        except GrammarError as error:
            print(f"Refused: {error}")
            raise typer.Exit(1) from None
        _print_report(chosen, sample)
        if text is not None:
            _try_text(chosen, text, from_file=file is not None)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="maskahead")


def _print_report(constraint: Constraint, sample: str) -> None:
    if relaxed := constraint.grammar.relaxed:
        print("Enforced, except for:", *relaxed, sep="\n  ")
    else:
        print("Enforced exactly.")
    print(f"Sample: {sample if sample.isprintable() and sample else repr(sample)}")
    for overlap in constraint.overlaps():
        print(f"Overlapping terminals: {overlap}")


def _try_text(constraint: Constraint, text: str, *, from_file: bool) -> None:
    grammar = constraint.grammar
    if from_file and not grammar.matches(text):  # editors end a file with a line break
        text = text.strip() if constraint.kind == "schema" else text.removesuffix("\n")
    mismatch = grammar.mismatch(text)
    if mismatch is None:
        print("The text fits.")
        return
    print(f"The text does not fit: {mismatch}")
    if not from_file and os.path.isfile(text):
        print(f"To check the contents of that file, use --file {text}")
    raise typer.Exit(1)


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
            _warn(f"the prompt is the name {prompts[0]!r} itself: to read that file, use --input")
        return [PromptRow(number, prompt) for number, prompt in enumerate(prompts, 1)]
    if path is None and sys.stdin.isatty():
        raise UsageError("give prompts as arguments, with --input FILE, or on standard input")
    return read_prompts(path or "-", format=format and format.value, field=field, encoding=encoding)


def _prompt(row: PromptRow, system: str) -> Any:
    if row.error:
        return ValueError(f"line {row.line}: {row.error}")
    if not system:
        return row.prompt
    messages = [{"role": "user", "content": row.prompt}] if isinstance(row.prompt, str) else row.prompt
    if messages[0]["role"] == "system":  # chat templates take only one
        system, messages = f"{messages[0].get('content', '')}\n\n{system}", messages[1:]
    return [{"role": "system", "content": system}, *messages]


def _print_prompts(rows: list[PromptRow], batch: list[Any]) -> None:
    for index, (row, prompt) in enumerate(zip(rows, batch, strict=True)):
        sent = {"error": str(prompt)} if row.error else {"prompt": prompt}
        record = {"index": index, **({} if row.id is None else {"id": row.id}), **sent}
        sys.stdout.buffer.write(
            json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        )


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def _reported(*others: type[Exception]) -> Iterator[None]:
    """Show the user's mistakes, and warnings, without a traceback."""
    expected: tuple[type[Exception], ...] = (UsageError, FileError, GrammarError, *others)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _warn(str(message))
        try:
            yield
        except (typer.Exit, BrokenPipeError):
            raise
        except expected as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
