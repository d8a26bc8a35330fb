"""The `maskahead` command. It exits with 0 if all is well, 1 if a row or a check failed, 2 on bad input."""

import sys

import typer

from . import check, generate
from .options import Command

__all__ = ["app", "main"]

app = typer.Typer(
    help="Exact, fast structured output for language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=Command)(generate.generate)
app.command(cls=Command)(check.check)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="maskahead")
