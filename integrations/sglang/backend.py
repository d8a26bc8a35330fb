"""SGLang's grammar interfaces over our matchers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving

from ...grammars import GrammarError, Program, Vocabulary, compile_program, read_json, write_json
from ...overlap.apply import apply_mask
from ..constraints import JsonStyle, Kind, RequestCompiler, bears_first_space
from ..failures import logger, sendable_message
from ..follower import Follower, fill_masks


def create_backend(tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None) -> Any:
    settings = get_serving()
    if (
        settings.constrained_json_whitespace_pattern
        or settings.constrained_json_max_whitespace_cnt is not None
    ):
        logger.warning("maskahead bounds whitespace in JSON itself, and ignores SGLang's pattern and count.")
    # Without free whitespace, SGLang's default backend writes JSON as `json.dumps` does.
    style = JsonStyle("spaced" if settings.constrained_json_disable_any_whitespace else "flexible")
    stop_tokens = sorted(eos_token_ids) if eos_token_ids else None
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=vocab_size, stop_tokens=stop_tokens)
    backend = MaskaheadBackend(RequestCompiler(vocabulary, style))
    # SGLang adds reasoning to its own backends only.
    if settings.reasoning_parser:
        parser = ReasoningParser(
            model_type=settings.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
        )
        if parser.detector.get_think_end_token_ids(tokenizer):
            return ReasonerGrammarBackend(
                backend, parser, tokenizer, enable_strict_thinking=settings.enable_strict_thinking
            )
    return backend


class _Masks:
    """SGLang asks a grammar for these, or the backend where a request has only its thinking constrained."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        shape = (batch_size, (vocab_size + 31) // 32)
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=torch.cuda.is_available())

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        apply_mask(logits, vocab_mask)


class MaskaheadGrammar(_Masks, BaseGrammarObject):  # type: ignore[misc]
    def __init__(self, kind: Kind, program: Program, vocabulary: Vocabulary, stats: GrammarStats) -> None:
        super().__init__()
        self._kind = kind
        self._program = program
        self._vocabulary = vocabulary
        self.grammar_stats = stats

    @functools.cached_property
    def follower(self) -> Follower:
        """Made on first use: the copies in SGLang's cache never are, and so pin no native memory."""
        first_space = bears_first_space(self._kind)
        return Follower(compile_program(self._program, self._vocabulary, first_space=first_space))

    def copy(self) -> MaskaheadGrammar:
        """The same grammar at its start."""
        stats = dataclasses.replace(self.grammar_stats, is_cache_hit=True, tree_traversal_time=[])
        return MaskaheadGrammar(self._kind, self._program, self._vocabulary, stats)

    def memory_size_bytes(self) -> int:
        return 1024 + len(self._program)

    def accept_token(self, token: int) -> None:
        if not self.follower.is_stopped and not self.try_accept_tokens([token]):
            raise ValueError(str(self.follower.error or f"the grammar does not allow token {token} here"))

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if self.follower.is_stopped or not self.follower.accept(tokens):
            return False
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self.follower.rollback(k)

    def is_terminated(self) -> bool:
        return self.follower.is_stopped

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.follower.fill_mask(vocab_mask.numpy(), idx)

    @staticmethod
    def fill_vocab_mask_batched(entries: Sequence[Any], vocab_mask: torch.Tensor) -> None:
        followers, rows = [], []
        for row, grammar in entries:
            if isinstance(grammar, MaskaheadGrammar):
                followers.append(grammar.follower)
                rows.append(row)
            else:  # wrapped for reasoning
                grammar.fill_vocab_mask(vocab_mask, row)
        fill_masks(followers, vocab_mask.numpy(), rows)


class MaskaheadBackend(_Masks, BaseGrammarBackend):  # type: ignore[misc]
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, compiler: RequestCompiler) -> None:
        super().__init__()
        self._compiler = compiler

    def dispatch_json(self, key_string: str) -> Any:
        return self._dispatch("json", "{}" if key_string == "$$ANY$$" else key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._dispatch("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._dispatch("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._dispatch("structural_tag", key_string)

    def _dispatch(self, kind: Kind, text: str) -> Any:
        try:
            if kind == "structural_tag":
                text = _standard_tag(text)
            stats = GrammarStats(dispatch_type="ebnf" if kind == "grammar" else kind)
            grammar = MaskaheadGrammar(
                kind, self._compiler.program(kind, text), self._compiler.vocabulary, stats
            )
            # Compiled here, and its first mask started, off the scheduler's thread.
            grammar.follower = Follower(self._compiler.compile(kind, text))
        except GrammarError as error:
            return InvalidGrammarObject(sendable_message(error))
        return grammar


def _standard_tag(text: str) -> str:
    """SGLang's additions to tags: a null schema is any JSON, and the old form has `at_least_one`."""
    tag = read_json(text, "the structural tag")
    if not isinstance(tag, dict):
        return text
    structures = tag.get("structures")
    if isinstance(structures, list) and all(isinstance(structure, dict) for structure in structures):
        tags = [
            {
                "type": "tag",
                "begin": structure.get("begin"),
                "content": {"type": "json_schema", "json_schema": structure.get("schema")},
                "end": structure.get("end"),
            }
            for structure in structures
        ]
        triggered = {"triggers": tag.get("triggers"), "at_least_one": tag.get("at_least_one", False)}
        tag = {"type": "structural_tag", "format": {"type": "triggered_tags", "tags": tags, **triggered}}
    formats = [tag.get("format")]
    while formats:
        node = formats.pop()
        if isinstance(node, list):
            formats += node
        elif isinstance(node, dict):
            if node.get("type") in ("json_schema", "qwen_xml_parameter") and node.get("json_schema") is None:
                node["json_schema"] = {}
            formats += [node.get(part) for part in ("content", "elements", "tags")]
    return write_json(tag)
