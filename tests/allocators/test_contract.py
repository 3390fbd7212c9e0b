"""What every allocator promises."""

import ctypes
import gc
import queue
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import DebugAllocator, LimitAllocator, PoolAllocator, SystemAllocator

SIZES = [1, 63, 64, 65, 1000, 4096, 32768, 32769, 300_000, (1 << 20) + 1]


class PoolSubclass(PoolAllocator):
    def allocate(self, nbytes, alignment):
        return super().allocate(nbytes, alignment)

    def deallocate(self, ptr, nbytes, alignment):
        super().deallocate(ptr, nbytes, alignment)


class SystemSubclass(SystemAllocator):
    def allocate(self, nbytes, alignment):
        return super().allocate(nbytes, alignment)


FACTORIES = {
    "system": SystemAllocator,
    "pool": PoolAllocator,
    "uncached pool": lambda: PoolAllocator(max_cached=0),
    "python": BytearrayAllocator,
    "pool subclass": PoolSubclass,
    "system subclass": SystemSubclass,
    "pool on system": lambda: PoolAllocator(SystemAllocator()),
    "pool on pool": lambda: PoolAllocator(PoolAllocator()),
    "pool on python": lambda: PoolAllocator(BytearrayAllocator()),
    "limit on system": lambda: LimitAllocator(SystemAllocator(), "1GiB"),
    "limit on the host's pool": lambda: LimitAllocator(mxs.allocators.registry.get("pool"), "1GiB"),
    "debug on pool": lambda: DebugAllocator(PoolAllocator()),
    "debug on python": lambda: DebugAllocator(BytearrayAllocator()),
    "debug on limit on pool": lambda: DebugAllocator(LimitAllocator(PoolAllocator(), "1GiB")),
    "pool on debug on system": lambda: PoolAllocator(DebugAllocator(SystemAllocator())),
}


@pytest.fixture(params=FACTORIES)
def factory(request):
    return FACTORIES[request.param]


@pytest.fixture
def allocator(factory):
    made = factory()
    yield made
    assert made.stats().bytes_in_use == 0


def test_every_power_of_two_alignment_is_honoured(allocator):
    for alignment in (1 << bits for bits in range(23)):
        blocks = [mxs.alloc(n, alignment=alignment, allocator=allocator) for n in (1, 1100, 40_000)]
        assert [block.ptr % alignment for block in blocks] == [0, 0, 0]


def test_live_blocks_keep_their_contents(allocator):
    arrays = [np.asarray(mxs.alloc(nbytes, allocator=allocator)) for nbytes in SIZES * 3]
    for value, array in enumerate(arrays):
        array[:] = value
    del arrays[::2]
    allocator.trim()
    assert [(a.min(), a.max()) for a in arrays] == [(n, n) for n in range(1, 3 * len(SIZES), 2)]


@pytest.mark.parametrize("nbytes", [1, 5000, 300_000, 3 << 20])
def test_zeroed_memory_is_zero_even_when_recycled(allocator, nbytes):
    for _ in range(3):
        array = np.asarray(mxs.alloc(nbytes, zero=True, allocator=allocator))
        assert not array.any()
        array[:] = 0xEE
        del array


def test_no_bytes_is_a_null_pointer_that_reaches_no_allocator(allocator):
    assert mxs.alloc(0, allocator=allocator).ptr == 0
    assert allocator.stats().num_allocs == 0


def test_raw_calls_give_usable_memory(allocator):
    ptr = allocator.allocate(1000, 256)
    assert ptr % 256 == 0
    ctypes.memset(ptr, 9, 1000)
    assert ctypes.string_at(ptr, 1000) == b"\x09" * 1000
    allocator.deallocate(ptr, 1000, 256)


def test_statistics_follow_the_blocks(allocator):
    first, second = (mxs.alloc(nbytes, allocator=allocator) for nbytes in (1024, 1 << 20))
    second.free()
    with first, mxs.alloc(64, allocator=allocator):
        stats = allocator.stats()
    assert stats.num_allocs == 3
    assert stats.bytes_in_use == 1024 + 64 <= stats.bytes_reserved
    assert stats.peak_bytes_in_use == 1024 + (1 << 20)
    assert stats.largest_alloc_size == 1 << 20


def test_the_device_counts_a_block_once_whoever_serves_it(allocator):
    gc.collect()
    before = mxs.stats()
    with mxs.alloc(4096, allocator=allocator):
        during = mxs.stats()
    assert during.num_allocs - before.num_allocs == 1
    assert during.bytes_in_use - before.bytes_in_use == 4096
    assert mxs.stats().bytes_in_use == before.bytes_in_use


@pytest.mark.parametrize("nbytes", [1 << 47, 1 << 62, (1 << 63) - 1])
def test_an_impossible_request_raises_and_is_not_counted(allocator, nbytes):
    with pytest.raises(mxs.OutOfMemoryError) as caught:
        mxs.alloc(nbytes, allocator=allocator)
    assert caught.value.requested == nbytes
    assert allocator.stats().num_allocs == 0
    assert mxs.alloc(1, allocator=allocator).ptr != 0


def test_trim_leaves_nothing_reserved_when_nothing_is_in_use(allocator):
    for nbytes in SIZES:
        mxs.alloc(nbytes, allocator=allocator)
    allocator.trim()
    assert allocator.stats().bytes_reserved == 0


def test_a_live_block_keeps_its_allocator_alive_and_no_longer(factory):
    array = np.asarray(mxs.alloc(100_000, zero=True, allocator=factory()))
    allocator = weakref.ref(array.base.obj.allocator)
    assert allocator() is not None
    assert not array.any()
    del array
    assert allocator() is None


def test_blocks_can_be_freed_by_other_threads(allocator):
    passed = queue.SimpleQueue()

    def exchange(seed):
        rng = random.Random(seed)
        for _ in range(100):
            value = rng.randrange(256)
            array = np.asarray(mxs.alloc(rng.choice(SIZES), zero=True, allocator=allocator))
            assert array.max() == 0
            array[:] = value
            passed.put((array, value))
            array, value = passed.get()
            assert array.min() == array.max() == value
            if rng.random() < 0.05:
                allocator.trim()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(exchange, range(4)))
    assert allocator.stats().num_allocs == 400
