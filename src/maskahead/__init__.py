"""Exact, fast structured output for language models.

Names load on first use, so `import maskahead` is quick and only generating brings in torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .decoding.tasks.jobs.running import as_finished as as_finished
    from .decoding.tasks.jobs.files import read_job as read_job
    from .decoding.tasks.jobs.running import run_job as run_job
    from .decoding.engine.budget import CacheBudget as CacheBudget
    from .decoding.generator import Generator as Generator
    from .decoding.pictures import Picture as Picture
    from .decoding.results import Chunk as Chunk
    from .decoding.results import Classification as Classification
    from .decoding.results import Field as Field
    from .decoding.remote import Remote as Remote
    from .decoding.results import UnavailableError as UnavailableError
    from .decoding.results import GenerationError as GenerationError
    from .decoding.results import GenerationWarning as GenerationWarning
    from .decoding.results import Result as Result
    from .decoding.tasks.structured import structured as structured
    from .grammars import CompiledGrammar as CompiledGrammar
    from .grammars import Grammar as Grammar
    from .grammars import GrammarError as GrammarError
    from .grammars import Limits as Limits
    from .grammars import Matcher as Matcher
    from .grammars import MatcherError as MatcherError
    from .grammars import SchemaWarning as SchemaWarning
    from .grammars import Vocabulary as Vocabulary
    from .grammars import compile as compile
    from .grammars import limit_caches as limit_caches
    from .grammars.cfg import gbnf as gbnf
    from .grammars.cfg import lark as lark
    from .grammars.schema import json_schema as json_schema
    from .grammars.regex import choice as choice
    from .grammars.regex import fsm as fsm
    from .grammars.regex import regex as regex
    from .grammars.tags import Reply as Reply
    from .grammars.tags import ToolCall as ToolCall
    from .grammars.tags import structural_tag as structural_tag
    from .grammars.tags import tools as tools
    from .grammars.text import literal as literal
    from .grammars.text import text as text
    from .grammars.text import token as token
    from .grammars.types import Quoted as Quoted
    from .overlap.apply import apply_mask as apply_mask
    from .overlap.pool import MaskPool as MaskPool

__version__ = "0.1.0"

_HOMES = {
    "CacheBudget": "decoding.engine.budget",
    "Chunk": "decoding.results",
    "Classification": "decoding.results",
    "CompiledGrammar": "grammars",
    "Field": "decoding.results",
    "GenerationError": "decoding.results",
    "GenerationWarning": "decoding.results",
    "Generator": "decoding.generator",
    "Grammar": "grammars",
    "GrammarError": "grammars",
    "Limits": "grammars",
    "MaskPool": "overlap.pool",
    "Matcher": "grammars",
    "MatcherError": "grammars",
    "Picture": "decoding.pictures",
    "Quoted": "grammars.types",
    "Remote": "decoding.remote",
    "Reply": "grammars.tags",
    "Result": "decoding.results",
    "SchemaWarning": "grammars",
    "ToolCall": "grammars.tags",
    "UnavailableError": "decoding.results",
    "Vocabulary": "grammars",
    "apply_mask": "overlap.apply",
    "as_finished": "decoding.tasks.jobs.running",
    "choice": "grammars.regex",
    "compile": "grammars",
    "fsm": "grammars.regex",
    "gbnf": "grammars.cfg",
    "json_schema": "grammars.schema",
    "lark": "grammars.cfg",
    "limit_caches": "grammars",
    "literal": "grammars.text",
    "read_job": "decoding.tasks.jobs.files",
    "regex": "grammars.regex",
    "run_job": "decoding.tasks.jobs.running",
    "structural_tag": "grammars.tags",
    "structured": "decoding.tasks.structured",
    "text": "grammars.text",
    "token": "grammars.text",
    "tools": "grammars.tags",
}

__all__ = sorted(_HOMES)


if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
