"""Runs an mxstore command and reports its cost: `python -m bench.children.command ARGS...`."""

from __future__ import annotations

import json
import sys
import time

import mxstore as mxs
from bench.children.resident import peak_rss
from mxstore import cli


def main(arguments: list[str]) -> None:
    started = time.perf_counter()
    if status := cli.main(arguments):
        sys.exit(status)
    cost = {
        "seconds": time.perf_counter() - started,
        "host_peak": mxs.stats("host").peak_bytes_in_use,
        "peak_rss": peak_rss(),
    }
    print(json.dumps(cost))


if __name__ == "__main__":
    main(sys.argv[1:])
