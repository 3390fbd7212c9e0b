"""Is a function written for one row as fast on a batch as one batched by hand?"""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import mxstore as mxs
from bench.errors import BenchError
from bench.harness.figures import at_least, at_most, duration, ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.harness.timing import Fastest
from mxstore.sizes import format_size

ARMS = ["mxstore", "loop", "numpy", "torch", "jax"]
EPSILON = 1e-5


@dataclass(frozen=True)
class Rows:
    shape: tuple[int, int]
    speedups: dict[str, float] = field(default_factory=dict)
    peak: float | None = None


CASES = {
    "short-rows": Rows((20_000, 32), {"loop": 50, "numpy": 0.9}),
    "long-rows": Rows((16_384, 1024), {"numpy": 1.5}, peak=1 / 3),
}


def one_row(x: Any, xp: Any = np, **spread: Any) -> Any:
    z = (x - x.mean()) / (x.std(**spread) + EPSILON)
    e = xp.exp(z - z.max())
    return e / e.sum()


def by_hand(x: np.ndarray) -> np.ndarray:
    z = (x - x.mean(1, keepdims=True)) / (x.std(1, keepdims=True) + EPSILON)
    e = np.exp(z - z.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def contender(arm: str, x: np.ndarray) -> Callable[[], Any]:
    if arm == "mxstore":
        batched = mxs.vectorize(one_row)
        return lambda: batched(x)
    if arm == "loop":
        return lambda: np.stack([one_row(row) for row in x])
    if arm == "numpy":
        return lambda: by_hand(x)
    if arm == "torch":
        import torch

        torch.set_num_threads(mxs.get_num_threads())
        mapped, tensor = torch.vmap(lambda row: one_row(row, torch, correction=0)), torch.tensor(x)
        return lambda: mapped(tensor)
    import jax

    compiled, array = jax.jit(jax.vmap(lambda row: one_row(row, jax.numpy))), jax.device_put(x)
    return lambda: compiled(array).block_until_ready()


def peak_bytes(call: Callable[[], Any]) -> int:
    """The peak of what Python and NumPy allocate, plus that of mxstore's own host memory."""
    mxs.reset_peak()
    before = mxs.stats().bytes_in_use
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] + mxs.stats().peak_bytes_in_use - before
    finally:
        tracemalloc.stop()


def run(options: Options) -> None:
    print_heading(
        "vectorize",
        "Normalise, then softmax, each row of float32: `mxs.vectorize`, which traces on every "
        "call, a Python loop, NumPy batched by hand, `torch.vmap`, and `jax.jit(jax.vmap(...))` "
        f"once compiled. mxstore and PyTorch may use {mxs.get_num_threads()} threads, and JAX "
        "every core. Peak memory counts the result and not the input.",
    )
    arms = options.select_arms(ARMS, always=["mxstore", "numpy"])
    speeds, peaks = [], []
    for name in options.select_cases(CASES):
        case = CASES[name]
        x = np.random.default_rng(0).standard_normal(case.shape, dtype=np.float32)
        calls = {arm: contender(arm, x) for arm in arms}
        expected = by_hand(x)
        for arm, call in calls.items():
            if not np.allclose(np.asarray(call()), expected, rtol=1e-4, atol=0):
                raise BenchError(f"{arm} and NumPy disagree on {name}")
        timers = {arm: Fastest(["call()"], {"call": call}) for arm, call in calls.items()}
        seconds = interleave({name: timers}, options.rounds)[name]
        for arm in arms:
            row: dict[str, object] = {"work": name, "arm": arm, "time": duration(seconds[arm])}
            if arm != "mxstore":
                lead = row["mxstore's speed-up over it"] = ratio(seconds[arm], seconds["mxstore"])
                if arm in case.speedups:
                    row["target"] = at_least(case.speedups[arm], lead.value)
            speeds.append(row)
        ours, theirs = peak_bytes(calls["mxstore"]), peak_bytes(calls["numpy"])
        peaks.append(
            {
                "work": name,
                "mxstore's peak": format_size(ours),
                "NumPy's peak": format_size(theirs),
                "of which the result": format_size(expected.nbytes),
                "ratio": f"{ours / theirs:.4f}x",
                "target": at_most(case.peak, ours / theirs) if case.peak else "",
            }
        )
    print_table(speeds)
    print_table(peaks)
