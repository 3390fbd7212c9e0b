"""`mxstore info`: the facts that decide how fast mxstore is here."""

from __future__ import annotations

import argparse
import platform
from collections.abc import Iterator
from importlib import metadata

import numpy as np

import mxstore
from mxstore.allocators.pool.cache import wants_huge_pages
from mxstore.base.sizes import format_size
from mxstore.cli.output import say
from mxstore.devices.device import living_devices
from mxstore.hooks.numpy.threads.hook import why_not, why_not_scipy
from mxstore.hooks.torch.copies import obstacle
from mxstore.kernels.levels import simd_level
from mxstore.system.huge_pages import huge_page_mode
from mxstore.system.pressure import memory_available, memory_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def execute(options: argparse.Namespace) -> None:
    for name, value in _facts():
        say(f"{name:<15}{value}")


def _facts() -> Iterator[tuple[str, str]]:
    limit, available = memory_limit(), memory_available()
    mxstore.device("interpreter")  # It is made on first use.
    yield "mxstore", mxstore.__version__
    yield "Python", platform.python_version()
    yield "NumPy", np.__version__
    yield "SIMD", simd_level()
    yield "Threads", str(mxstore.get_num_threads())
    yield "NumPy threads", _on_unless(why_not())
    yield "SciPy threads", _scipy_threads()
    yield "Torch copies", _torch_copies()
    yield "Huge pages", _huge_pages()
    yield "Cgroup limit", "none" if limit is None else format_size(limit)
    yield "Free memory", "unknown" if available is None else format_size(available)
    yield "Platforms", ", ".join(mxstore.platforms.registered())
    for device in living_devices():
        yield "Device", _describe(device)


def _on_unless(reason: str | None) -> str:
    return "on" if reason is None else f"off: {reason}"


def _scipy_threads() -> str:
    try:
        return _on_unless(why_not_scipy())
    except ImportError as error:
        return "SciPy is not installed" if error.name == "scipy" else f"off: {error}"


def _torch_copies() -> str:
    try:
        return _on_unless(obstacle(metadata.version("torch")))
    except metadata.PackageNotFoundError:
        return "PyTorch is not installed"


def _huge_pages() -> str:
    mode = huge_page_mode()
    if mode is None:
        return "unavailable"
    return mode if wants_huge_pages() else f"{mode}, not requested (NUMPY_MADVISE_HUGEPAGE)"


def _describe(device: mxstore.Device) -> str:
    capacity = mxstore.stats(device).bytes_limit
    memory = "" if capacity is None else f" ({format_size(capacity)})"
    allocators = ", ".join(f"{entry.name} at {entry.priority}" for entry in device.allocators)
    return f"{device}{memory}, allocators: {allocators}"
