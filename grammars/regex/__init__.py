"""Regular constraints: regexes in Python's and JSON Schema's dialects, lists of strings, and automata."""

from .front import choice, fsm, regex
from .parser import parse_pattern, parse_python, parse_terminal

__all__ = ["choice", "fsm", "parse_pattern", "parse_python", "parse_terminal", "regex"]
