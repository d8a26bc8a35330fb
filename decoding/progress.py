"""A progress bar for a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(total: int, done: int, wanted: bool) -> Iterator[Callable[[], None]]:
    """A function to call for each finished row. The bar shows only on a terminal or in a notebook."""
    console = Console(stderr=True)
    if not wanted or not (console.is_terminal or console.is_jupyter):
        yield lambda: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Generating", total=total, completed=done)
        yield lambda: bar.advance(task)
