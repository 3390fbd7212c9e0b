"""Times a Dask array job on a local cluster: `python -m bench.children.cluster JOB ARM`."""

from __future__ import annotations

import dataclasses
import json
import sys
import time
import zlib

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from bench.children.resident import peak_rss
from bench.harness.processes import Outcome

WORKERS = 2
STEPS = 3


def field(rows: int, columns: int, chunks: tuple[int, int]) -> da.Array:
    return da.random.default_rng(0).random((rows, columns), chunks=chunks)


def elementwise() -> da.Array:
    """Chunks of 32 MiB, each reduced where it was made."""
    x = field(32768, 2048, (2048, 2048))
    return (np.sqrt(x * x + 1) * (x - 0.5) / (x + 2) + abs(1 - 3 * x)).sum(axis=0)


def standardize() -> da.Array:
    """Every chunk is held until the mean and the deviation are known."""
    x = field(16384, 2048, (2048, 2048))
    return (((x - x.mean(axis=0)) / x.std(axis=0)) ** 2).max(axis=0)


def symmetrize() -> da.Array:
    """Chunks of 8 MiB, some of which cross between the workers."""
    x = field(6144, 6144, (1024, 1024))
    return ((x + x.T) / 2 - x * x.T).sum(axis=0)


JOBS = {job.__name__: job for job in (elementwise, standardize, symmetrize)}


def main(job: str, arm: str) -> None:
    array = JOBS[job]()
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit="2GiB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        if arm == "mxstore":
            from mxstore.dask import Plugin

            client.register_plugin(Plugin())
        array.compute()
        started = time.perf_counter()
        for _ in range(STEPS):
            result = array.compute()
        seconds = (time.perf_counter() - started) / STEPS
        peak = sum(client.run(peak_rss).values())
    outcome = Outcome(seconds, peak, zlib.crc32(result.tobytes()), float(abs(result).sum()))
    print(json.dumps(dataclasses.asdict(outcome)))


if __name__ == "__main__":
    main(*sys.argv[1:])
