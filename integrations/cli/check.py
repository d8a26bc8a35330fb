"""`maskahead check`. It loads no model."""

import os
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ...grammars import GrammarError
from .constraint import Constraint, JsonOptions, choose_constraint
from .options import Choices, Encoding, ExtraKeys, KeyOrder, Order, Regex, Spacing, Strict, Whitespace
from .reporting import UsageError, reported, validator_crash
from .text_files import read_text


def check(
    constraint: Annotated[
        str | None,
        typer.Argument(
            help="A schema (JSON, a JSON or YAML file, or models.py:Order), or a Lark or GBNF file.",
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
    with reported():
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
        text = text.strip() if constraint.kind in ("schema", "type") else text.removesuffix("\n")
    mismatch = grammar.mismatch(text)
    if mismatch is None:
        try:
            if constraint.kind == "type":
                with redirect_stdout(sys.stderr):
                    grammar.parse(text)
        except ValueError as error:
            print(f"The text has the right form, but a validator refuses it: {error}")
            raise typer.Exit(1) from None
        except Exception as error:  # the user's own code
            print(f"The text has the right form, but {validator_crash(error)}")
            raise typer.Exit(1) from None
        print("The text fits.")
        return
    print(f"The text does not fit: {mismatch}")
    if not from_file and os.path.isfile(text):
        print(f"To check the contents of that file, use --file {text}")
    raise typer.Exit(1)
