"""This process's peak resident memory."""

from __future__ import annotations


def peak_rss() -> int:
    """Returns bytes. `ru_maxrss` will not do: it starts from the parent's size."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
