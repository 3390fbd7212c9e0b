"""The memory layer for tensors: it allocates them, moves them and shows where the bytes went.

PYTEST_DONT_REWRITE: it has a pytest plugin, and is often imported before pytest is.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mxstore.system.forks import import_lock

__version__ = "0.1.0"

__all__ = [
    "Device",
    "DeviceError",
    "Event",
    "FormatError",
    "InterpreterDevice",
    "OutOfMemoryError",
    "Profile",
    "RaceError",
    "Storage",
    "Stream",
    "Tensor",
    "alloc",
    "allocators",
    "astensor",
    "copy",
    "device",
    "empty",
    "get_include",
    "get_num_threads",
    "install",
    "limit",
    "load",
    "load_ipython_extension",
    "load_metadata",
    "ops",
    "platforms",
    "prefetch",
    "profile",
    "reset_peak",
    "save",
    "set_num_threads",
    "stats",
    "testing",
    "transfer",
    "trim",
    "uninstall",
    "vectorize",
    "vectorizers",
    "zeros",
]

# Each name is imported on first use. Every process under `mxstore run` imports this package, and
# most need only the pool and the hooks.
_SUBPACKAGES = ("allocators", "ops", "platforms", "testing", "vectorizers")
_EXTRAS = ("dask",)  # Not in __all__, or `import *` would need what they import.
_NAMES = {
    "devices.device": ("Device", "device"),
    "devices.interpreter": ("InterpreterDevice",),
    "devices.statistics": ("reset_peak", "stats", "trim"),
    "devices.streams": ("Event", "Stream"),
    "errors": ("DeviceError", "FormatError", "OutOfMemoryError", "RaceError"),
    "formats.files": ("load", "load_metadata", "save"),
    "hooks.install": ("install", "uninstall"),
    "hooks.limit": ("limit",),
    "kernels.workers": ("get_num_threads", "set_num_threads"),
    "profiler.magic": ("load_ipython_extension",),
    "profiler.profile": ("Profile", "profile"),
    "tensors.convert": ("astensor",),
    "tensors.storage": ("Storage", "alloc"),
    "tensors.tensor": ("Tensor", "empty", "zeros"),
    "transfers.copy": ("copy",),
    "transfers.prefetch": ("prefetch",),
    "transfers.transfer": ("transfer",),
    "vectorizers.vectorize": ("vectorize",),
}


def get_include() -> str:
    """Returns the directory that Cython needs on its include path to `cimport` from mxstore."""
    return os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


if TYPE_CHECKING:
    from mxstore import allocators, ops, platforms, testing, vectorizers
    from mxstore import dask as dask
    from mxstore.devices.device import Device, device
    from mxstore.devices.interpreter import InterpreterDevice
    from mxstore.devices.statistics import reset_peak, stats, trim
    from mxstore.devices.streams import Event, Stream
    from mxstore.errors import DeviceError, FormatError, OutOfMemoryError, RaceError
    from mxstore.formats.files import load, load_metadata, save
    from mxstore.hooks.install import install, uninstall
    from mxstore.hooks.limit import limit
    from mxstore.kernels.workers import get_num_threads, set_num_threads
    from mxstore.profiler.magic import load_ipython_extension
    from mxstore.profiler.profile import Profile, profile
    from mxstore.tensors.convert import astensor
    from mxstore.tensors.storage import Storage, alloc
    from mxstore.tensors.tensor import Tensor, empty, zeros
    from mxstore.transfers.copy import copy
    from mxstore.transfers.prefetch import prefetch
    from mxstore.transfers.transfer import transfer
    from mxstore.vectorizers.vectorize import vectorize
else:

    def __getattr__(name: str) -> Any:
        module = next((module for module, names in _NAMES.items() if name in names), None)
        if module is None and name not in (*_SUBPACKAGES, *_EXTRAS):
            raise AttributeError(f"module 'mxstore' has no attribute {name!r}")
        with import_lock:
            try:
                imported = import_module(f"mxstore.{module or name}")
            except ImportError:
                from mxstore.system.source_tree import require_built

                require_built()
                raise
            if "mxstore.tensors" in sys.modules:
                import_module("mxstore.platforms")  # Or else the first transfer would.
        value = globals()[name] = imported if module is None else getattr(imported, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
