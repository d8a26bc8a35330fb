"""`json_schema`: the front end for JSON Schemas and Python types."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from ..json_input import read_json
from ..limits import DEFAULT_LIMITS, Limits
from ..pickling import public
from ..turns import gives_way
from .clash import is_satisfiable as is_satisfiable
from .context import Context as Context
from .context import KeyOrder, Whitespace
from .context import Options as Options
from .describe import describe_schema as describe_schema
from .document import Document as Document
from .document import snapshot as snapshot
from .drafts import KEYWORDS as KEYWORDS
from .grammar import JsonGrammar as JsonGrammar
from .grammar import Origin as Origin
from .grammar import SchemaReader as SchemaReader
from .grammar import warn as warn
from .layout import LAYOUTS as LAYOUTS
from .layout import MAX_WHITESPACE as MAX_WHITESPACE
from .layout import Layout as Layout
from .quotes.grammar import QuotingGrammar as QuotingGrammar
from .typed import enforceable_type as enforceable_type

_NOT_TYPES = (dict, bool, Mapping, list, str, int, float, type(None))


@public
@gives_way
def json_schema(
    schema: Any,
    *,
    key_order: KeyOrder = "schema",
    whitespace: Whitespace = "spaced",
    extra_keys: bool | None = None,
    strict: bool = True,
    registry: Mapping[str, Any] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    quoted: bool = False,
    source: str | None = None,
) -> JsonGrammar:
    """The JSON texts of the values that fit a schema (a dict, a boolean or JSON text) or a Python type.

    `key_order="schema"` has the declared keys in their order, then any others. `whitespace` is "spaced"
    as `json.dumps` writes, "compact" or "flexible". `extra_keys=False` never writes a key that the schema
    does not name or match. What cannot be enforced raises `GrammarError`; with `strict=False` it is listed
    in `.relaxed`. `registry` maps URIs to the other documents that `$ref` may name.

    Values that are `Quoted` or have `"x-quoted": true` come from the text `source`, and with `quoted=True`
    all free strings, numbers and dates do. A generator gives each request's source to a grammar with none.
    """
    if isinstance(schema, (str, bytes)):
        schema = read_json(schema, "the schema", limits)
    is_type = not isinstance(schema, _NOT_TYPES)
    options = Options(
        key_order, whitespace, extra_keys, strict, limits, is_type, "typed" if is_type else "raw"
    )
    tp = None
    parse: Callable[[str], Any] = json.loads
    if is_type:
        reading = enforceable_type(tp := schema, extra_keys)
        schema, parse = reading.schema, reading.parse
    data, others = snapshot(schema, limits), None
    if registry:
        if not all(isinstance(uri, str) for uri in registry):
            raise TypeError("the registry's keys must be URIs, as strings")
        others = snapshot({uri: getattr(doc, "contents", doc) for uri, doc in registry.items()}, limits)
    document, origin = Document(data, others, options), Origin(json_schema, tp, parse)
    if quoted or source is not None or document.may_quote:
        return QuotingGrammar.of(document, origin, quoted, source)
    return JsonGrammar(document, schema, origin)
