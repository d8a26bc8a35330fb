"""A GGUF file, as llama.cpp has loaded it."""

from __future__ import annotations

import ctypes
import logging
import os
import weakref
import zlib
from collections import deque
from functools import cache, partial
from typing import Any

import llama_cpp

_GGML_ERROR = 4
_ALL_LAYERS = 1 << 16
_logger = logging.getLogger("llama-cpp-python")
_errors: deque[str] = deque(maxlen=8)


class LlamaModel:
    """The weights stay as the file has them. `pointer` is valid for as long as this object lives."""

    def __init__(
        self, path: str | os.PathLike[str], *, n_gpu_layers: int = -1, vocab_only: bool = False
    ) -> None:
        self.name_or_path = os.path.abspath(path)
        _start_backend()
        self.is_on_cpu = n_gpu_layers == 0 or not llama_cpp.llama_supports_gpu_offload()
        parameters = llama_cpp.llama_model_default_params()
        parameters.n_gpu_layers = _ALL_LAYERS if n_gpu_layers < 0 else n_gpu_layers
        parameters.vocab_only = vocab_only
        if not os.path.isfile(path):
            raise _unloadable(path, "there is no such file")
        _errors.clear()
        self.pointer = llama_cpp.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.pointer:
            raise _unloadable(path, logged_error())
        weakref.finalize(self, llama_cpp.llama_model_free, self.pointer).atexit = False
        self.vocab = llama_cpp.llama_model_get_vocab(self.pointer)
        self.num_tokens: int = llama_cpp.llama_vocab_n_tokens(self.vocab)
        self._architecture = architecture = self.metadata("general.architecture")
        if (
            llama_cpp.llama_model_has_encoder(self.pointer)
            or self.metadata(f"{architecture}.attention.causal") == "false"
        ):
            raise _unloadable(path, f"a {architecture} model is not a causal language model")

    @property
    def context(self) -> int:
        return self.max_cells or int(llama_cpp.llama_model_n_ctx_train(self.pointer))

    @property
    def max_cells(self) -> int | None:
        """With LongRoPE, llama.cpp changes the frequencies once its whole cache is larger than this."""
        scaling = f"{self._architecture}.rope.scaling"
        if self._architecture in ("phi3", "phimoe") or self.metadata(f"{scaling}.type") == "longrope":
            return int(self.metadata(f"{scaling}.original_context_length") or 0) or None
        return None

    def metadata(self, key: str) -> str | None:
        read = partial(llama_cpp.llama_model_meta_val_str, self.pointer, key.encode())
        if (length := read(ctypes.create_string_buffer(1), 1)) < 0:
            return None
        buffer = ctypes.create_string_buffer(length + 1)
        read(buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def checksum(self) -> int:
        total = 0
        with open(self.name_or_path, "rb") as file:
            for block in iter(partial(file.read, 1 << 20), b""):
                total = zlib.crc32(block, total)
        return total

    def __repr__(self) -> str:
        return f"<llama.cpp model {self.name_or_path!r}>"


def logged_error() -> str:
    """llama.cpp gives the cause of a failure only in its log, where the first line is the nearest to it."""
    lines = list(_errors)
    _errors.clear()
    return lines[0] if lines else "llama.cpp gave no cause"


def _unloadable(path: str | os.PathLike[str], cause: str) -> ValueError:
    return ValueError(
        f"cannot load the model {os.fspath(path)!r}: {cause}\n"
        "Fix: give a causal language model's whole GGUF file. A new kind may need a newer llama-cpp-python"
    )


def _log(level: int, text: bytes, _: Any) -> None:
    line = text.decode(errors="replace").strip()
    if level == _GGML_ERROR:
        _errors.append(line)
    _logger.debug("%s", line)


@cache
def _start_backend() -> Any:
    """Sends llama.cpp's hundreds of lines to `logging`. Returns the callback, so that the cache keeps it."""
    callback = llama_cpp.llama_log_callback(_log)
    llama_cpp.llama_log_set(callback, ctypes.c_void_p(0))
    llama_cpp.llama_backend_init()
    return callback
