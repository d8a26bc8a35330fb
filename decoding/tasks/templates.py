"""A prompt with `{parameter}` in it. Other braces are text, and so is everything in an argument."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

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
    plain = value if isinstance(value, str) else to_jsonable_python(value, serialize_unknown=True)
    return (
        f"{getattr(plain, 'value', plain)}"
        if isinstance(plain, str)
        else json.dumps(plain, ensure_ascii=False)
    )
