"""Compares a few split calls with NumPy's own, before any program's call depends on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mxstore.hooks.numpy.threads.sharing import calls_taken, set_policy

Array = np.ndarray[Any, Any]

# Each is taken over, and has a result that shows how NumPy cuts and orders its work.
_CALLS: dict[str, Callable[[Array], Any]] = {
    "a sum": lambda rows: np.add.reduce(rows, None),
    "a buffered sum": lambda rows: np.add.reduce(rows[:, 1:], None, np.float64),
    "a sum of each row": lambda rows: np.add.reduce(rows[:, ::-1], 1),
    "a sum of each column": lambda rows: np.add.reduce(rows.reshape(-1, 129), 0),
    "a maximum of each row": lambda rows: np.maximum.reduce(rows, 1),
    "a function of reversed rows": lambda rows: np.log(rows[:, ::-1]),
    "a product that broadcasts": lambda rows: rows.T * rows[:, 0],
    "a product of complex numbers": lambda rows: rows.view(np.complex64) * (0.3 + 0.7j),
    "a cast": lambda rows: rows.T.astype(np.int16),
    "a concatenation": lambda rows: np.concatenate([rows.T, rows.T]),
    "a search": lambda rows: rows.argmax(1),
    "a sum of each short row": lambda rows: np.add.reduce(rows.reshape(-1, 43), 1),
    "a sum of short rows": lambda rows: rows.reshape(-1, 3) + rows[0, :3],
    "a running sum": lambda rows: np.add.accumulate(rows, 0),
    "a search of a table": lambda rows: np.searchsorted(rows[0], rows / 5),
    "a list of places": lambda rows: (rows % 2 < 1).nonzero()[1],
}


def find_difference(patch: Callable[[bool], None]) -> str | None:
    """Names a call that differs. It runs on the caller's thread, and leaves NumPy unpatched."""
    rows = np.sqrt(np.arange(1, 1 + 34 * 258, dtype=np.float32)).reshape(34, 258)
    expected = {name: _describe(call(rows)) for name, call in _CALLS.items()}
    try:
        set_policy(rows.nbytes // 2, insists=True, rehearsing=2)
        patch(True)
        for name, call in _CALLS.items():
            before = calls_taken()
            if _describe(call(rows)) != expected[name] or calls_taken() == before:
                return name
    finally:
        patch(False)
        set_policy()
    return None


def filters_agree(module: Any) -> bool:
    """They would not if the compiler of SciPy's `_nd_image` had fused products with sums."""
    from mxstore.hooks.numpy.threads import filters  # Late, since few programs need it.

    rows = np.sqrt(np.arange(1.0, 1 + 11 * 13)).reshape(11, 13)
    weights = 1 / np.array([[7, 3, 11, 3, 7], [7, 3, 11, -3, -7], [7, 3, 11, 13, 17]])
    calls = [(module.correlate1d, filters.correlate, each) for each in weights]
    for scipys, ours, window in [*calls, (module.uniform_filter1d, filters.moving_mean, 5)]:
        for mode in range(5):
            expected, found = np.zeros((2, *rows.shape))
            scipys(rows, window, mode % 2, expected, mode, 0.5, 1)
            ours(rows, window, mode % 2, found, mode, 0.5, 1)
            if found.tobytes() != expected.tobytes():
                return False
    return True


def _describe(result: Array) -> tuple[object, ...]:
    return type(result), result.dtype, result.shape, result.strides, result.tobytes("A")
