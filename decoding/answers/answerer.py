"""A prompt and its options, made ready for answering. Whatever goes wrong is that request's own error."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from ...grammars import Grammar
from ..chats import Message, correction_turns, is_begun, text_of
from ..compiling import Compiled, Compiler
from ..labels import as_taught, shares
from ..models.vision import Seen, Vision
from ..options import Options
from ..pictures import pictures_in
from ..procedures import Procedure, wait
from ..prompts import PromptEncoder, PromptTooLongError, as_messages, last_user_text
from ..results import Classification, Result
from ..sampling import Sampling
from ..thinking import Markers
from .answering import Answering
from .attempts import Asker, Attempts, Listener
from .casing import Casing
from .reasoning import think
from .weighing import weigh


@dataclass
class Answerer:
    attempts: Attempts
    encoder: PromptEncoder
    compiler: Compiler
    thinking: Markers
    jumps: bool
    vision: Vision | str
    """Or why the model cannot be shown pictures."""

    def answer(
        self,
        prompt: Any,
        grammar: Future[Compiled | Grammar] | None,
        options: Options,
        caller: Hashable,
        sample_index: int = 0,
        listener: Listener | None = None,
    ) -> Procedure[Result]:
        messages = reasoning = compiled = casing = None
        seen: list[Seen] = []
        held = ExitStack()

        def ask(prompt: Any) -> Procedure[Asker]:
            nonlocal reasoning
            tokens = self.encoder.encode(prompt, options, getattr(compiled, "reader", None))
            asker = Asker(self.attempts, caller, tokens, options.sampling, sample_index, self.jumps)
            asker = self._showing(asker, seen)
            if options.think:
                asker, reasoning = yield from think(
                    asker, self.thinking, options.think, self.encoder.encode_markup
                )
            return asker

        def ask_again(answer: str, complaint: str) -> Procedure[Asker]:
            assert messages is not None
            begun = text_of(messages.pop()["content"]) if options.continues and is_begun(messages) else ""
            messages.extend(correction_turns(begun + answer, complaint))
            return ask(messages)

        try:
            messages = as_messages(prompt)
            compiled = None if grammar is None else (yield from wait(grammar))
            if isinstance(compiled, Grammar):
                source = last_user_text(prompt) if options.source is None else options.source
                quoting = compiled.with_source(source, "piece" if options.is_piece else "answer")
                compiled = self.compiler.compile_here(quoting)
                if not options.sampling.temperature and not _has_examples(messages or []):
                    casing = Casing(source, compiled)
            seen += yield from self._look(messages, caller, options.sampling.cache_salt, held)
            asker = yield from ask(prompt)
            answering = Answering(asker, compiled, options, ask_again if messages else None, listener, casing)
            result = yield from answering.result()
        except Exception as error:  # it keeps its traceback
            return Result(error=error)
        finally:
            held.close()
        return result if reasoning is None else replace(result, reasoning=reasoning)

    def classify(
        self, prompt: Any, labels: list[str], sampling: Sampling, caller: Hashable
    ) -> Procedure[Classification]:
        vocabulary, held = self.attempts.vocabulary, ExitStack()
        try:
            seen = yield from self._look(as_messages(prompt), caller, sampling.cache_salt, held)
            asker = self._showing(Asker(self.attempts, caller, self.encoder.encode(prompt), sampling), seen)
            spelled = [self._spelled(text) for text in as_taught(labels, prompt)]
            logprobs = yield from weigh(
                asker, [], [(*tokens, vocabulary.stop_tokens[0]) for tokens in spelled]
            )
            probabilities, mass = shares(logprobs)
        except Exception as error:  # as above
            return Classification(None, {}, 0.0, error)
        finally:
            held.close()
        return Classification(
            labels[logprobs.index(max(logprobs))], dict(zip(labels, probabilities, strict=True)), mass
        )

    def _spelled(self, label: str) -> list[int]:
        """With the space that such a model writes first, where its tokenizer does not add that."""
        vocabulary = self.attempts.vocabulary
        tokens = self.encoder.encode_answer(label, vocabulary.size)
        if vocabulary.drops_first_space and not vocabulary.decode(tokens).startswith(b" "):
            return self.encoder.encode_answer(f" {label}", vocabulary.size)
        return tokens

    def _look(
        self, messages: list[Message] | None, caller: Hashable, salt: str | None, held: ExitStack
    ) -> Procedure[list[Seen]]:
        if not (pictures := pictures_in(messages or ())):
            return []
        if isinstance(self.vision, str):
            raise ValueError(f"the prompt has a picture, but {self.vision}")
        return (yield from wait(held.enter_context(self.vision.looking_at(pictures, caller, salt))))

    def _showing(self, asker: Asker, seen: list[Seen]) -> Asker:
        """Different pictures have the same tokens, so their digests salt the cache."""
        if not seen or isinstance(self.vision, str):
            return asker
        tokens, overlay = self.vision.placed(asker.prompt, seen)
        if len(tokens) >= self.attempts.max_context:
            raise PromptTooLongError(
                f"with its pictures the prompt has {len(tokens):,} tokens, which leaves no room for an "
                f"answer in the context of {self.attempts.max_context:,}: show fewer, or give the "
                "processor a smaller size"
            )
        digests = "\0".join(each.digest for each in seen)
        sampling = replace(asker.sampling, cache_salt=f"\0{digests}\0{asker.sampling.cache_salt or ''}")
        return replace(asker, prompt=tokens, overlay=overlay, pictures=digests, sampling=sampling)


def _has_examples(messages: list[Message]) -> bool:
    """A model that has seen an answer keeps the source's case, so watching it would only cost time."""
    return any(each["role"] == "assistant" and "tool_calls" not in each for each in messages[:-1])
