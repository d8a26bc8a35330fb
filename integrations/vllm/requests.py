"""From a vLLM request, and the engine's settings, to a grammar."""

from __future__ import annotations

import functools
import json
from typing import Any, get_args

from vllm.exceptions import VLLMValidationError

from ...grammars import GrammarError, Vocabulary
from ..constraints import JsonStyle, Kind, RequestCompiler
from ..failures import sendable_message

_ARGUMENTS: dict[str, Kind] = {f"maskahead_{kind}": kind for kind in get_args(Kind)}


def request_compiler(tokenizer: Any, vocab_size: int, structured_outputs_config: Any) -> RequestCompiler:
    style = JsonStyle(
        whitespace="compact" if structured_outputs_config.disable_any_whitespace else "flexible",
        extra_keys=False if structured_outputs_config.disable_additional_properties else None,
    )
    return _compiler(tokenizer, vocab_size, style)


@functools.lru_cache(maxsize=2)
def _compiler(tokenizer: Any, vocab_size: int, style: JsonStyle) -> RequestCompiler:
    return RequestCompiler(Vocabulary.from_tokenizer(tokenizer, size=vocab_size), style)


def extra_constraint(sampling_params: Any) -> tuple[Kind, str] | None:
    """The constraint in `extra_args` (`vllm_xargs` over HTTP), for the logits processors."""
    arguments = sampling_params.extra_args or {}
    names = [name for name in arguments if name.startswith("maskahead")]
    if not names:
        return None
    if len(names) > 1 or names[0] not in _ARGUMENTS:
        raise GrammarError(f"got {', '.join(names)}", fix=f"give exactly one of {', '.join(_ARGUMENTS)}")
    value = arguments[names[0]]
    return _ARGUMENTS[names[0]], value if isinstance(value, str) else json.dumps(value)


def refusal(error: GrammarError) -> Exception:
    """The exception that vLLM turns into HTTP 400."""
    refused: Exception = VLLMValidationError(
        f"maskahead cannot enforce this constraint: {sendable_message(error)}"
    )
    return refused
