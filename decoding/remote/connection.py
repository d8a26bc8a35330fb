"""The `openai` client, with its retries and timeouts. No error that leaves here holds the key."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ..results import UnavailableError
from .reading import Answer, Scores
from .requests import ServerKind

try:
    import httpx2
    import openai
except ImportError as error:
    raise ImportError(f"a Remote needs the extra openai: pip install 'openai>=3.76' ({error})") from error

T = TypeVar("T")

_OWNERS: dict[Any, ServerKind] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
_FAULTS_OF_A_REQUEST = (400, 413, 422)
_NO_LIST_OF_MODELS = (400, 404, 405, 501)
_NO_KEY = "no key was given"
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


class Connection:
    def __init__(
        self, url: str, model: str | None, server: ServerKind | None, options: dict[str, Any]
    ) -> None:
        parts = urlsplit(url) if isinstance(url, str) else None
        if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("a server's address is a URL, such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError(
                "the address goes into messages, so it cannot hold a password or a query: use api_key"
            )
        key = options.get("api_key") or os.environ.get("OPENAI_API_KEY", "")
        if not isinstance(key, str):
            raise TypeError(f"api_key must be the key as a string, not a {type(key).__name__}")
        options = {**options, "api_key": key.strip() or _NO_KEY}
        self._client = openai.OpenAI(base_url=url, **options)
        headers = self._client.default_headers.items()
        keys = [it for name, it in headers if isinstance(it, str) and _SECRET_HEADER.search(name)]
        self._keys = _pattern_of([key.strip(), *(re.sub("^(Bearer|Basic) ", "", it) for it in keys)])
        self._url, self._model, self._server = url, model, server

    @property
    def model(self) -> str:
        if self._model is None:
            self._identify()
        return str(self._model)

    @property
    def server(self) -> ServerKind:
        if self._server is None:
            self._identify()
        return self._server or "other"

    def complete(self, body: dict[str, Any]) -> Answer:
        completion = self._call(lambda: self._client.chat.completions.create(model=self.model, **body))
        choice = self._choice(completion)
        if (message := choice.message) is None or not isinstance(message.content, str | None):
            raise ValueError(f"{self._url} answered with no message of text, unlike OpenAI's API")
        if refusal := getattr(message, "refusal", None):
            raise ValueError(f"the model refused: {refusal:.200}")
        reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
        num_prompt = completion.usage.prompt_tokens if completion.usage else 0
        text = self._without_prefill(message.content or "", body)
        return Answer(text, choice.finish_reason, num_prompt, reasoning, completion)

    def stream(self, body: dict[str, Any]) -> Iterator[Answer]:
        """The answer so far. The last has a finish reason."""
        text = ""
        with self._call(
            lambda: self._client.chat.completions.create(model=self.model, stream=True, **body)
        ) as chunks:
            while chunk := self._call(lambda: next(chunks, None)):
                for choice in chunk.choices or ():
                    text += (choice.delta and choice.delta.content) or ""
                    yield Answer(self._without_prefill(text, body), choice.finish_reason)
                    if choice.finish_reason:
                        return
        raise UnavailableError(f"the server at {self._url} broke off its answer")

    def scores(self, answer: Answer, cache_salt: str | None) -> Scores:
        choice = answer.completion.choices[0]
        entries = choice.logprobs and choice.logprobs.content
        if not entries or any(it.logprob is None for it in entries):
            raise UnavailableError(
                "confidence needs log-probabilities, and the server gave none: call the function for its "
                "value alone, without fields or min_confidence"
            )
        pieces = [it.token.encode() if it.bytes is None else bytes(it.bytes) for it in entries]
        prompt, written = (
            getattr(answer.completion, "prompt_token_ids", None),
            getattr(choice, "token_ids", None),
        )
        if not (prompt and written):
            return Scores(pieces, [it.logprob for it in entries], self.server == "llama.cpp")
        # vLLM's are from after its mask. Those of a prompt are the model's own, so the answer is sent as one.
        extra = {"prompt_logprobs": 0, "cache_salt": cache_salt}
        asked = {"prompt": prompt + written, "max_tokens": 1, "extra_body": extra}
        scored = self._choice(self._call(lambda: self._client.completions.create(model=self.model, **asked)))
        places = zip(scored.prompt_logprobs[len(prompt) :], written, strict=True)
        return Scores(pieces, [place[str(token)]["logprob"] for place, token in places], True)

    def close(self) -> None:
        self._client.close()

    def check_open(self) -> None:
        if self._client.is_closed():
            raise RuntimeError("this Remote has been closed")

    def _without_prefill(self, text: str, body: dict[str, Any]) -> str:
        """llama-server repeats an answer's beginning that it was given."""
        repeats = self._server == "llama.cpp" and "continue_final_message" in body["extra_body"]
        return text.removeprefix(body["messages"][-1]["content"]) if repeats else text

    def _choice(self, completion: Any) -> Any:
        if not getattr(completion, "choices", None):
            raise UnavailableError(f"{self._url} did not answer as OpenAI's API does: check the address")
        return completion.choices[0]

    def _identify(self) -> None:
        def listed() -> list[Any]:
            try:
                return list(getattr(self._client.models.list(), "data", None) or ())
            except openai.APIStatusError as error:
                if error.status_code not in _NO_LIST_OF_MODELS:
                    raise
                return []

        models = self._call(listed)
        if self._model is None and not models:
            raise UnavailableError(
                f"{self._url} lists no model: check the address, which usually ends in /v1, or name the model"
            )
        if self._model is None and len(models) != 1:
            names = ", ".join(str(each.id) for each in models[:20])
            raise UnavailableError(f"name the model to use: {self._url} lists {names}")
        own = [each for each in models if each.id == self._model] or models
        self._model = self._model or models[0].id
        self._server = self._server or _OWNERS.get(
            getattr(own[0], "owned_by", None) if own else None, "other"
        )

    def _call(self, call: Callable[[], T]) -> T:
        """The client's error is not kept as a cause: it has the request, whose headers hold the key."""
        status: int | None
        try:
            return call()
        except UnicodeEncodeError:
            status, told = _FAULTS_OF_A_REQUEST[0], "it has a lone surrogate, which is not text"
        except (openai.APIError, httpx2.HTTPError, ValueError, AttributeError) as error:
            status, told = getattr(error, "status_code", None), self._keys.sub("[the key]", str(error))
        except RuntimeError as error:
            if not self._client.is_closed() or isinstance(error, UnavailableError):
                raise
            status, told = None, "this Remote has been closed"
        if status in _FAULTS_OF_A_REQUEST:
            raise ValueError(f"the request was refused: {told:.2000}")
        fix = " Pass api_key, or set OPENAI_API_KEY." if status in (401, 403) else ""
        raise UnavailableError(f"the server at {self._url} gave no answer: {told:.2000}{fix}")


def _pattern_of(keys: list[str]) -> re.Pattern[str]:
    """Each key as an error may quote it. A stand-in such as "x" is not cut out of the middle of words."""
    if not all(key.isascii() and key.isprintable() for key in keys):  # the client's own error would quote it
        raise ValueError("the key has a character that no HTTP header takes: copy it again")
    spellings = {
        spelling
        for key in filter(None, keys)
        for quoted in (key, json.dumps(key)[1:-1], json.dumps(key)[1:-1].replace("/", "\\/"))
        for spelling in (quoted, repr(quoted)[1:-1], repr(f'"{quoted}')[2:-1])
    }
    longest_first = sorted(spellings, key=len, reverse=True)
    patterns = (re.escape(it) if len(it) > 7 else rf"(?<!\w){re.escape(it)}(?!\w)" for it in longest_first)
    return re.compile("|".join(patterns) or "(?!)")
