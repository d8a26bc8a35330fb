"""A GGUF file's own tokenizer and chat template, called as a transformers tokenizer is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import llama_cpp
from transformers.utils.chat_template_utils import render_jinja_template

from ....grammars import Vocabulary
from .model import LlamaModel
from .vocabulary import read_tokens

_LEAD = "\n"  # SentencePiece's space goes before this, and not before the text


class LlamaTokenizer:
    def __init__(self, model: LlamaModel) -> None:
        self._model = model
        kind = llama_cpp.llama_vocab_type(model.vocab)
        if kind in (llama_cpp.LLAMA_VOCAB_TYPE_NONE, llama_cpp.LLAMA_VOCAB_TYPE_WPM):
            raise ValueError(
                f"{model.name_or_path!r} has no tokenizer whose text is its tokens' bytes joined: "
                "pass one, as in Generator(path, tokenizer)"
            )
        texts, special, stops = read_tokens(model.vocab)
        if not stops:
            raise ValueError(f"{model.name_or_path!r} names no stop token: use Generator(path, tokenizer)")
        cut = _Cut(model)
        self.vocabulary = Vocabulary(
            texts, stop_tokens=stops, special_tokens=special, encode=cut, drops_first_space=cut.adds_space
        )
        self.all_special_tokens = list(special)
        self.chat_template = model.metadata("tokenizer.chat_template")
        self.bos_token_id: int = llama_cpp.llama_vocab_bos(model.vocab)
        self.eos_token_id = stops[0]
        self.bos_token = self.decode([self.bos_token_id]) if self.bos_token_id >= 0 else ""
        self.eos_token = self.decode([self.eos_token_id])

    def __len__(self) -> int:
        return self.vocabulary.size

    def encode(
        self, text: str, add_special_tokens: bool = True, split_special_tokens: bool = False, **_: Any
    ) -> list[int]:
        return _tokenize(self._model, text, add_special_tokens, not split_special_tokens)

    def decode(self, tokens: Iterable[int]) -> str:
        return self.vocabulary.decode(tokens).decode(errors="replace")

    def apply_chat_template(
        self, messages: Sequence[Mapping[str, Any]], tokenize: bool = True, **options: Any
    ) -> str | list[int]:
        if not self.chat_template:
            raise ValueError(f"{self._model.name_or_path!r} has no chat template")
        variables: dict[str, Any] = {"bos_token": self.bos_token, "eos_token": self.eos_token, **options}
        chats: Any = [messages]
        rendered: Any = render_jinja_template(chats, chat_template=self.chat_template, **variables)
        text: str = rendered[0][0]
        return self.encode(text, add_special_tokens=False) if tokenize else text


class _Cut:
    """Cuts text as in the middle of an output. It is pickled as its file's path."""

    def __init__(self, model: LlamaModel) -> None:
        self._model = model
        pieces = [llama_cpp.llama_vocab_get_text(model.vocab, it) for it in _tokenize(model, _LEAD)]
        self._lead = _tokenize(model, _LEAD) if pieces and pieces[0].startswith("▁".encode()) else []
        self.adds_space = bool(self._lead)  # and then llama.cpp's decoder takes it off again

    def __call__(self, text: str) -> list[int]:
        if not self._lead:
            return _tokenize(self._model, text)
        tokens = _tokenize(self._model, _LEAD + text)
        return tokens[len(self._lead) :] if tokens[: len(self._lead)] == self._lead else []

    def __reduce__(self) -> tuple[Any, ...]:
        return _cut_of, (self._model.name_or_path,)


def _cut_of(path: str) -> _Cut:
    return _Cut(LlamaModel(path, vocab_only=True))


def _tokenize(
    model: LlamaModel, text: str, add_special: bool = False, parse_special: bool = False
) -> list[int]:
    data, room = text.encode(), len(text) // 2 + 8
    while True:
        tokens = (llama_cpp.llama_token * room)()
        count = llama_cpp.llama_tokenize(
            model.vocab, data, len(data), tokens, room, add_special, parse_special
        )
        if count >= 0:
            return list(tokens[:count])
        room = -count
