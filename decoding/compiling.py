"""Compiling constraints, never on the step loop.

A raw schema that takes more than about a millisecond goes to a worker process, which costs the step nothing.
Any other constraint may hold what cannot leave this process, so it compiles here and gives way to the step.
"""

from __future__ import annotations

import pickle
import queue
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol

from ..grammars import (
    Cache,
    CompiledGrammar,
    Grammar,
    GrammarError,
    Limits,
    PartialReader,
    Program,
    Vocabulary,
    as_grammar,
    compile,
    compile_program,
    json_schema,
)
from ..grammars.schema import JsonGrammar, SchemaReader
from ..overlap.workers import Workers
from .compile_worker import CompileWorker

_MAX_QUICK_BYTES = 4096
_QUICK_LIMITS = Limits(max_work=1000)
_NUM_WORKERS = 2  # so that one slow schema does not hold up every other


class Reader(Protocol):
    """The part of a `Grammar` that turns a text into its value."""

    def parse(self, text: str) -> Any: ...
    def partial_reader(self) -> PartialReader: ...
    def reasoning(self, text: str) -> str | None: ...
    def json_part(self, text: str) -> tuple[int, Any] | None: ...
    def spans(self, text: str) -> dict[str, tuple[int, int]]: ...
    def repeats(self, text: str) -> set[str]: ...


class Compiled(NamedTuple):
    grammar: CompiledGrammar
    reader: Reader

    @property
    def is_json(self) -> bool:
        return isinstance(self.reader, JsonGrammar | SchemaReader)


class Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._programs: Cache[bytes, Program] = Cache()
        self._threads = Workers("maskahead-compile", _NUM_WORKERS)
        self._workers = [CompileWorker() for _ in range(_NUM_WORKERS)]
        self._idle: queue.LifoQueue[CompileWorker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def compile(self, constraint: Any, quoted: bool = False) -> Future[Compiled | Grammar]:
        """Already done, unless the constraint is a big schema. One that needs a source stays a grammar."""
        future: Future[Compiled | Grammar] = Future()
        try:
            pickled = None if quoted else _pickled(constraint)
            if pickled is None or b"x-quoted" in pickled:
                grammar = as_grammar(constraint).quoting() if quoted else as_grammar(constraint)
            elif (program := self._programs.get(pickled)) is not None:
                future.set_result(self._load(program, pickled))
                return future
            elif len(pickled) > _MAX_QUICK_BYTES or (quick := _quickly(constraint)) is None:
                return self._threads.submit(partial(self._in_worker, pickled))
            else:
                grammar = quick
            future.set_result(grammar if grammar.needs_source else self.compile_here(grammar))
        except Exception as error:  # that request's own, with its traceback
            future.set_exception(error)
        return future

    def compile_here(self, grammar: Grammar) -> Compiled:
        compiled = compile(grammar, self._vocabulary)
        return Compiled(compiled, compiled.grammar)

    def close(self) -> None:
        """Schemas that have yet to be compiled fail at once."""
        for worker in self._workers:
            worker.close()

    def _in_worker(self, pickled: bytes) -> Compiled | Grammar:
        program = self._programs.get(pickled)
        if program is None:
            worker = self._idle.get()
            try:
                program = worker.lower(pickled)
            finally:
                self._idle.put(worker)
            self._programs.put(pickled, program, len(pickled) + len(program))
        return self._load(program, pickled)

    def _load(self, program: Program, pickled: bytes) -> Compiled:
        compiled = compile_program(program, self._vocabulary, lambda: json_schema(pickle.loads(pickled)))
        return Compiled(compiled, SchemaReader(partial(pickle.loads, pickled)))


def _pickled(constraint: Any) -> bytes | None:
    """A raw schema as another process can read it. None for anything else, which is compiled here."""
    if type(constraint) is not dict:
        return None
    try:
        return pickle.dumps(constraint)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None  # it is too deep, or not JSON: `json_schema` says where


def _quickly(schema: Any) -> Grammar | None:
    try:
        return json_schema(schema, limits=_QUICK_LIMITS)
    except GrammarError as error:
        if error.limit == "max_work":
            return None
        raise
