"""`structural_tag()`: what vLLM's and SGLang's tool parsers send, in any of its wrappings."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..errors import GrammarError
from ..grammar import Grammar
from ..json_input import check_size, read_json, write_json
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from ..turns import gives_way
from .contents import Contents, fill_slots
from .formats import Lowering
from .spec import Spec


class TagGrammar(Grammar):
    def __init__(self, fields: Any, pointer: str, contents: Contents, recipe: partial[Grammar]) -> None:
        lowering = Lowering(contents)
        self._parts = lowering.lower(Spec(fields, pointer, contents.limits))
        super().__init__(self._parts.root, recipe, locator=lowering.locate)
        self.relaxed = tuple(dict.fromkeys(lowering.relaxed))
        self._fields, self._contents = fields, contents

    def xgrammar_format(self) -> Any:
        return fill_slots(self._fields, self._contents)


@public
@gives_way
def structural_tag(tag: Any, *, strict: bool = True, limits: Limits = DEFAULT_LIMITS) -> Grammar:
    """An XGrammar structural tag: JSON text, a dict, or an `xgrammar.StructuralTag`.

    A bare format will do, and so will the older `{"structures": [...], "triggers": [...]}`.
    `strict=False` relaxes what its schemas cannot enforce, as in `json_schema`.
    """
    source = tag if isinstance(tag, str | bytes) else _as_json(tag, limits)
    document = _load(source, limits)
    fields, pointer = _unwrap(Spec(document, "", limits), document, limits)
    recipe = partial(structural_tag, source, strict=strict, limits=limits)
    return TagGrammar(fields, pointer, Contents(strict, limits), recipe)


def _as_json(tag: Any, limits: Limits) -> str:
    if hasattr(tag, "model_dump") and not isinstance(tag, type):
        tag = tag.model_dump(by_alias=True)
    if not isinstance(tag, dict):
        raise TypeError(f"a structural tag is JSON text, a dict or a StructuralTag, not {tag!r:.80}")
    check_size(tag, "the structural tag", limits)
    try:
        return write_json(tag, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise GrammarError(f"the structural tag is not JSON: {error}", fix="use JSON values only") from None


def _load(source: str | bytes, limits: Limits) -> Any:
    document = read_json(source, "the structural tag", limits)
    check_size(document, "the structural tag", limits)
    return document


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
