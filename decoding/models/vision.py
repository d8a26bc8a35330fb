"""A vision model's eyes: a picture becomes a run of tokens, and the embeddings that some of them stand for.

Pictures are encoded beside the step loop, so text requests never wait for one. The decoder then treats their
positions like any others. That is right only for a model with plain causal attention and plain positions,
which no flag tells, so the families are listed, and each is tested against its stock forward pass.
"""

from __future__ import annotations

import copy
import hashlib
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from jinja2 import TemplateError

from ...grammars import Cache, Vocabulary
from ...overlap.workers import Workers
from ..engine.batch import Row
from ..engine.sequence import Overlay
from ..pictures import Picture, digest_of_pixels
from ..results import UnavailableError
from .openmp import end_idle_team
from .views import private_view

FAMILIES = ("idefics3", "llava")
_MAX_CACHE_BYTES = 128 << 20
_MAX_REQUESTS = 64  # that hold embeddings, so that a long job's pictures are not all in memory at once


class Seen(NamedTuple):
    digest: str
    tokens: list[int]
    embeddings: torch.Tensor
    """A row for each image token among `tokens`."""


class Vision:
    def __init__(self, model: Any, processor: Any) -> None:
        self._model = private_view(model)
        self.processor = processor
        self._image_token: int = model.config.image_token_id
        self.tokenizer = copy.copy(processor.tokenizer)
        self.tokenizer.chat_template = processor.chat_template or processor.tokenizer.chat_template
        self._seen: Cache[tuple[str | None, str], Seen] = Cache(_MAX_CACHE_BYTES)
        self._threads = Workers("maskahead-vision", max_per_key=1)  # so callers take turns
        self._room = threading.Semaphore(_MAX_REQUESTS)
        self._encoding = threading.RLock()
        self._is_closed = False

    @property
    def settings(self) -> str:
        """A digest of how pictures are scaled and cut up."""
        described = self.processor.image_processor.to_json_string()
        return hashlib.blake2b(described.encode(), digest_size=8).hexdigest()

    @contextmanager
    def looking_at(
        self, pictures: list[Picture], caller: Hashable, salt: str | None
    ) -> Iterator[Future[list[Seen]]]:
        """The request counts as holding its embeddings until the block ends."""
        has_left = threading.Event()
        future = self._threads.submit(partial(self._look, pictures, salt, has_left), caller)
        try:
            yield future
        finally:
            has_left.set()
            future.cancel()
            future.add_done_callback(lambda done: None if done.cancelled() else self._room.release())

    def placed(self, tokens: list[int], seen: list[Seen]) -> tuple[list[int], Overlay]:
        """A prompt in which the chat template wrote one image token for each picture, written out."""
        if (count := tokens.count(self._image_token)) != len(seen):
            raise ValueError(
                f"the chat template wrote {count} places for {len(seen)} pictures: use the model's own"
            )
        runs = (each.tokens for each in seen)
        whole = [it for token in tokens for it in (next(runs) if token == self._image_token else [token])]
        positions = [at for at, token in enumerate(whole) if token == self._image_token]
        return whole, Overlay(positions, torch.cat([each.embeddings for each in seen]))

    def close(self) -> None:
        """Waits for the picture in hand: a thread that is inside torch at exit aborts the process."""
        self._is_closed = True
        with self._encoding:
            pass

    def _look(self, pictures: list[Picture], salt: str | None, has_left: threading.Event) -> list[Seen]:
        self._room.acquire()
        return [seen for picture in pictures if (seen := self._see(picture, salt, has_left)) is not None]

    def _see(self, picture: Picture, salt: str | None, has_left: threading.Event) -> Seen | None:
        with self._encoding:
            if self._is_closed:
                raise UnavailableError("the generator is closed")
            if has_left.is_set():
                return None
            image = picture.image()
            digest = digest_of_pixels(image)
            if (seen := self._seen.get((salt, digest))) is None:
                seen = Seen(digest, *self._encode(image))
                end_idle_team()
                self._seen.put((salt, digest), seen, seen.embeddings.nbytes + 40 * len(seen.tokens))
            return seen

    @torch.inference_mode()
    def _encode(self, image: Any) -> tuple[list[int], torch.Tensor]:
        model, processor = self._model, self.processor
        inputs = processor(
            text=[processor.image_token], images=[[image]], add_special_tokens=False, return_tensors="pt"
        ).to(model.device, model.dtype)
        pixels = {name: value for name, value in inputs.items() if name.startswith("pixel_")}
        features = model.get_image_features(**pixels, return_dict=True).pooler_output
        embeddings = torch.cat([each.reshape(-1, each.shape[-1]) for each in features]).cpu()
        tokens = inputs["input_ids"][0].tolist()
        if tokens.count(self._image_token) != len(embeddings):
            raise ValueError(
                f"the processor made {tokens.count(self._image_token)} tokens of a picture, and the model "
                f"{len(embeddings)} embeddings: use the model's own processor"
            )
        return tokens, embeddings


def as_answered(vocabulary: Vocabulary, model: Any, tokenizer: Any) -> Vocabulary:
    """SmolVLM's prompt ends in "Assistant:", and its answer begins with a space that is not its own."""
    if model.config.model_type not in FAMILIES or not tokenizer.chat_template:
        return vocabulary
    turns = [{"role": role, "content": [{"type": "text", "text": "a"}]} for role in ("user", "assistant")]
    write = partial(tokenizer.apply_chat_template, tokenize=False)
    with suppress(TemplateError, TypeError):  # one that takes no parts is not for pictures
        if write(turns).startswith(write(turns[:1], add_generation_prompt=True) + " a"):
            vocabulary = copy.copy(vocabulary)  # the tokenizer's other users share it
            vocabulary.drops_first_space = True
    return vocabulary


def inputs_of(model: Any, tokens: torch.Tensor, rows: list[Row]) -> dict[str, torch.Tensor]:
    """A packed step's input: its tokens, or their embeddings if some of them are a picture's."""
    places: list[int] = []
    pieces, offset = [], 0
    for row in rows:
        if row.sequence.overlay is not None:
            positions, embeddings = row.sequence.overlay.between(row.start, row.end)
            places += [offset + position - row.start for position in positions]
            pieces.append(embeddings)
        offset += row.end - row.start
    # A draft model may have another width. It then guesses without the pictures.
    if not places or pieces[0].shape[1] != model.get_input_embeddings().weight.shape[1]:
        return {"input_ids": tokens[None]}
    embedded = model.get_input_embeddings()(tokens)
    embedded[places] = torch.cat(pieces).to(embedded)
    return {"inputs_embeds": embedded[None]}
