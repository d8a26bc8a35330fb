"""A type that is named as `models.py:Order` or `shop.models:Order`. Its module runs, as on any import."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, get_origin

from ...grammars import Grammar
from .text_files import FileError

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(.+\.py|{_DOTTED}):({_DOTTED})")


def names_a_type(argument: str) -> bool:
    return argument.endswith(".py") or (bool(_REFERENCE.fullmatch(argument)) and not os.path.exists(argument))


def import_type(argument: str) -> Any:
    if (found := _REFERENCE.fullmatch(argument)) is None:
        raise FileError(argument, f"name one of its types, as in {argument}:Order")
    place, name = found.groups()
    value: Any = _module(place)
    for part in name.split("."):
        if not hasattr(value, part):
            own = [key for key, each in vars(value).items() if _is_defined_in(each, value)]
            raise FileError(place, f"it has no {name!r}" + (f", but it has {', '.join(own)}" if own else ""))
        value = getattr(value, part)
    is_alias = get_origin(value) is not None or hasattr(value, "__value__") or hasattr(value, "__supertype__")
    if not (is_alias or isinstance(value, type | dict | Grammar)):
        raise FileError(place, f"{name} is a {type(value).__name__}, not a type, a schema or a grammar")
    return value


def _is_defined_in(value: Any, owner: Any) -> bool:
    return isinstance(value, type) and value.__module__ == getattr(owner, "__name__", None)


def _module(place: str) -> ModuleType:
    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place):
        raise FileError(place, "No such file")
    try:
        return _run_file(Path(place).resolve()) if is_file else _import(place, Path.cwd())
    except (Exception, SystemExit) as error:  # the user's own code
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == os.path.realpath(place)]
        cause = f"it cannot be imported: {type(error).__name__}: {error}"
        raise FileError(place, cause, lines[-1] if lines else None) from error


def _import(name: str, folder: Path) -> ModuleType:
    with _searched_first(folder):
        return importlib.import_module(name)


@contextmanager
def _searched_first(folder: Path) -> Iterator[None]:
    """Afterwards it is last, so that no file there takes the place of a library that is loaded later."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))


def _run_file(path: Path) -> ModuleType:
    """A file in a package is imported as a part of it, so that its relative imports work."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    if root != path.parent:
        parts = path.relative_to(root).with_suffix("").parts
        module = _import(".".join(parts).removesuffix(".__init__"), root)
        if Path(module.__file__ or "").resolve() != path:
            raise ImportError(f"the name {module.__name__} is taken by {module.__file__}")
        return module
    is_taken = path.stem in sys.modules or "." in path.stem or importlib.util.find_spec(path.stem) is not None
    spec = importlib.util.spec_from_file_location(f"_{path.stem}_types" if is_taken else path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _searched_first(root):
        spec.loader.exec_module(module)
    return module
