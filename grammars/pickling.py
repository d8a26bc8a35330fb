"""The names that pickles hold.

A grammar is pickled as the public call that makes it again, so moving a module breaks nothing. Version 0.1.0
named the modules themselves, so those that have moved since are stood in for.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

_MOVED = {  # a module of 0.1.0: where it is now, and what pickles may name in it
    "cfg.front": ("cfg", ["gbnf", "lark"]),
    "compose": ("grammar", ["alternate", "concatenate", "repeat"]),
    "encoders": ("vocab.encoders", ["Encoder", "SentencePieceCut", "TiktokenCut", "TokenizersCut"]),
    "explain": ("runtime.explain", ["Mismatch"]),
    "json_grammar": ("schema", ["json_schema"]),
    "regex.front": ("regex", ["_automaton", "choice", "regex"]),
    "rx": ("ir.rx", ["Automaton"]),
    "tags.front": ("tags", ["structural_tag"]),
    "types.place": ("types.usage", ["UnloadableError"]),
    "vocabulary": ("vocab", ["Vocabulary"]),
}


def public(function_or_class: T) -> T:
    """Marks one of `maskahead`'s own names, which is then pickled under that name."""
    function_or_class.__module__ = "maskahead"
    return function_or_class


def _find(module: str, names: list[str], name: str) -> Any:
    if name not in names:
        raise AttributeError(name)
    return getattr(import_module(f".{module}", __package__), name)


# Importing a module imports its packages first, and then takes what it finds in `sys.modules`.
for _old, _new in _MOVED.items():
    _stand_in = sys.modules[f"{__package__}.{_old}"] = ModuleType(f"{__package__}.{_old}")
    vars(_stand_in)["__getattr__"] = partial(_find, *_new)
