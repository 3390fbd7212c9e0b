"""The memory layer for tensors: allocation, transfers between devices, and statistics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mxstore import allocators, platforms
from mxstore.devices.device import Device, device
from mxstore.devices.interpreter import InterpreterDevice
from mxstore.devices.statistics import reset_peak, stats, trim
from mxstore.errors import DeviceError, FormatError, OutOfMemoryError
from mxstore.hooks.install import install, uninstall
from mxstore.hooks.limit import limit
from mxstore.kernels.workers import get_num_threads, set_num_threads
from mxstore.tensors.convert import astensor
from mxstore.tensors.storage import Storage, alloc
from mxstore.tensors.tensor import Tensor, empty, zeros
from mxstore.transfers.copy import copy
from mxstore.transfers.transfer import transfer

if TYPE_CHECKING:
    from mxstore import testing
    from mxstore.formats.files import load, load_metadata, save
    from mxstore.profiler.magic import load_ipython_extension
    from mxstore.profiler.profile import Profile, profile

__version__ = "0.1.0"

__all__ = [
    "Device",
    "DeviceError",
    "FormatError",
    "InterpreterDevice",
    "OutOfMemoryError",
    "Profile",
    "Storage",
    "Tensor",
    "alloc",
    "allocators",
    "astensor",
    "copy",
    "device",
    "empty",
    "get_num_threads",
    "install",
    "limit",
    "load",
    "load_ipython_extension",
    "load_metadata",
    "platforms",
    "profile",
    "reset_peak",
    "save",
    "set_num_threads",
    "stats",
    "testing",
    "transfer",
    "trim",
    "uninstall",
    "zeros",
]

# Imported on first use, so that `import mxstore` stays quick.
_LAZY = {
    "Profile": "mxstore.profiler.profile",
    "load": "mxstore.formats.files",
    "load_ipython_extension": "mxstore.profiler.magic",
    "load_metadata": "mxstore.formats.files",
    "profile": "mxstore.profiler.profile",
    "save": "mxstore.formats.files",
    "testing": None,
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'mxstore' has no attribute {name!r}")
        if _LAZY[name] is None:
            return import_module(f"mxstore.{name}")
        value = globals()[name] = getattr(import_module(_LAZY[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
