"""The hardware and versions behind the figures."""

from __future__ import annotations

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import mxstore as mxs
from mxstore.sizes import format_size

PACKAGES = (
    "numpy torch opencv-python-headless jax transformers pyarrow pandas scipy scikit-learn memray"
)


def find_in(path: str, pattern: str) -> str:
    try:
        match = re.search(pattern, Path(path).read_text(), re.MULTILINE)
    except OSError:
        return "unknown"
    return match[1] if match else "unknown"


def version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def print_machine(rounds: int) -> None:
    name, family, model = (
        find_in("/proc/cpuinfo", rf"^{field}\s*: (.*)")
        for field in ("model name", "cpu family", "model")
    )
    vectors = find_in("/proc/cpuinfo", r"^(?:flags|Features).*\b(avx512f|avx2|asimd)\b")
    memory = format_size(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    huge_pages = find_in("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]")
    print(
        "# mxstore benchmarks\n",
        f"- {name} (family {family}, model {model}, {vectors}), "
        f"{len(os.sched_getaffinity(0))} cores, {memory}; load {os.getloadavg()[0]:.1f}",
        f"- Linux {platform.release()}, {' '.join(platform.libc_ver())}, "
        f"transparent huge pages: {huge_pages}",
        f"- Python {platform.python_version()}, mxstore {mxs.__version__}, "
        + ", ".join(f"{package} {version(package)}" for package in PACKAGES.split()),
        f"- Interleaved rounds: {rounds}. A ratio is taken within each round and shown as "
        "median (lowest-highest).",
        sep="\n",
        flush=True,
    )
