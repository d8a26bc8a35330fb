"""The files that people hand to the command line, as editors and spreadsheets really save them."""

from .constraints import read_grammar, read_schema
from .prompts import PromptRow, read_prompts
from .text import FileError, read_text

__all__ = ["FileError", "PromptRow", "read_grammar", "read_prompts", "read_schema", "read_text"]
