"""Llama's, Harmony's and Mistral's turns, as their chat templates and their makers' documents show them.

Each is a structural tag with `slot(i)` for the arguments of `names[i]`. XGrammar has no format for Mistral,
and its formats for the other two leave out forms that those models write.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .contents import slot

Format: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Turn:
    names: Sequence[str]
    choice: str
    """"auto", "required", "none" or "named"; the last is for the one tool in `names`."""
    parallel: bool
    reasoning: str
    """"enabled", "disabled" or "auto"."""
    response: bool
    """Whether an answer that calls no tool is `slot(len(names))`, and not free text."""

    @property
    def arguments(self) -> list[tuple[str, Format]]:
        return [(name, _json(index)) for index, name in enumerate(self.names)]

    @property
    def may_call_again(self) -> bool:
        return self.parallel and self.choice != "named"


def _json(index: int) -> Format:
    return {"type": "json_schema", "json_schema": slot(index)}


def _const(text: str) -> Format:
    return {"type": "const_string", "value": text}


def _sequence(*elements: Format) -> Format:
    return elements[0] if len(elements) == 1 else {"type": "sequence", "elements": list(elements)}


def _or(*elements: Format) -> Format:
    return elements[0] if len(elements) == 1 else {"type": "or", "elements": list(elements)}


def _optional(content: Format) -> Format:
    return {"type": "optional", "content": content}


def _star(*elements: Format) -> Format:
    return {"type": "star", "content": _sequence(*elements)}


def _text(*excludes: str) -> Format:
    return {"type": "any_text", "excludes": list(excludes)}


def _tag(begin: str, content: Format, end: str | list[str] = "") -> Format:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def _some(tags: Iterable[Format], separator: str = "", *, many: bool = False) -> Format:
    """One of `tags`, or with `many` one or more."""
    if not many:
        return {"type": "or", "elements": list(tags)}
    return {"type": "tags_with_separator", "tags": list(tags), "separator": separator, "at_least_one": True}


def llama(turn: Turn) -> Format:
    """A JSON object that may begin with its type, or `<function=name>`; maybe after `<|python_tag|>`."""
    tags, triggers = [], ['{"name":', "<function=", "<|python_tag|>"]
    # In whatever layout, text that has gone as far as one of these keys would pass for a call.
    keys = [f'"{key}"{colon}' for key in ("parameters", "arguments") for colon in (":", " :")]
    excludes = ["<think>", "</think>", *keys]
    for indent, colon in (("", ": "), ("", ":"), ("\n    ", ": "), ("\n  ", ": "), ("\n\t", ": ")):
        comma, close = "," + (indent or colon[1:]), indent[:1] + "}"
        ends = [f"{close};", close] if turn.may_call_again else [close]
        rest = _some(_tag(f'{name}"{comma}"parameters"{colon}', each, ends) for name, each in turn.arguments)
        typed = f'{{{indent}"type"{colon}"function"'
        tags += [_tag(f'{typed}{comma}"name"{colon}"', rest), _tag(f'{{{indent}"name"{colon}"', rest)]
        triggers.append(typed)
    tags.append(
        _tag("<function=", _some(_tag(f"{name}>", each, "</function>") for name, each in turn.arguments))
    )
    # An indented object that begins with a name is far more often an answer than a call.
    triggered = [tag for tag in tags if tag["begin"].startswith(tuple(triggers))]
    if turn.choice == "none":
        return _json(0) if turn.response else _text(*excludes, *triggers)
    calls = {
        "type": "triggered_tags",
        "triggers": triggers,
        "tags": [*triggered, _tag("<|python_tag|>", _some(tags))],
        "excludes": excludes,
        "at_least_one": turn.choice != "auto" or turn.response,
        "stop_after_first": not turn.may_call_again,
    }
    return _or(calls, *[_json(len(turn.names))] * turn.response)


def mistral(turn: Turn) -> Format:
    """`[TOOL_CALLS]name[ARGS]{...}` for each call, with an id up to Small 3.2; or the older models' list."""
    marker, space = "[TOOL_CALLS]", {"type": "regex", "pattern": r"[ \t\r\n]{0,8}"}
    call_id = {"type": "regex", "pattern": "[a-zA-Z0-9]{9}"}
    head = _sequence(_optional(_sequence(_const("[CALL_ID]"), call_id)), _const("[ARGS]"), space)
    named = _sequence(_some(_tag(name, _sequence(head, each)) for name, each in turn.arguments), space)
    tail = _optional(_sequence(_const(', "id": "'), call_id, _const('"')))
    items = [
        _tag(f'{{"name": "{name}", "arguments": ', _sequence(each, tail), "}")
        for name, each in turn.arguments
    ]
    listed = _tag("[", _some(items, ", ", many=turn.may_call_again), "]")
    more = [_star(_const(marker), space, named)] if turn.may_call_again else []
    calls, excludes = _sequence(space, _or(_sequence(named, *more), listed)), ["[THINK]", "[/THINK]"]
    if turn.choice == "auto" and not turn.response:
        answer = {"type": "dispatch", "rules": [[marker, calls]], "loop": False, "excludes": excludes}
    elif turn.choice == "none":
        answer = _json(0) if turn.response else _text(marker, *excludes)
    else:
        answer = _or(_sequence(_const(marker), calls), *[_json(len(turn.names))] * turn.response)
    if turn.reasoning == "disabled":
        return answer
    opened, going_on = (_tag(begin, _text("[THINK]"), "[/THINK]") for begin in ("[THINK]", ""))
    return _sequence(_optional(opened) if turn.reasoning == "auto" else _or(opened, going_on), answer)


