"""Constrained batch inference over a Ray dataset, with one `Generator` in each actor.

A mistake in the call raises on the driver. Whatever goes wrong with one row goes into its `error` column.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import pyarrow as pa
import ray.data

from ..decoding.generator import Generator
from ..decoding.options import Options
from ..decoding.results import Result
from ..grammars import Grammar, GrammarError, as_grammar, compile, json_schema
from .failures import sendable_message

__all__ = ["generate"]

_COLUMNS = ("text", "finish_reason", "error")


def generate(
    dataset: ray.data.Dataset,
    model: str,
    constraint: Any = None,
    *,
    prompt_column: str = "prompt",
    schema_column: str | None = None,
    output_prefix: str = "output_",
    actors: int = 1,
    batch_size: int = 256,
    generator_options: Mapping[str, Any] | None = None,
    ray_options: Mapping[str, Any] | None = None,
    **sampling: Any,
) -> ray.data.Dataset:
    """`dataset` with three more columns: `output_text`, `output_finish_reason` and `output_error`.

    Give one `constraint` for all rows, or a `schema_column` that holds each row's JSON Schema as text.
    `ray_options` go to `map_batches` (`num_gpus=1`, ...), and `sampling` to the generator.
    """
    if (constraint is None) == (schema_column is None):
        raise TypeError("give either a constraint for all rows or a schema_column, and not both")
    Options.of(sampling)
    return dataset.map_batches(
        _Actor,
        fn_constructor_kwargs={
            "model": model,
            "options": dict(generator_options or {}),
            "grammar": None if constraint is None else as_grammar(constraint),
            "sampling": sampling,
        },
        fn_args=(prompt_column, schema_column, output_prefix),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_size=batch_size,
        batch_format="pyarrow",  # the user's columns pass through as they are, and `error` always has a type
        **(ray_options or {}),
    )


class _Actor:
    def __init__(
        self, model: str, options: dict[str, Any], grammar: Grammar | None, sampling: dict[str, Any]
    ) -> None:
        self._generator = Generator(model, **options)
        self._grammar = grammar
        self._sampling = sampling
        if grammar is not None:
            compile(grammar, self._generator.vocabulary)  # if it fails, then once, and not for every row

    def __call__(
        self, batch: pa.Table, prompt_column: str, schema_column: str | None, prefix: str
    ) -> pa.Table:
        names = batch.column_names
        for column in (prompt_column, schema_column):
            if column is not None and column not in names:
                raise ValueError(f"the dataset has no column {column!r}: its columns are {names}")
        if taken := [prefix + column for column in _COLUMNS if prefix + column in names]:
            raise ValueError(f"the dataset already has a column {taken[0]!r}: pass another output_prefix")

        prompts = batch[prompt_column].to_pylist()
        schemas = [None] * len(prompts) if schema_column is None else batch[schema_column].to_pylist()
        started = [self._submit(prompt, schema) for prompt, schema in zip(prompts, schemas, strict=True)]
        rows = [_cells(each.result() if isinstance(each, Future) else each) for each in started]
        for index, column in enumerate(_COLUMNS):
            batch = batch.append_column(prefix + column, pa.array([row[index] for row in rows], pa.string()))
        return batch

    def _submit(self, prompt: Any, schema: Any) -> Future[Result] | Result:
        try:
            grammar = self._grammar or _read_schema(schema)
        except GrammarError as error:
            return Result(error=error)
        return self._generator.submit(prompt, grammar, **self._sampling)


def _read_schema(schema: Any) -> Grammar:
    if not isinstance(schema, str):
        raise GrammarError(f"this row's schema is {schema!r:.40}", fix="store each schema as JSON text")
    return json_schema(schema)


def _cells(result: Result) -> tuple[str, str, str | None]:
    error = (
        None if result.error is None else f"{type(result.error).__name__}: {sendable_message(result.error)}"
    )
    return result.text, result.finish_reason, error
