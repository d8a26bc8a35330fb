"""`Generator`: a model, and one running batch that all its callers share.

A mistake in a call's own arguments raises. Whatever goes wrong with one request is that request's
`Result.error`.
"""

from __future__ import annotations

import asyncio
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch

from ..grammars import Vocabulary, as_grammar
from ..overlap.device import Device
from .assembly import assemble
from .compiling import Compiled, Compiler
from .engine.loop import StepLoop
from .engine.sequence import Scores, Sequence, noise_key
from .engine.statistics import Statistics
from .engine.text import Text
from .progress import progress_bar
from .prompts import Prompt, PromptEncoder, check_batch
from .request import Request
from .results import Chunk, Classification, Result
from .sampling import Sampling, check_whole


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
        self._context_fix = parts.context_fix
        self._encoder = PromptEncoder(parts.tokenizer, parts.num_input_tokens)
        self._loop = StepLoop(parts.engine)
        self._compiler = Compiler(parts.vocabulary)
        self._readers = ThreadPoolExecutor(32, thread_name_prefix="maskahead-read")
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
        requests = [
            (self._request(prompt, options, sample_index=index), grammar)
            for prompt, grammar in zip(batch, grammars, strict=True)
            for index in range(n)
        ]
        return self._run(requests, progress)

    def submit(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Future[Result]:
        """Add one request to the running batch. Cancelling the future frees its row."""
        options = Sampling.of(sampling)
        grammar = self._compile(_checked(constraint))
        request = self._request(prompt, options)
        self._start([(request, grammar)])
        return request.future

    async def acall(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Result:
        """`submit`, awaited. Cancelling the task frees the row."""
        return await asyncio.wrap_future(self.submit(prompt, constraint, **sampling))

    def stream(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Iterator[Chunk]:
        """The answer as it grows. It starts when first read, and closing the iterator frees the row."""
        options = Sampling.of(sampling)
        grammar = self._compile(_checked(constraint))
        if grammar is not None:
            grammar.result()
        return self._stream(self._request(prompt, options), grammar)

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
        options = Sampling(logprobs=0)
        requests = [
            self._request(prompt, options, answer) for prompt in check_batch(prompts) for answer in answers
        ]
        results = self._run([(request, None) for request in requests], progress)
        return [
            _classification(names, results[at : at + len(names)]) for at in range(0, len(results), len(names))
        ]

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
        self._readers.shutdown(wait=False)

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

    def _request(
        self, prompt: Any, sampling: Sampling, answer: list[int] | None = None, *, sample_index: int = 0
    ) -> Request:
        request = Request(self.vocabulary)
        try:
            tokens = self._encoder.encode(prompt)
            if len(tokens) + (len(answer) if answer else 1) > self.max_context:
                raise ValueError(
                    f"the prompt has {len(tokens):,} tokens, which leaves no room for an answer in the "
                    f"context of {self.max_context:,}: {self._context_fix}"
                )
        except Exception as error:
            request.fail(error)
            return request
        text = Text(tokens, sampling, self.vocabulary, self.max_context)
        request.sequence = sequence = Sequence(text, sampling, noise_key(sampling.seed, sample_index, tokens))
        sequence.jumps = self.jump_forward
        if sampling.logprobs is not None:
            sequence.scores = Scores(sampling.logprobs)
        if answer and sequence.scores is not None:
            text.tokens += answer
            text.ending = "stop"
            sequence.scores.note(text, text.num_prompt)
        sequence.on_finish = partial(self._hand_back, request)
        request.future.add_done_callback(partial(_on_done, weakref.ref(self._loop), weakref.ref(sequence)))
        return request

    def _start(self, requests: list[tuple[Request, Future[Compiled] | None]]) -> None:
        """Those whose grammars are ready join together; each of the rest, when its own is."""
        ready = []
        for request, grammar in requests:
            if grammar is None or grammar.done():
                ready += self._prepare(request, grammar)
            else:
                grammar.add_done_callback(partial(self._start_late, request))
        self._loop.add(ready)

    def _start_late(self, request: Request, grammar: Future[Compiled]) -> None:
        try:
            self._loop.check_open()
            self._loop.add(self._prepare(request, grammar))
        except RuntimeError as error:
            request.fail(error)

    def _prepare(self, request: Request, grammar: Future[Compiled] | None) -> list[Sequence]:
        if request.sequence is None or request.future.done():
            return []
        if grammar is not None:
            try:
                request.compiled = grammar.result()
                request.sequence.matcher = request.compiled.grammar.matcher()
            except Exception as error:
                request.fail(error)
                return []
        return [request.sequence]

    def _hand_back(self, request: Request, sequence: Sequence) -> None:
        sequence.on_finish = None
        try:
            self._readers.submit(request.finish, sequence)
        except RuntimeError:  # the interpreter is shutting down
            request.finish(sequence)

    def _run(self, requests: list[tuple[Request, Future[Compiled] | None]], progress: bool) -> list[Result]:
        futures = [request.future for request, _ in requests]
        try:
            self._start(requests)
            if progress:
                with progress_bar(len(futures), 0, True) as advance:
                    for _ in as_completed(futures):
                        advance()
            return [future.result() for future in futures]
        finally:
            for future in reversed(futures):  # after Ctrl-C, nothing is left running
                future.cancel()

    def _stream(self, request: Request, grammar: Future[Compiled] | None) -> Iterator[Chunk]:
        lengths: SimpleQueue[int | None] = SimpleQueue()
        if request.sequence is not None:
            request.sequence.on_tokens = lengths.put
        request.future.add_done_callback(lambda _: lengths.put(None))
        try:
            self._start([(request, grammar)])
            yield from request.chunks(lengths)
        finally:
            request.future.cancel()


def _on_done(
    loop_ref: Callable[[], StepLoop | None],
    sequence_ref: Callable[[], Sequence | None],
    future: Future[Result],
) -> None:
    """Weak, so that a future which is kept does not keep the model or the prompt."""
    if future.cancelled():
        future.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`
        loop, sequence = loop_ref(), sequence_ref()
        if loop is not None and sequence is not None:
            loop.cancel(sequence)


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
