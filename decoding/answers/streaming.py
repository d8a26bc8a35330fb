"""An answer's tokens, as they come, read into chunks on the thread that iterates over them."""

from __future__ import annotations

import codecs
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue

from ...grammars import PartialReader
from ..engine.text import Text
from ..results import Chunk, Result
from .attempts import Listener


def chunks(
    start: Callable[[Listener], Future[Result]],
    reader: PartialReader | None,
    stops: Iterable[str],
) -> Iterator[Chunk]:
    """The answer is started when the first chunk is asked for, and cancelled if the last never is."""
    grown: SimpleQueue[tuple[Text, int] | None] = SimpleQueue()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    whole = shown = ""
    seen = 0
    future = start(lambda text, length: grown.put((text, length)))
    try:
        future.add_done_callback(lambda _: grown.put(None))
        for text, length in iter(grown.get, None):
            whole += decoder.decode(text.spelled(max(seen, text.num_prompt), length))
            seen = length
            safe = whole[: len(whole) - _held_back(whole, stops)]
            if delta := safe[len(shown) :]:
                yield Chunk(safe, delta, safe if reader is None else _preview(reader, delta))
                shown = safe
        result = future.result()
        delta = result.text[len(shown) :] if result.text.startswith(shown) else ""
        yield Chunk(result.text, delta, result.value, result)
    finally:
        future.cancel()


def _preview(reader: PartialReader, delta: str) -> object:
    try:
        return reader.feed(delta)
    except (
        Exception
    ):  # a finished part meets the user's validators early: the last chunk reports their verdict
        logging.getLogger("maskahead").debug("a chunk has no value", exc_info=True)
        return None


def _held_back(text: str, stops: Iterable[str]) -> int:
    """How many characters at the end could be the start of a stop string."""
    starts = (size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
    return max(starts, default=0)
