from concurrent.futures import ThreadPoolExecutor

import pytest
from python_allocators import BytearrayAllocator

import mxstore as mxs
from mxstore.allocators import LimitAllocator, PoolAllocator, SystemAllocator


def test_the_limit_is_usable_to_the_byte_and_again_after_a_free():
    limited = LimitAllocator(PoolAllocator(), "1KiB")
    blocks = [mxs.alloc(nbytes, allocator=limited) for nbytes in (1000, 24)]
    with pytest.raises(mxs.OutOfMemoryError, match=r"limit 1\.0 KiB") as caught:
        mxs.alloc(1, allocator=limited)
    assert (caught.value.requested, caught.value.in_use, caught.value.limit) == (1, 1024, 1024)
    blocks.pop()
    assert mxs.alloc(24, allocator=limited).nbytes == 24


def test_a_refusal_by_the_upstream_costs_none_of_the_limit():
    limited = LimitAllocator(BytearrayAllocator(capacity=600), 1000)
    with pytest.raises(mxs.OutOfMemoryError):
        mxs.alloc(900, allocator=limited)
    assert mxs.alloc(600, allocator=limited).nbytes == 600


def test_racing_threads_share_exactly_the_limit():
    limited = LimitAllocator(SystemAllocator(), 40 << 18)

    def grab(_):
        try:
            return mxs.alloc(1 << 18, zero=True, allocator=limited)
        except mxs.OutOfMemoryError:
            return None

    with ThreadPoolExecutor(4) as threads:
        assert len([block for block in threads.map(grab, range(100)) if block]) == 40


def test_a_registered_limit_shows_in_the_devices_statistics():
    device = mxs.InterpreterDevice("1MiB")
    with device.allocators.register("cap", 200, LimitAllocator(device.allocators.get(), 4096)):
        assert mxs.stats(device).bytes_limit == 4096
    assert mxs.stats(device).bytes_limit == 1 << 20


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="negative"):
        LimitAllocator(SystemAllocator(), -1)
    with pytest.raises(TypeError, match="expected an Allocator"):
        LimitAllocator(None, 1)
