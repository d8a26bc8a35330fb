"""`Generator`: a model, and one running batch that all its callers share.

A mistake in a call's own arguments raises. Whatever goes wrong with one request is that request's
`Result.error`.
"""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import AsyncGenerator, Hashable, Iterable, Iterator
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, overload

import torch

from ..grammars import Grammar, Vocabulary, as_grammar
from ..grammars.tags import COMMON_FAMILY
from ..grammars.turns import gives_way
from ..overlap.device import Device
from .answers.answerer import Answerer
from .answers.attempts import Attempts
from .answers.streaming import chunks
from .assembly import assemble
from .awaiting import called, iterated, submitted
from .compiling import Compiled, Compiler
from .engine.budget import CacheBudget
from .engine.loop import StepLoop
from .engine.statistics import Statistics
from .labels import doubt_about
from .models.loading import digest_of, load_vision
from .models.vision import Vision
from .options import Options
from .procedures import Procedure, start
from .progress import progress_bar
from .prompts import Prompt, PromptEncoder, check_batch
from .results import Chunk, Classification, GenerationWarning, Result
from .sampling import Sampling, check_whole
from .thinking import markers_of

T = TypeVar("T")


class Generator:
    """`model` is a Hugging Face name, a folder, a GGUF file or a loaded causal model. Safe to share.

    `overlap` makes masks while the model runs, and `jump_forward` writes forced text without sampling it.
    `max_sequences` and `max_step_tokens` bound a step; `cache_bytes` sizes the KV cache. Up to `draft_tokens`
    choices of a constrained answer are guessed ahead where that pays. `draft` may instead be False, "lookup"
    or a smaller model with the same tokenizer. `device`, `dtype` and `model_options` apply when loading.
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
        cache_bytes: int | CacheBudget | None = None,
        host_cache_bytes: int | None = None,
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
            host_cache_bytes=host_cache_bytes,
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
        vision = self._vision = load_vision(
            parts.model, tokenizer, model_options or {}, parts.fallback_reason
        )
        if isinstance(vision, Vision):
            weakref.finalize(self, vision.close)
            if tokenizer is None or tokenizer is vision.processor:
                self.tokenizer = vision.tokenizer
        self._encoder = PromptEncoder(
            self.tokenizer, parts.num_input_tokens, parts.max_context, parts.context_fix
        )
        self._loop = StepLoop(parts.engine)
        self._attempts = Attempts(self._loop, parts.vocabulary, parts.max_context)
        self._compiler = Compiler(parts.vocabulary)
        self.thinking = markers_of(parts.vocabulary, getattr(parts.tokenizer, "chat_template", None))
        self._answerer = Answerer(
            self._attempts, self._encoder, self._compiler, self.thinking, jump_forward, vision
        )
        weakref.finalize(self, self._compiler.close)

    @property
    def jump_forward(self) -> bool:
        return self._answerer.jumps

    @jump_forward.setter
    def jump_forward(self, value: bool) -> None:
        self._answerer.jumps = value

    @property
    def tool_family(self) -> str:
        """The `model=` for `tools()`: the format of the chat template's own calls, or else the common one."""
        return self._encoder.template.family or COMMON_FAMILY

    @overload
    def generate(
        self, prompts: Iterable[Prompt], constraint: type[T], *, n: int = 1, **sampling: Any
    ) -> list[Result[T]]: ...
    @overload
    def generate(
        self, prompts: Iterable[Prompt], constraint: Any = None, *, n: int = 1, **sampling: Any
    ) -> list[Result]: ...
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
        given = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed, **sampling}
        check_whole("n", n, 1)
        batch = list(check_batch(prompts))
        options = Options.for_each(given, len(batch))
        compile = partial(self._compile, quoted=bool(given.get("quoted")))
        if isinstance(constraint, list | tuple):
            distinct = {id(each): _checked(each) for each in constraint}
            if len(constraint) != len(batch):
                raise ValueError(
                    f"{len(constraint)} constraints for {len(batch)} prompts: give one each, or one"
                )
            compiled = {key: compile(each) for key, each in distinct.items()}
            grammars = [compiled[id(each)] for each in constraint]
        else:
            shared = compile(_checked(constraint))
            if shared is not None:
                shared.result()
            grammars = [shared] * len(batch)
        caller = object()
        answers = (
            self._answerer.answer(prompt, grammar, own, caller, index)
            for prompt, grammar, own in zip(batch, grammars, options, strict=True)
            for index in range(n)
        )
        return self._run(answers, caller, progress)

    @overload
    def submit(self, prompt: Prompt, constraint: type[T], **sampling: Any) -> Future[Result[T]]: ...
    @overload
    def submit(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Future[Result]: ...
    def submit(
        self, prompt: Prompt, constraint: Any = None, *, caller: Hashable = None, **sampling: Any
    ) -> Future[Result]:
        """Add one request to the running batch. Cancelling the future frees its row.

        The batch is shared evenly between callers. By default each thread that submits is one.
        """
        options = Options.of(sampling)
        caller = threading.current_thread() if caller is None else caller
        return start(
            self._answerer.answer(
                prompt, self._compile(_checked(constraint), options.quoted), options, caller
            ),
            caller,
        )

    @overload
    async def acall(self, prompt: Prompt, constraint: type[T], **sampling: Any) -> Result[T]: ...
    @overload
    async def acall(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Result: ...
    async def acall(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Result:
        """`submit`, awaited. Cancelling the task frees the row."""
        return await submitted(lambda: self.submit(prompt, constraint, **{"caller": object(), **sampling}))

    def stream(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> Iterator[Chunk]:
        """The answer as it grows. It starts when first read, and closing the iterator frees the row."""
        options, caller = Options.of(sampling), object()
        grammar = self._compile(_checked(constraint), options.quoted)
        compiled = None if grammar is None else grammar.result()
        reader = compiled.reader if isinstance(compiled, Compiled) else compiled
        answer = partial(self._answerer.answer, prompt, grammar, options, caller, 0)
        return chunks(
            lambda listener: start(answer(listener), caller),
            None if reader is None else reader.partial_reader(),
            options.sampling.stop,
        )

    def astream(self, prompt: Prompt, constraint: Any = None, **sampling: Any) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`. Closing it, or cancelling the task that reads it, frees the row."""
        return iterated(lambda: self.stream(prompt, constraint, **sampling))

    def classify(
        self,
        prompts: Iterable[Prompt],
        labels: Iterable[str],
        *,
        progress: bool = False,
        cache_salt: str | None = None,
    ) -> list[Classification]:
        """Score each label as a whole answer: the model's probability of its tokens and then a stop."""
        names = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else []
        if (
            not names
            or not all(isinstance(name, str) and name for name in names)
            or len({*names}) < len(names)
        ):
            raise ValueError(f"labels must be a list of different strings, none empty, not {labels!r}")
        for name in names:
            self._encoder.encode_answer(
                name, self.vocabulary.size
            )  # a label that cannot be written fails the call
        caller, sampling = object(), Sampling(cache_salt=cache_salt)
        rankings = (
            self._answerer.classify(prompt, names, sampling, caller) for prompt in check_batch(prompts)
        )
        found = self._run(rankings, caller, progress)
        doubts = [note for each in found if each.error is None and (note := doubt_about(each.mass))]
        if doubts:
            message = f"for {len(doubts)} of {len(found)} prompts: {doubts[0].message}"
            warnings.warn(message, GenerationWarning, stacklevel=2)
        return found

    async def aclassify(
        self, prompts: Iterable[Prompt], labels: Iterable[str], *, cache_salt: str | None = None
    ) -> list[Classification]:
        """`classify`, awaited."""
        return await called(lambda: self.classify(prompts, labels, cache_salt=cache_salt))

    def identity(self) -> dict[str, Any]:
        """What a job records of the model, to tell whether it has changed between two runs."""
        name = str(getattr(self.model, "name_or_path", ""))
        return {
            "model": os.path.realpath(name) if os.path.exists(name) else name,
            "weights": digest_of(self.model, self.tokenizer),
            "max_context": self.max_context,
            "jump_forward": self.jump_forward,
            **({"pictures": self._vision.settings} if isinstance(self._vision, Vision) else {}),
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
        if isinstance(self._vision, Vision):
            self._vision.close()

    def check_open(self) -> None:
        """Raises if the generator has been closed, or has stopped."""
        self._loop.check_open()

    def __enter__(self) -> Generator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compile(self, constraint: Any, quoted: bool) -> Future[Compiled | Grammar] | None:
        self._loop.check_open()
        if constraint is None and quoted:
            raise ValueError("quoted=True needs a type or a schema, whose values are then quoted")
        return None if constraint is None else self._compiler.compile(constraint, quoted)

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
