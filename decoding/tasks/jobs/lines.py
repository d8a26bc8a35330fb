"""A line of a job's file: one row's result, and what it was made from. `docs/jobs.md` gives both versions."""

from __future__ import annotations

import builtins
import dataclasses
import hashlib
import json
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from ....grammars import Grammar, GrammarError, MatcherError, UnsatisfiableError
from ...labels import value_of
from ...pictures import as_picture
from ...prompts import PromptTooLongError
from ...results import Field, Note, Result

VERSION = 2
Line = dict[str, Any]

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers cut lines there
_OUR_ERRORS = {
    kind.__name__: kind for kind in (GrammarError, MatcherError, PromptTooLongError, UnsatisfiableError)
}


def digest(value: Any, replacing: tuple[str, str] | None = None) -> str:
    text = json.dumps(value, default=_digestible)
    if replacing is not None:
        old, new = (json.dumps(each)[1:-1] for each in replacing)
        text = text.replace(old, new)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _digestible(value: Any) -> Any:
    if (picture := as_picture(value)) is not None:
        return {"picture": picture.digest}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def encode(index: int, id: Any, result: Result, key: str, settings: dict[str, Any]) -> bytes:
    error = result.error
    optional = {
        "error_type": error and type(error).__name__,
        "steered": result.steered,
        "reasoning": result.reasoning,
        "fields": {pointer: _field(each) for pointer, each in result.fields.items()},
        "probabilities": {_name(label): share for label, share in result.probabilities.items()},
        "turns": result.turns,
        "notes": [dataclasses.asdict(note) for note in result.notes],
    }
    line = {
        "index": index,
        **({} if id is None else {"id": id}),
        "value": _as_json(result.value),
        "text": result.text,
        "finish_reason": result.finish_reason,
        "error": None if error is None else str(error) or repr(error),
        **{name: value for name, value in optional.items() if value},
        "key": key,
        "version": VERSION,
        "settings": settings,
    }
    text = json.dumps(line, ensure_ascii=False, default=str).translate(_LINE_BREAKS)
    return text.encode("utf-8", "backslashreplace") + b"\n"


def restore(line: Line, grammar: Grammar | None) -> Result:
    """The result again. The value is read anew from the text, so the user's validators run."""
    text, steered = line["text"], line.get("steered", "")
    notes = tuple(Note(**note) for note in line.get("notes", ()))
    if steered and not notes:  # version 1
        notes = (Note.of_steering(steered),)
    result = Result(
        text, finish_reason=line["finish_reason"], steered=steered, notes=notes, turns=line.get("turns", [])
    )
    if line["error"] is not None and not was_refused_by_a_validator(line, grammar):
        return dataclasses.replace(result, error=_error(line))
    try:
        value = text if grammar is None else grammar.parse(text)
    except Exception as error:  # the user's validator, and the row's error
        return dataclasses.replace(result, finish_reason="error", error=error)
    if line["error"] is not None:
        return dataclasses.replace(result, error=_error(line))
    fields = {
        pointer: Field(
            **{
                **each,
                "span": each["span"] and tuple(each["span"]),
                "alternatives": dict(each["alternatives"]),
            }
        )
        for pointer, each in line.get("fields", {}).items()
    }
    shares = line.get("probabilities", {})
    labels = (
        [value_of(label, grammar.parse) for label in grammar.labels() or ()] if grammar and shares else []
    )
    by_name = {_name(label): label for label in labels}
    return dataclasses.replace(
        result,
        value=value,
        reasoning=line.get("reasoning", grammar.reasoning(text) if grammar else None),
        fields=fields,
        probabilities={by_name.get(name, name): share for name, share in shares.items()},
    )


def has_failed(line: Line) -> bool:
    """Free text that ran out of tokens has no error, yet is not whole."""
    return line["error"] is not None or line["finish_reason"] == "length"


def was_refused_by_a_validator(line: Line, grammar: Grammar | None) -> bool:
    return line["finish_reason"] == "error" and bool(
        grammar and line["text"] and grammar.matches(line["text"])
    )


def _error(line: Line) -> Exception:
    """No module is imported for a name in a file. A class that is not at hand is stood in for by its name."""
    name = line.get("error_type", "ValueError")
    kind = _OUR_ERRORS.get(name) or getattr(builtins, name, None)
    if isinstance(kind, type) and issubclass(kind, Exception) and kind is not KeyError:
        with suppress(TypeError):  # it is not made from a message alone
            return kind(line["error"])
    stand_in: type[Exception] = type(
        name, (KeyError if kind is KeyError else ValueError,), {"__str__": BaseException.__str__}
    )
    return stand_in(line["error"])


def _field(field: Field) -> dict[str, Any]:
    return {**dataclasses.asdict(field), "alternatives": list(field.alternatives.items())}


def _name(label: Any) -> str:
    return name if isinstance(name := _as_json(label), str) else json.dumps(name)


def _as_json(value: Any) -> Any:
    try:
        return to_jsonable_python(value, fallback=_unknown, inf_nan_mode="null")
    except Exception:  # bytes that are not text, or the user's serializer: `text` still has the answer
        return None


def _unknown(value: Any) -> str:
    """A tool call holds its function, whose address would mean nothing in a file."""
    return getattr(value, "__qualname__", type(value).__name__) if callable(value) else str(value)
