"""What is allowed: front ends, vocabularies, compiled grammars and matchers."""

from .compiler import CompiledGrammar, as_grammar, compile
from .errors import GrammarError, MatcherError, Relaxation, SchemaWarning
from .grammar import Grammar
from .limits import Limits
from .matcher import Matcher
from .vocabulary import Vocabulary

__all__ = [
    "CompiledGrammar",
    "Grammar",
    "GrammarError",
    "Limits",
    "Matcher",
    "MatcherError",
    "Relaxation",
    "SchemaWarning",
    "Vocabulary",
    "as_grammar",
    "compile",
]
