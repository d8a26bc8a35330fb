"""`maskahead export`. It loads no model."""

from enum import Enum
from typing import Annotated

import typer

from .constraint import JsonOptions, choose_constraint
from .options import Choices, ExtraKeys, KeyOrder, Order, Regex, Spacing, Strict, Whitespace
from .reporting import UsageError, reported, warn


class Dialect(str, Enum):
    llama_cpp = "llama.cpp"
    colibri = "colibri"


def export(
    constraint: Annotated[
        str | None,
        typer.Argument(
            help="A schema (JSON, a JSON or YAML file, or models.py:Order), or a Lark or GBNF file.",
            metavar="[SCHEMA]",
            show_default=False,
        ),
    ] = None,
    regex: Regex = None,
    choices: Choices = None,
    dialect: Annotated[Dialect, typer.Option(help="The engine that is to read it.")] = Dialect.llama_cpp,
    key_order: Order = KeyOrder.schema,
    whitespace: Spacing = Whitespace.spaced,
    extra_keys: ExtraKeys = True,
    strict: Strict = True,
) -> None:
    """Print a constraint as a GBNF grammar, and warn of the valid texts that it leaves out."""
    with reported():
        options = JsonOptions(key_order.value, whitespace.value, extra_keys, strict)
        chosen = choose_constraint(options, None, either=constraint, regex=regex, choices=choices)
        if chosen is None:
            raise UsageError("give a schema or a grammar file, --regex or --choice")
        gbnf = chosen.grammar.to_gbnf(dialect.value)
        for relaxation in chosen.grammar.relaxed:
            warn(f"not enforced: {relaxation}")
        for loss in gbnf.narrowed:
            warn(f"narrowed {loss}")
        print(gbnf, end="")
