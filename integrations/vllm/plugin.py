"""Puts our backend in the place of vLLM's own.

vLLM has no registry of backends, so this wraps four of its methods. They are not public: all that is
relied on is checked first, and a vLLM that differs does not start.
"""

from __future__ import annotations

import base64
import functools
import inspect
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import vllm
from vllm.logger import init_logger

from ... import __version__
from ...grammars import GrammarError
from ...grammars.compiler import compile_program
from ..constraints import RequestMatcher, fill_masks

NAME = "maskahead"
TESTED_VERSIONS = ("0.32", "0.35")

logger = init_logger("vllm.plugins.maskahead")  # vLLM shows only loggers under its own name

# Reading a constraint is Python work, which in the engine's process would keep the GIL from the running
# steps. The front end has done it already, so its result travels in the one field that clients cannot set.
_WITH_PROGRAM = f"{NAME} {__version__} "

_TYPES = "vllm.v1.structured_output.backend_types"
_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_INTERNALS = {
    "vllm.sampling_params:SamplingParams._validate_structured_outputs": (
        "self model_config structured_outputs_config tokenizer"
    ),
    "vllm.v1.structured_output.request:get_structured_output_key": "params",
    f"{_MANAGER}.grammar_init": "self request",
    f"{_MANAGER}.grammar_bitmask": "self requests structured_output_request_ids scheduled_spec_decode_tokens",
    f"{_MANAGER}.accept_tokens": "self request new_token_ids",
    f"{_TYPES}:StructuredOutputBackend": "vllm_config tokenizer vocab_size",
    f"{_TYPES}:StructuredOutputBackend.compile_grammar": "self request_type grammar_spec stop_token_ids",
    f"{_TYPES}:StructuredOutputGrammar.accept_tokens": "self request_id tokens",
    f"{_TYPES}:StructuredOutputGrammar.fill_bitmask": "self bitmask batch_index",
}


@functools.cache  # vLLM may load a plugin twice in one process
def install() -> None:
    is_tested = check_internals()
    from vllm.sampling_params import SamplingParams
    from vllm.v1.structured_output import StructuredOutputManager

    _wrap(SamplingParams, "_validate_structured_outputs", _validate)
    _wrap(StructuredOutputManager, "grammar_init", _grammar_init)
    if is_tested:  # only shortcuts, and the one part that depends on what a method does inside
        _wrap(StructuredOutputManager, "grammar_bitmask", _grammar_bitmask)
        StructuredOutputManager.accept_tokens = _with_direct_accept(StructuredOutputManager.accept_tokens)
    logger.info("Structured outputs are served by maskahead.")


def check_internals() -> bool:
    """Raise if this vLLM lacks what the plugin needs. Returns whether it is a tested version."""
    tested = " and ".join(TESTED_VERSIONS)

    def unsupported(cause: str) -> RuntimeError:
        return RuntimeError(
            f"maskahead cannot plug into vLLM {vllm.__version__}: {cause}. "
            f"It is tested with vLLM {tested}: install one of those, or unset MASKAHEAD_VLLM"
        )

    for path, parameters in _INTERNALS.items():
        module, name = path.split(":")
        try:
            target: Any = functools.reduce(getattr, name.split("."), import_module(module))
        except (ImportError, AttributeError) as error:
            raise unsupported(f"it has no {name}") from error
        if list(inspect.signature(target).parameters) != parameters.split():
            raise unsupported(f"{name} takes other arguments")

    from .backend import MaskaheadBackend, MaskaheadGrammar

    if unknown := MaskaheadBackend.__abstractmethods__ | MaskaheadGrammar.__abstractmethods__:
        raise unsupported(f"its backends need {', '.join(sorted(unknown))}")
    release = re.match(r"\d+\.\d+", vllm.__version__)
    if release is None or release[0] not in TESTED_VERSIONS:
        logger.warning("maskahead is tested with vLLM %s, not with %s.", tested, vllm.__version__)
        return False
    return True


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, method)


