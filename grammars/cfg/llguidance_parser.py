"""Reads llguidance's dialect of Lark into the trees that Lark's own parser makes, and a few more kinds.

Lark's parser cannot be taught the dialect: its lexer would have to stop for JSON.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..ir.walks import Steps, trampoline
from .llguidance_lexer import Word, Words, word
from .llguidance_parameters import read_argument, read_condition
from .source import Budget, Source, shorten

PARAMETER = "::"
"""The name under which a parametric rule, which is read as a template, has its parameter."""

_ENDS = frozenset(["newline", "end", "|", "&", "->", "%if", ")", "]", "}"])
_PARTS = ("token", "reference", "%json", "%regex", "%int_ranges")
_NAMES = ("rule", "terminal")
_ATTRIBUTES = {
    "lazy": (),
    "capture": ("string",),
    "stop_capture": ("string",),
    "max_tokens": ("number",),
    "temperature": ("number",),
    "stop": (),
    "suffix": (),
}


@dataclass(slots=True, eq=False)
class Branch:
    """As Lark's `Tree`. `value` holds what has no names of the grammar in it."""

    data: str
    children: list[Any]
    value: Any = None


def parse(source: Source, budget: Budget) -> Branch:
    words = Words(source, budget)
    tree: Branch = trampoline(_Parser(words).statements())
    words.expect("a definition", "end")
    return tree


