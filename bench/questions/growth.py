"""Does ten times as much cost more than twelve times as long?"""

from __future__ import annotations

import functools

from bench.harness.figures import at_most, duration, ratio
from bench.harness.options import Options
from bench.harness.processes import run_python
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from bench.workloads.crowds import CROWDS

CASES = list(CROWDS)
ARMS = ["mxstore"]
TARGET = 12


def seconds(case: str, count: int) -> float:
    return float(run_python(["-m", "bench.children.crowd", case, str(count)]))


def run(options: Options) -> None:
    print_heading(
        "growth",
        "CPU time, on all threads of a fresh process, to make many things, hold them all and drop "
        "them, against that for a tenth as many. Blocks are not touched, and are freed oldest "
        "first, odd ones before even ones. `python-tree` copies the nested tree with NumPy alone: "
        "it shows what the caches and Python's collector add on this machine.",
    )
    counts = {case: CROWDS[case].count for case in options.select_cases(CASES)}
    timers = {
        case: {
            "tenth": functools.partial(seconds, case, count // 10),
            "all": functools.partial(seconds, case, count),
        }
        for case, count in counts.items()
    }
    rows = []
    for case, samples in interleave(timers, options.rounds).items():
        growth = ratio(samples["all"], samples["tenth"])
        rows.append(
            {
                "case": case,
                "count": f"{counts[case]:,}",
                "a tenth": duration(samples["tenth"]),
                "all": duration(samples["all"]),
                "growth": growth,
                "target": "" if case == "python-tree" else at_most(TARGET, growth.value),
            }
        )
    print_table(rows)
