"""What does the profiler cost, while it runs, afterwards, and on disk?"""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import mxstore as mxs
from bench import hub
from bench.errors import BenchError
from bench.harness.browser import seconds_to_open
from bench.harness.figures import Ratio, at_most, duration, ratio
from bench.harness.options import Options
from bench.harness.processes import compare_results, run_python, run_steps
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.workloads.stacks import churn

ALLOCATIONS = 10_000_000
BASELINES = ["default", "installed"]
PEERS = ["memray", "memray-aggregated", "tracemalloc-1", "tracemalloc-all"]
# An arm whose profile has finished, and the arm that differs from it only in never having had one.
FINISHED = {"after-profile": "default", "installed-after-profile": "installed"}
ARMS = [*BASELINES, "profiled", *PEERS, *FINISHED]


@dataclass(frozen=True)
class Overhead:
    workload: str
    budget: float
    arms: list[str]
    target: float


OVERHEADS = {
    "small-arrays": Overhead("stacks:small_arrays", 0.5, ARMS, 1.4),
    "large-arrays": Overhead("arrays:softmax", 1.0, [*BASELINES, "profiled", *PEERS], 1.03),
    "inference": Overhead("models:minilm", 4.0, [*BASELINES, "profiled"], 1.03),
}
CASES = [*OVERHEADS, "ten-million"]


def unmeasurable(cost: Ratio) -> str:
    if len(cost.rounds) < 5:
        return "no measurable cost: needs 5 rounds"
    return (
        f"no measurable cost: {'MISSED, slower in every round' if min(cost.rounds) > 1 else 'met'}"
    )


def print_overheads(names: list[str], options: Options) -> None:
    if "inference" in names:
        hub.model_folder(hub.MINILM)
    runs = {
        name: {
            arm: partial(run_steps, OVERHEADS[name].workload, arm, OVERHEADS[name].budget)
            for arm in options.select_arms(OVERHEADS[name].arms, always=BASELINES)
        }
        for name in names
    }
    rows = []
    for name, outcomes in interleave(runs, options.rounds).items():
        results = compare_results(name, outcomes)
        seconds = {arm: [each.seconds for each in outcomes[arm]] for arm in outcomes}
        for arm in seconds:
            costs = {baseline: ratio(seconds[arm], seconds[baseline]) for baseline in BASELINES}
            target = ""
            if arm == "profiled":
                worse = max(cost.value for cost in costs.values())
                target = at_most(OVERHEADS[name].target, worse, "x of both")
            elif arm in FINISHED:
                target = f"over {FINISHED[arm]}, {unmeasurable(costs[FINISHED[arm]])}"
            rows.append(
                {
                    "workload": name,
                    "arm": arm,
                    "step": duration(seconds[arm]),
                    **{f"over {base}": "" if base == arm else costs[base] for base in BASELINES},
                    "target": target,
                    "results": results if arm == BASELINES[0] else "",
                }
            )
    print_table(rows)


def print_long_job(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saved, page = Path(folder, "job.mxprof"), Path(folder, "job.html")
        before = mxs.stats().num_allocs
        with mxs.profile() as profile:
            churn(ALLOCATIONS)
        if (seen := mxs.stats().num_allocs - before) < ALLOCATIONS:
            raise BenchError(f"mxstore saw {seen:,} of {ALLOCATIONS:,} allocations")
        profile.save(saved)
        run_python(["-m", "mxstore", "report", str(saved), "--html", str(page)])
        openings = [seconds_to_open(page) for _ in range(rounds)]
        saved_size, page_size = (path.stat().st_size / 1e6 for path in (saved, page))
    opening = f"{median(openings):.2f} s ({min(openings):.2f}-{max(openings):.2f})"
    rows = [
        ("profile file", f"{saved_size:.2f} MB", at_most(5, saved_size, " MB")),
        ("HTML page", f"{page_size:.2f} MB", at_most(10, page_size, " MB")),
        ("opening it in Chromium", opening, at_most(3, median(openings), " s")),
    ]
    columns = ("ten million allocations", "measured", "target")
    print_table([dict(zip(columns, row, strict=True)) for row in rows])


def run(options: Options) -> None:
    print_heading(
        "profiler",
        "Time over the unprofiled time (lower is better), each arm in a fresh process. A profile "
        "also puts the program on the pool, so there are two baselines: default is without "
        "mxstore, and installed is after `mxs.install()`. small-arrays is `b = a + a; b * b` on "
        "256 doubles, 16 frames deep; large-arrays is the softmax workload; inference is MiniLM.",
    )
    if names := options.select_cases(OVERHEADS):
        print_overheads(names, options)
    if options.select_cases(["ten-million"]):
        print_long_job(options.rounds)