def plain_mistral(names: Sequence[str]) -> Format:
    return _some([_tag(f"[TOOL_CALLS]{name}[ARGS]", _json(at)) for at, name in enumerate(names)], many=True)


def harmony(turn: Turn) -> Format:
    """Messages. A call's recipient comes before or after its channel, and its content type varies."""
    separator, ends = "<|start|>assistant", ["<|end|>", "<|return|>"]
    kinds = (" <|constrain|>json", "<|constrain|>json", " json", "")
    message = _or(*[_const(f"{kind}<|message|>") for kind in kinds])
    calls = [
        _tag(begin, _sequence(message, each), "<|call|>")
        for name, each in turn.arguments
        for begin in (
            f"<|channel|>commentary to=functions.{name}",
            f" to=functions.{name}<|channel|>commentary",
        )
    ]
    asides = [_tag("<|channel|>analysis<|message|>", _text(), ends)] * (turn.reasoning != "disabled")
    asides += [_tag("<|channel|>commentary<|message|>", _text(), "<|end|>")] * bool(calls)  # a preamble
    if turn.choice in ("auto", "none") and not turn.response:
        texts = [_tag("<|channel|>final<|message|>", _text(), ends), *asides]
        if turn.parallel or not calls:
            return _optional(_some([*calls, *texts], separator, many=True))
        return _optional(_sequence(_star(_some(texts), _const(separator)), _some([*calls, *texts])))
    answers = [_some(calls, separator, many=turn.parallel)] if calls else []
    if turn.response:
        answers.append(_tag("<|channel|>final", _sequence(message, _json(len(turn.names))), ends))
    return _sequence(*[_star(_some(asides), _const(separator))] if asides else [], _or(*answers))


def with_qwens_xml(fields: Any) -> Any:
    """XGrammar's format for Qwen's XML, with calls that have no arguments or lack their `<tool_call>`."""
    if isinstance(fields, list):
        return [with_qwens_xml(item) for item in fields]
    if not isinstance(fields, dict):
        return fields
    fields = {name: with_qwens_xml(value) for name, value in fields.items()}
    opener = "<tool_call>\n"
    if fields.get("type") == "tag" and str(fields["begin"]).startswith(opener):
        return fields | {"begin": fields["begin"].removesuffix("\n")}  # the end has a line break of its own
    if fields.get("type") == "triggered_tags":
        bare = [
            tag | {"begin": tag["begin"].removeprefix(opener), "end": [tag["end"], "\n</function>"]}
            for tag in fields["tags"]
        ]
        return fields | {"triggers": ["<tool_call>", "<function="], "tags": [*fields["tags"], *bare]}
    return fields


OWN_FORMATS: dict[str, Callable[[Turn], Format]] = {"harmony": harmony, "llama": llama, "mistral": mistral}
