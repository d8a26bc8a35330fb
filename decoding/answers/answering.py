"""One request's answer, from its prompt to its result.

Going back is one mechanism: another attempt is given the tokens that came before a value, and something else
in its place. The prefix cache still has those tokens, so nothing before the value is computed again. Leaving
a loop, `min_confidence`, retries and the rest differ only in what they put there.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ...grammars.runtime.forcing import spell
from ..compiling import Compiled
from ..engine.scores import Scores
from ..labels import doubt_about, shares, value_of
from ..options import Options
from ..procedures import Procedure, wait
from ..results import Note, Result
from .attempts import Asker, Listener
from .casing import Casing
from .fields import NUM_TOP, alternatives_of, fields_of
from .lists import reopened
from .loops import find_loop, way_out, without_repeats
from .reading import raw_result, whole_characters, with_value
from .retries import NUM_ALLOWED, NextBest, node_at, refused_value
from .weighing import Tokens, weigh
from .written import Beginning, Written, in_values

_MAX_LOOPS = _MAX_REPEATS = 8
_MAX_NULLS = 64
_MAX_EMPTY_LISTS = 16
_MAX_TRIES_A_RETRY = 6  # other tokens may spell a value that was refused


@dataclass
class Answering:
    asker: Asker
    compiled: Compiled | None
    options: Options
    ask_again: Callable[[str, str], Procedure[Asker]] | None
    """Given an answer and what is wrong with it, the prompt that goes on from there. None for token ids."""
    listener: Listener | None = None
    casing: Casing | None = None

    def result(self) -> Procedure[Result]:
        labels = self.compiled.grammar.grammar.labels() if self.compiled and self.options.rank else None
        spelled = {label: self._spellings(label) for label in labels or ()}
        if spelled and max(map(len, chain(*spelled.values()))) <= self.options.sampling.max_tokens:
            return (yield from self._ranked(list(spelled), list(spelled.values())))
        written = yield from self._settled(Beginning())
        result = self._read(written)
        retried: list[Note] = []
        next_best: dict[bytes, NextBest] = {}
        while len(retried) < self.options.retries and self._was_refused(written, result):
            if (retry := (yield from self._retry(written, result, next_best))) is None:
                break
            written, note = retry
            retried.append(note)
            result = self._read(written)
        result = replace(result, notes=(*retried, *result.notes))
        if result.error is not None or not self.options.needs_confidence:
            return result
        alternatives = (yield from alternatives_of(self.asker, written)) if self.options.fields else {}
        return self._with_fields(result, written, alternatives)

    def _attempt(self, begun: Beginning) -> Procedure[Written]:
        vocabulary, num_prompt = self.asker.attempts.vocabulary, len(self.asker.prompt)
        matcher = None if self.compiled is None else self.compiled.grammar.matcher()
        is_whole = bool(begun.tokens) and begun.tokens[-1] in vocabulary.stop_tokens
        if matcher is not None:
            is_allowed = matcher.accept_all(begun.tokens)
            assert is_allowed
            is_whole = matcher.is_stopped
        if (scores := self._scores()) is not None:
            scores.known = {num_prompt + at: score for at, score in begun.scores.items()}
        listener, self.listener = self.listener, None  # a stream cannot take back what it has shown
        sequence = yield from wait(self.asker.write(matcher, begun.tokens, is_whole, scores, listener))
        return Written(sequence, begun, self.compiled, vocabulary)

    def _scores(self) -> Scores | None:
        options, logprobs = self.options, self.options.sampling.logprobs
        if logprobs is None and not (options.needs_confidence or options.retries or self.casing):
            return None
        num_top = max(logprobs or 0, NUM_TOP * options.fields, int(self.casing is not None))
        scores = Scores(num_top, NUM_ALLOWED * bool(options.retries))
        if logprobs is None and self.compiled is not None and self.compiled.is_json:
            scores.matters = in_values(self.asker.attempts.vocabulary)
        return scores

    def _settled(self, begun: Beginning) -> Procedure[Written]:
        """An attempt, gone back over until it is in no loop and has no value that should be null."""
        num_given, num_repeats, num_loops, num_nulls = len(begun.tokens), 0, 0, 0
        empty_lists: set[bytes] = set()
        while True:
            written = yield from self._attempt(begun)
            may_reopen = self.options.leave_loops and len(empty_lists) < _MAX_EMPTY_LISTS
            if may_reopen and (again := (yield from reopened(self.asker, written, empty_lists))):
                pass
            elif num_repeats < _MAX_REPEATS and (again := self._without_repeats(written)):
                num_repeats += 1
            elif num_loops < _MAX_LOOPS and (again := self._out_of_a_loop(written)):
                num_loops += 1
            elif again := (yield from self._recased(written, num_given)):
                pass
            elif num_nulls < _MAX_NULLS and (again := self._with_a_null(written)):
                num_nulls += 1
            else:
                return written
            begun = again

    def _repeats(self, data: bytes) -> set[str]:
        """The items that quote only what others of their list do."""
        if self.compiled is None or not self.compiled.is_json:
            return set()
        return self.compiled.reader.repeats(whole_characters(data))

    def _without_repeats(self, written: Written) -> Beginning | None:
        repeats = set() if written.sequence.text.error else self._repeats(written.own_data)
        return without_repeats(written, repeats) if repeats else None

    def _out_of_a_loop(self, written: Written) -> Beginning | None:
        text = written.sequence.text
        ran_out = text.error is None and (text.ending == "length" or text.num_steered > 0)
        loop = find_loop(written) if ran_out and self.options.leave_loops else None
        return None if loop is None else way_out(written, loop, self.asker.attempts.vocabulary.stop_tokens[0])

    def _recased(self, written: Written, first: int) -> Procedure[Beginning | None]:
        if self.casing is None or written.sequence.text.error:
            return None
        return (yield from self.casing.recased(self.asker, written, first))

    def _with_a_null(self, written: Written) -> Beginning | None:
        floor = self.options.min_confidence
        if not floor or written.outline is None or written.sequence.text.error:
            return None
        for node in written.scan.scalars:
            if node.start >= len(written.own_data):
                break  # what was steered before it would pass for the model's own
            if node.end is not None and (confidence := written.confidence(node)) < floor:
                value, null = written.value(node), written.respelled(node.start, b"null")
                if value is not None and written.allows(*null):
                    told = (
                        f"became null: the model wrote {value!r:.200}, with a confidence of {confidence:.2g}"
                    )
                    return written.going_back(*null, _note("null", node.pointer, told))
        return None

    def _was_refused(self, written: Written, result: Result) -> bool:
        return isinstance(result.error, ValueError) and written.sequence.text.ending in ("stop", "closed")

    def _retry(
        self, written: Written, result: Result, next_best: dict[bytes, NextBest]
    ) -> Procedure[tuple[Written, Note] | None]:
        assert result.error is not None
        node, complaint = refused_value(result.error, written)
        if node is None and self.ask_again is not None:
            self.asker = yield from self.ask_again(result.text, complaint)
            next_best.clear()
            note = _note(
                "retry", "", f"was asked for again, after {result.text!r:.200} was refused: {complaint}"
            )
            return (yield from self._settled(Beginning())), note
        if (node := node or written.scan.root) is None:
            return None
        # A value is known by the text before it: after an earlier one has changed, what was refused may do.
        others = next_best.setdefault(written.data[: node.start], NextBest())
        told = f"was changed, after {written.value(node)!r:.200} was refused: {complaint}"
        note = _note("retry", node.pointer, told)
        for _ in range(_MAX_TRIES_A_RETRY):
            others.refuse(written, node)
            if (begun := others.next()) is None:
                break
            written = yield from self._settled(begun)
            path, node = node.path, node_at(written.scan.root or node, node.path)
            if node.end is None or node.path != path or written.value(node) not in others.refused:
                return written, note
        return None

    def _spellings(self, label: str) -> list[Tokens]:
        assert self.compiled is not None
        matcher = self.compiled.grammar.matcher()
        vocabulary, texts = matcher.vocabulary, [label, f" {label}"][: 1 + matcher.skips_first_space]
        return [(*spell([text.encode()], vocabulary), vocabulary.stop_tokens[0]) for text in texts]

    def _ranked(self, labels: list[str], spelled: list[list[Tokens]]) -> Procedure[Result]:
        options = self.options
        needs_all = options.needs_confidence or options.retries > 0
        num_exact = max(5, options.retries + 1) * len(spelled[0]) if needs_all else 1
        weights = yield from weigh(self.asker, [], list(chain(*spelled)), num_exact)
        by_label = np.reshape(weights, (len(labels), -1))
        logprobs = np.logaddexp.reduce(by_label, axis=1).tolist()
        probabilities, mass = shares(logprobs)
        notes = [note] if (note := doubt_about(mass)) else []
        order = sorted(range(len(labels)), key=lambda index: -logprobs[index])
        tried = order[: options.retries + 1]
        for index in tried:
            written = yield from self._settled(Beginning(list(spelled[index][by_label[index].argmax()])))
            if not self._was_refused(written, result := self._read(written)) or index == tried[-1]:
                break
            notes.append(
                _note("retry", "", f"was changed, after {labels[index]} was refused: {result.error}")
            )
        result = replace(result, notes=(*notes, *result.notes))
        if result.error is not None or not options.needs_confidence:
            return result
        assert self.compiled is not None
        values = [label if written.outline is None else json.loads(label) for label in labels]
        alternatives = {values[at]: math.exp(logprobs[at]) for at in order}
        parse = self.compiled.reader.parse
        result = replace(
            result, probabilities={value_of(labels[at], parse): probabilities[at] for at in order}
        )
        return self._with_fields(result, written, {"": alternatives})

    def _read(self, written: Written) -> Result:
        result = raw_result(written.sequence, self.asker.attempts.vocabulary)
        result = replace(result, notes=(*(note for _, note in written.begun.notes), *result.notes))
        has_ended = result.finish_reason in ("stop", "closed")
        # Those that the schema needs, or that kept coming.
        if has_ended and (repeats := self._repeats(written.data)):
            told = f"quotes only what other items quote, and is still there ({len(repeats)} such in all)"
            result = replace(result, notes=(*result.notes, _note("repeat", min(repeats), told)))
        if self.options.is_piece and has_ended and written.sequence.text.stop_offset is None:
            return result
        is_cut_off = result.finish_reason == "length" and result.error is None and self.compiled is not None
        if is_cut_off and (loop := find_loop(written)) is not None:
            fix = (
                "quote its values, bound it, or give an example"
                if self.options.leave_loops
                else "pass leave_loops=True"
            )
            cause = f"the answer ran out of tokens in a loop, where {loop}. More tokens will not help: {fix}"
            return replace(result, error=ValueError(cause))
        return with_value(result, written.sequence, self.compiled)

    def _with_fields(
        self, result: Result, written: Written, alternatives: dict[str, dict[Any, float]]
    ) -> Result:
        floor = self.options.min_confidence
        spans = {} if self.compiled is None else self.compiled.reader.spans(result.text)
        fields = fields_of(written, spans, alternatives, floor)
        unsure = [Note.of_doubt(pointer, field) for pointer, field in fields.items() if field.is_unsure]
        return replace(result, fields=fields, notes=(*result.notes, *unsure))


def _note(kind: str, pointer: str, told: str) -> Note:
    return Note(kind, f"{pointer or 'the answer'} {told}", pointer)
