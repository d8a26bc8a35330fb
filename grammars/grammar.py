"""`Grammar`: a language, and how to read a text of it back into a value. Immutable and shareable."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import ir
from .errors import Relaxation

if TYPE_CHECKING:
    from .explain import Mismatch


class Grammar:
    """What a model may write. Made by `json_schema`, `regex`, `choice` and the other front ends.

    A front end whose texts stand for values subclasses this and overrides the reading methods.
    """

    relaxed: tuple[Relaxation, ...] = ()
    """What `strict=False` gave up. Empty when the constraint is enforced exactly."""

    _text_program: bytes | None = None  # flattened for no vocabulary, once that is needed
    _needs_vocabulary = True  # or else that program serves every vocabulary

    def __init__(self, root: ir.Expr, recipe: Callable[[], Grammar], *, hint: str | None = None) -> None:
        self._root = root
        self._recipe = recipe  # picklable, and makes this grammar again: a `partial` of its front end
        self._hint = hint

    def matches(self, text: str) -> bool:
        """Whether the whole of `text` is in the language. Special tokens are written as their names."""
        from .explain import matches

        return matches(self, text)

    def mismatch(self, text: str) -> Mismatch | None:
        """Where `text` leaves the language and what was expected there, or None if it fits."""
        from .explain import mismatch

        return mismatch(self, text)

    def sample(self) -> str:
        """A short text of the language."""
        from .explain import sample

        return sample(self)

    def parse(self, text: str) -> Any:
        """The value of a whole text of the language. Raises what the user's own validators raise."""
        return text

    def _parse_partial(self, text: str) -> Any:
        """The value so far of a prefix, holding back whatever could still change meaning."""
        return text

    def _reasoning(self, text: str) -> str | None:
        """The free text that came before the answer, where the grammar has such a part."""
        return None

    def _describe(self) -> str | None:
        """A few lines for the prompt that tell the model what to write."""
        return self._hint

    def __add__(self, other: Grammar | str) -> Grammar:
        from .compose import concatenate

        return concatenate(self, other)

    def __radd__(self, other: str) -> Grammar:
        from .compose import concatenate

        return concatenate(other, self)

    def __or__(self, other: Grammar | str) -> Grammar:
        from .compose import alternate

        return alternate(self, other)

    def __ror__(self, other: str) -> Grammar:
        from .compose import alternate

        return alternate(other, self)

    def repeat(self, low: int = 0, high: int | None = None, *, separator: Grammar | str = "") -> Grammar:
        """`low` to `high` texts of this grammar, with `separator` between them."""
        from .compose import repeat

        return repeat(self, low, high, separator)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, ()
