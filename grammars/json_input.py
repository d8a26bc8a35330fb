"""The one reader of the JSON that constraints are written in. No digit of a number is lost."""

from __future__ import annotations

import json
import re
import secrets
from decimal import Decimal
from typing import Any

from .errors import GrammarError
from .limits import DEFAULT_LIMITS, Limits


def read_json(
    text: str | bytes, what: str, limits: Limits = DEFAULT_LIMITS, *, unique_keys: bool = False
) -> Any:
    """The value of `text`, which errors call `what`. A number that no float spells is a `Decimal`."""
    if len(text) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", f"the size of {what}")
    text = text.removeprefix("\ufeff") if isinstance(text, str) else text
    try:
        return json.loads(text, parse_float=exact_number, object_pairs_hook=_unique if unique_keys else None)
    except json.JSONDecodeError as error:
        raise GrammarError.at(error.doc, error.pos, f"{what} is not JSON: {json_fault(error)}") from None
    except RecursionError:
        raise limits.exceeded("max_depth", f"the nesting of {what}") from None
    except (ValueError, ArithmeticError) as error:
        raise GrammarError(f"{what} cannot be read: {error}") from None


def write_json(value: Any, **options: Any) -> str:
    """`json.dumps`, with each `Decimal` as a number."""
    mark = secrets.token_hex()  # `json` cannot write a number of ours, so each travels as a marked string

    def marked(number: Any) -> str:
        if not isinstance(number, Decimal) or not number.is_finite():
            raise TypeError(f"{number!r:.60} is not a JSON value")
        return f"{mark}{number}{mark}"

    return json.dumps(value, default=marked, **options).replace(f'"{mark}', "").replace(f'{mark}"', "")


def exact_number(text: str) -> float | Decimal:
    value = float(text)
    is_short = len(text) < 16 and "e" not in text.lower()
    return value if is_short or Decimal(repr(value)) == Decimal(text) else Decimal(text)


def json_fault(error: json.JSONDecodeError) -> str:
    """What is wrong, in the terms of the mistakes that people make."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not before and not after:
        return "it is empty"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if re.match(r",\s*[\]}]", before[-1:] + after) or re.match(r",\s*[\]}]", after):
        return "a comma comes before a closing bracket"
    if after.startswith(tuple("'‘’“”")):
        return 'strings need straight double quotes (")'
    if after.startswith(("True", "False", "None")):
        return "write true, false and null, not Python's spellings"
    return error.msg.removesuffix(" at").removesuffix(" starting").lower() + f" at {after[:20]!r}"


def check_size(document: Any, what: str, limits: Limits) -> None:
    """Level by level, so that a dict which holds itself, or one twice over and over, is refused quickly."""
    level, size = [document], 0
    for _ in range(limits.max_depth + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                below += value.values()
                size += 6 * len(value)
            elif isinstance(value, list | tuple):
                below += value
                size += 2 * len(value)
            elif isinstance(value, str):
                size += len(value)
            if size > limits.max_source_bytes:
                raise limits.exceeded("max_source_bytes", f"the size of {what}")
        if not (level := below):
            return
    raise limits.exceeded("max_depth", f"the nesting of {what}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError(f"the key {key!r:.80} comes twice in one object, with different values")
        members[key] = value
    return members
