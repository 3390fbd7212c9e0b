"""Times one workload under one arm: `python -m bench.children.steps MODULE:NAME ARM SECONDS`."""

from __future__ import annotations

import importlib
import json
import sys
import time
import zlib

import numpy as np

from bench.children.arms import ARMS
from bench.children.resident import peak_rss


def main(workload: str, arm: str, budget: float) -> None:
    module, name = workload.split(":")
    prepare = getattr(importlib.import_module(f"bench.workloads.{module}"), name)
    with ARMS[arm]():
        step = prepare()
        step()
        steps, elapsed, started = 0, 0.0, time.perf_counter()
        while not steps or elapsed < budget:
            # Were the last result kept, the first timed steps would need memory that the warm-up
            # never touched, and a short budget would measure those page faults.
            result = None
            result = step()
            steps += 1
            elapsed = time.perf_counter() - started
        peak = peak_rss()
    values = np.ascontiguousarray(result)
    outcome = {
        "seconds": elapsed / steps,
        "peak_rss": peak,
        "crc": zlib.crc32(values),
        "magnitude": float(np.abs(values).sum(dtype=np.float64)),
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
