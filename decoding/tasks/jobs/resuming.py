"""Which lines of a job's file still stand, when the job is run again.

A row that was written for another prompt, id or label is refused: the file is some other job's. A good row
that was made with other settings is kept, with a warning. A failed row is tried again if anything has
changed.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

from ....grammars import Grammar, GrammarError
from ....grammars.schema import JsonGrammar
from ...options import DEFAULTS, Options
from ..task import Question, Task
from .files import Entry, JobError
from .lines import Line, digest, has_failed, was_refused_by_a_validator

_DIGESTS = {
    "weights": "the model's weights or chat template have changed",
    "pictures": "the settings of the pictures' processor have changed",
    "constraint": "the constraint has changed",
    "tools": "the tools or max_turns have changed",
    "form": "the description of the answer's form has changed",
    "source": "another text is now their source",
}
_CUT_OFF_IN_VERSION_1 = re.compile(r"the answer was cut off by max_tokens after (\d+) tokens")


@dataclasses.dataclass
class Job:
    task: Task
    questions: Sequence[Question | Exception]
    ids: Sequence[Any] | None = None
    label: str = ""
    released_labels: Sequence[str] | None = None
    """What version 1 may have had as the label, if that named the model. Such a job refuses another model."""

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that could change an answer, besides the prompt. Options at their defaults are left out."""
        task = self.task
        changed = {**Options.of(task.options).changed(), "chunk_tokens": task.chunk_tokens}
        if "tools" in changed:
            changed["tools"] = digest([changed["tools"], task.tool_loop and task.tool_loop.max_turns])
        constraint = {"constraint": _grammar_digest(task), "form": task.form and digest(task.form)}
        settings = {**task.model.identity(), **constraint, **changed}
        given = {name: value for name, value in settings.items() if value is not None}
        return dict(json.loads(json.dumps(given, default=_plain_setting)))

    def settings_of(self, index: int) -> dict[str, Any]:
        """With the row's source, where that is used: a prompt does not show which of its parts it is."""
        task, question = self.task, self.questions[index]
        is_used = task.chunk_tokens is not None or (task.grammar is not None and task.grammar.needs_source)
        if is_used and isinstance(question, Question) and question.source is not None:
            return {**self.settings, "source": digest(question.source)}
        return self.settings

    def key(self, index: int) -> str:
        """Of the prompt without the description, whose wording may improve between releases."""
        question, asked = self.questions[index], [self.label, self._prompt(index, None)]
        if isinstance(question, Question) and question.source is not None and question.about is None:
            asked.append(question.source)  # it was given beside the prompt
        return digest(asked, self._wordings)

    def id(self, index: int) -> Any:
        return None if self.ids is None else self.ids[index]

    def standing(self, found: list[Entry], name: str, retry_failed: bool) -> tuple[list[Entry], str | None]:
        """The lines to keep, and a warning about them if one is due."""
        kept: dict[tuple[int, str | None], Entry] = {}  # by row, and by its answer if it has one
        changes: Counter[str] = Counter()
        for entry in found:
            if (line := entry.line) is None:
                continue
            if (fault := self._fault(line)) is not None:
                raise JobError(
                    f"{name}, line {entry.number}: row {line['index']} was written {fault}. "
                    "Use another output file, or delete the line to have the row done again"
                )
            if not has_failed(line):
                if retry_failed and not self._parses(line):
                    continue
                is_new = kept.setdefault((line["index"], line["text"]), entry) is entry
                changes.update(self._changes(line) if is_new else ())
            elif not (retry_failed or self._may_now_pass(line)):
                kept.setdefault((line["index"], None), entry)
        answered = Counter(index for index, text in kept if text is not None)
        changes.update(
            "a row has several answers, of which the first counts" for n in answered.values() if n > 1
        )
        standing = [
            entry for (index, text), entry in kept.items() if text is not None or index not in answered
        ]
        listed = "; ".join(f"{change} ({count:,} of them)" for change, count in changes.items())
        warning = (
            f"rows of {name} are kept from an earlier run, although {listed}. Delete it to do them again"
        )
        return standing, warning if changes else None

    def _prompt(self, index: int, form: str | None) -> Any:
        question = self.questions[index]
        return None if isinstance(question, Exception) else question.prompt(form)

    def _fault(self, line: Line) -> str | None:
        index, other = line["index"], "for another prompt, model or constraint"
        if not 0 <= index < len(self.questions):
            return other
        if (
            self.ids is not None
            and "id" in line
            and line["id"] != json.loads(json.dumps(self.id(index), default=str))
        ):
            return f"for the id {line['id']!r}, and its id is now {self.id(index)!r}"
        if "version" not in line and line["key"] not in self._released_keys(index):
            return other
        if has_failed(line):
            return None
        if "version" in line and not (line["key"] == self.key(index) and self._is_same_model(line)):
            return other
        return None if self._still_fits(line) else other

    def _still_fits(self, line: Line) -> bool:
        grammar = self._textual_grammar
        if grammar is None:
            return True
        if grammar.needs_source and line.get("settings", {}).get("constraint") == self.settings["constraint"]:
            return True  # a source may have a longer number than a model is free to write
        if "version" not in line and isinstance(grammar, JsonGrammar):
            grammar = grammar.as_first_released
        return grammar.matches(line["text"])

    def _is_same_model(self, line: Line) -> bool:
        """A folder may have been moved, and its weights may have been trained further."""
        before, now = line.get("settings", {}), self.settings
        return self.released_labels is None or any(
            before.get(name) == now.get(name) for name in ("model", "weights")
        )

    def _changes(self, line: Line) -> list[str]:
        changes = ["they have no ids"] if "id" not in line and self.id(line["index"]) is not None else []
        now = self.settings_of(line["index"])
        if (before := line.get("settings", now)) == now:
            return changes
        names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
        is_no_news = {
            "form": "constraint" in names,  # a new constraint has a new description
            "model": "weights" not in names,  # the same weights in another folder
            "source": not ("source" in before and "source" in now),  # the option that uses it is named
            "fields": "fields" not in now,  # the row has more than is asked for
        }
        for name in names:
            was, becomes = (each.get(name, DEFAULTS.get(name)) for each in (before, now))
            if not is_no_news.get(name):
                changes.append(_DIGESTS.get(name) or f"{name} was {was!r} and is now {becomes!r}")
        return changes

    def _may_now_pass(self, line: Line) -> bool:
        if "version" not in line:
            cut_off = _CUT_OFF_IN_VERSION_1.match(line["error"] or "")
            if cut_off and int(cut_off[1]) < Options.of(self.task.options).sampling.max_tokens:
                return True
        elif self._changes(line) or line["key"] != self.key(line["index"]):
            return True
        elif isinstance(question := self.questions[line["index"]], Exception):
            return bool(str(question) != line["error"])
        return was_refused_by_a_validator(line, self.task.grammar) and self._parses(line)

    def _parses(self, line: Line) -> bool:
        try:
            if self.task.grammar is not None:
                self.task.grammar.parse(line["text"])
        except Exception:  # the user's validator, whose error the row shows
            return False
        return True

    def _released_keys(self, index: int) -> list[str]:
        prompt = self._prompt(index, self._wordings[1] if self._wordings and self.task.describes else None)
        return [digest([job, prompt], self._wordings) for job in self._released_jobs]

    @cached_property
    def _released_jobs(self) -> list[str]:
        form = None if self._wordings is None else self._wordings[1]
        return [digest([label, form]) for label in self.released_labels or [self.label]]

    @cached_property
    def _wordings(self) -> tuple[str, str] | None:
        """The description as it is today, which a prompt may quote, and as it first was, which keys hold."""
        grammar = self.task.grammar
        today, first = (grammar.describe(), grammar.describe(version=1)) if grammar else (None, None)
        return (today, first) if today and first else None

    @cached_property
    def _textual_grammar(self) -> Grammar | None:
        """None for a grammar that names or counts tokens: text alone cannot be checked against it."""
        grammar = self.task.grammar
        if self.task.model.vocabulary is None:
            return grammar and grammar.in_any_layout
        if isinstance(grammar, JsonGrammar):
            return grammar
        try:
            return (
                grammar
                if grammar and grammar.program() == grammar.program(self.task.model.vocabulary)
                else None
            )
        except GrammarError:  # each row reports it
            return None


def spellings_of(name: str) -> list[str]:
    """The ways in which one model's folder may have been named."""
    if not os.path.exists(name):
        return [name]
    paths = [
        os.path.normpath(name),
        os.path.relpath(name),
        f"./{os.path.relpath(name)}",
        os.path.abspath(name),
    ]
    return list(
        dict.fromkeys([name, *(path + end for path in [*paths, os.path.realpath(name)] for end in ("", "/"))])
    )


def _plain_setting(value: Any) -> Any:
    """Such as a NumPy number, or a date among a chat template's variables."""
    return float(value) if isinstance(value, Real) else str(value)


def _grammar_digest(task: Task) -> str | None:
    if task.grammar is None:
        return None
    try:
        if task.grammar.needs_source:
            return digest(task.grammar.program().hex() + repr(getattr(task.grammar, "schema", "quoted")))
        return digest(task.grammar.program(task.model.vocabulary).hex())
    except GrammarError as error:  # each row reports it
        return digest(str(error))
