"""Reference cycles that run through an allocator written in Python."""

import gc
import weakref

import numpy as np
import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import (
    DebugAllocator,
    LimitAllocator,
    PoolAllocator,
)

STACKS = {
    "bare": lambda upstream: upstream,
    "pool": PoolAllocator,
    "debug": DebugAllocator,
    "limit": lambda upstream: LimitAllocator(upstream, "1GiB"),
    "pool on pool": lambda upstream: PoolAllocator(PoolAllocator(upstream)),
    "debug on pool": lambda upstream: DebugAllocator(PoolAllocator(upstream)),
}
stacks = pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)


@stacks
@pytest.mark.parametrize("view", [False, True], ids=["storage", "tensor"])
def test_a_cycle_through_an_allocator_is_collected_and_its_memory_returned(stack, view):
    upstream = BytearrayAllocator()
    live, watched = upstream.live, weakref.ref(upstream)
    upstream.kept = mxs.alloc(100_000, allocator=stack(upstream))
    if view:
        upstream.kept = upstream.kept.view("u1", 10)
    del upstream
    assert len(live) == 1
    gc.collect()
    assert (watched(), live) == (None, {})


def test_a_handle_rescued_by_a_finalizer_raises_rather_than_dangles():
    rescued = []

    class Rescuer(BytearrayAllocator):
        def __del__(self):
            rescued.append(self.kept)

    allocator = Rescuer()
    allocator.kept = mxs.alloc(64, allocator=allocator)
    del allocator
    gc.collect()
    with pytest.raises(ValueError, match="freed"):
        bytes(rescued[0])


def test_a_cycle_through_a_device_or_an_arrays_attribute_is_collected():
    class Holder(np.ndarray):
        pass

    device, array = mxs.InterpreterDevice("1MiB"), np.zeros(3).view(Holder)
    device.kept, array.kept = mxs.empty(3, "f4", device)[1:], mxs.astensor(array)[1:]
    watched = [weakref.ref(device), weakref.ref(array)]
    del device, array
    gc.collect()
    assert [each() for each in watched] == [None, None]
