"""The limits that this process's control groups (v1 or v2) put on memory and processors."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

_UNLIMITED = 1 << 60  # Version 1 spells "no limit" as a number near 2**63.
_MEMORY_FILES = {  # The limit, the usage, and the reclaimable part's key in memory.stat.
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("memory.max", "memory.current", "inactive_file"),
}


class MemoryGroup(NamedTuple):
    limit: int
    usage_path: str
    stat_path: str
    reclaimable_key: str


def memory_group(root: str = "/") -> MemoryGroup | None:
    """Returns the group with the tightest memory limit, if any has one."""
    groups = []
    for version, folder in _folders("memory", root):
        limit_name, usage_name, key = _MEMORY_FILES[version]
        limit = _read(folder, limit_name).strip()
        if limit.isdigit() and int(limit) < _UNLIMITED:
            usage_path = os.path.join(folder, usage_name)
            stat_path = os.path.join(folder, "memory.stat")
            groups.append(MemoryGroup(int(limit), usage_path, stat_path, key))
    return min(groups, default=None)


def usable_cores(root: str = "/") -> int:
    """Returns how many cores this process can keep busy, given its affinity and its quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    for version, folder in _folders("cpu", root):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        fields = " ".join(_read(folder, name) for name in names).split()
        if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
            cores = min(cores, math.ceil(int(fields[0]) / int(fields[1])))
    return cores


def _folders(controller: str, root: str) -> Iterator[tuple[int, str]]:
    """Yields the version and folder of the process's group and of each ancestor.

    A container often mounts its own group as the top, so that only the last of these exists.
    """
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top = os.path.join(root, "sys/fs/cgroup", controller if controllers else "")
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts), -1, -1):
            yield (1 if controllers else 2), os.path.join(top, *parts[:depth])


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
