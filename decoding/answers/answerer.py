"""A prompt and its options, made ready for answering. Whatever goes wrong is that request's own error."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from ...grammars import Grammar
from ..chats import is_begun, text_of
from ..compiling import Compiled, Compiler
from ..labels import as_taught, shares
from ..options import Options
from ..procedures import Procedure, wait
from ..prompts import PromptEncoder, as_messages, last_user_text
from ..results import Classification, Result
from ..sampling import Sampling
from ..thinking import Markers
from .answering import Answering
from .attempts import Asker, Attempts, Listener
from .reasoning import think
from .weighing import weigh


@dataclass
class Answerer:
    attempts: Attempts
    encoder: PromptEncoder
    compiler: Compiler
    thinking: Markers
    jumps: bool

    def answer(
        self,
        prompt: Any,
        grammar: Future[Compiled | Grammar] | None,
        options: Options,
        caller: Hashable,
        sample_index: int = 0,
        listener: Listener | None = None,
    ) -> Procedure[Result]:
        messages = reasoning = compiled = None

        def ask(prompt: Any) -> Procedure[Asker]:
            nonlocal reasoning
            tokens = self.encoder.encode(prompt, options, getattr(compiled, "reader", None))
            asker = Asker(self.attempts, caller, tokens, options.sampling, sample_index, self.jumps)
            if options.think:
                asker, reasoning = yield from think(
                    asker, self.thinking, options.think, self.encoder.encode_markup
                )
            return asker

        def ask_again(answer: str, complaint: str) -> Procedure[Asker]:
            assert messages is not None
            begun = text_of(messages.pop()["content"]) if is_begun(messages) else ""
            messages.append({"role": "assistant", "content": begun + answer})
            messages.append(
                {"role": "user", "content": f"That answer is not valid: {complaint}\nCorrect it."}
            )
            return ask(messages)

        try:
            messages = as_messages(prompt)
            compiled = None if grammar is None else (yield from wait(grammar))
            if isinstance(compiled, Grammar):
                source = last_user_text(prompt) if options.source is None else options.source
                quoting = compiled.with_source(source, "piece" if options.is_piece else "answer")
                compiled = self.compiler.compile_here(quoting)
            answering = Answering(
                (yield from ask(prompt)), compiled, options, ask_again if messages else None, listener
            )
            result = yield from answering.result()
        except Exception as error:  # it keeps its traceback
            return Result(error=error)
        return result if reasoning is None else replace(result, reasoning=reasoning)

    def classify(
        self, prompt: Any, labels: list[str], sampling: Sampling, caller: Hashable
    ) -> Procedure[Classification]:
        vocabulary = self.attempts.vocabulary
        try:
            asker = Asker(self.attempts, caller, self.encoder.encode(prompt), sampling)
            spelled = [
                self.encoder.encode_answer(text, vocabulary.size) for text in as_taught(labels, prompt)
            ]
            logprobs = yield from weigh(
                asker, [], [(*tokens, vocabulary.stop_tokens[0]) for tokens in spelled]
            )
            probabilities, mass = shares(logprobs)
        except Exception as error:  # as above
            return Classification(None, {}, 0.0, error)
        return Classification(
            labels[logprobs.index(max(logprobs))], dict(zip(labels, probabilities, strict=True)), mass
        )
