"""XGrammar's structural-tag formats, lowered to composed grammars.

As there, free text keeps clear of the end of the nearest tag around it, and of its own triggers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from .. import ir
from ..cfg import gbnf, lark
from ..errors import GrammarError, Relaxation
from ..grammar import Alternation, Concatenation, Grammar, Repetition
from ..ir import markers
from ..regex import regex
from ..text import Token
from .contents import Contents
from .parts import FreeText, Marker, other_tokens
from .spec import Spec

T = TypeVar("T", bound=Grammar)

_THINKING_END = re.compile("think|<channel[|]>", re.IGNORECASE)
_NOTHING_BETWEEN = Marker("")
# A format may leave out its type. The first of these fields that it has then tells.
_TELLTALES = {
    **{"begin": "tag", "value": "const_string", "json_schema": "json_schema", "elements": "sequence"},
    **{"triggers": "triggered_tags", "separator": "tags_with_separator", "excludes": "any_text"},
}


def is_thinking(begin: str, ends: Sequence[str]) -> bool:
    """Whether a tag holds a model family's reasoning. It matters only for reading a reply back."""
    return begin.startswith("<|channel|>analysis") or any(map(_THINKING_END.search, ends))


@dataclass(frozen=True, slots=True)
class _Inside:
    """The nearest tag around a format."""

    ends: tuple[str, ...] = ()
    end_tokens: tuple[Token, ...] = ()
    thinking: bool = False


