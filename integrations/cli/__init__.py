"""The `maskahead` command. It exits with 0 if all is well, 1 if a row or a check failed, 2 on bad input."""

import sys
from typing import Annotated

import typer

from ... import __version__
from . import check, export, generate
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
app.command(cls=Command)(export.export)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"maskahead {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="maskahead")
