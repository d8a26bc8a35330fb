"""What the generator hands back. A request always ends in a `Result`, whether it went well or not."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

T_co = TypeVar("T_co", covariant=True, default=Any)

FinishReason = Literal["stop", "length", "closed", "error"]


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """The model's own log-probabilities at one position, before any mask, penalty or temperature."""

    token: int
    logprob: float
    top: dict[int, float]
    """The likeliest tokens there, likeliest first."""


@dataclass(frozen=True, slots=True)
class RequestStatistics:
    """Times are in seconds from the request's arrival, and None if no token was sampled."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    jumped_tokens: int = 0
    time_to_first_token: float | None = None
    time_to_last_token: float | None = None


@dataclass(frozen=True, slots=True)
class Note:
    """Something about an answer that its value does not show."""

    kind: str
    message: str
    pointer: str | None = None
    """The value that it is about, as a JSON pointer."""

    @classmethod
    def of_doubt(cls, pointer: str, field: Field) -> Note:
        told = f"is {field.value!r:.200}, with a confidence of only {field.confidence:.2g}"
        return cls("unsure", f"{pointer or 'the answer'} {told}", pointer)

    @classmethod
    def of_steering(cls, steered: str) -> Note:
        return cls(
            "closed",
            f"the answer ran out of tokens, and its end was made up, not written by the model: {steered!r}",
        )


@dataclass(frozen=True, slots=True)
class Field:
    """One scalar of an answer."""

    value: Any
    """As JSON has it: a date is a string here."""
    confidence: float
    """The model's own probability, before the mask, of the value's tokens and of the token that ends it."""
    span: tuple[int, int] | None = None
    """Where the source has a quoted value, in characters."""
    alternatives: dict[Any, float] = field(default_factory=dict)
    """Where the schema names values, the same probability for each of them, likeliest first."""
    is_unsure: bool = False
    """Whether it is below `min_confidence`, in a place that cannot be null."""


@dataclass(frozen=True, slots=True)
class Result(Generic[T_co]):
    text: str = ""
    """What was written, without the stop token or stop string. Kept when there is an error."""
    value: T_co = None  # type: ignore[assignment]
    """The constraint's reading of `text`, or `text` without a constraint. None when there is an error."""
    finish_reason: FinishReason = "error"
    error: Exception | None = None
    """Why there is no value. A constrained answer that ran out of tokens has one."""
    reasoning: str | None = field(default=None, repr=False)
    steered: str = field(default="", repr=False)
    """The end of `text` that `at_limit="close"` wrote in the model's place."""
    tokens: list[int] = field(default_factory=list, repr=False)
    """The output's token ids, with the stop token if there was one."""
    logprobs: list[TokenLogprob] | None = field(default=None, repr=False)
    statistics: RequestStatistics = field(default=RequestStatistics(), repr=False, compare=False)
    notes: tuple[Note, ...] = field(default=(), repr=False)
    """Whatever was changed in the answer, or is in doubt."""
    fields: dict[str, Field] = field(default_factory=dict, repr=False)
    """By JSON pointer, if they were asked for."""
    probabilities: dict[Any, float] = field(default_factory=dict, repr=False)
    """With the fields of an answer whose labels were ranked: each label's share, likeliest first."""
    turns: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """After a tool loop: the calls and their results, as chat messages."""


class GenerationWarning(UserWarning):
    """A value is not simply what the model wrote, or a job kept rows that were made in another way."""


class UnavailableError(RuntimeError):
    """The model could not be asked, through no fault of the request. A job leaves the row undone."""


class GenerationError(RuntimeError):
    """A request that gave no value. `result` has what was written, and the cause as `result.error`."""

    def __init__(self, result: Result) -> None:
        super().__init__(str(result.error or f"the answer ended with finish_reason={result.finish_reason!r}"))
        self.result = result
        self.__cause__ = result.error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


@dataclass(frozen=True, slots=True)
class Chunk:
    """One step of a stream."""

    text: str
    """Everything so far, in whole characters."""
    delta: str
    value: Any
    """The partial object so far; in the last chunk, the result's value."""
    result: Result | None = None
    """Set in the last chunk."""


@dataclass(frozen=True, slots=True)
class Classification:
    label: str | None
    """The likeliest label. None when there is an error."""
    probabilities: dict[str, float]
    """Each label's share of `mass`, in the order given. They sum to 1."""
    mass: float
    """The probability that the model, left free, writes one of the labels and stops."""
    error: Exception | None = None


def is_list_opening(token: bytes) -> bool:
    """Whether it also opens the first string. Its chance is the list's, and no part of a confidence."""
    return token.endswith(b'["')
