"""The driver's two kinds of memory, as upstreams for a pool."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from mxstore.allocators.base import Allocator
from mxstore.allocators.stats import Stats
from mxstore.devices.cuda.driver import OUT_OF_MEMORY, Context, DriverError
from mxstore.errors import DeviceError
from mxstore.sizes import Size, parse_size

PORTABLE_AND_MAPPED = 3  # Every GPU may copy it, and kernels may read it where it lies.


class DriverMemory(Allocator):
    """The driver promises no more than 256 bytes of alignment, though it often gives more."""

    def __init__(self, memory_space: str, context: Context) -> None:
        super().__init__(memory_space)
        self._context = context
        self._starts: dict[int, int] = {}  # Of the blocks that had to be aligned by hand.

    def allocate(self, nbytes: Size, alignment: int = 64) -> int:
        start = self._obtain(parse_size(nbytes))
        if start % alignment == 0:
            return start
        self._give_back(start)
        start = self._obtain(parse_size(nbytes) + alignment)
        ptr = start + -start % alignment
        self._starts[ptr] = start
        return ptr

    def deallocate(self, ptr: int, nbytes: Size, alignment: int = 64) -> None:
        self._give_back(self._starts.pop(ptr, ptr))

    def _obtain(self, nbytes: int) -> int:
        try:
            return int(self._ask(nbytes))
        except DriverError as error:
            if error.code == OUT_OF_MEMORY:
                raise MemoryError from None
            raise

    def _ask(self, nbytes: int) -> Any:
        raise NotImplementedError

    def _give_back(self, start: int) -> None:
        raise NotImplementedError


class DeviceMemory(DriverMemory):
    def __init__(self, name: str, context: Context, on_trim: Callable[[], None]) -> None:
        super().__init__(name, context)
        self._on_trim = on_trim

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

    def _ask(self, nbytes: int) -> Any:
        return self._context.call("cuMemAlloc", nbytes)

    def _give_back(self, start: int) -> None:
        self._context.release("cuCtxSynchronize")  # A borrower's kernels may still be using it.
        self._context.release("cuMemFree", start)


class PinnedMemory(DriverMemory):
    """Host memory that a GPU can copy by itself."""

    def __init__(self, context: Context) -> None:
        super().__init__("host", context)

    def _ask(self, nbytes: int) -> Any:
        return self._context.call("cuMemHostAlloc", nbytes, PORTABLE_AND_MAPPED)

    def _give_back(self, start: int) -> None:
        self._context.release("cuMemFreeHost", start)
