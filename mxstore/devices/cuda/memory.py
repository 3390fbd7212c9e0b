"""The driver's two kinds of memory, as upstreams for a pool."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable

from mxstore.allocators.base import Allocator
from mxstore.allocators.stats import Stats
from mxstore.devices.cuda.driver import OUT_OF_MEMORY, Context, DriverError
from mxstore.errors import DeviceError

PORTABLE_AND_MAPPED = 3  # Every GPU may copy it, and kernels may read it where it lies.


class DeviceMemory(Allocator):
    def __init__(self, name: str, context: Context, on_trim: Callable[[], None]) -> None:
        super().__init__(name)
        self._context = context
        self._on_trim = on_trim
        self._starts: dict[int, int] = {}  # Of the blocks that had to be aligned by hand.

    def allocate(self, nbytes: int, alignment: int = 64) -> int:  # type: ignore[override]
        start = _obtain(self._context, "cuMemAlloc", nbytes)
        if start % alignment == 0:
            return start
        self._context.release("cuMemFree", start)
        start = _obtain(self._context, "cuMemAlloc", nbytes + alignment)
        ptr = start + -start % alignment
        self._starts[ptr] = start
        return ptr

    def deallocate(self, ptr: int, nbytes: int, alignment: int = 64) -> None:  # type: ignore[override]
        if not sys.is_finalizing():
            with contextlib.suppress(DeviceError):
                self._context.await_all()  # A borrower's kernels may still be using it.
            self._context.release("cuMemFree", self._starts.pop(ptr, ptr))

    def stats(self) -> Stats:
        """The limit is what other libraries and processes have left."""
        own = super().stats()
        try:
            free, _ = self._context.call("cuMemGetInfo")
        except DeviceError:
            return own
        return dataclasses.replace(own, bytes_limit=own.bytes_in_use + free)

    def trim(self) -> None:
        self._on_trim()


class PinnedMemory(Allocator):
    """Host memory that the GPU can copy by itself, in whole pages."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def allocate(self, nbytes: int, alignment: int = 64) -> int:  # type: ignore[override]
        return _obtain(self._context, "cuMemHostAlloc", nbytes, PORTABLE_AND_MAPPED)

    def deallocate(self, ptr: int, nbytes: int, alignment: int = 64) -> None:  # type: ignore[override]
        self._context.release("cuMemFreeHost", ptr)


def _obtain(context: Context, function: str, *arguments: int) -> int:
    try:
        return int(context.call(function, *arguments))
    except DriverError as error:
        if error.code == OUT_OF_MEMORY:
            raise MemoryError from None
        raise
