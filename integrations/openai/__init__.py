"""Real `openai` clients whose transport is a `Generator` in this process, for frameworks that take one."""

from __future__ import annotations

from typing import Any

try:
    import httpx2
    import openai
except ImportError as error:
    raise ImportError(f"this needs the extra openai: pip install 'openai>=3.76' ({error})") from error

from ...decoding.generator import Generator
from .transport import Transport

__all__ = ["async_client", "client"]

# The address is reserved, and is never looked up. Asking the same model again would give the same error.
_SETTINGS: dict[str, Any] = {
    "base_url": "http://maskahead.invalid/v1",
    "api_key": "unused",
    "max_retries": 0,
    "timeout": None,
}


def client(generator: Generator, **defaults: Any) -> openai.OpenAI:
    """`defaults` are parameters, such as `max_tokens`, for the requests that leave them out."""
    return openai.OpenAI(http_client=httpx2.Client(transport=Transport(generator, defaults)), **_SETTINGS)


def async_client(generator: Generator, **defaults: Any) -> openai.AsyncOpenAI:
    """As `client`. Requests that are awaited together share one batch."""
    transport = Transport(generator, defaults)
    return openai.AsyncOpenAI(http_client=httpx2.AsyncClient(transport=transport), **_SETTINGS)
