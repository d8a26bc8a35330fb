"""What is allowed: front ends, vocabularies, compiled grammars and matchers.

Other layers import from here, or from a front end's entry: `regex`, `cfg`, `schema`, `tags` or `text`.
"""

from .cache import Cache, limit_caches
from .compile import CompiledGrammar, as_grammar, compile, compile_program
from .errors import GrammarError, MatcherError, Relaxation, SchemaWarning, UnsatisfiableError
from .grammar import Grammar, PartialReader
from .ir.program import Program
from .json_input import exact_number, json_fault, read_json, write_json
from .limits import DEFAULT_LIMITS, MIB, Limits
from .runtime.matcher import Matcher
from .schema import json_schema
from .vocab import Vocabulary

__all__ = [
    "DEFAULT_LIMITS",
    "MIB",
    "Cache",
    "CompiledGrammar",
    "Grammar",
    "GrammarError",
    "Limits",
    "Matcher",
    "MatcherError",
    "PartialReader",
    "Program",
    "Relaxation",
    "SchemaWarning",
    "UnsatisfiableError",
    "Vocabulary",
    "as_grammar",
    "compile",
    "compile_program",
    "exact_number",
    "json_fault",
    "json_schema",
    "limit_caches",
    "read_json",
    "write_json",
]
