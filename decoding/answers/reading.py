"""A sequence that has ended, read into text and then into a value."""

from __future__ import annotations

import codecs
from dataclasses import replace
from itertools import islice

from ...grammars import Vocabulary
from ..compiling import Compiled
from ..engine.sequence import Sequence
from ..engine.text import Text
from ..results import Note, RequestStatistics, Result, TokenLogprob


def raw_result(sequence: Sequence, vocabulary: Vocabulary) -> Result:
    """What was written, as yet with no value."""
    text, timings, scores = sequence.text, sequence.timings, sequence.scores
    tokens = text.tokens[text.num_prompt :]
    end = len(text.tokens) - bool(tokens and tokens[-1] in vocabulary.stop_tokens)
    whole = whole_characters(text.spelled(text.num_prompt, end)[: text.stop_offset])
    steered = ""
    if text.num_steered:
        steered = whole[len(whole_characters(text.spelled(text.num_prompt, end - text.num_steered))) :]
    logprobs = None
    if scores is not None and (num_top := sequence.sampling.logprobs) is not None:
        known = [
            (text.tokens[at], scores.known[at])
            for at in range(text.num_prompt, text.num_unsteered)
            if at in scores.known
        ]
        logprobs = [
            TokenLogprob(token, it.logprob, dict(islice(it.top.items(), num_top))) for token, it in known
        ]
    has_sampled = timings.first_token > 0
    return Result(
        text=whole,
        finish_reason=text.ending or "error",
        error=text.error,
        steered=steered,
        tokens=tokens,
        logprobs=logprobs,
        statistics=RequestStatistics(
            prompt_tokens=text.num_prompt,
            cached_tokens=sequence.table.num_cached or 0,
            jumped_tokens=text.num_jumped,
            time_to_first_token=timings.first_token - timings.arrival if has_sampled else None,
            time_to_last_token=timings.last_token - timings.arrival if has_sampled else None,
        ),
        notes=(Note.of_steering(steered),) if steered else (),
    )


def with_value(result: Result, sequence: Sequence, compiled: Compiled | None) -> Result:
    """Runs the user's validators. Whatever they raise is the result's error."""
    if result.error is not None:
        return result
    if compiled is None:
        return replace(result, value=result.text)
    if result.finish_reason == "length":
        hit_context = len(result.tokens) < sequence.sampling.max_tokens
        limit, fix = ("the context", "shorten the prompt") if hit_context else ("max_tokens", "raise it")
        cause = f"the answer was cut off by {limit} after {len(result.tokens)} tokens"
        return replace(result, error=ValueError(f"{cause}: {fix}, or bound the answer's strings and lists"))
    reader = compiled.reader
    try:
        if sequence.text.stop_offset is not None and not _is_whole_before_stop(sequence.text, compiled):
            raise ValueError("a stop string came before the constraint was met: leave out stop=")
        return replace(result, value=reader.parse(result.text), reasoning=reader.reasoning(result.text))
    except Exception as error:
        return replace(result, finish_reason="error", error=error)
    except BaseException as exit:
        failure = RuntimeError(f"reading raised {exit!r}")
        failure.__cause__ = exit
        return replace(result, finish_reason="error", error=failure)


def whole_characters(data: bytes) -> str:
    return codecs.getincrementaldecoder("utf-8")("replace").decode(data)


def _is_whole_before_stop(text: Text, compiled: Compiled) -> bool:
    matcher = compiled.grammar.matcher()
    vocabulary, left = matcher.vocabulary, text.stop_offset or 0
    for at, token in enumerate(text.tokens[text.num_prompt :], text.num_prompt):
        piece = text.spelled(at, at + 1)
        if len(piece) > left:
            break
        matcher.accept(token)
        left -= len(piece)
    rest = piece[:left].decode(errors="replace")
    spelled = vocabulary.encode(rest) if rest and vocabulary.encode else []
    return vocabulary.decode(spelled) == piece[:left] and matcher.accept_all(spelled) and matcher.is_complete
