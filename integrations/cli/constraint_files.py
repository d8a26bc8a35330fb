"""Schemas as JSON or YAML, and grammars as Lark or GBNF."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, ClassVar, Literal

import yaml

from ...grammars import DEFAULT_LIMITS, GrammarError, exact_number, read_json
from ...grammars.cfg import looks_like_gbnf
from .text_files import FileError, read_source

GRAMMAR_SUFFIXES = (".lark", ".gbnf", ".ebnf", ".bnf")


def read_schema(path: str, encoding: str | None = None) -> Any:
    text = read_source(path, encoding, DEFAULT_LIMITS.max_source_bytes)
    suffix = Path(path).suffix.lower()
    is_json = suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith("{"))
    return parse_json_schema(text, path) if is_json else _checked(_parse_yaml(text, path), path)


def read_grammar(path: str, encoding: str | None = None) -> tuple[Literal["lark", "gbnf"], str]:
    """A grammar's notation and its text."""
    text = read_source(path, encoding, DEFAULT_LIMITS.max_source_bytes)
    suffix = Path(path).suffix.lower()
    return "gbnf" if suffix == ".gbnf" or (suffix != ".lark" and looks_like_gbnf(text)) else "lark", text


def parse_json_schema(text: str, path: str) -> Any:
    try:
        return _checked(read_json(text, "the schema", unique_keys=True), path)
    except GrammarError as error:
        cause = f"{error.cause} (column {error.column})" if error.column else error.cause
        raise FileError(path, cause, error.line) from None


class _Loader(yaml.SafeLoader):
    """YAML 1.2's plain values, which are JSON's. By PyYAML's rules `NO` is false and `12:30` is 750."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        is_plain = self.resolve(type(node), node.value, (True, False)) == node.tag  # and not `!!float .inf`
        return exact_number(node.value) if is_plain else self.construct_yaml_float(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                cause = (
                    f"the key {key.value!r} comes twice"
                    if isinstance(key.value, str)
                    else "a key is not text"
                )
                raise yaml.MarkedYAMLError(problem=cause, problem_mark=key.start_mark)
            seen.add(key.value)
        self.flatten_mapping(node)
        node.value = list({key.value: (key, value) for key, value in node.value}.values())
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)",  # 007 stays text, rather than 7 or octal
    "float": r"[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)


def _parse_yaml(text: str, path: str) -> Any:
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "; the file has no-break spaces, which YAML reads as letters" if "\xa0" in text else ""
        raise FileError(path, f"not YAML: {error.problem}{hint}", mark.line + 1 if mark else None) from None
    except (yaml.YAMLError, ValueError, ArithmeticError) as error:
        raise FileError(path, f"not YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise DEFAULT_LIMITS.exceeded("max_depth", f"the nesting of {path}") from None
    if len(documents) != 1:
        raise FileError(path, f"expected one schema, but found {len(documents)} YAML documents")
    # An alias is written once but counts each time it is used, and may refer to itself.
    pending, size = list(documents), 0
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        size += 4 + (len(value) if isinstance(value, str | dict | list) else 0)
        if size > DEFAULT_LIMITS.max_source_bytes:
            raise DEFAULT_LIMITS.exceeded("max_source_bytes", f"{path}, with its aliases written out,")
    return documents[0]


def _checked(schema: Any, path: str) -> Any:
    if not isinstance(schema, dict | bool):
        raise FileError(path, f'a schema is an object such as {{"type": "string"}}, not {str(schema)[:40]!r}')
    return schema
