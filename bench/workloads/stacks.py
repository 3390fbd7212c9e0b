"""The worst case for a profiler: many small allocations under deep stacks."""

from __future__ import annotations

import random
import sys
import traceback
from collections.abc import Callable

import numpy as np

DEPTH = 16


def small_arrays() -> Callable[[], np.ndarray]:
    """`b = a + a; b * b` on 256 doubles, with 16 Python frames on the stack in all."""
    a = np.linspace(0, 1, 256)

    def descend(frames: int) -> np.ndarray:
        if frames > 1:
            return descend(frames - 1)
        for _ in range(10_000):
            b = a + a
            b * b
        return b

    def step() -> np.ndarray:
        return descend(DEPTH - sum(1 for _ in traceback.walk_stack(sys._getframe())))

    return step


def churn(allocations: int) -> None:
    """Makes at least `allocations` arrays of 1 to 64 KiB, from 4 lines at each of 50 depths.

    Up to a few thousand are alive at a time, and their number wanders, so that the timeline has
    something to keep.
    """
    choices = random.Random(0)
    live: list[np.ndarray] = []

    def descend(frames: int, sizes: list[int]) -> None:
        if frames > 1:
            return descend(frames - 1, sizes)
        for size in sizes:
            np.empty(size)
            np.empty(size, np.complex64)
            np.empty((size, 2), np.float32)
            live.append(np.empty(size))

    while allocations > 0:
        sizes = choices.choices(range(128, 8193), k=100)
        descend(choices.randint(1, 50), sizes)
        del live[: choices.randint(0, 190) + len(live) // 500]
        allocations -= 4 * len(sizes)
