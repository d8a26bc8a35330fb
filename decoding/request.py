"""A request as its caller sees it: a future, and the reading of a sequence's tokens into text and a value.

Reading runs the user's validators, so it never happens on the step loop.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from ..grammars import PartialReader, Vocabulary
from .compiling import Compiled
from .engine.sequence import Sequence
from .results import Chunk, RequestStatistics, Result


class Request:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        # It stays pending while it runs, which is what lets `cancel` succeed.
        self.future: Future[Result] = Future()
        self.sequence: Sequence | None = None
        self.compiled: Compiled | None = None

    def fail(self, error: Exception) -> None:
        self._resolve(Result(error=error))

    def finish(self, sequence: Sequence) -> None:
        if self.future.cancelled():
            return
        result = _raw_result(sequence, self.vocabulary)
        try:
            self._resolve(self._read(result, sequence))
        except Exception as error:
            self._resolve(replace(result, finish_reason="error", error=error))
        except BaseException as error:
            self._resolve(
                replace(result, finish_reason="error", error=RuntimeError(f"reading raised {error!r}"))
            )

    def chunks(self, lengths: SimpleQueue[int | None]) -> Iterator[Chunk]:
        """`lengths` gets the sequence's length as it grows, and None when the future is done."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = shown = ""
        seen = 0
        reader: PartialReader | None = None
        while (length := lengths.get()) is not None:
            sequence = self.sequence
            assert sequence is not None
            new_tokens = sequence.text.tokens[max(seen, sequence.text.num_prompt) : length]
            text += decoder.decode(self.vocabulary.decode(new_tokens))
            seen = length
            safe = text[: len(text) - _held_back(text, sequence.sampling.stop)]
            if len(safe) > len(shown):
                if reader is None and self.compiled is not None:
                    reader = self.compiled.reader.partial_reader()
                value = safe if reader is None else _partial(reader, safe[len(shown) :])
                yield Chunk(safe, safe[len(shown) :], value)
                shown = safe
        result = self.future.result()
        yield Chunk(result.text, result.text[len(shown) :], result.value, result)

    def _resolve(self, result: Result) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            self.future.set_result(result)

    def _read(self, result: Result, sequence: Sequence) -> Result:
        if result.error is not None:
            return result
        if self.compiled is None:
            return replace(result, value=result.text)
        if result.finish_reason == "length":
            hit_context = len(result.tokens) < sequence.sampling.max_tokens
            limit, fix = ("the context", "shorten the prompt") if hit_context else ("max_tokens", "raise it")
            cause = f"the answer was cut off by {limit} after {len(result.tokens)} tokens"
            return replace(
                result, error=ValueError(f"{cause}: {fix}, or bound the answer's strings and lists")
            )
        if sequence.text.stop_offset is not None and not self._is_whole(sequence):
            raise ValueError("a stop string came before the constraint was met: leave out stop=")
        reader = self.compiled.reader
        return replace(result, value=reader.parse(result.text), reasoning=reader.reasoning(result.text))

    def _is_whole(self, sequence: Sequence) -> bool:
        """Whether the output before its stop string meets the constraint."""
        assert self.compiled is not None and sequence.text.stop_offset is not None
        vocabulary = self.vocabulary
        matcher = self.compiled.grammar.matcher()
        left = sequence.text.stop_offset
        for token in sequence.text.tokens[sequence.text.num_prompt :]:
            piece = vocabulary.decode([token])
            if len(piece) > left:
                break
            matcher.accept(token)
            left -= len(piece)
        rest = piece[:left].decode(errors="replace")
        spelled = vocabulary.encode(rest) if rest and vocabulary.encode else []
        return (
            vocabulary.decode(spelled) == piece[:left] and matcher.accept_all(spelled) and matcher.is_complete
        )


def _raw_result(sequence: Sequence, vocabulary: Vocabulary) -> Result:
    timings, scores = sequence.timings, sequence.scores
    scored = range(sequence.text.num_prompt, sequence.text.num_unsteered)
    tokens = sequence.text.tokens[sequence.text.num_prompt :]
    written = tokens[:-1] if tokens and tokens[-1] in vocabulary.stop_tokens else tokens
    text = _whole_characters(vocabulary.decode(written)[: sequence.text.stop_offset])
    steered = ""
    if sequence.text.num_steered:
        steered = text[len(_whole_characters(vocabulary.decode(written[: -sequence.text.num_steered]))) :]
    has_sampled = timings.first_token > 0
    return Result(
        text=text,
        finish_reason=sequence.text.ending or "error",
        error=sequence.text.error,
        steered=steered,
        tokens=tokens,
        logprobs=None if scores is None else [scores.known[at] for at in scored if at in scores.known],
        statistics=RequestStatistics(
            prompt_tokens=sequence.text.num_prompt,
            cached_tokens=sequence.table.num_cached or 0,
            jumped_tokens=sequence.text.num_jumped,
            time_to_first_token=timings.first_token - timings.arrival if has_sampled else None,
            time_to_last_token=timings.last_token - timings.arrival if has_sampled else None,
        ),
    )


def _whole_characters(data: bytes) -> str:
    return codecs.getincrementaldecoder("utf-8")("replace").decode(data)


def _held_back(text: str, stops: Iterable[str]) -> int:
    """How many characters at the end could be the start of a stop string."""
    starts = (size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
    return max(starts, default=0)


def _partial(reader: PartialReader, delta: str) -> object:
    try:
        return reader.feed(delta)
    except Exception:  # a preview must not end the stream: the last chunk reports any real fault
        return None
