"""A prompt with `{parameter}` in it. Other braces are text, and so is everything in an argument."""

from __future__ import annotations

import dataclasses
import difflib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from .arguments import is_missing, plain

_FIELD = re.compile(r"\{([^\W\d]\w*)((?:[.\[!:][^{}\s]+)?)\}")


class Template:
    """Parameters that the text leaves out are added after it, so no argument is lost."""

    def __init__(self, text: str, parameters: Sequence[str]) -> None:
        self._text = text
        fields = _FIELD.findall(text)
        self._used = {name for name, suffix in fields if name in parameters and not suffix}
        self._parameters = [name for name in parameters if name not in ("self", "cls")]
        self._unused = [name for name in self._parameters if name not in self._used]
        for name, suffix in fields:
            if name in parameters and suffix:
                raise ValueError(
                    f"the prompt has {{{name}{suffix}}}, but only a plain {{{name}}} is filled in: "
                    "pass prompt= a function to do more"
                )
            close = difflib.get_close_matches(name, parameters, 1, 0.75) or self._unused
            if name not in parameters and not suffix and close:
                raise ValueError(
                    f"the prompt has {{{name}}}, which is not a parameter: did you mean {{{close[0]}}}?"
                )

    def fill(self, arguments: Mapping[str, Any]) -> str:
        def value(field: re.Match[str]) -> str:
            return _as_text(arguments[field[1]]) if field[1] in self._used else field[0]

        is_lone = len(self._parameters) == 1
        rest = [("" if is_lone else f"{name}: ") + _as_text(arguments[name]) for name in self._unused]
        return "\n\n".join(filter(None, [_FIELD.sub(value, self._text), "\n".join(rest)]))


def _as_text(value: Any) -> str:
    data = value if isinstance(value, str) else to_jsonable_python(_in_order(value), fallback=_known)
    return (
        f"{getattr(data, 'value', data)}" if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    )


def _known(value: Any) -> Any:
    """What Pydantic cannot write, as something that it can."""
    if (data := plain(value)) is not value:
        return _in_order(data)
    text = str(value)
    if text == repr(value) and (" at 0x" in text or "..." in text):
        raise TypeError(
            f"a {type(value).__name__} has no text but its repr, which leaves its contents out: "
            "pass it as a string, a list or a dict"
        )
    return text


def _in_order(value: Any) -> Any:
    """With every set in a fixed order, because its own varies between processes."""
    if isinstance(value, set | frozenset):
        items = [_in_order(item) for item in value]
        is_numeric = all(type(item) in (int, float) for item in items)
        return sorted(items, key=None if is_numeric else _as_text)
    if isinstance(value, Mapping):
        return {key: _in_order(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_in_order(item) for item in value]
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        as_python = TypeAdapter(Any).dump_python(value, by_alias=True)
        return (
            _in_order(as_python) if _holds_a_set(as_python) else value
        )  # or its JSON serializers would be lost
    return None if not isinstance(value, float) and is_missing(value) else value


def _holds_a_set(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, set | frozenset) or any(map(_holds_a_set, inner))
