"""A whole device's counters and cache, whichever allocators served it."""

from __future__ import annotations

from mxstore.allocators.gate import Gate
from mxstore.allocators.stats import Stats
from mxstore.devices import ordering
from mxstore.devices.device import Device
from mxstore.devices.device import device as find_device


def stats(device: Device | str = "host") -> Stats:
    """Returns the counters of everything that was allocated on `device` through mxstore."""
    return _gate(device).stats()


def reset_peak(device: Device | str = "host") -> None:
    """Lowers `peak_bytes_in_use` to the bytes that are in use now."""
    _gate(device).reset_peak()


def trim(device: Device | str = "host") -> None:
    """Gives the memory that the device's allocators have cached back to the system."""
    _gate(device).trim()


def _gate(device: Device | str) -> Gate:
    ordering.retire()  # What finished work still holds is not in use.
    return find_device(device).gate
