"""What the user sees of a run: results on standard output, and stages, progress bars and notes on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from ..errors import without_secrets


class _Console(Console):
    def __init__(self, file: TextIO, quiet: bool) -> None:
        super().__init__(file=file, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not self.is_terminal:
            self.width = 200  # a log has no edge at which to cut tables

    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would point standard output at /dev/null, and exit


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console, self.results = _Console(sys.stderr, quiet), _Console(sys.stdout, quiet)

    def say(self, text: str, style: str | None = None) -> None:
        """Report progress."""
        self.console.print(without_secrets(text), style=style)

    def show(self, text: str, style: str | None = None) -> None:
        """Give a result."""
        self.results.print(without_secrets(text), style=style)

    def table(self, rows: Any) -> None:
        """Show a DataFrame."""
        table = Table(*map(str, rows.columns), box=None, pad_edge=False)
        for row in rows.itertuples(index=False):
            table.add_row(*map(str, row))
        self.results.print(table)

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances a bar or, in a log, prints a line at each quarter."""
        columns = (
            TextColumn("  {task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        live = self.console.is_terminal or self.console.is_jupyter
        with Progress(
            *columns,
            console=self.console,
            transient=True,
            disable=not live,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bars:
            bar = bars.add_task(title, total=total)

            def advance(steps: int) -> None:
                bars.advance(bar, steps)
                done, seconds = int(bars.tasks[0].completed), bars.tasks[0].elapsed or 0
                if not live and seconds > 10 and 4 * done // total > 4 * (done - steps) // total:
                    self.say(f"  {title}: {done:,} of {total:,}")

            yield advance
