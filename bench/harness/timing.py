"""Timing statements in this process."""

from __future__ import annotations

import time
import timeit
from collections.abc import Sequence
from typing import Any

BATCH_SECONDS = 0.02
BATCHES = 3
# Worker threads spin for a while after a job, which would steal a core from the next arm.
SETTLE_SECONDS = 0.03


class Fastest:
    """Calling it returns the seconds that the fastest of `spellings` takes to run once.

    The statements are compiled into the timing loop, so no call is added to them.
    """

    def __init__(self, spellings: Sequence[str], namespace: dict[str, Any]) -> None:
        timers = [timeit.Timer(statement, globals=dict(namespace)) for statement in spellings]
        self.batches = [(timer, batch_size(timer)) for timer in timers]

    def __call__(self) -> float:
        time.sleep(SETTLE_SECONDS)
        return min(min(timer.repeat(BATCHES, size)) / size for timer, size in self.batches)


def batch_size(timer: timeit.Timer) -> int:
    timer.timeit(1)
    size = 1
    while timer.timeit(size) < BATCH_SECONDS:
        size *= 2
    return size
