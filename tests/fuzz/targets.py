"""The targets by name. Importing this imports no parser, so they can still be instrumented."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

_MODULES = {
    "safetensors": "checkpoints",
    "npy": "checkpoints",
    "npz": "checkpoints",
    "npz-member": "checkpoints",
    "index": "checkpoints",
    "shape": "texts",
    "size": "texts",
    "profile": "profiles",
}
NAMES = list(_MODULES)


class Target(NamedTuple):
    """The path is a folder for scratch files, the same in every call."""

    seeds: Callable[[Path], list[bytes]]
    # Whether the input parsed. It raises for anything but a sound result or the documented error.
    check: Callable[[bytes, Path], bool]
    mutate: Callable[[bytes, Random], bytes]


def find_target(name: str) -> Target:
    target: Target = importlib.import_module(f"fuzz.{_MODULES[name]}").TARGETS[name]
    return target
