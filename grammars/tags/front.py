"""`structural_tag()`: what vLLM's and SGLang's tool parsers send, in any of its wrappings."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from ..errors import GrammarError
from ..grammar import Grammar
from ..limits import DEFAULT_LIMITS, Limits
from .contents import Contents
from .formats import Lowering
from .spec import Spec


class TagGrammar(Grammar):
    _fields: Any

    def _xgrammar_format(self) -> Any:
        return self._fields


def structural_tag(tag: Any, *, strict: bool = True, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """An XGrammar structural tag: JSON text, a dict, or an `xgrammar.StructuralTag`.

    A bare format will do, and so will the older `{"structures": [...], "triggers": [...]}`.
    `strict=False` relaxes what its schemas cannot enforce, as in `json_schema`.
    """
    source = _as_json(tag, limits)
    document = _load(source, limits)
    fields, pointer = _unwrap(Spec(document, "", limits), document, limits)
    lowering = Lowering(Contents(strict, limits), limits)
    root = lowering.lower(Spec(fields, pointer, limits))._root
    grammar = TagGrammar(root, partial(structural_tag, source, strict=strict, limits=limits))
    grammar._fields = fields
    grammar.relaxed = tuple(lowering.relaxed)
    return grammar


def _as_json(tag: Any, limits: Limits) -> str:
    if isinstance(tag, bytes):
        try:
            return tag.decode(json.detect_encoding(tag))
        except UnicodeDecodeError as error:
            raise GrammarError(f"the structural tag is not text: {error}", fix="save it as UTF-8") from None
    if isinstance(tag, str):
        return tag.removeprefix("\ufeff")
    if hasattr(tag, "model_dump") and not isinstance(tag, type):
        tag = tag.model_dump(by_alias=True)
    if not isinstance(tag, dict):
        raise TypeError(f"a structural tag is JSON text, a dict or a StructuralTag, not {tag!r:.80}")
    check_size(tag, limits, "the structural tag")
    try:
        return json.dumps(tag, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise GrammarError(f"the structural tag is not JSON: {error}", fix="use JSON values only") from None


def _load(source: str, limits: Limits) -> Any:
    if len(source) > limits.max_source_bytes:
        raise limits.exceeded("max_source_bytes", "the structural tag")
    try:
        document = json.loads(source)
    except json.JSONDecodeError as error:
        raise GrammarError.at(source, error.pos, f"not JSON: {error.msg}") from None
    except ValueError as error:  # a number with thousands of digits
        raise GrammarError(f"not JSON that can be read: {error}") from None
    except RecursionError:
        raise limits.exceeded("max_depth", "the nesting of the structural tag") from None
    check_size(document, limits, "the structural tag")
    return document


def check_size(document: Any, limits: Limits, what: str) -> None:
    """Level by level, so that a dict which holds itself, or one twice over and over, is refused quickly."""
    level, size = [document], 0
    for _ in range(limits.max_depth + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                below += value.values()
                size += 6 * len(value)
            elif isinstance(value, list | tuple):
                below += value
                size += 2 * len(value)
            elif isinstance(value, str):
                size += len(value)
            if size > limits.max_source_bytes:
                raise limits.exceeded("max_source_bytes", what)
        if not (level := below):
            return
    raise limits.exceeded("max_depth", f"the nesting of {what}")


def _unwrap(spec: Spec, document: dict[str, Any], limits: Limits) -> tuple[Any, str]:
    """The format, and the pointer to it."""
    if spec.has("format"):
        if spec.get("type", str, "structural_tag") != "structural_tag":
            raise spec.error("type", "beside a format, the type is 'structural_tag'", "write that")
        return document["format"], "/format"
    if not spec.has("structures"):
        if document.get("type") == "structural_tag":
            spec.any("format")
        return document, ""
    tags = []
    for item in spec.items("structures"):
        structure = spec.child(*item)
        schema = structure.any(
            "schema", structure.any("structural_tag_schema", structure.any("schema_", True))
        )
        schema = _load(schema, limits) if isinstance(schema, str) else schema
        content = {"type": "json_schema", "json_schema": schema}
        tags.append({"begin": structure.get("begin", str), "content": content, "end": structure.any("end")})
    fields = {"type": "triggered_tags", "triggers": spec.any("triggers"), "tags": tags}
    return fields | {"at_least_one": spec.any("at_least_one", False)}, ""
