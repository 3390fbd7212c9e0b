"""The exceptions that mxstore raises, besides Python's own."""

from __future__ import annotations


class OutOfMemoryError(MemoryError):
    """An allocation was refused. Sizes are in bytes, and None where they do not apply."""

    def __init__(
        self,
        message: str = "out of memory",
        *,
        device: str | None = None,
        requested: int | None = None,
        in_use: int | None = None,
        cached: int | None = None,
        limit: int | None = None,
        largest_free_block: int | None = None,
    ) -> None:
        super().__init__(message)
        self.device = device
        self.requested = requested
        self.in_use = in_use
        self.cached = cached
        self.limit = limit
        self.largest_free_block = largest_free_block


class DeviceError(RuntimeError):
    """An operation that this device, or memory on it, does not allow."""


class RaceError(DeviceError):
    """Two uses of the same memory, one of them a write, that nothing put in order."""


class FormatError(ValueError):
    """A file is not what it should be: truncated, foreign, inconsistent or too new."""


class SharingError(BufferError, ValueError):
    """Memory cannot be shared as asked. The array API standard names both bases for that."""
