"""Runs NumPy's own tests with and without `mxstore run`, and fails if any outcome differs.

`make test-numpy` calls this. It takes several minutes, so pytest does not collect it.
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

PYTEST = ["-m", "pytest", "-q", "-m", "not slow", "--pyargs", "numpy._core", "numpy.lib"]
LAUNCHERS = {"default": [], "mxstore": ["-m", "mxstore", "run"]}

# These assert that the handler is NumPy's own. docs/speeding-up.md lists them.
EXPECTED_TO_DIFFER = {"test_context_locality", "test_default_policy_singleton"}


def outcomes(report):
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        marks = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        found[f"{case.get('classname')}.{case.get('name')}"] = marks[0] if marks else "passed"
    return found


def run(name, folder):
    report = folder / f"{name}.xml"
    command = [sys.executable, *LAUNCHERS[name], *PYTEST, f"--junitxml={report}"]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if finished.returncode not in (0, 1):
        sys.exit(f"{name}: pytest ended with {finished.returncode}\n{finished.stdout[-3000:]}")
    found = outcomes(report)
    print(f"{name}: {dict(collections.Counter(found.values()))}", flush=True)
    return found


def main():
    with tempfile.TemporaryDirectory() as folder:
        default, hooked = (run(name, Path(folder)) for name in LAUNCHERS)
    # A few tests have an address or a random value in their name.
    shared = default.keys() & hooked.keys()
    differing = sorted(test for test in shared if default[test] != hooked[test])
    for test in differing:
        print(f"{test}: {default[test]} by default, {hooked[test]} under mxstore")
    unexpected = [test for test in differing if test.rpartition(".")[2] not in EXPECTED_TO_DIFFER]
    if unexpected or not shared or len(default) != len(hooked):
        sys.exit(
            f"{len(unexpected)} unexpected differences; {len(default)} and {len(hooked)} tests"
        )
    print(f"{len(shared) - len(differing)} tests gave the same result")


if __name__ == "__main__":
    main()
