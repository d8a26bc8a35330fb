"""A whole text in llguidance's dialect: a grammar and those inside it, or a list of grammars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import GrammarError
from ..grammar import Grammar
from ..json_input import read_json
from ..schema import warn
from .lark_reader import Module, Tree, read_module
from .lark_rules import Parts, bind_parts
from .llguidance_lexer import Word, is_grammar_list
from .llguidance_parser import parse
from .llguidance_parts import inline_json
from .llguidance_rules import DialectLowering
from .nodes import Builder, Node, Rule
from .source import Source, read_source, shorten

_SETTINGS = ("allow_initial_skip", "ignore_once", "no_forcing", "allow_invalid_utf8")


class Dialect:
    def __init__(self, builder: Builder, import_paths: Sequence[str], parts: Parts) -> None:
        self.schemas: list[Grammar] = []
        self.lowerings: list[DialectLowering] = []
        self._builder, self._import_paths, self._parts = builder, import_paths, parts
        self._listed: dict[str, dict[str, Any]] = {}
        self._named: dict[str, Node] = {}
        self._unread: list[tuple[Rule, Tree]] = []

    def lower(self, source: Source, start: str) -> Rule:
        if is_grammar_list(source.text):
            if self._parts:
                raise GrammarError("a list of grammars takes no parts", fix="add them to the list")
            root = Rule(start, source, 0, self._entry(self._read_list(source)))
        else:
            root = self._lower(source, None, start, self._parts)
        while self._unread:
            rule, tree = self._unread.pop()
            rule.body = self._lower(rule.source, tree, "start", {}).body
        return root

    def _lower(self, source: Source, tree: Tree, start: str, parts: Parts) -> Rule:
        tree = tree or parse(source, self._builder.budget)
        module = read_module(source, self._import_paths, self._builder.budget, tree)
        settings = _settings([each.children[0] for each in tree.children if each.data == "settings"], source)
        for name in set(parts or ()) - module.definitions.keys():
            if f"@{name}" in source.text:
                module.mentions.setdefault(name, 0)
        lowering = DialectLowering(module, bind_parts(module, parts), self._builder, settings, self._inner)
        self.lowerings.append(lowering)
        return lowering.lower(start)

    def _inner(self, part: Word, module: Module) -> Node:
        if part.type == "%json":
            return self._json(part.value)
        if part.type == "%lark":
            return self._later(Rule("%lark", module.source, part.start_pos), part.value)
        if part.type == "%int_ranges":
            raise GrammarError("%int_ranges cannot be enforced", fix="list the numbers, or use a regex")
        name = part[1:]
        if self._parts is None and name not in self._listed:
            return self._builder.empty
        if self._parts and name in self._parts:
            given = self._parts[name]
            return self._builder.text(given) if isinstance(given, str) else self._builder.embedded(given.root)
        if name not in self._listed:
            fix = f"write it in place as %json or %lark, or pass {shorten(name)}=..."
            raise GrammarError(f"there is no grammar named '{shorten(name)}'", fix=fix)
        return self._entry(self._listed[name])

    def _json(self, schema: Any) -> Node:
        self.schemas.append(inline_json(schema, self._builder.budget))
        return self._builder.embedded(self.schemas[-1].root)

    def _later(self, rule: Rule, tree: Tree) -> Node:
        rule.body = self._builder.nothing  # until it is read: the outer grammar's passes walk through it
        self._unread.append((rule, tree))
        return self._builder.ref(rule)

    def _read_list(self, source: Source) -> dict[str, Any]:
        """Notes the grammars by name, and gives the first."""
        document = read_json(source.text, "the list of grammars", self._builder.budget.limits)
        entries = document.get("grammars")
        fix = 'write {"grammars": [{"lark_grammar": "..."}, {"name": "...", "json_schema": {...}}]}'
        if not (entries and isinstance(entries, list)):
            raise source.error(0, "this is JSON, and no list of grammars", f"{fix}, or use ma.json_schema")
        if extra := [key for key, value in document.items() if key != "grammars" and value is not None]:
            raise GrammarError(
                f"{shorten(extra[0])} cannot be enforced on a list of grammars", fix="remove it"
            )
        for index, entry in enumerate(entries):
            given = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, dict) else {}
            name = given.pop("name", f"grammar {index}")
            is_lark = given.keys() == {"lark_grammar"} and isinstance(given["lark_grammar"], str)
            if not (is_lark or given.keys() == {"json_schema"}) or not isinstance(name, str):
                raise GrammarError("this is not a grammar", fix=fix, pointer=f"/grammars/{index}")
            if name in self._listed:
                raise GrammarError(f"two grammars are named '{shorten(name)}'", pointer=f"/grammars/{index}")
            self._listed[name] = given | {"name": name}
        return next(iter(self._listed.values()))

    def _entry(self, entry: dict[str, Any]) -> Node:
        name, budget = entry["name"], self._builder.budget
        if name not in self._named:
            if "json_schema" in entry:
                self._named[name] = self._json(entry["json_schema"])
            else:
                own = read_source(entry["lark_grammar"], budget.limits, shorten(name))
                self._named[name] = self._later(Rule(name, own, 0), None)
        return self._named[name]


def _settings(statements: list[Word], source: Source) -> dict[str, bool]:
    """The options of every `%llguidance`, merged."""
    settings: dict[str, bool] = {}
    for statement in statements:
        if not isinstance(statement.value, dict):
            raise source.error(statement.start_pos, "%llguidance takes an object", "write %llguidance {}")
        for name, value in statement.value.items():
            if name not in _SETTINGS:
                warn(f"%llguidance has no option {name!r:.40}, so it does nothing")
            elif not isinstance(value, bool):
                raise source.error(statement.start_pos, f"{name} is true or false")
            elif name == "allow_invalid_utf8" and value:
                raise source.error(statement.start_pos, "a text is always UTF-8", "remove allow_invalid_utf8")
            settings[name] = value
    return settings
