"""Subschemas in their place: each knows its pointer, draft and base URI, and where its references lead.

Nothing here fetches a URL or opens a file. Other documents come only from the caller's registry.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import unquote, urldefrag, urljoin

from ..errors import GrammarError
from .context import Context
from .drafts import UNDECLARED, Draft, doubt_about_keyword, draft_named
from .duplicates import HOLDS_NAMED, ContentNumbering

if TYPE_CHECKING:
    from referencing import Registry, Specification

    from .shapes import Values

_NO_KEYWORDS: frozenset[str] = frozenset()
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
ONLY_REF = frozenset({"$ref"})
_SCOPE_KEYWORDS = frozenset({"$id", "id", "$schema"})
_HOLDS_DATA = ("enum", "const", "default", "examples")
_ROOT_URI = "https://schema.invalid/root"  # for a document with no id: a reserved name, never contacted


class Scope(NamedTuple):
    """A schema resource: the nearest enclosing subschema with an id."""

    uri: str
    root: Any
    pointer: str
    draft: Draft
    outer: tuple[str, ...]  # the resources that evaluation came through, where dynamic references need them


class Subschema:
    """A schema object or its negation. Compares by identity."""

    __slots__ = ("_opposite", "depth", "keywords", "negated", "parent", "raw", "scope", "steps", "values")

    def __init__(
        self,
        raw: Any,
        keywords: frozenset[str],
        scope: Scope,
        parent: Subschema | str,
        steps: Any,
        depth: int,
    ) -> None:
        self.raw = raw
        self.keywords = keywords  # those that constrain, under its draft
        self.scope = scope
        self.parent = parent  # or a pointer
        self.steps: tuple[str | int, ...] = steps
        self.depth = depth
        self.negated = False
        self.values: Values | None = None
        self._opposite: Subschema | None = None

    @property
    def opposite(self) -> Subschema:
        if self._opposite is None:
            other = Subschema(self.raw, self.keywords, self.scope, self.parent, self.steps, self.depth)
            other.negated, other._opposite, self._opposite = True, self, other
        return self._opposite

    def pointer(self, *steps: str | int) -> str:
        above: Subschema | str = self
        while isinstance(above, Subschema):
            steps = above.steps + steps
            above = above.parent
        return above + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)

    def malformed(self, keyword: str, wanted: str) -> GrammarError:
        return GrammarError(
            f"{keyword} must be {wanted}, not {brief(self.raw[keyword])}",
            pointer=self.pointer(keyword),
            fix=f"make it {wanted}, or remove it",
        )


Term: TypeAlias = tuple[Subschema, ...]
"""The values that fit all of these. Children stay in this form until needed, which keeps recursion lazy."""

ANY: Term = ()
NEVER: Term = (Subschema(False, _NO_KEYWORDS, Scope("", False, "", UNDECLARED, ()), "", (), 0),)


def both(a: Term, b: Term) -> Term:
    if not a or not b or a is b:
        return a or b
    if a is NEVER or b is NEVER:
        return NEVER
    return a + tuple([part for part in b if part not in a])


def term_of(schema: Subschema) -> Term:
    if schema.keywords:
        return (schema,)
    return NEVER if (schema.raw is False) != schema.negated else ANY


def brief(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array" if value else "an empty array"
    if isinstance(value, tuple | set | frozenset) or (isinstance(value, int) and abs(value) > 10**60):
        return f"a {type(value).__name__}" if not isinstance(value, int) else "a huge integer"
    return f"{value!r:.60}"


class Resolver:
    def __init__(self, raw: Any, registry: Mapping[str, Any] | None, dynamic: bool, context: Context) -> None:
        self._context = context
        self._max_depth = context.limits.max_depth
        self._given = {_join(_ROOT_URI, uri.rstrip("#")): raw for uri, raw in (registry or {}).items()}
        self._dynamic = dynamic
        self._registry: Registry[Any] | None = None
        self._known: dict[Any, Subschema] = {}
        self._targets: dict[tuple[str, str, tuple[str, ...]], Subschema] = {}
        self._numbering: ContentNumbering | None = None
        self._by_content: dict[Any, Subschema] = {}
        self.root = self._make(raw, Scope(_ROOT_URI, raw, "", UNDECLARED, ()), "", (), 0)

    def child(self, parent: Subschema, raw: Any, *steps: str | int) -> Subschema:
        scope = parent.scope
        known = self._known.get((id(raw), scope.uri, scope.outer))
        if known or not self._numbering or type(raw) is not dict:
            return known or self._make(raw, scope, parent, steps, parent.depth + 1)
        key = (self._numbering.number(raw), scope.uri, scope.outer, scope.draft.name)
        if known := self._by_content.get(key):
            self._context.has_merged = True
        else:
            known = self._by_content[key] = self._make(raw, scope, parent, steps, parent.depth + 1)
        return known

    def expect_negation(self) -> None:
        """From here on equal subschemas are one, at the place of the first. Only negation repays that."""
        if self._context.merges_duplicates and not self._numbering:
            self._numbering = ContentNumbering(self._context)

    def release(self) -> None:
        for schema in self._known.values():
            schema.values = None
            if other := schema._opposite:
                other.values = schema._opposite = None

    def invent(self, parent: Subschema, raw: dict[str, Any], keyword: str) -> Subschema:
        """A subschema that stands for part of a keyword. Its children may be subschemas already."""
        scope = parent.scope._replace(draft=UNDECLARED)
        return self._make(raw, scope, parent.pointer(keyword), (), parent.depth + 1)

    def _make(self, raw: Any, scope: Scope, parent: Subschema | str, steps: Any, depth: int) -> Subschema:
        if type(raw) is Subschema:
            return raw
        schema = Subschema(raw, _NO_KEYWORDS, scope, parent, steps, depth)
        if type(raw) is not dict:
            if isinstance(raw, bool):
                return schema
            raise GrammarError(
                f"a schema must be an object or a boolean, not {brief(raw)}",
                pointer=schema.pointer(),
                fix='write a schema such as {"type": "string"}',
            )
        if depth > self._max_depth:
            raise self._context.limits.exceeded("max_depth", "the nesting", pointer=schema.pointer())
        self._known[id(raw), scope.uri, scope.outer] = schema  # one dict may stand in several resources
        if not _SCOPE_KEYWORDS.isdisjoint(raw):
            scope = schema.scope = self._enter(raw, scope, schema)
            self._known.setdefault((id(raw), scope.uri, scope.outer), schema)
        draft = scope.draft
        hidden = draft.ref_hides_siblings and "$ref" in raw
        schema.keywords = ONLY_REF if hidden else draft.keywords.intersection(raw)
        if not draft.known.issuperset(raw):
            for keyword in raw.keys() - draft.known:
                if doubt := doubt_about_keyword(keyword, draft):
                    self._context.warnings[f"{schema.pointer(keyword)} constrains nothing: {doubt}"] = None
        return schema

    def _enter(self, raw: dict[str, Any], scope: Scope, at: Subschema | str) -> Scope:
        is_root = raw is scope.root
        draft = scope.draft
        if not is_root and not _id_of(raw, draft):
            return scope
        pointer = at if isinstance(at, str) else at.pointer()
        if "$schema" in raw:
            draft = draft_named(raw["$schema"], pointer)
        name = None if is_root and scope.uri != _ROOT_URI else _id_of(raw, draft)
        outer = scope.outer if is_root else self._passing(scope)
        return Scope(_join(scope.uri, name) if name else scope.uri, raw, pointer, draft, outer)

    def _passing(self, scope: Scope) -> tuple[str, ...]:
        return (*scope.outer, scope.uri) if self._dynamic and scope.uri not in scope.outer else scope.outer

    def target(self, schema: Subschema, keyword: str) -> Subschema:
        """Where `$ref`, `$dynamicRef` or `$recursiveRef` leads."""
        reference = schema.raw[keyword]
        if not isinstance(reference, str):
            raise schema.malformed(keyword, "a string")
        if keyword != "$ref":
            return self._dynamic_target(schema, keyword, reference)
        key = (reference, schema.scope.uri, schema.scope.outer)
        if (known := self._targets.get(key)) is None:
            known = self._targets[key] = self._resolve(schema, keyword, reference)
        return known

    def _resolve(self, schema: Subschema, keyword: str, reference: str) -> Subschema:
        address, _, fragment = reference.partition("#")
        scope = self._resource(_join(schema.scope.uri, address), schema.scope) if address else schema.scope
        found = scope and self._find(scope, unquote(fragment), schema.scope)
        if not found and not address:
            # Generators often put an id on every subschema, yet mean "#/definitions/..." from the top.
            found = self._find(self.root.scope, unquote(fragment), schema.scope)
        if found:
            return found
        if scope:
            cause, fix = "leads nowhere", "correct the reference, or add what it names"
        else:
            cause = "names another document, and none is ever fetched"
            fix = "pass it in registry={uri: schema}, or copy it into $defs"
        raise GrammarError(f"{reference!r:.200} {cause}", pointer=schema.pointer(keyword), fix=fix)

    def _dynamic_target(self, schema: Subschema, keyword: str, reference: str) -> Subschema:
        static = self._resolve(schema, keyword, reference)
        recursive = keyword == "$recursiveRef"
        name = "" if recursive else reference.partition("#")[2]

        def is_anchor(found: Subschema | None) -> bool:
            raw = found.raw if found and isinstance(found.raw, dict) else {}
            return raw.get("$recursiveAnchor") is True if recursive else raw.get("$dynamicAnchor") == name

        if is_anchor(static):
            for uri in self._passing(schema.scope):
                scope = self._resource(uri, schema.scope)
                if scope and (found := self._find(scope, name, schema.scope)) and is_anchor(found):
                    return found
        return static

    def _resource(self, uri: str, coming_from: Scope) -> Scope | None:
        if uri == coming_from.uri:
            return coming_from
        if uri == self.root.scope.uri:
            return self.root.scope._replace(outer=self._passing(coming_from))
        resource = self._index().get(uri)
        if resource is None:
            return None
        raw, draft, pointer = resource.contents, self.root.scope.draft, f"{uri}#"
        if isinstance(raw, dict) and "$schema" in raw:
            draft = draft_named(raw["$schema"], pointer)
        if uri in self._given and isinstance(raw, dict) and (own := _id_of(raw, draft)):
            uri = _join(uri, own)
        return Scope(uri, raw, pointer, draft, self._passing(coming_from))

    def _find(self, scope: Scope, fragment: str, coming_from: Scope) -> Subschema | None:
        raw, pointer = scope.root, f"{scope.pointer}{fragment}"
        if fragment and not fragment.startswith("/"):
            from referencing.exceptions import NoSuchResource, Unresolvable

            try:
                raw = self._index().anchor(scope.uri, fragment).value.resource.contents
            except (Unresolvable, NoSuchResource):
                return None
            pointer = f"{scope.pointer.rstrip('#')}#{fragment}"
        for step in fragment.split("/")[1:] if fragment.startswith("/") else ():
            step = step.replace("~1", "/").replace("~0", "~")
            if isinstance(raw, dict) and step in raw:
                raw = raw[step]
            elif isinstance(raw, list) and re.fullmatch(r"[0-9]{1,9}", step) and int(step) < len(raw):
                raw = raw[int(step)]
            else:
                return None
            if isinstance(raw, dict) and raw is not scope.root and _id_of(raw, scope.draft):
                # Resources that a pointer merely passes through do not join the dynamic scope.
                scope = self._enter(raw, scope, pointer)._replace(outer=self._passing(coming_from))
        known = self._known.get((id(raw), scope.uri, scope.outer))
        return known or self._make(raw, scope, pointer, (), 0)

    def _index(self) -> Registry[Any]:
        """Every id and anchor. Built only for a schema that refers by them."""
        if self._registry is None:
            from referencing import Registry

            documents = {**self._given, _ROOT_URI: self.root.raw}
            resources = [
                (uri, self._specification(raw).create_resource(raw)) for uri, raw in documents.items()
            ]
            try:
                self._registry = Registry().with_resources(resources).crawl()
            except GrammarError:
                raise
            except (AttributeError, TypeError, ValueError) as error:
                raise GrammarError(
                    f"an embedded schema or its id is malformed: {error}", pointer=""
                ) from error
        return self._registry

    def _specification(self, document: Any) -> Any:
        """The stock ones cannot read a schema that mixes the drafts' spellings, as many real ones do."""
        import referencing

        library: Any = referencing  # mypy cannot see the fields of its classes

        declared = isinstance(document, dict) and "$schema" in document
        draft = draft_named(document["$schema"], "") if declared else self.root.scope.draft
        seen, folders = {id(document)}, {id(document)}

        def subresources(raw: Any) -> Iterator[Any]:
            # Unknown keywords hold no subschemas, except for folders at the top, such as `components`.
            # A real subschema's id wins over one found there, by being given first.
            members = raw.items() if isinstance(raw, dict) else ()
            for keyword, value in sorted(members, key=lambda member: member[0] not in draft.known):
                self._context.spend()
                is_folder = keyword not in draft.known
                if keyword in _HOLDS_DATA or (is_folder and id(raw) not in folders):
                    continue
                if keyword in HOLDS_NAMED and isinstance(value, dict):
                    value = list(value.values())
                for each in value if isinstance(value, list) else [value]:
                    if isinstance(each, dict) and id(each) not in seen:
                        seen.add(id(each))
                        folders.update([id(each)] * is_folder)
                        yield each

        def anchors(specification: Specification[Any], raw: Any) -> Iterator[Any]:
            for keyword in ("$anchor", "$dynamicAnchor", *draft.id_keywords) if isinstance(raw, dict) else ():
                name = raw.get(keyword)
                if isinstance(name, str) and (keyword not in draft.id_keywords or "#" in name):
                    yield library.Anchor(name.rpartition("#")[2], specification.create_resource(raw))

        return library.Specification(
            name=draft.name,
            id_of=lambda raw: _id_of(raw, draft) if isinstance(raw, dict) else None,
            subresources_of=subresources,
            anchors_in=anchors,
            maybe_in_subresource=lambda segments, resolver, subresource: resolver,
        )


def _id_of(raw: dict[str, Any], draft: Draft) -> str | None:
    if draft.ref_hides_siblings and "$ref" in raw and "$schema" not in raw:
        return None
    for keyword in draft.id_keywords:
        if isinstance(name := raw.get(keyword), str):
            return name.partition("#")[0] or None
    return None


def _join(base: str, reference: str) -> str:
    if reference.startswith(("http://", "https://")) and "/." not in reference:
        return reference
    try:
        return urldefrag(urljoin(base, reference)).url
    except ValueError:  # not a URI at all, so nothing else will have this name either
        return reference
