"""What the plugin relies on in vLLM. It is checked first, so a vLLM that differs does not start."""

from __future__ import annotations

import fnmatch
import functools
import inspect
from importlib import import_module
from typing import Any

import vllm
from vllm.logger import init_logger

logger = init_logger("vllm.plugins.maskahead")  # vLLM shows only loggers under its own name

_TESTED_VERSIONS = ("0.32", "0.35")
_TESTED = " and ".join(_TESTED_VERSIONS)
_TYPES = "vllm.v1.structured_output.backend_types"
_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_PARAMETERS = {
    "vllm.sampling_params:SamplingParams._validate_structured_outputs": (
        "self model_config structured_outputs_config tokenizer"
    ),
    "vllm.v1.engine.async_llm:AsyncLLM.add_request": "self request_id prompt params *",
    "vllm.v1.structured_output.request:get_structured_output_key": "params",
    f"{_MANAGER}.grammar_init": "self request",
    f"{_MANAGER}.grammar_bitmask": "self requests structured_output_request_ids scheduled_spec_decode_tokens",
    f"{_MANAGER}.accept_tokens": "self request new_token_ids",
    f"{_TYPES}:StructuredOutputBackend": "vllm_config tokenizer vocab_size",
    f"{_TYPES}:StructuredOutputBackend.compile_grammar": "self request_type grammar_spec stop_token_ids",
    f"{_TYPES}:StructuredOutputGrammar.accept_tokens": "self request_id tokens",
    f"{_TYPES}:StructuredOutputGrammar.fill_bitmask": "self bitmask batch_index",
}


def check_internals() -> None:
    for path, parameters in _PARAMETERS.items():
        module, name = path.split(":")
        try:
            target: Any = functools.reduce(getattr, name.split("."), import_module(module))
        except (ImportError, AttributeError) as error:
            raise unsupported(f"it has no {name}") from error
        if not fnmatch.fnmatchcase(" ".join(inspect.signature(target).parameters), parameters):
            raise unsupported(f"{name} takes other arguments")
    if not is_tested_version():
        logger.warning("maskahead is tested with vLLM %s, not with %s.", _TESTED, vllm.__version__)


def is_tested_version() -> bool:
    return ".".join(vllm.__version__.split(".")[:2]) in _TESTED_VERSIONS


def unsupported(cause: str) -> RuntimeError:
    return RuntimeError(
        f"maskahead cannot plug into vLLM {vllm.__version__}: {cause}. "
        f"It is tested with vLLM {_TESTED}: install one of those, or unset MASKAHEAD_VLLM"
    )
