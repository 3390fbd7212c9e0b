"""Does `mxs.copy` change layouts and dtypes at memory speed?"""

from __future__ import annotations

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import cv2
import torch

import mxstore as mxs
from bench.harness.copies import Contest
from bench.harness.figures import Ratio, at_least, at_most, duration, mean_ratio, ratio
from bench.harness.options import Options
from bench.harness.tables import print_heading, print_table
from bench.workloads.copies import CASTS, CONTIGUOUS, FUSED, LAYOUTS, TINY, Copy
from mxstore.kernels.dispatch import simd_level

ARMS = ["mxstore", "numpy", "torch", "opencv", "memcpy"]
CASES = LAYOUTS | CONTIGUOUS | CASTS | FUSED | TINY
MIB = 1 << 20


@dataclass(frozen=True)
class Result:
    nbytes: int
    seconds: dict[str, list[float]]

    def lead(self, *peers: str) -> Ratio | None:
        """Returns mxstore's speed over that of the best of `peers`, if they all ran."""
        if any(peer not in self.seconds for peer in peers):
            return None
        best = min(peers, key=lambda peer: median(self.seconds[peer]))
        return ratio(self.seconds[best], self.seconds["mxstore"])

    def speeds(self) -> dict[str, object]:
        return {"MiB": f"{self.nbytes / MIB:.0f}"} | {
            arm: f"{self.nbytes / median(self.seconds[arm]) / 1e9:.1f}"
            if arm in self.seconds
            else "-"
            for arm in ARMS
        }

    def against(self, label: str, peers: list[str], target: float | None) -> dict[str, object]:
        lead = self.lead(*peers)
        if lead is None:
            return {}
        verdict = {f"target over {label}": at_least(target, lead.value)} if target else {}
        return {f"over {label}": lead, **verdict}


def measure(case: Copy, arms: list[str], rounds: int, workers: ThreadPoolExecutor) -> Result:
    """Runs all of a case's rounds, so that only one case's buffers exist at a time."""
    contest = Contest(case, workers)
    timers = {arm: timer for arm in arms if (timer := contest.timer(arm))}
    seconds: dict[str, list[float]] = {arm: [] for arm in timers}
    order = list(timers)
    for _ in range(rounds):
        for arm in order:
            seconds[arm].append(timers[arm]())
        order.append(order.pop(0))
    return Result(contest.nbytes, seconds)


def row_of(name: str, result: Result) -> dict[str, object]:
    row: dict[str, object] = {"copy": name}
    if name in TINY:
        row |= {arm: duration(seconds) for arm, seconds in result.seconds.items()}
        if "numpy" in result.seconds:
            cost = ratio(result.seconds["mxstore"], result.seconds["numpy"])
            row |= {"time over numpy's": cost, "target": at_most(1.5, cost.value)}
        return row
    row |= result.speeds()
    of_memcpy = None
    if name in LAYOUTS:
        row |= result.against("better", ["numpy", "torch"], 1)
        of_memcpy = 0.7 if result.nbytes >= 32 * MIB else None
    elif name in CONTIGUOUS:
        of_memcpy = 1.3 if result.nbytes >= 64 * MIB else None
    elif name in CASTS:
        row |= result.against("torch", ["torch"], 1)
    else:
        row |= result.against("better", ["numpy", "torch"], None)
    return row | result.against("memcpy", ["memcpy"], of_memcpy)


def print_mean(results: list[Result]) -> None:
    leads = [lead for result in results if (lead := result.lead("numpy", "torch"))]
    if leads:
        mean = mean_ratio(leads)
        verdict = f" ({at_least(3, mean.value)})" if len(leads) == len(LAYOUTS) else ""
        print(f"\nGeometric mean of {len(leads)} over the better peer: {mean}{verdict}")


def run(options: Options) -> None:
    threads = mxs.get_num_threads()
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    print_heading(
        "layouts",
        f"`mxs.copy` at the {simd_level()} level (`MXSTORE_SIMD` caps it), into a live C-ordered "
        f"host array. NumPy has one thread, and the others may use {threads}. Speeds are in GB/s "
        "of the mean of the bytes read and written, and memcpy moves that many, on one thread or "
        "all, whichever is faster. The better peer is NumPy or PyTorch, row by row.",
    )
    arms = options.select_arms(ARMS, always=["mxstore"])
    started = time.monotonic()
    with ThreadPoolExecutor(threads) as workers:
        for group in (LAYOUTS, CONTIGUOUS, CASTS, FUSED, TINY):
            results = {
                name: measure(group[name], arms, options.rounds, workers)
                for name in options.select_cases(group)
            }
            if results:
                print_table([row_of(name, result) for name, result in results.items()])
            if group is LAYOUTS:
                print_mean(list(results.values()))
    print(f"layouts: {time.monotonic() - started:.0f} s", file=sys.stderr)
