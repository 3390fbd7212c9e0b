"""Runs a command under a sanitizer, and gathers the reports of every process that it starts."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# AddressSanitizer looks for the C++ library as it starts, before any extension has loaded it.
LIBRARIES = {"address": ["libasan.so", "libstdc++.so"], "thread": ["libtsan.so"]}

# Tests ask for absurd sizes, and expect to be refused. This is how a runtime logs that.
REFUSAL = re.compile(r"^==\d+==WARNING: \w+Sanitizer failed to allocate 0x\w+ bytes\n", re.M)


@dataclass
class Outcome:
    status: int
    output: str
    reports: str

    @property
    def passed(self) -> bool:
        return self.status == 0 and not self.reports


def run_under(sanitizer: str, command: Sequence[str | Path]) -> Outcome:
    """It runs in an empty folder, so that a core dump is not left in the checkout."""
    with tempfile.TemporaryDirectory() as logs, tempfile.TemporaryDirectory() as folder:
        process = subprocess.run(
            command,
            cwd=folder,
            env=environment(sanitizer, Path(logs, "report")),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        reports = "".join(log.read_text(errors="replace") for log in sorted(Path(logs).iterdir()))
    return Outcome(process.returncode, process.stdout, REFUSAL.sub("", reports))


def environment(sanitizer: str, log: Path) -> dict[str, str]:
    runtimes = Path(os.environ["SANITIZER_RUNTIMES"])  # The Makefile sets it.
    # An abort makes pytest print the test that was running.
    options = f"log_path='{log}':abort_on_error=1:allocator_may_return_null=1"
    # gcc 12 misaligns AVX-512's vectors on the fake stack that this check needs.
    real_stack = "detect_stack_use_after_return=0"
    return {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "MXSTORE_SANITIZE": sanitizer,
        "LD_PRELOAD": ":".join(str(runtimes / name) for name in LIBRARIES[sanitizer]),
        "PYTHONMALLOC": "malloc",  # Or objects would lie unseen inside Python's arenas.
        # Python frees little at exit, so a search for leaks would report most of its heap.
        "ASAN_OPTIONS": f"{options}:{real_stack}:detect_leaks=0:malloc_context_size=8",
        # Beside AddressSanitizer, gcc's runtime sends only its summary to the log.
        "UBSAN_OPTIONS": f"{options}:print_summary=1:report_error_type=1:print_stacktrace=1",
        "TSAN_OPTIONS": f"{options}:abort_on_error=0:die_after_fork=0:atexit_sleep_ms=0",
    }
