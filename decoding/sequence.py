"""One output in the making. Its tokens depend only on the tokens sampled for it, never on when they came.

Everything that follows from a sampled token (a forced run, a stop, a steered close) is decided here.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..grammars import Matcher, MatcherError, Vocabulary
from .pages import BlockTable
from .results import FinishReason, TokenLogprob
from .sampling import Sampling


class Sequence:
    """Belongs to the step loop from when it is added until `on_finish`. Others may only read `tokens`."""

    def __init__(
        self,
        prompt: list[int],
        sampling: Sampling,
        vocabulary: Vocabulary,
        *,
        max_context: int,
        sample_index: int = 0,
    ) -> None:
        self.tokens = list(prompt)
        self.num_prompt = len(prompt)
        self.max_length = min(len(prompt) + sampling.max_tokens, max_context)
        self.sampling = sampling
        self.vocabulary = vocabulary
        self.noise_key = _noise_key(sampling.seed, sample_index)
        self.logprobs: list[TokenLogprob] | None = None if sampling.logprobs is None else []
        self.on_tokens: Callable[[int], None] | None = None  # given the number of tokens that are final
        self.on_finish: Callable[[Sequence], None] | None = None

        self.ending: FinishReason | None = None  # set once no token will be added
        self.error: Exception | None = None
        self.is_added = self.is_started = self.is_retired = False
        self.stop_offset: int | None = None  # where in the output's bytes a stop string begins
        self.num_steered = self.num_jumped = self.num_cached = 0
        self.arrival_time = time.perf_counter()
        self.first_token_time = self.last_token_time = 0.0

        self.table = BlockTable()
        self.num_computed = 0  # tokens whose keys and values are in the cache, or will be by the next step
        self.in_flight = -1  # where the next token is among the samples still on the device
        self.may_reuse = True
        self.has_reused = False

        self.matcher: Matcher | None = None
        self.unaccepted = -1  # the last token, if the matcher is yet to accept it: the pool will
        self._jumps = False
        self._closing: list[int] | None = None  # a way to a valid end that fits in the tokens left
        self._stop_strings = [text.encode(errors="surrogatepass") for text in sampling.stop]
        self._text = bytearray()

    def constrain(self, matcher: Matcher, *, jump_forward: bool) -> None:
        self.matcher = matcher
        self._jumps = jump_forward
        if self.sampling.at_limit == "close":
            self._closing = matcher.closing_tokens()
            if self.num_prompt + len(self._closing) > self.max_length:
                self.ending = "length"
                self.error = ValueError(
                    f"at_limit='close' needs room for a short valid answer of {len(self._closing)} tokens, "
                    f"and there is room for {self.max_length - self.num_prompt}: raise max_tokens"
                )
        if jump_forward and self.ending is None:
            self._jump(matcher)

    def dictate(self, tokens: list[int]) -> None:
        """Make `tokens` the whole output, so that the model only scores them."""
        self.tokens += tokens
        self.ending = "stop"

    @property
    def num_scored(self) -> int:
        """Where the tokens that the model wrote or can score end: steered ones are neither."""
        return len(self.tokens) - self.num_steered

    @property
    def next_logit(self) -> int:
        """The first position whose logits are wanted, to score the token after it or to sample one."""
        if self.logprobs is None:
            return len(self.tokens) - 1
        return self.num_prompt + len(self.logprobs) - 1

    @property
    def is_done(self) -> bool:
        if self.ending is None:
            return False
        return self.error is not None or self.next_logit >= self.num_scored - 1

    def append(self, token: int) -> None:
        """Add a sampled token, and whatever must follow it."""
        self._add(token)
        if self._jumps and self.ending is None and self.matcher is not None:
            self._jump(self.matcher)

    def fail(self, error: Exception) -> None:
        self.ending, self.error = "error", error

    def catch_up(self) -> None:
        """Have the matcher accept the last token now."""
        token, self.unaccepted = self.unaccepted, -1
        if token >= 0 and self.matcher is not None and not self.matcher.accept(token):
            raise MatcherError(f"token {token} is not allowed by the grammar here")

    def _add(self, token: int) -> None:
        self.catch_up()  # with drafts, several tokens come before the pool is next asked
        # A stop token where the text is not complete is one that the grammar itself names.
        if token in self.vocabulary.stop_tokens and (self.matcher is None or self.matcher.is_complete):
            self.tokens.append(token)
            self.ending = "stop"
            return
        self.unaccepted = token
        if self._closing is not None and self._steers():
            return
        self.tokens.append(token)
        if self._stop_strings and self._meets_stop_string(token):
            self.ending = "stop"
        elif len(self.tokens) >= self.max_length:
            self.catch_up()
            if self.matcher is not None and self._can_only_stop(self.matcher):
                self.ending = "stop"
            else:
                self.ending = "length" if self._closing is None else "closed"

    def _jump(self, matcher: Matcher) -> None:
        self.catch_up()
        for token in matcher.forced_tokens():
            self._add(token)
            if self.ending is not None:
                return
            self.num_jumped += 1
            self.catch_up()
        stops = self.vocabulary.stop_tokens
        if self._can_only_stop(matcher):
            self.tokens += stops[:1]
            self.ending = "stop"

    def _can_only_stop(self, matcher: Matcher) -> bool:
        if not matcher.is_complete:
            return False
        mask = self.vocabulary.new_mask()
        matcher.fill_mask(mask)
        return not forbid_stops(mask[0], self.vocabulary.stop_tokens)

    def _steers(self) -> bool:
        """Close the text in place of the unaccepted token, if after it no close would fit."""
        assert self.matcher is not None and self._closing is not None
        self.catch_up()
        closing = self.matcher.closing_tokens()
        if len(self.tokens) + 1 + len(closing) <= self.max_length:
            self._closing = closing
            return False
        self.tokens += self._closing
        self.num_steered = len(self._closing)
        self.ending = "closed"
        return True

    def _meets_stop_string(self, token: int) -> bool:
        seen = len(self._text)
        self._text += self.vocabulary.decode([token])
        if len(self.tokens) - self.num_prompt <= self.sampling.min_tokens:
            return False
        offsets = [self._text.find(stop, max(0, seen - len(stop) + 1)) for stop in self._stop_strings]
        self.stop_offset = min((offset for offset in offsets if offset >= 0), default=None)
        return self.stop_offset is not None


class Draw(NamedTuple):
    """What one row of logits is for: the token at `position`, to be sampled, or scored if it is known."""

    sequence: Sequence
    position: int
    draft: tuple[int, ...] = ()
    """Guessed tokens that come just before `position`. The draw counts only if they prove right."""


def forbid_stops(row: np.ndarray, stop_tokens: tuple[int, ...]) -> bool:
    """Clear the stop tokens from a mask row. False, and no change, if that would leave nothing."""
    words = row.view(np.uint32)
    before = {token >> 5: int(words[token >> 5]) for token in stop_tokens}
    for token in stop_tokens:
        words[token >> 5] = int(words[token >> 5]) & ~(1 << (token & 31))
    if words.any():
        return True
    for index, word in before.items():
        words[index] = word
    return False


def _noise_key(seed: int | None, sample_index: int) -> int:
    source = os.urandom(8) if seed is None else f"{int(seed)}/{sample_index}".encode()
    return int.from_bytes(hashlib.blake2b(source, digest_size=8).digest(), "little", signed=True)