class Lowering:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._limits = contents.limits
        self._work = 0
        self._lowered: dict[tuple[int, _Inside], Grammar] = {}
        self.relaxed: list[Relaxation] = []
        self._sources: dict[
            ir.Expr, tuple[str, Grammar | None]
        ] = {}  # a pointer, and a front end's grammar there

    def locate(self, error: GrammarError, path: list[ir.Expr]) -> GrammarError:
        pointer, part = next(filter(None, map(self._sources.get, path)), ("", None))
        return (part.locate(error, path) if part else error).under(pointer)

    def _embedded(self, pointer: str, make: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """A grammar from another front end, whose errors get their place in the tag."""
        try:
            part = make(*arguments, **options)
        except GrammarError as error:
            raise error.under(pointer) from None
        self._sources[part.root] = pointer, part
        return part

    def lower(self, spec: Spec, inside: _Inside = _Inside()) -> Grammar:
        self._spend(4, spec)
        if (key := (spec.identity, inside)) in self._lowered:  # a turn may use one part in many places
            return self._lowered[key]
        kind = self._kind(spec)
        grammar = self._lowered[key] = self._FORMATS[kind](self, spec, inside)
        spec.finish()
        self._sources.setdefault(grammar.root, (spec.pointer, None))
        return grammar

    def _kind(self, spec: Spec) -> str:
        kind = spec.get("type", str, next((kind for name, kind in _TELLTALES.items() if spec.has(name)), ""))
        if kind not in self._FORMATS:
            cause = f"unknown format type {kind!r:.60}" if kind else "this format has no type"
            raise spec.error("type", cause, f"use one of {', '.join(sorted(self._FORMATS))}")
        return kind

    def _spend(self, work: int, spec: Spec) -> None:
        self._work += work
        if self._work > self._limits.max_work:
            raise self._limits.exceeded("max_work", "the structural tag", pointer=spec.pointer)

    def _content(self, spec: Spec, inside: _Inside) -> Grammar:
        return self.lower(spec.child(spec.any("content"), "content"), inside)

    def _elements(self, spec: Spec, inside: _Inside) -> tuple[Grammar, ...]:
        return tuple(self.lower(spec.child(*item), inside) for item in spec.items("elements"))

    def _const_string(self, spec: Spec, inside: _Inside) -> Grammar:
        return self._marker(spec.get("value", str), spec)

    def _marker(self, text: str, spec: Spec) -> Marker:
        self._spend(len(text) // 16, spec)
        return Marker(text)

    def _json_schema(self, spec: Spec, inside: _Inside) -> Grammar:
        style = (
            "qwen_xml" if spec.any("type", None) == "qwen_xml_parameter" else spec.get("style", str, "json")
        )
        options = self._contents.options(spec, style)
        schema = spec.any("json_schema")
        pointer = self._contents.pointer_of(schema) or f"{spec.pointer}/json_schema"
        work_before = self._contents.work
        part = self._embedded(pointer, self._contents.lower, schema, options)
        self._spend(self._contents.work - work_before, spec)
        self.relaxed += [Relaxation(pointer + given_up.pointer, given_up.cause) for given_up in part.given_up]
        return part

    def _regex(self, spec: Spec, inside: _Inside) -> Grammar:
        pattern = spec.get("pattern", str)
        self._spend(8 + len(pattern) // 2, spec)
        # XGrammar's dot takes a line break.
        return self._embedded(f"{spec.pointer}/pattern", regex, pattern, re.DOTALL, limits=self._limits)

    def _grammar(self, spec: Spec, inside: _Inside) -> Grammar:
        source, syntax = spec.get("grammar", str), spec.get("syntax", str, "ebnf")
        if syntax not in ("ebnf", "lark"):
            raise spec.error("syntax", f"unknown syntax {syntax!r:.60}", "use 'ebnf' or 'lark'")
        self._spend(500 + len(source) // 2, spec)
        read = lark if syntax == "lark" else gbnf
        return self._embedded(f"{spec.pointer}/grammar", read, source, limits=self._limits)

    def _avoided(self, spec: Spec, *more: str) -> list[str]:
        avoid = list(dict.fromkeys([*filter(None, more), *spec.markers("excludes")]))
        self._spend(sum(len(text) // 4 + len(text) ** 2 // 128 for text in avoid), spec)
        return avoid

    def _any_text(self, spec: Spec, inside: _Inside) -> Grammar:
        return FreeText(
            self._avoided(spec, *inside.ends),
            thinking=inside.thinking,
            max_chars=spec.count("max_chars"),
            max_tokens=spec.count("max_tokens"),
        )

    def _sequence(self, spec: Spec, inside: _Inside) -> Grammar:
        return Concatenation(self._elements(spec, inside))

    def _or(self, spec: Spec, inside: _Inside) -> Grammar:
        if all(isinstance(item, dict) and item.get("type") == "tag" for item, _ in spec.items("elements")):
            return _any_tag([(begin, rest) for _, begin, rest in self._tags(spec, "elements")])
        return Alternation(self._elements(spec, inside))

    def _repeat(self, spec: Spec, inside: _Inside) -> Grammar:
        kind = spec.any("type")
        low: int | None = int(kind == "plus")
        high = 1 if kind == "optional" else None
        if kind == "repeat":
            low, high = spec.count("min", required=True), spec.count("max", required=True)
        if low is None or (high is not None and high < low):
            raise spec.error("min", "min must be from 0 to max", "lower it, or set max to -1 for no bound")
        return Repetition(self._content(spec, inside), low, high, _NOTHING_BETWEEN)

    def _tag(self, spec: Spec, inside: _Inside) -> Grammar:
        begin, rest = self._open_tag(spec)
        return Concatenation((begin, rest))

    def _open_tag(self, spec: Spec) -> tuple[Marker | Token, Grammar]:
        """A tag's begin, and all that follows it."""
        begin, end = spec.any("begin"), spec.any("end")
        opener: Marker | Token
        if isinstance(begin, dict):
            opener = self._token(spec.child(begin, "begin"))
        else:
            opener = self._marker(spec.check(begin, "begin", str), spec)
        if isinstance(end, dict):
            closer = self._token(spec.child(end, "end"))
            return opener, Concatenation((self._content(spec, _Inside(end_tokens=(closer,))), closer))
        items = spec.items("end") if isinstance(end, list) else [(end, "end")]
        ends = tuple(dict.fromkeys("" if text == "" else spec.marker(text, name) for text, name in items))
        thinking = is_thinking(opener.spelling, ends)
        closers = tuple(self._marker(text, spec) for text in ends)
        ending = closers[0] if len(closers) == 1 else Alternation(closers)
        content = spec.child(spec.any("content"), "content")
        if self._kind(content) != "any_text" or content.count("max_chars") is not None:
            return opener, Concatenation((self.lower(content, _Inside(ends, thinking=thinking)), ending))
        avoid = self._avoided(content, *ends)
        root = markers.free_text(avoid, list(map(markers.Arm, ends)), max_tokens=content.count("max_tokens"))
        content.finish()
        text = FreeText(avoid, before=ends if all(ends) else (), thinking=thinking)
        return opener, Concatenation((text, ending), root)

    def _tags(self, spec: Spec, name: str = "tags") -> list[tuple[Spec, Marker | Token, Grammar]]:
        tags = []
        for item in spec.items(name):
            tag = spec.child(*item)
            if tag.get("type", str, "tag") != "tag":
                raise tag.error("type", "only tags may stand here", 'use {"begin", "content", "end"}')
            self._spend(4, tag)
            tags.append((tag, *self._open_tag(tag)))
            tag.finish()
        return tags

    def _tags_with_separator(self, spec: Spec, inside: _Inside) -> Grammar:
        any_tag = _any_tag([(begin, rest) for _, begin, rest in self._tags(spec)])
        low, high = int(spec.get("at_least_one", bool, False)), spec.get("stop_after_first", bool, False)
        return Repetition(any_tag, low, 1 if high else None, self._marker(spec.get("separator", str), spec))

    def _triggered_tags(self, spec: Spec, inside: _Inside) -> Grammar:
        triggers, tags = spec.markers("triggers", required=True), self._tags(spec)
        self._spend(len(triggers) * (len(tags) + len(triggers)) // 32, spec)
        rules = []
        for tag, begin, rest in tags:
            if isinstance(begin, Token):
                raise tag.error("begin", "this tag begins with a token", "use token_triggered_tags")
            found = list(filter(begin.spelling.startswith, triggers))
            if len(found) != 1:
                cause = f"{begin.spelling!r:.60} begins with {len(found)} of the triggers"
                raise tag.error("begin", cause, "make each tag begin with exactly one")
            rules.append((found[0], begin, rest))
        loop = not spec.get("stop_after_first", bool, False)
        free = _dispatch(rules, self._avoided(spec, *triggers, *inside.ends), loop, inside)
        return _at_least_one(spec, [(begin, rest) for _, begin, rest in tags], free, loop)

    def _dispatch(self, spec: Spec, inside: _Inside) -> Grammar:
        rules = []
        for (pattern, content), name in self._rules(spec):
            trigger = spec.marker(pattern, f"{name}/0")
            rules.append((trigger, Marker(trigger), self.lower(spec.child(content, f"{name}/1"), inside)))
        avoid = self._avoided(spec, *[trigger for trigger, _, _ in rules])
        self._spend(len(rules) * len(avoid) // 32, spec)
        return _dispatch(rules, avoid, spec.get("loop", bool, True), inside)

    def _rules(self, spec: Spec) -> list[tuple[list[object], str]]:
        rules = spec.items("rules")
        for rule, name in rules:
            if not isinstance(rule, list) or len(rule) != 2:
                raise spec.error(name, f"expected a pair, not {rule!r:.60}", "write [trigger, format]")
        return rules

    def _token(self, spec: Spec, inside: _Inside | None = None) -> Token:
        return Token(spec.token(spec.any("token"), "token"), f"{spec.pointer}/token")

    def _token_list(self, spec: Spec, name: str, *, required: bool = False) -> list[Token]:
        items = spec.items(name, required=required)
        self._spend(len(items), spec)
        return [Token(spec.token(value, step), f"{spec.pointer}/{step}") for value, step in items]

    def _exclude_token(self, spec: Spec, inside: _Inside) -> Grammar:
        return Grammar(other_tokens([*self._token_list(spec, "exclude_tokens"), *inside.end_tokens], 1, 1))

    def _any_tokens(self, spec: Spec, inside: _Inside) -> Grammar:
        excluded = [*self._token_list(spec, "exclude_tokens"), *inside.end_tokens]
        return Grammar(other_tokens(excluded, 0, spec.count("max_tokens")))

    def _token_triggered_tags(self, spec: Spec, inside: _Inside) -> Grammar:
        triggers = self._token_list(spec, "trigger_tokens", required=True)
        tags = []
        for tag, begin, rest in self._tags(spec):
            if not isinstance(begin, Token):
                raise tag.error("begin", "this tag begins with a string", "use triggered_tags")
            tags.append((begin, rest))
        excluded = [*triggers, *self._token_list(spec, "exclude_tokens"), *inside.end_tokens]
        loop = not spec.get("stop_after_first", bool, False)
        whole = _at_least_one(spec, [*tags], _token_dispatch(tags, excluded, loop), loop)

        def check_triggers(vocabulary: ir.TokenNames | None) -> ir.Expr:
            if vocabulary is not None:
                ids = {token.id_in(vocabulary) for token in triggers}
                for begin, _ in tags:
                    if begin.id_in(vocabulary) not in ids:
                        cause = f"{begin.name_or_id!r:.60} is not one of the trigger tokens"
                        raise GrammarError(cause, fix="add it to trigger_tokens", pointer=begin.pointer)
            return whole.root

        return Grammar(ir.Deferred(check_triggers))

    def _token_dispatch(self, spec: Spec, inside: _Inside) -> Grammar:
        rules = []
        for (pattern, content), name in self._rules(spec):
            trigger = Token(spec.token(pattern, f"{name}/0"), f"{spec.pointer}/{name}/0")
            rules.append((trigger, self.lower(spec.child(content, f"{name}/1"), inside)))
        excluded = [*[trigger for trigger, _ in rules], *self._token_list(spec, "exclude_tokens")]
        return _token_dispatch(rules, excluded, spec.get("loop", bool, True))

    _FORMATS: ClassVar[dict[str, Callable[[Lowering, Spec, _Inside], Grammar]]] = {
        "any_text": _any_text,
        "any_tokens": _any_tokens,
        "const_string": _const_string,
        "dispatch": _dispatch,
        "exclude_token": _exclude_token,
        "grammar": _grammar,
        "json_schema": _json_schema,
        "optional": _repeat,
        "or": _or,
        "plus": _repeat,
        "qwen_xml_parameter": _json_schema,
        "regex": _regex,
        "repeat": _repeat,
        "sequence": _sequence,
        "star": _repeat,
        "tag": _tag,
        "tags_with_separator": _tags_with_separator,
        "token": _token,
        "token_dispatch": _token_dispatch,
        "token_triggered_tags": _token_triggered_tags,
        "triggered_tags": _triggered_tags,
    }


def _any_tag(tags: list[tuple[Marker | Token, Grammar]]) -> Grammar:
    by_text = [markers.Arm(begin.spelling, rest.root) for begin, rest in tags if isinstance(begin, Marker)]
    by_token = [ir.sequence(begin.root, rest.root) for begin, rest in tags if isinstance(begin, Token)]
    root = ir.choice(markers.one_of(by_text) if by_text else ir.NOTHING, *by_token)
    return Alternation(tuple(Concatenation(tag) for tag in tags), root)


def _at_least_one(
    spec: Spec, tags: list[tuple[Marker | Token, Grammar]], free: Grammar, loop: bool
) -> Grammar:
    if not spec.get("at_least_one", bool, False):
        return free
    return Concatenation((_any_tag(tags), free)) if loop else _any_tag(tags)


def _dispatch(
    rules: list[tuple[str, Marker, Grammar]], avoid: list[str], loop: bool, inside: _Inside
) -> Grammar:
    """Free text, in which a trigger commits to one of the rules that begin with it."""
    arms = [markers.Arm(begin.spelling, rest.root, len(trigger)) for trigger, begin, rest in rules]
    triggers = list(dict.fromkeys(trigger for trigger, _, _ in rules))
    lead = FreeText(avoid, before=triggers, thinking=inside.thinking)
    tags = _any_tag([(begin, rest) for _, begin, rest in rules])
    step = Concatenation((lead, tags), markers.free_text(avoid, arms, first_match=True))
    last = FreeText(avoid, thinking=inside.thinking)
    if loop:
        return Concatenation((Repetition(step, 0, None, _NOTHING_BETWEEN), last))
    return Alternation((step, last))


def _token_dispatch(rules: list[tuple[Token, Grammar]], excluded: list[Token], loop: bool) -> Grammar:
    free = other_tokens(excluded, 0, None)
    triggered = _any_tag([*rules]).root
    if loop:
        return Grammar(ir.sequence(free, ir.Repeat(ir.sequence(triggered, free), 0, None)))
    return Grammar(ir.sequence(free, ir.optional(triggered)))
