"""What the user sees of a run: stages, progress bars and notes. Everything else goes to a log file."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not self.console.is_terminal:
            self.console.width = 200  # a log has no edge at which to cut tables

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(text, style=style)

    def table(self, rows: Any) -> None:
        """Show a DataFrame."""
        table = Table(*map(str, rows.columns), box=None, pad_edge=False)
        for row in rows.itertuples(index=False):
            table.add_row(*map(str, row))
        self.console.print(table)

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

    @contextmanager
    def chatter_to(self, log: Path) -> Iterator[None]:
        """Send all other output to `log`, that of C++ libraries and child processes included."""
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch(0o600)  # errors can quote patients' rows, and the log of a run into S3 lies in TMPDIR
        with ExitStack() as stack:
            file = stack.enter_context(log.open("a", buffering=1, encoding="utf-8"))
            sys.stdout.flush()
            sys.stderr.flush()
            if (screen := self.console.file) is sys.__stderr__:
                self.console.file = stack.enter_context(
                    open(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace")
                )
                stack.callback(setattr, self.console, "file", screen)
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(file.fileno(), descriptor)
            # Libraries keep the streams that they find on import, so these are ones that stay open.
            stack.enter_context(redirect_stdout(sys.__stderr__))
            stack.enter_context(redirect_stderr(sys.__stderr__))
            try:
                yield
            except Exception:
                with suppress(OSError):  # the disk may be full
                    os.write(2, traceback.format_exc().encode())
                raise
