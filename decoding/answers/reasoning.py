"""Free reasoning before the answer. It joins the prompt, so the answer's grammar knows nothing of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..procedures import Procedure, wait
from ..thinking import Markers
from .attempts import Asker
from .reading import raw_result


def think(
    asker: Asker, markers: Markers, num_tokens: int, encode_markup: Callable[[str], list[int]]
) -> Procedure[tuple[Asker, str]]:
    """The asker whose prompt ends where the answer begins, and the reasoning."""
    vocabulary = asker.attempts.vocabulary
    tail = vocabulary.decode(asker.prompt[-8:]).decode(errors="replace").rstrip()
    is_open = tail.endswith(markers.opening.rstrip())  # some chat templates open it themselves
    prompt = asker.prompt + ([] if is_open else encode_markup(markers.opening))
    lead_in = encode_markup(markers.lead_in)
    room = asker.attempts.max_context - len(prompt) - len(lead_in)
    if (budget := min(num_tokens, max(room - asker.sampling.max_tokens, room // 2))) < 1:
        raise ValueError("the prompt leaves no room in the context to think and then answer: shorten it")
    options = {"max_tokens": budget, "min_tokens": 0, "stop": markers.closing, "logprobs": None}
    thinker = replace(asker, prompt=prompt, sampling=replace(asker.sampling, **options))  # type: ignore[arg-type]
    result = raw_result((yield from wait(thinker.write())), vocabulary)
    if result.error is not None:
        raise result.error
    reasoning = result.text.rstrip()
    kept, size = [], len(reasoning.encode())
    for token in result.tokens:
        if (size := size - len(vocabulary.decode([token]))) < 0:
            break
        kept.append(token)
    return replace(asker, prompt=prompt + kept + lead_in), reasoning.strip()
