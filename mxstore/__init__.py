"""The memory layer for tensors: allocation, transfers between devices, and statistics."""

from mxstore import allocators, platforms, testing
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

__version__ = "0.1.0"

__all__ = [
    "Device",
    "DeviceError",
    "FormatError",
    "InterpreterDevice",
    "OutOfMemoryError",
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
    "platforms",
    "reset_peak",
    "set_num_threads",
    "stats",
    "testing",
    "transfer",
    "trim",
    "uninstall",
    "zeros",
]
