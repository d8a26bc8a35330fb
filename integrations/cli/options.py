"""The options that both commands take."""

from enum import Enum
from typing import Annotated

import typer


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
