"""A batch's inputs as calls of a function: lists, tables and columns, taken row by row in their order."""

from __future__ import annotations

import inspect
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Call = tuple[tuple[Any, ...], dict[str, Any]]

_TABLE_TO_RECORDS = ("to_dicts", "to_pylist")  # Polars' and Arrow's
_MAY_BE_TEXT = re.compile(r"str \| None|None \| str|(typing\.)?Optional\[str\]")


class TableRow(dict[Any, Any]):
    """A row whose keys are columns, so they are never meant as one argument's own."""


def rows_of(inputs: Any) -> Iterable[Any]:
    """Iterating over a data frame would give the names of its columns."""
    if isinstance(inputs, str | bytes | Mapping):
        raise TypeError("batch takes a list of inputs: for a single one, call the function")
    if _is_pandas(inputs, "DataFrame") and not inputs.columns.is_unique:
        raise ValueError(
            f"the table has two columns named {inputs.columns[inputs.columns.duplicated()][0]!r}"
        )
    if _is_pandas(inputs, "DataFrame") and not any(inputs.index.names):
        inputs = inputs.reset_index(drop=True)  # a row's label is no argument
    records = plain(inputs) if hasattr(inputs, "columns") else None
    if isinstance(records, list):
        return map(TableRow, records)
    return inputs.to_pylist() if hasattr(inputs, "to_pylist") else inputs  # type: ignore[no-any-return]


def plain(value: Any) -> Any:
    """The lists, dicts and numbers in a table, an array or one of their cells; or the value itself."""
    if _is_pandas(value, "DataFrame"):
        is_repeated = any(name in value.columns for name in value.index.names)
        return (value.reset_index() if _has_labels(value) and not is_repeated else value).to_dict("records")
    if _is_pandas(value, "Series") and _has_labels(value) and value.index.is_unique:
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "Mm":
        return value.astype(str).tolist()  # `tolist` alone may give a count of nanoseconds
    if is_missing(value):
        return None
    for method in (*_TABLE_TO_RECORDS, "tolist", "to_list", "as_py"):
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    return value


def is_missing(value: Any) -> bool:
    """Whether it is what a table has in an empty cell."""
    pandas = sys.modules.get("pandas")
    is_nan = isinstance(value, float) and math.isnan(value)
    return is_nan or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def may_be_text(parameter: inspect.Parameter) -> bool:
    """Whether it is a text or None."""
    return bool(_MAY_BE_TEXT.fullmatch(str(parameter.annotation)))


def _has_labels(table: Any) -> bool:
    """Whether its index says more than where a row once stood."""
    return any(table.index.names) or table.index.dtype.kind not in "iu"


def _is_text(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (str, "str")


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


@dataclass
class Binder:
    """Turns one input of a batch, or of an example, into the call that it stands for."""

    signature: inspect.Signature
    num_bound: int
    shared: dict[str, Any]
    unused: dict[Any, None] = field(default_factory=dict)
    """Keys that were left out while a parameter took its default, as when one of them is misspelled."""
    num_whole: int = 0
    """Rows that went whole to the first parameter, although they look like several arguments."""

    def __post_init__(self) -> None:
        parameters = list(self.signature.parameters.values())[self.num_bound :]
        self._free = {each.name: each for each in parameters if each.name not in self.shared}
        self._first = next(iter(self._free.values()), None)
        self._has_several = len(parameters) > 1

    def call(self, row: Any) -> Call:
        first = self._first
        if first is None or first.kind is first.VAR_POSITIONAL:
            return (row if len(self._free) > 1 and isinstance(row, tuple) else (row,)), self.shared
        if _is_pandas(row, "Series") and isinstance(cells := plain(row), dict):
            row = TableRow(cells)
        elif (
            hasattr(row, "_asdict")
            and first.name in row._fields
            and (len(self._free) > 1 or self._wants_text())
        ):
            row = TableRow(row._asdict())
        if isinstance(row, Mapping) and self._names_arguments(row):
            return self._by_name(row)
        if isinstance(row, TableRow) and (len(row) == 1 or self._wants_text()):
            if len(row) > 1:
                raise TypeError(
                    f"none of the columns {[*row]} is named {first.name!r}: "
                    "rename one, or pass that column alone"
                )
            return self._by_name(TableRow({first.name: next(iter(row.values()))}))
        if len(self._free) > 1 and isinstance(row, tuple):
            return self._by_position(row)
        names_some = isinstance(row, Mapping) and not self._free.keys().isdisjoint(row)
        is_no_text = self._wants_text() and isinstance(row, Mapping | list | np.ndarray)
        self.num_whole += is_no_text or (names_some and first.annotation is first.empty and self._has_several)
        return self._by_name({first.name: row})

    def doubts(self) -> Iterator[str]:
        """About the rows so far."""
        if self.unused:
            yield f"{[*self.unused]} are not parameters, and were left out while a parameter took its default"
        if self.num_whole and self._first is not None:
            yield (
                f"{self.num_whole:,} of the rows went whole into {self._first.name}: to pass several "
                f"arguments, make each row a tuple, or a dict that has the key {self._first.name!r}"
            )

    def _by_position(self, row: tuple[Any, ...]) -> Call:
        names = [name for name, each in self._free.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        if len(row) > len(names):
            return row, self.shared
        return self._by_name(dict(zip(names, row, strict=False)))

    def _wants_text(self) -> bool:
        return self._first is not None and (_is_text(self._first) or may_be_text(self._first))

    def _names_arguments(self, row: Mapping[Any, Any]) -> bool:
        assert self._first is not None
        if self._first.name in row and (isinstance(row, TableRow) or self._wants_text()):
            return True
        if len(self._free) == 1:
            is_untyped = self._has_several and self._first.annotation is self._first.empty
            return self._first.kind is self._first.VAR_KEYWORD or (is_untyped and self._first.name in row)
        has_some = not self._free.keys().isdisjoint(row)
        return self._first.name in row or (
            has_some and (self._wants_text() or row.keys() <= self._free.keys())
        )

    def _by_name(self, row: Mapping[Any, Any]) -> Call:
        takes_any = any(each.kind is each.VAR_KEYWORD for each in self._free.values())
        named = {key: value for key, value in row.items() if key in self._free or takes_any}
        if len(named) < len(row) and not self._free.keys() <= named.keys():
            self.unused.update(dict.fromkeys(key for key in row if key not in named))
        for name, value in list(named.items()):
            if (parameter := self._free.get(name)) is None:
                continue
            if is_missing(value) or (value is None and (isinstance(row, TableRow) or _is_text(parameter))):
                if parameter.default is not parameter.empty:
                    named[name] = parameter.default
                elif "None" in str(parameter.annotation) or "Optional" in str(parameter.annotation):
                    named[name] = None
                else:
                    raise ValueError(
                        f"this row has no {name}: fill the cell in, or give the parameter a default"
                    )
        positional = [name for name, each in self._free.items() if each.kind is each.POSITIONAL_ONLY]
        args = tuple(named.pop(name) for name in positional if name in named)
        return args, {**named, **self.shared}
