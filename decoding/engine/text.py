"""A sequence's tokens, and how they end. They depend on what was sampled, and never on when it came."""

from __future__ import annotations

from ...grammars import Vocabulary
from ...overlap.lookahead import Outcome
from ..results import FinishReason
from ..sampling import Sampling

_GOES_ON = Outcome()


class Text:
    """`tokens` only grows, so other threads may read as much of it as they have been told of."""

    def __init__(
        self,
        prompt: list[int],
        sampling: Sampling,
        vocabulary: Vocabulary,
        max_context: int,
        skips_first_space: bool = False,
    ) -> None:
        self._vocabulary, self._skips_first_space = vocabulary, skips_first_space
        self.tokens = list(prompt)
        self.num_prompt = len(prompt)
        self.max_length = min(len(prompt) + sampling.max_tokens, max_context)
        self.quiet_until = 0 if sampling.stop else self.max_length - 1  # no limit ends a text that is shorter
        self.ending: FinishReason | None = None  # set once no token will be added
        self.error: Exception | None = None
        self.num_steered = self.num_jumped = 0
        self._stop_strings = _StopStrings(sampling) if sampling.stop else None
        self._stop_token = vocabulary.stop_tokens[0]
        self._closing: list[int] | None = None  # a way to a valid end that fits in the tokens left

    @property
    def num_unsteered(self) -> int:
        """Where the tokens that the model wrote or can score end."""
        return len(self.tokens) - self.num_steered

    @property
    def stop_offset(self) -> int | None:
        """Where in the output's bytes the stop string begins, if one ended it."""
        return None if self._stop_strings is None else self._stop_strings.offset

    def spelled(self, start: int, end: int) -> bytes:
        """What `tokens[start:end]` add to the output."""
        data = self._vocabulary.decode(self.tokens[start:end])
        return data.removeprefix(b" ") if self._skips_first_space and start == self.num_prompt else data

    def fail(self, error: Exception) -> None:
        self.ending, self.error = "error", error

    def begin(self, tokens: list[int], *, is_whole: bool = False) -> None:
        """Give the output's first tokens, in place of the model."""
        if is_whole:
            self.tokens += tokens
            self.ending = "stop"
        else:
            self._extend(tokens, must_stop=False)

    def add(self, token: int | None, outcome: Outcome | None) -> None:
        """Add a sampled token, or at the start none, and whatever the grammar says follows from it."""
        tokens, outcome = self.tokens, outcome or _GOES_ON
        sampled = [] if token is None else [token]
        if outcome.error is not None:
            self.fail(outcome.error)
        elif outcome.has_stopped:
            tokens += sampled
            self.ending = "stop"
        elif self._has_room_to_close(len(sampled) + len(outcome.forced), outcome.closing):
            unforced = len(tokens) + len(sampled)
            self._extend([*sampled, *outcome.forced], outcome.must_stop)
            self.num_jumped += min(len(tokens) - unforced, len(outcome.forced))

    def _extend(self, run: list[int], must_stop: bool) -> None:
        if len(self.tokens) + len(run) <= self.quiet_until:
            self.tokens += run
            run = []
        for count, token in enumerate(run, 1):
            at = len(self.tokens)
            self.tokens.append(token)
            if self._stop_strings is not None and self._stop_strings.end_at(self.spelled(at, at + 1)):
                self.ending = "stop"
                return
            if len(self.tokens) >= self.max_length:
                is_whole = must_stop and count == len(run)
                self.ending = "stop" if is_whole else "length" if self._closing is None else "closed"
                return
        if must_stop:
            self.tokens.append(self._stop_token)
            self.ending = "stop"

    def _has_room_to_close(self, num_new: int, closing: list[int] | None) -> bool:
        """If no end would fit after the new tokens, the text is closed in their place."""
        if closing is None or len(self.tokens) + num_new + len(closing) <= self.max_length:
            self._closing = closing
            return True
        if self._closing is None:
            self.ending = "length"
            self.error = ValueError(
                f"at_limit='close' needs room for a short valid answer of {num_new + len(closing)} tokens, "
                f"and there is room for {self.max_length - len(self.tokens)}: raise max_tokens"
            )
        else:
            self.tokens += self._closing
            self.num_steered, self.ending = len(self._closing), "closed"
        return False


class _StopStrings:
    def __init__(self, sampling: Sampling) -> None:
        self.offset: int | None = None
        self._strings = [text.encode(errors="surrogatepass") for text in sampling.stop]
        self._num_exempt = sampling.min_tokens
        self._output = bytearray()

    def end_at(self, piece: bytes) -> bool:
        seen = len(self._output)
        self._output += piece
        self._num_exempt -= 1
        if self._num_exempt >= 0:
            return False
        offsets = [self._output.find(stop, max(0, seen - len(stop) + 1)) for stop in self._strings]
        self.offset = min((offset for offset in offsets if offset >= 0), default=None)
        return self.offset is not None
