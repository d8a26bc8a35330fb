"""`Generator`: a model, and one running batch that all its callers share.

A mistake in a call's own arguments raises. Whatever goes wrong with one request is that request's
`Result.error`.
"""

from __future__ import annotations

import asyncio
import math
import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from ..grammars import Vocabulary, as_grammar
from ..grammars.turns import gives_way
from ..overlap.device import Device
from .answers.attempts import Asker, Attempts, Listener
from .answers.reading import raw_result, with_value
from .answers.streaming import chunks
from .assembly import assemble
from .compiling import Compiled, Compiler
from .engine.loop import StepLoop
from .engine.scores import Scores
from .engine.statistics import Statistics
from .models.loading import digest_of
from .procedures import Procedure, gather, start, wait
from .progress import progress_bar
from .prompts import Prompt, PromptEncoder, check_batch
from .results import Chunk, Classification, Result
from .sampling import Sampling, check_whole

T = TypeVar("T")


class Generator:
    """`model` is a Hugging Face name, a folder, a GGUF file or a loaded causal model. Safe to share.

    `overlap` makes masks while the model runs, and `jump_forward` writes forced text without sampling it.
    `max_sequences` and `max_step_tokens` bound a step; `cache_bytes` sizes the KV cache. `draft` is "lookup"
    or a smaller model with the same tokenizer, which guesses `draft_tokens` ahead. `device`, `dtype` and
    `model_options` (for `from_pretrained`) apply when loading.
    """

    vocabulary: Vocabulary
    max_context: int
    """The most tokens that a prompt and its answer may have together."""
    fallback_reason: str | None
    """Why the model runs in padded batches, or None if it runs on the paged cache."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        overlap: bool = True,
        jump_forward: bool = True,
        max_sequences: int | None = None,
        max_step_tokens: int | None = None,
        cache_bytes: int | None = None,
        max_context: int | None = None,
        draft: Any = None,
        draft_tokens: int = 4,
        mask_threads: int | None = None,
        device: str | torch.device | Device | None = None,
        dtype: str | torch.dtype | None = None,
        model_options: dict[str, Any] | None = None,
    ) -> None:
        parts = assemble(
            model,
            tokenizer,
            overlap=overlap,
            max_sequences=max_sequences,
            max_step_tokens=max_step_tokens,
            cache_bytes=cache_bytes,
            max_context=max_context,
            draft=draft,
            draft_tokens=draft_tokens,
            mask_threads=mask_threads,
            device=device,
            dtype=dtype,
            model_options=model_options or {},
        )
        self.model = parts.model
        self.tokenizer = parts.tokenizer
        self.vocabulary = parts.vocabulary
        self.max_context = parts.max_context
        self.fallback_reason = parts.fallback_reason
        self.jump_forward = jump_forward
        self._encoder = PromptEncoder(
            parts.tokenizer, parts.num_input_tokens, parts.max_context, parts.context_fix
        )
        self._loop = StepLoop(parts.engine)
        self._attempts = Attempts(self._loop, parts.vocabulary, parts.max_context)
        self._compiler = Compiler(parts.vocabulary)
        weakref.finalize(self, self._compiler.close)

    def generate(
        self,
        prompts: Iterable[Prompt],
        constraint: Any = None,
        *,
        max_tokens: int = 1024,
        temperature: float = 0.0,
        seed: int | None = None,
        n: int = 1,
        progress: bool = False,
        **sampling: Any,
    ) -> list[Result]:
        """`n` results for each prompt, in order. `constraint` is one for all, or a list with one for each.

        A bad constraint raises `GrammarError` if it is the one for all, and otherwise fails its own row.
        """
        options = Sampling.of(
            {"max_tokens": max_tokens, "temperature": temperature, "seed": seed, **sampling}
        )
        check_whole("n", n, 1)
        batch = list(check_batch(prompts))
        if isinstance(constraint, list | tuple):
            distinct = {id(each): _checked(each) for each in constraint}
            if len(constraint) != len(batch):
                raise ValueError(
                    f"{len(constraint)} constraints for {len(batch)} prompts: give one each, or one"
                )
            compiled = {key: self._compile(each) for key, each in distinct.items()}
            grammars = [compiled[id(each)] for each in constraint]
        else:
            shared = self._compile(_checked(constraint))
            if shared is not None:
                shared.result()
            grammars = [shared] * len(batch)
        caller = object()
        answers = (
            self._answer(prompt, grammar, options, caller, index)
            for prompt, grammar in zip(batch, grammars, strict=True)
            for index in range(n)
        )
        return self._run(answers, caller, progress)

    def submit(
        self, prompt: Prompt, constraint: Any = None, *, caller: Hashable = None, **sampling: Any
    ) -> Future[Result]:
        """Add one request to the running batch. Cancelling the future frees its row.

        The batch is shared evenly between callers. By default each thread that submits is one.
        """
        options = Sampling.of(sampling)
        caller = threading.current_thread() if caller is None else caller
        return start(self._answer(prompt, self._compile(_checked(constraint)), options, caller), caller)

    async def acall(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Result:
        """`submit`, awaited. Cancelling the task frees the row."""
        return await asyncio.wrap_future(self.submit(prompt, constraint, **{"caller": object(), **sampling}))

    def stream(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Iterator[Chunk]:
        """The answer as it grows. It starts when first read, and closing the iterator frees the row."""
        options, caller = Sampling.of(sampling), object()
        grammar = self._compile(_checked(constraint))
        reader = None if grammar is None else grammar.result().reader.partial_reader()
        answer = partial(self._answer, prompt, grammar, options, caller, 0)
        return chunks(lambda listener: start(answer(listener), caller), self.vocabulary, reader, options.stop)

    def classify(
        self, prompts: Iterable[Prompt], labels: Iterable[str], *, progress: bool = False
    ) -> list[Classification]:
        """Score each label as a whole answer: the model's probability of its tokens and then a stop."""
        names = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else []
        if (
            not names
            or not all(isinstance(name, str) and name for name in names)
            or len({*names}) < len(names)
        ):
            raise ValueError(f"labels must be a list of different strings, none empty, not {labels!r}")
        size, stop = self.vocabulary.size, self.vocabulary.stop_tokens[0]
        answers = [[*self._encoder.encode_answer(name, size), stop] for name in names]
        caller = object()
        return self._run(
            (self._rank(prompt, names, answers, caller) for prompt in check_batch(prompts)), caller, progress
        )

    def identity(self) -> dict[str, Any]:
        """What a job records of the model, to tell whether it has changed between two runs."""
        name = str(getattr(self.model, "name_or_path", ""))
        return {
            "model": os.path.realpath(name) if os.path.exists(name) else name,
            "weights": digest_of(self.model, self.tokenizer),
            "max_context": self.max_context,
            "jump_forward": self.jump_forward,
        }

    def statistics(self, *, reset: bool = False) -> Statistics:
        engine = self._loop.engine
        statistics = engine.recorder.snapshot(engine.scheduler.pages)
        if reset:
            engine.recorder.reset()
        return statistics

    @contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Record the steps that run inside the block, as a file that Perfetto opens."""
        recorder = self._loop.engine.recorder
        with open(path, "w", encoding="utf-8") as file:
            recorder.start_trace()
            try:
                yield
            finally:
                recorder.write_trace(file)

    def close(self) -> None:
        """Fail the requests that are unfinished, and end the generator's threads and processes."""
        self._loop.close()
        self._compiler.close()

    def check_open(self) -> None:
        """Raises if the generator has been closed, or has stopped."""
        self._loop.check_open()

    def __enter__(self) -> Generator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compile(self, constraint: Any) -> Future[Compiled] | None:
        self._loop.check_open()
        return None if constraint is None else self._compiler.compile(constraint)

    def _answer(
        self,
        prompt: Any,
        grammar: Future[Compiled] | None,
        sampling: Sampling,
        caller: Hashable,
        sample_index: int = 0,
        listener: Listener | None = None,
    ) -> Procedure[Result]:
        try:
            asker = Asker(
                self._attempts,
                caller,
                self._encoder.encode(prompt),
                sampling,
                sample_index,
                self.jump_forward,
            )
            compiled = None if grammar is None else (yield from wait(grammar))
            matcher = None if compiled is None else compiled.grammar.matcher()
            scores = None if sampling.logprobs is None else Scores(sampling.logprobs)
            sequence = yield from wait(asker.write(matcher, scores, listener))
            return with_value(raw_result(sequence, self.vocabulary), sequence, compiled)
        except Exception as error:  # this request's alone, with its traceback
            return Result(error=error)

    def _rank(
        self, prompt: Any, labels: list[str], answers: list[list[int]], caller: Hashable
    ) -> Procedure[Classification]:
        try:
            tokens = self._encoder.encode(prompt, room=max(map(len, answers)))
            asker = Asker(self._attempts, caller, tokens, Sampling(logprobs=0))
            sequences = yield from gather([asker.score(answer, Scores(0)) for answer in answers])
        except Exception as error:  # as above
            return Classification(None, {}, 0.0, error)
        return _classification(labels, [raw_result(sequence, self.vocabulary) for sequence in sequences])

    def _run(self, procedures: Iterable[Procedure[T]], caller: Hashable, progress: bool) -> list[T]:
        futures: list[Future[T]] = []
        try:
            with self._attempts.together():
                # Encoding thousands of prompts is long work too.
                gives_way(futures.extend)(start(procedure, caller) for procedure in procedures)
            if progress:
                with progress_bar(len(futures), 0, True) as advance:
                    for _ in as_completed(futures):
                        advance()
            return [future.result() for future in futures]
        finally:
            for future in reversed(futures):  # after Ctrl-C, nothing is left running
                future.cancel()


def _checked(constraint: Any) -> Any:
    if isinstance(constraint, str | bytes | list | tuple):
        as_grammar(constraint)  # raises the TypeError that says what to use
    return constraint


def _classification(labels: list[str], results: list[Result]) -> Classification:
    for result in results:
        if result.error is not None:
            return Classification(None, {}, 0.0, result.error)
    scores = [sum(entry.logprob for entry in result.logprobs or ()) for result in results]
    best = max(scores)
    if best == -math.inf:
        return Classification(None, {}, 0.0, FloatingPointError("the model gives every label probability 0"))
    weights = [math.exp(score - best) for score in scores]
    total = sum(weights)
    probabilities = {label: weight / total for label, weight in zip(labels, weights, strict=True)}
    return Classification(labels[scores.index(best)], probabilities, math.exp(best) * total)
