"""Do unchanged NumPy programs run faster on the pool, and in how much memory?"""

from __future__ import annotations

from bench.harness import race
from bench.harness.options import Options
from bench.harness.tables import print_heading
from bench.workloads.arrays import WORKLOADS

CASES = [workload.__name__ for workload in WORKLOADS]
ARMS = race.ARMS
BUDGET_SECONDS = 0.3
# An allocator that clears zeros eagerly is about 100x slower on one workload, which alone would
# decide the comparison of the means.
MEANS = {
    "geometric mean": CASES,
    "same, no zeros_sparse": [case for case in CASES if case != "zeros_sparse"],
}


def run(options: Options) -> None:
    print_heading(
        "numpy",
        "The programs in bench/workloads/arrays.py, each arm in a fresh process: one warm-up step, "
        f"then the mean of the steps that start within {BUDGET_SECONDS} s.",
    )
    workloads = options.select_cases(CASES)
    # The targets for the means say nothing about a subset.
    judged = MEANS if workloads == CASES else {}
    means = judged or {"geometric mean of these": workloads}
    results = race.Race("arrays", workloads, means, BUDGET_SECONDS, options)
    results.print_speed(dict.fromkeys(workloads, 0.95) | dict.fromkeys(judged, 1.4))
    results.print_lead(list(judged), list(race.PRELOADS))
    results.print_memory()
