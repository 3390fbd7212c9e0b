"""A bar of bytes, drawn only where standard error is a terminal."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from mxstore.base.display import printable
from mxstore.cli.output import plain_console


@contextlib.contextmanager
def showing(bar: Progress) -> Iterator[None]:
    """Unlike `with bar`, it restores the cursor after a Ctrl-C during the first frame."""
    try:
        bar.start()
        yield
    finally:
        bar.stop()


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the bytes done and their total. The bar is erased at the end."""
    console = plain_console(stderr=True)
    # FORCE_COLOR makes rich take a log file for a terminal.
    if not (sys.stderr and sys.stderr.isatty() and console.is_interactive):
        yield lambda done, total: None
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(binary_units=True),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    with showing(bar):
        task = bar.add_task(printable(title), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