def _validate(
    stock: Callable[..., None], params: Any, model_config: Any, structured_outputs_config: Any, tokenizer: Any
) -> None:
    """In the front end. A refusal here is an HTTP 400; in the engine it would be a 500."""
    from vllm.v1.structured_output.request import get_structured_output_key

    from .backend import kind_of
    from .requests import refusal, request_compiler

    wanted = params.structured_outputs
    if (
        wanted is None
        or structured_outputs_config is None
        or tokenizer is None
        or model_config.is_diffusion
        or wanted.json_object is False
        or "\0" in (wanted.regex or "")
    ):  # vLLM has nothing to do for these, or refuses them under any backend
        return stock(params, model_config, structured_outputs_config, tokenizer)
    wanted.__post_init__()
    compiler = request_compiler(tokenizer, model_config.get_vocab_size(), structured_outputs_config)
    try:
        request_type, text = get_structured_output_key(wanted)
        program = compiler.program(kind_of(request_type), text)
        compile_program(program, compiler.vocabulary)
    except GrammarError as error:
        raise refusal(error) from None
    except RecursionError:  # from vLLM writing a schema as JSON
        raise refusal(GrammarError("the schema is nested too deeply")) from None
    wanted._backend = _WITH_PROGRAM + base64.b64encode(program).decode()


def _grammar_init(stock: Callable[..., None], manager: Any, request: Any) -> None:
    """In the engine, which makes a backend at the first request that needs one."""
    from .backend import MaskaheadBackend, kind_of

    def new_backend() -> MaskaheadBackend:
        config = manager.vllm_config
        return MaskaheadBackend(config, manager.tokenizer, config.model_config.get_vocab_size())

    structured = request.structured_output_request
    if structured is not None and (named := structured.params._backend or "").startswith(NAME):
        if hasattr(manager, "backends"):
            backend = manager.backends[NAME] = manager.backends.get(NAME) or new_backend()
        else:  # 0.32 has one backend for the whole engine
            backend = manager.backend = manager.backend or new_backend()
        if named.startswith(_WITH_PROGRAM):
            request_type, text = structured.structured_output_key
            program = base64.b64decode(named.removeprefix(_WITH_PROGRAM))
            backend.compiler.remember(kind_of(request_type), text, program)
        structured.params._backend = NAME
    stock(manager, request)


def _grammar_bitmask(
    stock: Callable[..., Any],
    manager: Any,
    requests: dict[str, Any],
    structured_output_request_ids: list[str],
    scheduled_spec_decode_tokens: dict[str, list[int]],
) -> Any:
    """A step's masks in one call, where each request has one row and it is simply its grammar's mask.

    vLLM's loop over the rows costs several times what the masks do (benchmarks/vllm_manager.py).
    """
    ids, bitmask, config = structured_output_request_ids, manager._grammar_bitmask, manager.vllm_config
    if ids and bitmask is not None and not config.num_speculative_tokens:
        always_constrained = manager.reasoner_cls is None or manager.enable_in_reasoning
        matchers = []
        for request_id in ids:
            structured = requests[request_id].structured_output_request
            matcher = getattr(structured._grammar, "request", None)
            if (
                matcher is None
                or matcher.is_stopped
                or not (always_constrained or structured.reasoning_ended)
            ):
                break
            matchers.append(matcher)
        else:
            mask = bitmask.numpy()[: len(ids)]
            fill_masks(matchers, mask)
            return mask
    return stock(manager, requests, ids, scheduled_spec_decode_tokens)


def _with_direct_accept(stock: Callable[..., bool]) -> Callable[..., bool]:
    """Once a request is past its reasoning, vLLM's checks on each token can only end in the same call.

    This runs for every request at every step, so it does without the extra frame of `_wrap`.
    """

    @functools.wraps(stock)
    def accept_tokens(manager: Any, request: Any, new_token_ids: list[int]) -> bool:
        structured = request.structured_output_request
        if structured is not None and structured.reasoning_ended:
            matcher: RequestMatcher | None = getattr(structured._grammar, "request", None)
            if matcher is not None and new_token_ids:
                return matcher.accept(new_token_ids)
        return stock(manager, request, new_token_ids)

    return accept_tokens
