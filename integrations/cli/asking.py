"""What the model is sent for a row: the instruction, the labels' meanings, the examples and the prompt."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...decoding.tasks.prompting import Example, Messages, answer_turn, meanings_of, spelled
from ...decoding.tasks.task import Question
from ...decoding.thinking import Markers
from ...grammars import Grammar
from .prompts import USUAL_NAMES, Columns, PromptFile, PromptRow, Template, as_text, rows_of
from .reporting import UsageError, validator_crash
from .text_files import FileError, read_utf8_first


def columns_of(
    field: str | None,
    id: str | None,
    text: str | None,
    source: str | None,
    pictures: list[str],
    file: PromptFile | None,
) -> Columns:
    if text is None:
        if pictures:
            raise UsageError(
                "--picture names a column of the template, as in --template '{scan} What is it?'"
            )
        if source is not None:
            raise UsageError("--source picks a column of --template. Without one, the prompt is the source")
        return Columns((field,) if field else USUAL_NAMES, id)
    template = Template(text, tuple(pictures))
    if field is not None:
        raise UsageError("--template names its own columns: leave out --field")
    if file is not None:
        template = replace(template, columns=file.columns_for(template))
    if not template.names:
        raise UsageError("--template needs a column's name in braces, as in 'Translate: {text}'")
    for flag, name in [("--source", source), *(("--picture", name) for name in pictures)]:
        if name is not None and name not in template.names:
            raise UsageError(f"{flag} is {name!r}, and the template has only {list(template.names)}")
    texts = [name for name in template.names if name not in pictures]
    return Columns((source or (texts or template.names)[0],), id, template)


def read_examples(
    path: str, columns: Columns, encoding: str | None, grammar: Grammar | None
) -> list[Example]:
    """They are read as the prompts are. A broken one would mislead every row, so it stops the run."""
    names = columns.names if columns.template else tuple(dict.fromkeys([*columns.names, *USUAL_NAMES]))
    columns = replace(columns, names=names, id=None, others=("answer",), optional=("reasoning",))
    examples = []
    file = PromptFile(path, read_utf8_first(path, encoding))
    for row in rows_of(file, columns):
        if row.error:
            raise FileError(path, row.error, row.line)
        try:
            answer = _example_answer(row.cells["answer"], grammar, is_json=file.format == "jsonl")
        except ValueError as error:
            raise FileError(path, str(error), row.line) from None
        except Exception as error:  # the user's own code
            raise FileError(path, validator_crash(error), row.line) from None
        examples.append(Example(row.prompt, as_text(row.cells.get("reasoning")) or None, answer))
    return examples


def _example_answer(answer: Any, grammar: Grammar | None, *, is_json: bool) -> str:
    """A JSON file tells the string "5" from the number, so a string stays one wherever one is allowed."""
    if answer == "" or (answer is None and grammar is None):
        raise ValueError("the answer is empty")
    if grammar is None:
        return as_text(answer)
    text = json.dumps(answer, ensure_ascii=False)
    if not (is_json and isinstance(answer, str) and grammar.matches(text) and grammar.json_part(text)):
        text = _spelled(answer, grammar, "the answer")
    try:
        grammar.parse(text)
    except ValueError as error:
        raise ValueError(f"a validator refuses the answer: {error}") from None
    return text


def label_meanings(given: list[str], grammar: Grammar | None) -> str:
    """A label may itself hold `=`, so each place is tried."""
    meanings = []
    for text in given:
        cuts = [(text[:at].strip(), text[at + 1 :].strip()) for at, char in enumerate(text) if char == "="]
        fitting = []
        for label, meaning in cuts:
            try:
                fitting.append((_spelled(label, grammar, "a label"), meaning))
            except ValueError:
                continue
            except Exception as error:  # the user's own code
                raise UsageError(f"--label {text!r}: {validator_crash(error)}") from None
        if not fitting:
            raise UsageError(f"--label {text!r} must be an answer that is allowed, then =, then its meaning")
        meanings.append(fitting[0])
    return meanings_of(meanings)


def _spelled(answer: Any, grammar: Grammar | None, what: str) -> str:
    """A table's cell is text, which may be the answer itself or its JSON."""
    if grammar is None:
        return as_text(answer)
    try:
        return spelled(answer, grammar, what)
    except ValueError as error:
        try:
            value = json.loads(answer)
        except (ValueError, TypeError, RecursionError):
            raise error from None
    return spelled(value, grammar, what)


@dataclass(frozen=True, slots=True)
class Asking:
    columns: Columns
    system: str
    examples: list[Example]

    def questions(self, rows: list[PromptRow], thinking: Markers | None) -> list[Question | Exception]:
        turns: Messages = []
        for example in self.examples:
            turns += [*_as_chat(example.given), answer_turn(example.reasoning, example.answer, thinking)]
        return [
            ValueError(f"line {row.line}: {row.error}") if row.error else self._question(turns, row)
            for row in rows
        ]

    def _question(self, examples: Messages, row: PromptRow) -> Question:
        """The text that a chat is about is its last message from the user, as for the generator."""
        template, name = self.columns.template, self.columns.names[0]
        chat = _as_chat(row.prompt)
        at = max((at for at, message in enumerate(chat) if message["role"] == "user"), default=len(chat) - 1)
        earlier, last, later = chat[:at], chat[at], chat[at + 1 :]

        def about(piece: str) -> Question:
            cells = {**row.cells, name: piece}
            text = template.fill(cells) if template else piece
            prompt = text if isinstance(row.prompt, str) else [*earlier, {**last, "content": text}, *later]
            return self._question(examples, replace(row, prompt=prompt, cells=cells))

        source = (
            as_text(row.cells[name]) if template and name not in template.pictures else last.get("content")
        )
        prompt = partial(self._prompt, examples, row.prompt)
        return Question(prompt, source if isinstance(source, str) else None, about)

    def _prompt(self, examples: Messages, prompt: Any, form: str | None) -> Any:
        system = "\n\n".join(filter(None, [self.system, form]))
        if not system and not examples:
            return prompt
        messages = _as_chat(prompt)
        if messages[0]["role"] in ("system", "developer"):  # chat templates take only one
            system, messages = "\n\n".join(filter(None, [messages[0]["content"], system])), messages[1:]
        return [*([{"role": "system", "content": system}] if system else []), *examples, *messages]


def _as_chat(prompt: Any) -> Messages:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
