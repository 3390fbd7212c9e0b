"""Timing many statements that use threads, in little time."""

from __future__ import annotations

import contextlib
import time
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.errors import BenchError

BATCH_SECONDS = 0.002
SAMPLE_SECONDS = 0.03
GLANCE_SECONDS = 0.002
PATIENCE_SECONDS = 5


def running_threads() -> int:
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            count += (task / "stat").read_text().rpartition(")")[2].split()[0] == "R"
    return count


def settle() -> None:
    """Returns once no thread of this process is spinning, as workers do for a while after a job."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(GLANCE_SECONDS)
        if running_threads() <= 1:
            return
    raise BenchError("some thread never stops spinning: unset OMP_WAIT_POLICY")


class Settled:
    """Calling it returns the seconds that the fastest of `spellings` takes to run once.

    Each starts with idle cores, and repeats for SAMPLE_SECONDS. The best batch counts. The caller
    has touched the memory already, so a statement that is slower than that runs only once.
    """

    def __init__(self, spellings: Sequence[str], namespace: dict[str, Any]) -> None:
        self.timers = [timeit.Timer(statement, globals=dict(namespace)) for statement in spellings]

    def __call__(self) -> float:
        return min(map(best_seconds, self.timers))


def best_seconds(timer: timeit.Timer) -> float:
    settle()
    size, batches = 1, []
    deadline = time.monotonic() + SAMPLE_SECONDS
    while not batches or time.monotonic() < deadline:
        seconds = timer.timeit(size)
        if seconds < BATCH_SECONDS:
            size *= 2
        else:
            batches.append(seconds / size)
    return min(batches)
