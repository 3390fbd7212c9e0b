"""Does a Dask array job lose time or memory to the plugin?"""

from __future__ import annotations

import json
from functools import partial
from statistics import median

from bench.children.cluster import JOBS, STEPS, WORKERS
from bench.harness.figures import at_least, at_most, duration, ratio
from bench.harness.options import Options
from bench.harness.processes import Outcome, compare_results, run_python
from bench.harness.rounds import interleave
from bench.harness.tables import print_heading, print_table
from mxstore.sizes import format_size

CASES = list(JOBS)
ARMS = ["default", "mxstore"]


def measure(job: str, arm: str) -> Outcome:
    output = run_python(["-m", "bench.children.cluster", job, arm])
    return Outcome(**json.loads(output.splitlines()[-1]))


def run(options: Options) -> None:
    print_heading(
        "cluster",
        f"Dask array jobs on {WORKERS} single-threaded worker processes, with and without the "
        f"plugin, each in a fresh cluster: one warm-up run, then the mean of {STEPS}. Memory is "
        "the sum of the workers' peak resident memory.",
    )
    jobs = options.select_cases(CASES)
    samples = interleave(
        {job: {arm: partial(measure, job, arm) for arm in ARMS} for job in jobs}, options.rounds
    )
    times, peaks = [], []
    for job, outcomes in samples.items():
        seconds = {arm: [each.seconds for each in outcomes[arm]] for arm in ARMS}
        resident = {arm: [each.peak_rss for each in outcomes[arm]] for arm in ARMS}
        speedup = ratio(seconds["default"], seconds["mxstore"])
        growth = ratio(resident["mxstore"], resident["default"])
        times.append(
            {
                "job": job,
                **{arm: duration(seconds[arm]) for arm in ARMS},
                "speed-up": speedup,
                "target": at_least(1, speedup.value),
                "results": compare_results(job, outcomes),
            }
        )
        peaks.append(
            {
                "job": job,
                **{arm: format_size(int(median(resident[arm]))) for arm in ARMS},
                "memory over the default's": growth,
                "target": at_most(1, growth.value),
            }
        )
    print_table(times)
    print_table(peaks)
