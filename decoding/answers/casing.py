"""A quote that the mask turned aside, because the model wanted its word in another case.

Where the source has "bananas", a model often writes `Ban`. The mask allows only `ban`, which the model thinks
unlikely, so some other capital of the source wins, and with it a whole sentence.
"""

from __future__ import annotations

from ...grammars import Matcher, Vocabulary
from ...grammars.runtime.forcing import spell
from .written import Beginning, Written


def recased(written: Written, matcher: Matcher, first: int, tried: set[bytes]) -> Beginning | None:
    """The answer up to the first such token from position `first` on, with that token in the source's case.

    `matcher` is a new one, and `tried` has the text before each token that has been changed.
    """
    strings = (node for node in written.scan.scalars if node.kind == "string" and node.end is not None)
    for position in (at for node in strings for at in written.positions(node) if at >= first):
        score, own = written.scores.get(position), written.tokens[position]
        if score is None or (wanted := next(iter(score.top), own)) == own:
            continue
        matcher.accept_all(written.tokens[matcher.num_tokens : position])
        before, rest = written.cut_at(position)
        if before in tried or matcher.validate([wanted]):
            continue
        for text in _in_other_cases(wanted, matcher.vocabulary):
            if rest.startswith(text):
                break
            if matcher.validate(tokens := spell([text], matcher.vocabulary)) == len(tokens):
                tried.add(before)
                return written.going_back(position, tokens)
    return None


def _in_other_cases(token: int, vocabulary: Vocabulary) -> list[bytes]:
    text = vocabulary.token_bytes(token).decode(errors="surrogateescape")
    others = (each for each in dict.fromkeys([text.lower(), text.title(), text.upper()]) if each != text)
    return [each.encode(errors="surrogateescape") for each in others]
