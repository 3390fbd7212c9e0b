"""Runs the tests on sanitizer builds. A failed test, or a report from any process, fails it."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builds import PROJECT, build
from runtimes import run_under

TESTS = PROJECT / "tests"
NOT_IN_MAKE_TEST = {"interop", "cross", "packaging"}
# What runs native code on several threads.
THREADED = [
    "devices",
    "allocators",
    "kernels/test_workers.py",
    "robustness/test_stress.py",
    "transfers",
    "system",
    "hooks",
    "profiler",
    "sanitizers",
]


def parts(sanitizer: str) -> list[list[Path]]:
    """Each is a run of pytest, so that they share the cores and a fatal report ends only one."""
    if sanitizer == "thread":
        return [[TESTS / name] for name in THREADED]
    folders = {TESTS / test.relative_to(TESTS).parts[0] for test in TESTS.glob("*/**/test_*.py")}
    return [
        *([folder] for folder in sorted(folders) if folder.name not in NOT_IN_MAKE_TEST),
        sorted(TESTS.glob("test_*.py")),
    ]


def run_part(sanitizer: str, python: Path, paths: list[Path], options: list[str]) -> bool:
    started = time.monotonic()
    # UndefinedBehaviorSanitizer writes to descriptor 2, and what pytest captures dies with it.
    pytest = [python, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider"]
    outcome = run_under(sanitizer, [*pytest, *options, *paths])
    name = os.path.relpath(os.path.commonpath(paths), PROJECT)
    if outcome.passed:
        print(f"{sanitizer} {name}: {outcome.output.splitlines()[-1]}", flush=True)
    else:
        heading = f"{sanitizer} {name}: FAILED after {time.monotonic() - started:.0f}s"
        print(f"{heading}\n{outcome.output}\n{outcome.reports}", flush=True)
    return outcome.passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--only", choices=["address", "thread"])
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))))
    parser.add_argument("--tests", nargs="+", type=Path, help="in place of the usual ones")
    arguments, options = parser.parse_known_args()
    sanitizers = [arguments.only] if arguments.only else ["address", "thread"]
    pythons = {sanitizer: build(sanitizer, arguments.jobs) for sanitizer in sanitizers}
    chosen = [[path.resolve()] for path in arguments.tests or []]
    with ThreadPoolExecutor(arguments.jobs) as executor:
        runs = [
            executor.submit(run_part, sanitizer, python, paths, options)
            for sanitizer, python in pythons.items()
            for paths in chosen or parts(sanitizer)
        ]
        try:
            failed = sum(not run.result() for run in runs)
        finally:
            executor.shutdown(cancel_futures=True)
    print(f"{len(runs) - failed} of {len(runs)} runs passed with no report")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
