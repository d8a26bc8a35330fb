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

from ..pictures import Picture, as_picture, content_of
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

    def fill(self, arguments: Mapping[str, Any]) -> str | list[dict[str, Any]]:
        """Pictures that the text leaves out come before it, which is where vision models expect them."""
        pictures = {name: _pictures(value) for name, value in arguments.items()}
        pieces: list[str | Picture] = [picture for name in self._unused for picture in pictures[name]]
        start = 0
        for field in _FIELD.finditer(self._text):
            if field[1] in self._used:
                value: Sequence[str | Picture] = pictures[field[1]] or [_as_text(arguments[field[1]])]
                pieces += [self._text[start : field.start()], *value]
                start = field.end()
        pieces.append(self._text[start:])
        is_lone = len(self._parameters) == 1
        rest = "\n".join(
            ("" if is_lone else f"{name}: ") + _as_text(arguments[name])
            for name in self._unused
            if not pictures[name]
        )
        has_text = any(piece for piece in pieces if isinstance(piece, str))
        return content_of([*pieces, "\n\n" if has_text and rest else "", rest])


def _pictures(value: Any) -> list[Picture]:
    """Those of an argument that is a picture, or a list of nothing else."""
    items = value if isinstance(value, list | tuple) else [value]
    pictures = [picture for item in items if (picture := as_picture(item)) is not None]
    return pictures if len(pictures) == len(items) else []


def _as_text(value: Any) -> str:
    data = value if isinstance(value, str) else to_jsonable_python(_in_order(value), fallback=_known)
    return (
        f"{getattr(data, 'value', data)}" if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    )


def _known(value: Any) -> Any:
    """What Pydantic cannot write, as something that it can."""
    if as_picture(value) is not None:
        raise TypeError("a picture must be an argument of its own, or in a list of pictures")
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
