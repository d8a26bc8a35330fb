"""The options that both commands take."""

from enum import Enum
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_INPUTS = {
    "examples",
    "field",
    "file",
    "grammar",
    "id",
    "input",
    "regex",
    "schema",
    "source",
    "system",
    "template",
}


class Command(TyperCommand):
    """Of a setting that is given twice the last holds, as usual. Of an input, the first would be lost."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if option.name in _INPUTS and given.count(option) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, but is given more than once")
        return super().parse_args(ctx, args)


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
Encoding = Annotated[
    str | None, typer.Option(help="The encoding of the prompts or the text, such as cp1252.")
]