class _Parser:
    def __init__(self, words: Words) -> None:
        self._words = words
        self._is_parametric = False

    def statements(self) -> Steps[Branch]:
        words, statements = self._words, []
        words.take("newline")
        while words.peek().type not in ("end", "}"):
            statements.append((yield self._statement()))
            if words.peek().type not in ("end", "}") and statements[-1].data != "settings":
                words.expect("the end of the line", "newline", fix="put each definition on its own line")
            words.take("newline")
        return Branch("start", statements)

    def _statement(self) -> Steps[Branch]:
        words = self._words
        self._is_parametric = False
        if keyword := words.take("%llguidance"):
            return Branch("settings", [keyword])
        if words.take("%ignore"):
            return Branch("ignore", [(yield self._expansions())])
        if keyword := words.take("%override", "%extend"):
            return Branch(keyword[1:], [(yield self._definition())])
        if words.take("%declare"):
            return Branch("declare", [_symbol(name) for name in iter(lambda: words.take(*_NAMES), None)])
        if words.take("%import"):
            return self._import()
        definition: Branch = yield self._definition()
        return definition

    def _import(self) -> Branch:
        words = self._words
        path = Branch("import_rel" if words.take(".") else "import_lib", self._names(".", *_NAMES))
        if words.take("->"):
            return Branch("import", [path, words.expect("a name", *_NAMES)])
        if not words.take("("):
            return Branch("import", [path])
        names = Branch("name_list", self._names(",", *_NAMES))
        words.expect(")")
        return Branch("import", [path, names])

    def _names(self, separator: str, *kinds: str) -> list[Word]:
        names = [self._words.expect("a name", *kinds)]
        while self._words.take(separator):
            names.append(self._words.expect("a name", *kinds))
        return names

    def _definition(self) -> Steps[Branch]:
        words = self._words
        while words.take("?", "!"):
            pass
        name = words.expect("a definition", *_NAMES, fix="to continue a line, start the next with |")
        parameters: list[Any] = []
        if name.type == "rule" and words.take("::"):
            words.expect("_", fix=f"write {shorten(name)}::_")
            parameters, self._is_parametric = [PARAMETER], True
        elif name.type == "rule" and words.take("{"):
            parameters = self._names(",", "rule")
            words.expect("}")
        if words.take("."):
            words.expect("a priority", "number")
        attributes = (yield self._attributes()) if name.type == "rule" and words.take("[") else {}
        words.expect(":", fix="write name: ..., with the name all in lower or all in upper case")
        body = yield self._expansions()
        if name.type == "terminal":
            return Branch("term", [name, body])
        if attributes:
            endings = [value for value in attributes.values() if isinstance(value, Branch)]
            body = Branch("attributes", [name, body, *endings], attributes)
        return Branch("rule", [None, name, Branch("template_params", parameters), body])

    def _attributes(self) -> Steps[dict[str, Any]]:
        words = self._words
        attributes: dict[str, Any] = {}
        while words.peek().type != "]":
            key = words.expect("an attribute such as lazy", "rule")
            if key not in _ATTRIBUTES:
                raise words.error(key, f"unknown attribute {shorten(key)!r}", f"use {', '.join(_ATTRIBUTES)}")
            if key in ("lazy", "stop", "suffix") and attributes.keys() & {"lazy", "stop", "suffix"}:
                raise words.error(key, "a rule takes only one of lazy, stop and suffix", "remove one")
            attributes[key] = key
            if key != "lazy" and (key != "capture" or words.peek().type == "="):
                words.expect("=")
                kinds = _ATTRIBUTES[key]
                attributes[key] = words.expect(f"a {kinds[0]}", *kinds) if kinds else (yield self._value())
            if not words.take(","):
                break
        words.expect("]")
        return attributes

    def _expansions(self) -> Steps[Branch]:
        arms = [(yield self._arm())]
        while self._words.take("|"):
            arms.append((yield self._arm()))
        return Branch("expansions", arms)

    def _arm(self) -> Steps[Branch]:
        words, operands, marks = self._words, [], []
        while True:
            parts = []
            while words.peek().type not in _ENDS:
                parts.append((yield self._repeat()))
            operands.append(Branch("expansion", parts))
            if (mark := words.take("&")) is None:
                break
            marks.append(mark)
        arm = Branch("and", [marks[0], *operands]) if marks else operands[0]
        if words.take("->"):
            words.expect("an alias", "rule")
        if keyword := words.take("%if"):
            self._require_parameter(keyword)
            arm = Branch("condition", [keyword, arm], read_condition(words))
        return arm

    def _repeat(self) -> Steps[Branch]:
        words = self._words
        negation = words.take("~")
        atom: Branch
        if opening := words.take("(", "["):
            atom = yield self._expansions()
            words.expect(")" if opening == "(" else "]", fix="close it, or start the next line with |")
            atom = atom if opening == "(" else Branch("maybe", [atom])
        else:
            atom = yield self._value()
        if negation:
            atom = Branch("not", [negation, atom])
        if mark := words.take("?", "*", "+"):
            return Branch("expr", [atom, mark])
        if words.peek().type == "~" and words.peek(1).type == "number":
            counts = [words.take("~"), self._count(), *([self._count()] if words.take("..") else [])]
            return Branch("expr", [atom, *counts])
        if mark := words.take("{"):
            low = word("0", "number", mark.start_pos) if words.peek().type == "," else self._count()
            high = low if not words.take(",") else None if words.peek().type == "}" else self._count()
            words.expect("}")
            return Branch("expr", [atom, mark, low, *([high] if high else [])])
        return atom

    def _count(self) -> Word:
        count = self._words.expect("a count", "number")
        if not count.lstrip("+-").isdigit():
            raise self._words.error(count, f"the count {shorten(count)} is not a whole number")
        return count

    def _value(self) -> Steps[Branch]:
        words = self._words
        if first := words.take("string", "regex"):
            if first.type == "string" and words.take(".."):
                return _value("range", [first, words.expect("a string", "string")])
            return _value("literal", [first])
        if part := words.take(*_PARTS):
            return _value("part", [part])
        if keyword := words.take("%lark"):
            words.expect("{")
            is_parametric = self._is_parametric
            keyword.value = yield self.statements()
            self._is_parametric = is_parametric
            words.expect("}")
            return _value("part", [keyword])
        name = words.expect("a name, a string or a regex", *_NAMES, fix="put literal text in double quotes")
        if name.type == "rule" and (mark := words.take("::")):
            if words.peek().type != "number":
                self._require_parameter(mark)
            return Branch("value", [Branch("call", [_symbol(name)], read_argument(words))])
        if name.type == "rule" and words.peek().type == "{" and words.peek(1).type not in ("number", ","):
            arguments: list[Branch] = []
            while words.take("," if arguments else "{"):
                arguments.append((yield self._value()))
            words.expect("}")
            return _value("template_usage", [_symbol(name), *arguments])
        return Branch("value", [_symbol(name)])

    def _require_parameter(self, at: Word) -> None:
        if not self._is_parametric:
            raise self._words.error(at, "this rule has no parameter", "define it as name::_")


def _value(data: str, children: list[Any]) -> Branch:
    return Branch("value", [Branch(data, children)])


def _symbol(name: Word) -> Branch:
    return Branch("terminal" if name.type == "terminal" else "nonterminal", [name])
