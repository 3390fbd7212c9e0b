"""Unchanged programs on the default allocator, on today's cures, and on mxstore."""

from __future__ import annotations

import ctypes.util
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median

from bench.harness.figures import Ratio, at_least, at_most, duration, mean_ratio, ratio
from bench.harness.options import Options
from bench.harness.processes import Outcome, compare_results, run_steps
from bench.harness.rounds import interleave
from bench.harness.tables import print_table
from mxstore.sizes import format_size

# Arm: library, Debian package.
PRELOADS = {
    "tcmalloc": ("tcmalloc_minimal", "libtcmalloc-minimal4"),
    "mimalloc": ("mimalloc", "libmimalloc2.0, or libmimalloc3 on newer releases"),
    "jemalloc": ("jemalloc", "libjemalloc2"),
}
ARMS = ["default", "glibc-tuned", *PRELOADS, "mxstore"]
GLIBC_TUNABLES = f"glibc.malloc.mmap_threshold={4 << 30}:glibc.malloc.trim_threshold={4 << 30}"
PEAK_RSS_TARGET = 1.1


def available_arms(options: Options) -> dict[str, dict[str, str]]:
    """Returns the environment variables of each arm that can run, and names those that cannot."""
    arms: dict[str, dict[str, str]] = {}
    for arm in options.select_arms(ARMS, always=["default"]):
        if arm == "glibc-tuned":
            arms[arm] = {"GLIBC_TUNABLES": GLIBC_TUNABLES}
        elif arm not in PRELOADS:
            arms[arm] = {}
        elif library := ctypes.util.find_library(PRELOADS[arm][0]):
            arms[arm] = {"LD_PRELOAD": library}
        else:
            print(f"\n{arm} is missing: install Debian's {PRELOADS[arm][1]}.")
    return arms


class Race:
    """Runs each of `workloads` of `module` under each allocator, and prints what came of it.

    `means` adds rows to the tables, each the geometric mean of the workloads that it lists.
    """

    def __init__(
        self,
        module: str,
        workloads: Sequence[str],
        means: Mapping[str, Sequence[str]],
        budget: float,
        options: Options,
    ) -> None:
        arms = available_arms(options)
        self.arms = list(arms)
        self.means = means
        self.outcomes = interleave(
            {
                workload: {
                    arm: partial(
                        run_steps,
                        f"{module}:{workload}",
                        arm,
                        budget,
                        ["-m", "mxstore", "run"] if arm == "mxstore" else [],
                        variables,
                    )
                    for arm, variables in arms.items()
                }
                for workload in workloads
            },
            options.rounds,
        )

    def samples(self, workload: str, arm: str, field: str) -> list[float]:
        outcomes: list[Outcome] = self.outcomes[workload][arm]
        return [getattr(outcome, field) for outcome in outcomes]

    def compare(self, row: str, field: str, above: str, below: str) -> Ratio:
        """Returns one arm's `field` over another's, for a workload or a mean."""
        if row in self.means:
            return mean_ratio([self.compare(each, field, above, below) for each in self.means[row]])
        return ratio(self.samples(row, above, field), self.samples(row, below, field))

    def print_speed(self, targets: Mapping[str, float]) -> None:
        print("\nSpeed-up over the default allocator (higher is better):")
        rows = []
        for name in [*self.outcomes, *self.means]:
            row: dict[str, object] = {"workload": name}
            if name in self.outcomes:
                row["default step"] = duration(self.samples(name, "default", "seconds"))
            speedups = {arm: self.compare(name, "seconds", "default", arm) for arm in self.arms[1:]}
            row |= speedups
            if "mxstore" in speedups and name in targets:
                row["target"] = at_least(targets[name], speedups["mxstore"].value)
            if name in self.outcomes:
                row["results"] = compare_results(name, self.outcomes[name])
            rows.append(row)
        print_table(rows)

    def print_lead(self, names: Sequence[str], rivals: Sequence[str]) -> None:
        """Prints mxstore's speed-up over whichever of `rivals` did best in each row."""
        rivals = [arm for arm in rivals if arm in self.arms]
        if "mxstore" not in self.arms or not rivals or not names:
            return
        rows = []
        for name in names:
            leads = {arm: self.compare(name, "seconds", arm, "mxstore") for arm in rivals}
            best = min(leads, key=lambda arm: leads[arm].value)
            rows.append(
                {
                    "workload": name,
                    "rival": best,
                    "mxstore's speed-up over it": leads[best],
                    "target": at_least(1, leads[best].value),
                }
            )
        print_table(rows)

    def print_memory(self) -> None:
        print("\nPeak resident memory over the default's (lower is better):")
        rows = []
        for name in [*self.outcomes, *self.means]:
            row: dict[str, object] = {"workload": name}
            if name in self.outcomes:
                peak = median(self.samples(name, "default", "peak_rss"))
                row["default peak"] = format_size(int(peak))
            peaks = {arm: self.compare(name, "peak_rss", arm, "default") for arm in self.arms[1:]}
            row |= peaks
            if "mxstore" in peaks:
                row["target"] = at_most(PEAK_RSS_TARGET, peaks["mxstore"].value)
            rows.append(row)
        print_table(rows)
