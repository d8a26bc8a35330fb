"""Puts our backend in the place of vLLM's own.

vLLM has no registry of backends, so this wraps methods that are not public. `internals` lists them.
"""

from __future__ import annotations

import asyncio
import base64
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.request import get_structured_output_key

from ... import __version__
from ...grammars import GrammarError
from ..follower import Follower, fill_masks
from .backend import MaskaheadBackend, MaskaheadGrammar, kind_of
from .internals import is_tested_version, logger, unsupported
from .requests import refusal, request_compiler

NAME = "maskahead"

# Reading a constraint is Python work, which in the engine's process would keep the GIL from the running
# steps. The front end has done it already, so its result travels in the one field that clients cannot set.
_WITH_PROGRAM = f"{NAME} {__version__} "

_compile_threads = ThreadPoolExecutor(thread_name_prefix="maskahead-compile")
_validated: ContextVar[Any] = ContextVar("validated", default=None)  # by `_add_request`, for this task


@functools.cache  # vLLM may load a plugin twice in one process
def install() -> None:
    if unknown := MaskaheadBackend.__abstractmethods__ | MaskaheadGrammar.__abstractmethods__:
        raise unsupported(f"its backends need {', '.join(sorted(unknown))}")
    _wrap(AsyncLLM, "add_request", _add_request)
    _wrap(SamplingParams, "_validate_structured_outputs", _validate)
    _wrap(StructuredOutputManager, "grammar_init", _grammar_init)
    if is_tested_version():  # only shortcuts, and the one part that depends on what a method does inside
        _wrap(StructuredOutputManager, "grammar_bitmask", _grammar_bitmask)
        StructuredOutputManager.accept_tokens = _with_direct_accept(StructuredOutputManager.accept_tokens)
    logger.info("Structured outputs are served by maskahead.")


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, method)


async def _add_request(
    stock: Callable[..., Any],
    engine: Any,
    request_id: str,
    prompt: Any,
    params: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """vLLM validates a request on the event loop that streams every answer. Do it on a thread first."""
    if getattr(params, "structured_outputs", None) is not None:
        inputs = engine.input_processor
        settings = (inputs.model_config, inputs.structured_outputs_config, inputs.tokenizer)
        await asyncio.wrap_future(_compile_threads.submit(params._validate_structured_outputs, *settings))
    before = _validated.set(params)
    try:
        return await stock(engine, request_id, prompt, params, *args, **kwargs)
    finally:
        _validated.reset(before)


def _validate(
    stock: Callable[..., None], params: Any, model_config: Any, structured_outputs_config: Any, tokenizer: Any
) -> None:
    """In the front end. A refusal here is an HTTP 400; in the engine it would be a 500."""
    if params is _validated.get():
        return None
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
        compiler.compile(kind_of(request_type), text)
    except GrammarError as error:
        raise refusal(error) from None
    except RecursionError:  # from vLLM writing a schema as JSON
        raise refusal(GrammarError("the schema is nested too deeply")) from None
    program = compiler.program(kind_of(request_type), text)
    wanted._backend = _WITH_PROGRAM + base64.b64encode(program).decode()


def _grammar_init(stock: Callable[..., None], manager: Any, request: Any) -> None:
    """In the engine, which makes a backend at the first request that needs one."""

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
        followers = []
        for request_id in ids:
            structured = requests[request_id].structured_output_request
            follower = getattr(structured._grammar, "follower", None)
            if (
                follower is None
                or follower.is_stopped
                or not (always_constrained or structured.reasoning_ended)
            ):
                break
            followers.append(follower)
        else:
            mask = bitmask.numpy()[: len(ids)]
            fill_masks(followers, mask)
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
            follower: Follower | None = getattr(structured._grammar, "follower", None)
            if follower is not None and new_token_ids:
                return follower.accept(new_token_ids)
        return stock(manager, request, new_token_ids)

    return accept_tokens
