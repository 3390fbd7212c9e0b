"""Runs the tests on sanitizer builds. A failed test, or a report from any process, fails it."""

import argparse
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from builds import PROJECT, build
from runtimes import run_under

TESTS = PROJECT / "tests"
NOT_IN_MAKE_TEST = ["interop/*", "cross/*", "packaging/*", "simulated_gpu/*"]
# These have no native threads but the copy workers, or fork where ThreadSanitizer cannot follow.
NOT_FOR_THREAD = [
    *(f"{name}/*" for name in ("cli", "formats", "fuzz", "ops", "platforms", "sharing")),
    *(f"{name}/*" for name in ("job", "tensors", "testing", "vectorizers")),
    *(f"kernels/test_{name}.py" for name in ("casts", "dispatch", "exactness", "float_errors")),
    *(f"kernels/test_{name}.py" for name in ("layouts", "permutations", "refusals", "scaling")),
    *(f"robustness/test_{name}.py" for name in ("collector", "exit", "faults")),
    *(f"test_{name}.py" for name in ("docstrings", "dtypes", "examples", "import*")),
    *(f"test_{name}.py" for name in ("manual", "tutorial")),
]


def parts(sanitizer: str) -> list[list[Path]]:
    """Each is a run of pytest, so that they share the cores and a fatal report ends only one."""
    skipped = NOT_IN_MAKE_TEST + (NOT_FOR_THREAD if sanitizer == "thread" else [])
    folders = defaultdict(list)
    for test in sorted(TESTS.rglob("test_*.py")):
        name = test.relative_to(TESTS)
        if not any(fnmatch(str(name), pattern) for pattern in skipped):
            folders[name.parts[0] if len(name.parts) > 1 else ""].append(test)
    # The fault sweep is the longest, and would otherwise be left running on one core.
    return [folders[name] for name in sorted(folders, key=lambda name: name != "robustness")]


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
    pythons = {sanitizer: build(sanitizer) for sanitizer in sanitizers}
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
