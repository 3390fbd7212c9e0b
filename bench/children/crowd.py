"""Prints the CPU seconds that a case of `bench.workloads.crowds` takes: `crowd CASE COUNT`."""

from __future__ import annotations

import gc
import sys
import time

from bench.workloads.crowds import CROWDS

WARM_UP = 100  # Or imports and first calls would flatter the ratio.


def measure(case: str, count: int) -> float:
    with CROWDS[case].prepare(count) as work:
        gc.collect()
        started = time.process_time()
        work()
        return time.process_time() - started


if __name__ == "__main__":
    measure(sys.argv[1], WARM_UP)
    print(measure(sys.argv[1], int(sys.argv[2])))
