"""How do the copy engine and the pool scale with the number of cores?"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

import mxstore as mxs
from bench.harness.copies import Contest
from bench.harness.figures import ratio
from bench.harness.options import Options
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.workloads.copies import CASTS, CONTIGUOUS, LAYOUTS
from mxstore.sizes import parse_size

COPIES = {
    "cores-contiguous": CONTIGUOUS["contiguous-256"],
    "cores-matrix": LAYOUTS["matrix-8192"],
    "cores-frame": LAYOUTS["frame-to-chw"],
    "cores-cast": CASTS["to-bfloat16"],
}
TEMPORARIES = {f"cores-{size}": parse_size(size) for size in ("16KiB", "1MiB", "64MiB")}
CASES = [*COPIES, *TEMPORARIES]
ARMS = ["mxstore"]
SECONDS = 0.15


def thread_counts() -> list[int]:
    cores = len(os.sched_getaffinity(0))
    return sorted({*(1 << power for power in range(cores.bit_length())), cores})


def on_threads(count: int, timer: Callable[[], float]) -> float:
    before = mxs.get_num_threads()
    mxs.set_num_threads(count)
    try:
        return timer()
    finally:
        mxs.set_num_threads(before)


def copy_row(name: str, rounds: int) -> dict[str, object]:
    with ThreadPoolExecutor(1) as workers:
        contest = Contest(COPIES[name], workers)
        timer = contest.timer("mxstore")
    timers = {str(count): partial(on_threads, count, timer) for count in thread_counts()}
    seconds = interleave({name: timers}, rounds)[name]
    speeds = {
        count: f"{contest.nbytes / median(each) / 1e9:.1f}" for count, each in seconds.items()
    }
    return {"GB/s by threads": name, **speeds}


def seconds_per_step(values: np.ndarray, threads: int, pooled: bool) -> float:
    """Each thread makes and drops temporaries, which NumPy computes without the GIL."""
    start, steps = threading.Barrier(threads), []

    def work() -> None:
        np.sqrt(values * values + 1)
        start.wait()
        count, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < SECONDS:
            np.sqrt(values * values + 1)
            count += 1
        steps.append(count / elapsed)

    if pooled:
        mxs.install(torch=False)
    with ThreadPoolExecutor(threads) as workers:
        for job in [workers.submit(work) for _ in range(threads)]:
            job.result()
    if pooled:
        mxs.uninstall()
    return 1 / sum(steps)


def pool_row(name: str, rounds: int) -> dict[str, object]:
    values = np.random.default_rng(0).random(TEMPORARIES[name] // 4, np.float32)
    cases = {
        str(count): {
            arm: partial(seconds_per_step, values, count, arm == "pool")
            for arm in ("default", "pool")
        }
        for count in thread_counts()
    }
    seconds = interleave(cases, rounds)
    leads = {count: ratio(each["default"], each["pool"]) for count, each in seconds.items()}
    return {"over the default allocator, by threads": name, **leads}


def run(options: Options) -> None:
    print_heading(
        "cores",
        "`mxs.copy` on more and more threads; then as many Python threads, each computing "
        "`sqrt(x * x + 1)` on arrays of the given size, with and without `install()`.",
    )
    for cases, row in ((COPIES, copy_row), (TEMPORARIES, pool_row)):
        if names := options.select_cases(cases):
            print_table([row(name, options.rounds) for name in names])
