"""Settings and fixtures for every test."""

import faulthandler
import os
import signal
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

HANG_SECONDS = 240  # For a child. It is the shorter, so that the test can say what the child did.
TIME_LIMIT_SECONDS = 600  # For a test, with its fixtures.
SANITIZER = os.environ.get("MXSTORE_SANITIZE")

collect_ignore = [] if SANITIZER else ["sanitizers"]


def pytest_configure():
    # This prints every thread's stack and ends the process without running any Python, so it
    # works in a deadlock that holds the GIL. It needs no thread, which would be there at each fork.
    faulthandler.register(signal.SIGALRM, file=os.dup(2), chain=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    marker = item.get_closest_marker("time_limit")
    signal.alarm(marker.args[0] if marker else TIME_LIMIT_SECONDS)
    try:
        return (yield)
    finally:
        signal.alarm(0)


def pytest_enter_pdb():
    signal.alarm(0)


def pytest_itemcollected(item):
    starts_python = {"run_python", "python"} & set(item.fixturenames)
    if starts_python or {"subprocess", "multiprocessing"} & set(vars(item.module)):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("unsanitized"):
        if SANITIZER and marker.kwargs.get("under") in (None, SANITIZER):
            pytest.skip(*marker.args)
    if item.get_closest_marker("huge_pages"):
        from mxstore.allocators.pool.cache import wants_huge_pages

        if not (wants_huge_pages() and Path("/sys/kernel/mm/transparent_hugepage").exists()):
            pytest.skip("huge pages are turned off for NumPy, or the kernel has none")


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
