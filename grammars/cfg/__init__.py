"""Context-free grammars: Lark's syntax and GBNF. Neither `lark` nor interegular is imported until needed."""

from .front import gbnf, lark, looks_like_gbnf
from .overlaps import Overlap, overlapping_terminals

__all__ = ["Overlap", "gbnf", "lark", "looks_like_gbnf", "overlapping_terminals"]
