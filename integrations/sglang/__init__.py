"""maskahead in SGLang: `--grammar-backend maskahead`.

SGLang loads this module once maskahead is installed. It only adds a choice; the rest loads when chosen.
"""

from __future__ import annotations

from typing import Any

NAME = "maskahead"


def register() -> None:
    """The `sglang.srt.plugins` entry point."""
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend
    from sglang.srt.server_args import GRAMMAR_BACKEND_CHOICES, add_grammar_backend_choices

    register_grammar_backend(NAME, _create_backend)
    if NAME not in GRAMMAR_BACKEND_CHOICES:
        add_grammar_backend_choices([NAME])


def _create_backend(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    from .backend import create_backend

    return create_backend(tokenizer, vocab_size, eos_token_ids)
