"""A llama.cpp context: one KV cache of cells, each holding a token for any number of numbered sequences.

llama.cpp clears a cache when it makes one, so all of it costs memory at once. A context therefore starts
small, and moves to a larger one when it is full.
"""

from __future__ import annotations

import ctypes
import weakref
from dataclasses import dataclass, field
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from .model import LlamaModel, logged_error

MAX_SEQUENCES = 256  # llama.cpp's own limit
MAX_TOKENS = 512  # in one call of the model
CACHE_TYPES = [
    getattr(llama_cpp, f"GGML_TYPE_{name}") for name in ("F32", "F16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")
]
_NO_ROOM = 1
# On a CPU, plain attention is the quicker over a small cache. The fused kernel skips other sequences' cells,
# and needs no memory for the scores.
_MAX_PLAIN_CELLS = 1024
# That kernel converts 16-bit cells each time that it reads them, so a small cache is quicker in 32 bits.
_MAX_WIDE_BYTES = 256 << 20


@dataclass(slots=True)
class Tokens:
    """For one call of the model: each token with its position and its sequence."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    sequences: list[int] = field(default_factory=list)
    wanted: list[int] = field(default_factory=list)
    """In order, the indices of those whose logits are needed."""


class Context:
    def __init__(self, model: LlamaModel, settings: dict[str, Any]) -> None:
        self._model, self._settings = model, settings
        self._window: int = llama_cpp.llama_model_n_swa(model.pointer)
        self._batch = batch = llama_cpp.llama_batch_init(MAX_TOKENS, 0, 1)
        weakref.finalize(self, llama_cpp.llama_batch_free, batch).atexit = False
        self._sequence_of = [batch.seq_id[at] for at in range(MAX_TOKENS)]
        self._ids, self._positions, self._wanted, counts = (
            np.ctypeslib.as_array(column, (MAX_TOKENS,))
            for column in (batch.token, batch.pos, batch.logits, batch.n_seq_id)
        )
        counts[:] = 1
        self.max_cells = MAX_TOKENS
        """How far the cache may grow."""
        self._open(MAX_TOKENS, 4)

        sizes = []
        for position in range(2):
            self.decode(Tokens([0], [position], [0], [0]))
            sizes.append(llama_cpp.llama_state_seq_get_size(self._pointer, 0))
        self.bytes_per_cell: int = max(1, sizes[1] - sizes[0])
        self.is_recurrent: bool = llama_cpp.llama_memory_seq_pos_min(self._memory, 0) > 0
        """Whether some layers keep one state for all of a sequence, which cannot go back."""
        self.clear()

    def decode(self, tokens: Tokens) -> NDArray[np.float32] | None:
        """The wanted logits. None, and no change, if there are too few free cells."""
        count = self._batch.n_tokens = len(tokens.ids)
        self._ids[:count], self._positions[:count] = tokens.ids, tokens.positions
        self._wanted[:count] = 0
        self._wanted[tokens.wanted] = 1
        for cell, sequence in zip(self._sequence_of, tokens.sequences, strict=False):
            cell[0] = sequence
        if (status := llama_cpp.llama_decode(self._pointer, self._batch)) == _NO_ROOM:
            return None
        if status:
            raise RuntimeError(f"llama.cpp could not run the model: {logged_error()}")
        shape = len(tokens.wanted), self._model.num_tokens
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._pointer), shape).copy()

    def can_rewind(self, sequence: int, length: int) -> bool:
        """Whether the cache still has what the token after the first `length` would attend to."""
        first_needed = max(0, length - self._window + 1) if self._window else 0
        first: int = llama_cpp.llama_memory_seq_pos_min(self._memory, sequence)
        return not self.is_recurrent and first <= first_needed

    def share(self, source: int, target: int, length: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, 0, length)

    def truncate(self, sequence: int, length: int) -> None:
        if not llama_cpp.llama_memory_seq_rm(self._memory, sequence, length or -1, -1):
            raise RuntimeError("llama.cpp cannot take tokens back with this model: pass draft=False")

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, True)

    def resize(self, num_cells: int, num_sequences: int) -> bool:
        """Whether the contents were kept. They are lost if the kind of attention or of cell changes."""
        keeps = all(ask(num_cells) == ask(self.num_cells) for ask in (self._fuses, self._is_wide))
        state = (ctypes.c_uint8 * llama_cpp.llama_state_get_size(self._pointer))()
        size = llama_cpp.llama_state_get_data(self._pointer, state, len(state))
        old = self.num_cells, self.num_sequences
        self._close()
        try:
            self._open(num_cells, num_sequences)
        except MemoryError:
            self._open(*old)
            raise
        if keeps and not llama_cpp.llama_state_set_data(self._pointer, state, size):
            raise RuntimeError(f"llama.cpp could not enlarge its cache: {logged_error()}")
        return keeps

    def _fuses(self, num_cells: int) -> bool | None:
        """None leaves it to llama.cpp."""
        is_plain = self._model.is_on_cpu and num_cells <= _MAX_PLAIN_CELLS and "type_v" not in self._settings
        fuses: bool | None = self._settings.get("flash_attn", False if is_plain else None)
        return fuses

    def _is_wide(self, num_cells: int) -> bool:
        is_ours = self._model.is_on_cpu and not self._settings.keys() & {"flash_attn", "type_k", "type_v"}
        fits = _MAX_PLAIN_CELLS < num_cells <= self.max_cells // 2
        return is_ours and fits and 2 * num_cells * self.bytes_per_cell <= _MAX_WIDE_BYTES

    def _open(self, num_cells: int, num_sequences: int) -> None:
        self.num_cells, self.num_sequences = num_cells, num_sequences
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = num_cells, num_sequences
        parameters.n_batch = parameters.n_ubatch = MAX_TOKENS
        parameters.n_threads = parameters.n_threads_batch = self._settings["n_threads"]
        parameters.kv_unified = parameters.swa_full = True
        if self._is_wide(num_cells):
            parameters.type_k = parameters.type_v = llama_cpp.GGML_TYPE_F32
        parameters.type_k = self._settings.get("type_k", parameters.type_k)
        parameters.type_v = self._settings.get("type_v", parameters.type_v)
        if (fuses := self._fuses(num_cells)) is not None:  # the field has had two names
            parameters.flash_attn_type = parameters.flash_attn = fuses
        self._pointer = self._memory = None  # so that a failure leaves nothing freed within reach
        if not (pointer := llama_cpp.llama_init_from_model(self._model.pointer, parameters)):
            raise MemoryError(
                f"llama.cpp could not make a KV cache of {num_cells:,} tokens: {logged_error()}"
            )
        self._pointer, self._memory = pointer, llama_cpp.llama_get_memory(pointer)
        self._close = weakref.finalize(self, _free, pointer, self._model)
        self._close.atexit = False


def _free(context: Any, model: LlamaModel) -> None:
    """Takes the model so that it outlives its context."""
    llama_cpp.llama_free(context)
