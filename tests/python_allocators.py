"""Allocators written in Python, as a user would write them."""

import ctypes

from mxstore.allocators import Allocator


class BytearrayAllocator(Allocator):
    """Serves dirty memory out of bytearrays, and refuses to go past `capacity`."""

    def __init__(self, capacity=1 << 30, memory_space="host"):
        super().__init__(memory_space)
        self.capacity = capacity
        self.live = {}  # By address: (nbytes, alignment, memory).
        self.requests = []

    @property
    def held(self):
        return sum(nbytes for nbytes, _, _ in self.live.copy().values())

    def allocate(self, nbytes, alignment):
        self.requests.append((nbytes, alignment))
        if self.held + nbytes > self.capacity:
            raise MemoryError
        start, memory = self.obtain(nbytes + alignment)
        ptr = start + -start % alignment
        self.live[ptr] = (nbytes, alignment, memory)
        return ptr

    def deallocate(self, ptr, nbytes, alignment):
        assert self.live.pop(ptr)[:2] == (nbytes, alignment)

    def obtain(self, nbytes):
        memory = bytearray(b"\xcd") * nbytes
        return ctypes.addressof(ctypes.c_char.from_buffer(memory)), memory


class UnmappedAllocator(BytearrayAllocator):
    """Hands out addresses with nothing behind them: touching one ends the process."""

    cursor = 1 << 47  # Just past what a process can map on x86-64.

    def obtain(self, nbytes):
        start = self.cursor
        self.cursor += nbytes
        return start, None
