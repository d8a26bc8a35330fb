"""A server's answer, checked against the grammar and read into a result."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from ...grammars import Grammar
from ...grammars.json_scan import JsonScan, Node
from ...grammars.schema import JsonGrammar
from ..options import Options
from ..results import Chunk, Field, Note, RequestStatistics, Result, UnavailableError, is_list_opening
from .requests import Request

_SPACE = " \t\r\n"
_STOP_TOKEN = re.compile(rb"<[^<>]+>")
_BROKEN_OFF = (None, "abort", "error")  # as by a server that is shutting down

Fault = Literal["server", "validator"] | None
"""Why a whole answer has no value: the server did not keep to the constraint, or a validator refused it."""


class Answer(NamedTuple):
    text: str
    finish_reason: str | None
    """None in a stream that has not ended."""
    prompt_tokens: int = 0
    reasoning: str | None = None
    completion: Any = None
    """As the client gave it."""


class Scores(NamedTuple):
    pieces: list[bytes]
    logprobs: list[float]
    are_before_the_mask: bool


def checked(answer: Answer, request: Request) -> tuple[Result, Fault]:
    grammar = request.grammar
    text = answer.text.strip(_SPACE) if isinstance(grammar, JsonGrammar) else answer.text
    statistics = RequestStatistics(prompt_tokens=answer.prompt_tokens)
    result = Result(text, reasoning=answer.reasoning, statistics=statistics, notes=request.notes)
    if answer.finish_reason == "length":
        if grammar is None:
            return replace(result, value=text, finish_reason="length"), None
        cause = "the answer was cut off by max_tokens or the server's context: raise it, or bound the answer"
        return replace(result, finish_reason="length", error=ValueError(cause)), None
    if answer.finish_reason != "stop":
        cause = f"the server ended the answer with finish_reason={answer.finish_reason!r}"
        kind = UnavailableError if answer.finish_reason in _BROKEN_OFF else ValueError
        return replace(result, error=kind(cause)), None
    if grammar is None:
        return replace(result, value=text, finish_reason="stop"), None
    if not grammar.matches(text) and not grammar.in_any_layout.matches(text):
        cause = (
            f"the server did not keep to the constraint: {grammar.in_any_layout.mismatch(text)}\n"
            "vLLM and SGLang enforce all of it with maskahead's plugin"
        )
        return replace(result, error=ValueError(cause)), "server"
    try:
        value, reasoning = grammar.parse(text), grammar.reasoning(text) or answer.reasoning
    except Exception as error:  # the user's validator, and the row's error
        return replace(result, error=error), "validator" if isinstance(error, ValueError) else None
    notes = [
        Note("repeat", f"{at} quotes a place of the source again", at) for at in sorted(grammar.repeats(text))
    ]
    result = replace(result, value=value, reasoning=reasoning, notes=(*result.notes, *notes))
    return replace(result, finish_reason="stop"), None


class Preview:
    """A stream's chunks, for as long as its text is the start of one that fits."""

    def __init__(self, grammar: Grammar | None) -> None:
        self.text = ""
        self._is_json = isinstance(grammar, JsonGrammar)
        self._readers = (grammar.in_any_layout.text_matcher(), grammar.partial_reader()) if grammar else None

    def after(self, text: str) -> Chunk | None:
        text = text.strip(_SPACE) if self._is_json else text
        if not (delta := text[len(self.text) :]):
            return None
        value: Any = text
        if self._readers is not None:
            matcher, reader = self._readers
            if not matcher.accept_all(delta.encode(errors="replace")):
                return None
            value = None
            with suppress(Exception):  # a validator that is met early: the last chunk reports its verdict
                value = reader.feed(delta)
        self.text = text
        return Chunk(text, delta, value)


def _place_of(answer: bytes, pieces: list[bytes]) -> int:
    """Reasoning may come before it, and after it the stop token, whose name has "d" and "e" in it too."""
    for written in (pieces[:-1] if _STOP_TOKEN.fullmatch(pieces[-1]) else pieces, pieces):
        if (place := b"".join(written).rfind(answer)) >= 0:
            return place
    raise ValueError(
        "the server's log-probabilities are of another text than its answer: ask for no confidence"
    )


def with_confidence(result: Result, scores: Scores, request: Request, options: Options) -> Result:
    """A server cannot go back, so a value that is to be null is replaced once the answer is whole."""
    grammar, data, floor = request.grammar, result.text.encode(), options.min_confidence
    lead = _place_of(data, scores.pieces)
    part = grammar and grammar.json_part(result.text)
    begin = len(result.text[: part[0]].encode()) if part else 0
    nodes = JsonScan.of_whole(data[begin:]).scalars if part else [Node("literal", (), 0, len(data))]
    starts = list(accumulate(map(len, scores.pieces), initial=-lead - begin))
    fields, notes = {}, []
    for node in reversed(nodes):  # so that a null moves no value that is still to come
        assert node.end is not None
        first, last = (
            bisect_right(starts, at) - 1 for at in (node.start, node.end - (node.kind == "string"))
        )
        first -= first > 0 and starts[first] == node.start and scores.pieces[first - 1].isspace()
        first += node.kind == "string" and is_list_opening(scores.pieces[first])
        confidence = math.exp(sum(scores.logprobs[first : last + 1]))
        value = json.loads(data[begin + node.start : begin + node.end]) if part else result.text
        field = Field(value, confidence, is_unsure=confidence < floor and value is not None)
        nulled = data[: begin + node.start] + b"null" + data[begin + node.end :]
        if field.is_unsure and part and grammar and grammar.in_any_layout.matches(nulled.decode()):
            told = f"became null: the model wrote {value!r:.200}, with a confidence of {confidence:.2g}"
            notes.append(Note("null", f"{node.pointer or 'the answer'} {told}", node.pointer))
            data, field = nulled, Field(None, confidence)
        elif field.is_unsure:
            notes.append(Note.of_doubt(node.pointer, field))
        fields[node.pointer] = field
    if not scores.are_before_the_mask and grammar is not None:
        told = "this server's probabilities may be from after its mask, which makes confidence too high"
        notes.append(Note("confidence", told))
    text = data.decode()
    spans = grammar.spans(text) if grammar else {}
    changed = replace(result, text=text, notes=(*result.notes, *reversed(notes)))
    try:
        value = grammar.parse(text) if grammar and text != result.text else result.value
    except Exception as error:  # the user's validator refuses a null, which a note explains
        return replace(changed, value=None, finish_reason="error", error=error)
    placed = {at: replace(field, span=spans.get(at)) for at, field in reversed(fields.items())}
    return replace(changed, value=value, fields=placed)
