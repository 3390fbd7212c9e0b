"""What a copy has to itself while it runs: a CUDA stream, and a ring of pinned buffers."""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxstore.allocators.base import Allocator
from mxstore.devices.cuda.driver import Context, Handle, call

LANES = 4  # More copies than this at once take turns.
SLOTS = 4
SLOT_BYTES = 8 << 20

_local = threading.local()


class Slot(NamedTuple):
    memory: NDArray[np.uint8]
    ptr: int
    event: Handle  # Recorded after the GPU's last use of the memory.


class Lane:
    def __init__(self, context: Context, pinned: Allocator) -> None:
        self.lock = threading.Lock()
        self._own_stream = Handle.stream(context)
        self.stream = self._own_stream.value
        self._context = context
        self._pinned = pinned
        self._slots: list[Slot] = []

    def ring(self) -> Iterator[Slot]:
        """Yields the slots round and round, pinning each when it is first needed."""
        for index in itertools.cycle(range(SLOTS)):
            if index == len(self._slots):
                self._slots.append(self._new_slot())
            yield self._slots[index]

    def choose_stream(self) -> None:
        chosen: Handle = getattr(_local, "stream", self._own_stream)
        self.stream = (chosen if chosen.context is self._context else self._own_stream).value

    def trim(self) -> None:
        if not self.lock.locked():
            with self.lock:
                self._slots.clear()

    def _new_slot(self) -> Slot:
        event = Handle.event(self._context)
        ptr = self._pinned.allocate(SLOT_BYTES)
        memory = (ctypes.c_uint8 * SLOT_BYTES).from_address(ptr)
        weakref.finalize(memory, self._pinned.deallocate, ptr, SLOT_BYTES).atexit = False
        return Slot(np.ctypeslib.as_array(memory), ptr, event)


class Lanes:
    def __init__(self, context: Context, pinned: Allocator) -> None:
        self._context = context
        self._lanes = [Lane(context, pinned) for _ in range(LANES)]
        self._turns = itertools.cycle(self._lanes)

    def run(self, work: Callable[[Lane], object]) -> None:
        """However `work` ends, all that it queued on the lane is done by then."""
        lane = next((each for each in self._lanes if not each.lock.locked()), None)
        lane = lane or next(self._turns)
        with self._context, lane.lock:
            lane.choose_stream()
            try:
                work(lane)
            finally:
                call("cuStreamSynchronize", lane.stream)

    def trim(self) -> None:
        for lane in self._lanes:
            lane.trim()


def run_on(stream: Handle, work: Callable[[], object]) -> None:
    """Calls `work`, whose copies go onto `stream` in place of a lane's own."""
    _local.stream = stream
    try:
        work()
    finally:
        del _local.stream
