"""Settings and fixtures for every test."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

HANG_SECONDS = 240
SANITIZER = os.environ.get("MXSTORE_SANITIZE")

collect_ignore = [] if SANITIZER else ["sanitizers"]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "unsanitized(reason, under=None): skipped under that sanitizer, or under both"
    )


def pytest_runtest_setup(item):
    for marker in item.iter_markers("unsanitized"):
        if SANITIZER and marker.kwargs.get("under") in (None, SANITIZER):
            pytest.skip(*marker.args)


@pytest.fixture
def run_python():
    """Runs code in a fresh interpreter that can import the modules in tests/.

    `env` adds to the environment. Returns the finished process, whose output is text, and fails
    the test on a non-zero exit unless `check` is False.
    """

    def run(code, env=None, *, check=True):
        environment = {**os.environ, **(env or {})}
        search = [environment.get("PYTHONPATH"), str(Path(__file__).parent)]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, search))
        process = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )
        if check and process.returncode != 0:
            pytest.fail(f"exit status {process.returncode}\n{process.stdout}{process.stderr}")
        return process

    return run
