"""`mxstore report --follow`: shows a job while it runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.live import Live
from rich.segment import Segment
from rich.text import Text

from mxstore.base.display import printable
from mxstore.cli.output import plain_console
from mxstore.profiler.following import Follower
from mxstore.profiler.recording import Recording
from mxstore.profiler.reports.live import LiveView
from mxstore.profiler.reports.printing import encodable
from mxstore.profiler.reports.summary import summarize


def follow(path: str, *, as_json: bool) -> list[Recording]:
    """Returns the job once it has ended."""
    follower, console = Follower(path), plain_console()
    follower.look()  # A file that is not a profile fails before anything is drawn.
    if as_json:
        _log(follower, lambda: json.dumps(summarize(follower.recordings)))
    # FORCE_COLOR makes rich take a log file for a terminal.
    elif sys.stdout.isatty() and console.is_interactive:
        _draw(follower, console)
    elif _log(follower, lambda: LiveView(follower.recordings, follower.running).status()):
        print()
    return follower.recordings


def _looks(follower: Follower) -> Iterator[bool]:
    """Yields whether there is news, until the job has ended."""
    has_changed = True
    while not follower.has_ended:
        yield has_changed
        follower.rest()
        has_changed = follower.look()


def _waiting(follower: Follower) -> str:
    path = printable(str(follower.path))
    if follower.recordings:
        return f"The job of {path} has ended. Waiting briefly for another..."
    return f"Waiting for {path}..."


def _log(follower: Follower, describe: Callable[[], str]) -> bool:
    """Returns whether it printed anything."""
    has_printed = False
    if not follower.recordings:
        print(_waiting(follower), file=sys.stderr, flush=True)
    for has_changed in _looks(follower):
        if has_changed and follower.running:
            print(encodable(describe(), sys.stdout), flush=True)
            has_printed = True
    return has_printed


def _draw(follower: Follower, console: Console) -> None:
    screen, size = _Screen(follower), console.size
    with Live(
        console=console, auto_refresh=False, vertical_overflow="crop", redirect_stdout=False
    ) as live:
        live.update(screen)  # If Live drew it on entry, Ctrl-C then would leave the cursor hidden.
        for has_changed in _looks(follower):
            if has_changed or size != console.size:
                size = console.size
                live.refresh()
        live.transient = True  # The report takes its place. After Ctrl-C, it stays.


class _Screen:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        follower = self._follower
        rows = Group(Text("" if follower.has_ended else _waiting(follower), "dim"))
        if follower.running:
            view = LiveView(follower.recordings, follower.running)
            height = console.height - 1
            rows = Group(*view.screen(options.max_width, height, ascii_only=options.ascii_only))
        for segment in console.render(rows, options):
            yield Segment(encodable(segment.text, sys.stdout), segment.style)
